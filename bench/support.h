#pragma once

#include <algorithm>

#include <benchmark/benchmark.h>

#include <kiln/driver/compile.h>
#include <kiln/ir/ops.h>

namespace kiln {

inline Tensor Filled(Shape shape) {
  Tensor tensor(TensorType{.shape = std::move(shape)});
  std::ranges::fill(tensor.mutable_values<float>(), 0.01F);
  return tensor;
}

inline void Report(benchmark::State& state, const Status& status) {
  if (!status.ok()) state.SkipWithError(Message(status).c_str());
}

}  // namespace kiln

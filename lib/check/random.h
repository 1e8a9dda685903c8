#pragma once

#include <random>

#include "kiln/base/tensor.h"

namespace kiln::check {

/// The standard fixes what the engine gives but not what its distributions do, so these are written out.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  int64_t Between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }

  template <class T>
  T Pick(const std::vector<T>& choices) {
    return choices[Between(0, std::ssize(choices) - 1)];
  }

  Tensor Uniform(const Shape& shape, float limit = 1) {
    Tensor tensor(TensorType{.shape = shape});
    for (float& value : tensor.mutable_values<float>()) {
      value = limit * static_cast<float>(Between(-(1 << 20), 1 << 20)) / (1 << 20);
    }
    return tensor;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace kiln::check

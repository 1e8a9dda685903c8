// What a compiled network takes, gives, needs and does: the same from C++, C and `kiln info`.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/base/type.h"

namespace kiln {

struct TensorInfo {
  std::string name;
  TensorType type;
  Layout layout = Layout::kNone;

  bool operator==(const TensorInfo&) const = default;
};

struct MemoryUse {
  std::string space;
  int64_t bytes = 0;
  /// The largest sum of live bytes in the chosen order of steps. A file from another compiler does not tell.
  std::optional<int64_t> lower_bound;

  bool operator==(const MemoryUse&) const = default;
};

struct StepInfo {
  std::string name;
  std::string op;
  std::string device;
  std::vector<Shape> input_shapes;
  std::vector<Shape> output_shapes;
  /// Multiply-accumulates of the model's own arithmetic.
  int64_t macs = 0;
  /// Why a preferred device declined the step, and anything else that the user should know about it.
  std::vector<std::string> notes;

  bool operator==(const StepInfo&) const = default;
};

struct NetInfo {
  std::string target;
  std::string format;
  std::string stage = "generated";
  /// The narrowest weights: 32 for a float network.
  int bits = 32;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<MemoryUse> memory;
  std::vector<StepInfo> steps;

  bool operator==(const NetInfo&) const = default;
};

/// One line of JSON. In names, bytes that are not UTF-8 become U+FFFD.
std::string ToJson(const NetInfo& info);
StatusOr<NetInfo> NetInfoFromJson(std::string_view text);

}  // namespace kiln

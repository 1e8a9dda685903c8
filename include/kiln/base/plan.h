// A compiled network before it is written in any file format: steps in order, over buffers at fixed offsets.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/base/bytes.h"
#include "kiln/base/net_info.h"

namespace kiln {

struct Buffer {
  static constexpr int64_t kConstants = -1;
  /// Constants that an executor works out on loading. No file has such a buffer.
  static constexpr int64_t kDerived = -2;

  /// An index into NetInfo::memory, or one of those two.
  int64_t space = 0;
  int64_t offset = 0;
  int64_t bytes = 0;

  bool operator==(const Buffer&) const = default;
};

struct Step {
  /// What the device is to run, and how. Only that device's writer and executor interpret these two.
  std::string kernel;
  Bytes arguments;

  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  Buffer scratch;

  bool operator==(const Step&) const = default;
};

/// `inputs`, `outputs` and `steps` run parallel to the lists of the same name in `info`.
struct Plan {
  NetInfo info;
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  std::vector<Step> steps;
  Bytes constants;

  bool operator==(const Plan&) const = default;
};

inline std::vector<Step*> StepsOn(Plan& plan, std::string_view device) {
  std::vector<Step*> steps;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (plan.info.steps[i].device == device) steps.push_back(&plan.steps[i]);
  }
  return steps;
}

}  // namespace kiln

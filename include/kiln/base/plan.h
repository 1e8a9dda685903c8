// A compiled network before it is written in any file format: steps in order, over buffers at fixed offsets.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kiln/base/bytes.h"
#include "kiln/base/net_info.h"

namespace kiln {

struct Buffer {
  static constexpr int64_t kConstants = -1;

  /// An index into NetInfo::memory, or kConstants.
  int64_t space = 0;
  int64_t offset = 0;
  int64_t bytes = 0;

  bool operator==(const Buffer&) const = default;
};

/// What a step does, in a type of its device's own. A target whose later stages or writers look into their steps
/// derives from this, so that nothing is bytes before the file is.
class Command {
 public:
  virtual ~Command() = default;
  /// The step's arguments in a .kiln file, for a device that has an executor.
  virtual Bytes Encode() const { return {}; }
};

struct Step {
  /// What the device is to run, and how. Only that device's writer and executor interpret these two.
  std::string kernel;
  Bytes arguments;

  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  Buffer scratch;

  /// If set, it stands in place of `arguments`. A step that was read from a file has none.
  std::shared_ptr<const Command> command;
  /// The target that the step's device belongs to, which may be a fallback of the plan's own. Empty if it is not known.
  std::string target;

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

}  // namespace kiln

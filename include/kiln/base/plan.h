// A compiled network before it is written in any file format: steps in order, over buffers at fixed offsets.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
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

/// What a step does, in a type of its device's own. A target derives from this to keep its steps typed until its writer
/// serialises them.
class Command {
 public:
  virtual ~Command() = default;
  /// The step's arguments in a .kiln file, for a device that has an executor.
  virtual Bytes Encode() const { return {}; }
};

/// The total trip count of all loops in one run. A run that needs more fails.
inline constexpr int64_t kMaxTrips = int64_t{1} << 20;
/// How deeply branches and loops may nest.
inline constexpr int kMaxNesting = 16;

/// A loop-carried value, or state between runs. The steps read `current` and write `next`, and in
/// between it rests in `home`. It is copied only where those differ: from home at the start, and to home at the end.
struct Carried {
  Buffer home, current, next;

  bool operator==(const Carried&) const = default;
};

/// Makes the steps that follow a branch, or the body of a loop. The session interprets it; no device sees it.
struct Control {
  struct Copy {
    Buffer from, to;
    bool operator==(const Copy&) const = default;
  };

  /// How many steps it governs, nested ones included.
  int64_t steps = 0;
  /// A branch is skipped whole unless this bool is `runs_if`. A loop has no bytes here.
  Buffer guard;
  bool runs_if = true;
  /// If there is one, the branch could not be compiled, and taking it fails the run with this message.
  std::string failure;

  /// The trip count. If `condition` has bytes, the loop also ends before an iteration at which that bool is false.
  int64_t trips = 1;
  Buffer condition;
  /// If it has bytes, it gets each iteration's index as an int64.
  Buffer index;
  std::vector<Carried> carried;
  /// Copies before the first iteration, and after the last.
  std::vector<Copy> enter, leave;
  /// Scan outputs, copied after each iteration. `to` has a row for every iteration.
  std::vector<Copy> rows;

  bool is_loop() const { return guard.bytes == 0; }
  bool operator==(const Control&) const = default;

  template <class Visit>
  void ForEachBuffer(const Visit& visit) {
    visit(guard), visit(condition), visit(index);
    for (Carried& one : carried) visit(one.home), visit(one.current), visit(one.next);
    for (std::vector<Copy>* copies : {&enter, &leave, &rows}) {
      for (Copy& copy : *copies) visit(copy.from), visit(copy.to);
    }
  }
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
  /// If set, no device runs the step, and its inputs and outputs are only for people to read.
  std::optional<Control> control;

  bool operator==(const Step&) const = default;
};

struct PlacedTensor {
  int64_t offset;
  Tensor values;

  bool operator==(const PlacedTensor&) const = default;
};

/// `inputs`, `outputs`, `steps` and `state` run parallel to the lists of the same name in `info`. Where the state is
/// passed (NetInfo::passes_state), its buffers are among the inputs and outputs instead.
struct Plan {
  NetInfo info;
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  std::vector<Step> steps;
  Bytes constants;
  std::vector<Carried> state;
  /// In place of `constants`, for a format that asks for it: each constant with its offset, in order. They need no
  /// copy, and may be deferred.
  std::vector<PlacedTensor> tensors;

  /// In either form.
  int64_t constant_bytes() const {
    return tensors.empty() ? std::ssize(constants) : tensors.back().offset + tensors.back().values.type().byte_size();
  }
  /// The entry of `tensors` for a buffer in kConstants.
  const Tensor& TensorOf(const Buffer& buffer) const {
    return std::prev(std::ranges::upper_bound(tensors, buffer.offset, {}, &PlacedTensor::offset))->values;
  }

  bool operator==(const Plan&) const = default;
};

}  // namespace kiln

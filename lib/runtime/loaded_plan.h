// A plan whose steps are ready to run.
#pragma once

#include <mutex>

#include "kiln/runtime/executor.h"

namespace kiln {

class OpenDevices;

/// What all sessions of one size share.
struct LoadedPlan {
  std::shared_ptr<OpenDevices> devices;
  Plan plan;
  /// The constants, unless they are in Plan::tensors. `owner` keeps them alive.
  ByteView constants;
  std::shared_ptr<const void> owner;
  /// For each step: its function, and the index of its device.
  std::vector<StepFunction> functions;
  std::vector<size_t> device_of;

  ByteView Constant(const Buffer& buffer) const {
    if (buffer.bytes == 0) return {};
    return plan.tensors.empty() ? constants.subspan(buffer.offset, buffer.bytes) : plan.TensorOf(buffer).bytes();
  }
};

/// The open devices of one file, which all its plans share. It is thread-safe.
class OpenDevices {
 public:
  explicit OpenDevices(LoadOptions options) : options_(std::move(options)) { options_.owner = nullptr; }

  /// Gives the plan its functions, opening each device that it is the first to need.
  Status Prepare(LoadedPlan& loaded);
  StatusOr<std::vector<std::unique_ptr<DeviceSession>>> StartSessions(std::span<const MemoryUse> memories) const;

 private:
  StatusOr<size_t> DeviceFor(const Step& step, const StepInfo& info);

  LoadOptions options_;
  mutable std::mutex mutex_;
  std::vector<const Executor*> executors_;
  std::vector<std::unique_ptr<OpenDevice>> devices_;
};

StatusOr<std::unique_ptr<Session::Backend>> StartSession(std::shared_ptr<const LoadedPlan> loaded);

}  // namespace kiln

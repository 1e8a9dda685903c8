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
  /// Unless the plan has tensors.
  ByteView constants;
  std::shared_ptr<const void> owner;
  /// For each step: its function, and its place among the devices.
  std::vector<StepFunction> functions;
  std::vector<size_t> device_of;

  ByteView Constant(const Buffer& buffer) const {
    if (buffer.bytes == 0) return {};
    return plan.tensors.empty() ? constants.subspan(buffer.offset, buffer.bytes) : plan.TensorOf(buffer).bytes();
  }
};

/// Those of one file, which all its plans share. Any thread may use it.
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

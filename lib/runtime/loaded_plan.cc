#include "runtime/loaded_plan.h"

#include <algorithm>

#include "kiln/base/text.h"

namespace kiln {
namespace {

class StatelessDevice final : public OpenDevice {
 public:
  StatelessDevice(const Executor& executor, LoadOptions options) : executor_(executor), options_(std::move(options)) {}
  StatusOr<StepFunction> Prepare(const Step& step, std::span<const ByteView> /*constants*/) override {
    return executor_.prepare(step, options_);
  }

 private:
  const Executor& executor_;
  LoadOptions options_;
};

// Where the step or the executor names no target, the device's name alone decides.
const Executor* FindExecutor(const Step& step, std::string_view device) {
  const Executor* found = nullptr;
  for (const Executor& executor : Registry<Executor>()) {
    if (executor.device != device) continue;
    if (executor.target == step.target) return &executor;
    if (executor.target.empty() || step.target.empty()) found = &executor;
  }
  return found;
}

StatusOr<std::unique_ptr<OpenDevice>> Open(const Executor& executor, const LoadOptions& options) {
  if (!executor.open) return std::make_unique<StatelessDevice>(executor, options);
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<OpenDevice> device, executor.open(options));
  if (device == nullptr) return InternalError("its `open` returned null");
  return device;
}

StatusOr<std::unique_ptr<DeviceSession>> Start(const OpenDevice& device, std::span<const MemoryUse> memories) {
  KILN_ASSIGN_OR_RETURN(std::unique_ptr<DeviceSession> session, device.CreateSession(memories));
  for (const MemoryUse& memory : memories) {
    if (session != nullptr && reinterpret_cast<uintptr_t>(session->Memory(memory.space)) % sizeof(int64_t) != 0)
      return InternalError("its memory %s is not aligned to 8", Quoted(memory.space));
  }
  return session;
}

}  // namespace

StatusOr<size_t> OpenDevices::DeviceFor(const Step& step, const StepInfo& info) {
  const Executor* executor = FindExecutor(step, info.device);
  if (executor == nullptr)
    return Unsupported("step %s runs on device %s, which this build of Kiln lacks", Quoted(info.name),
                       Quoted(info.device));
  const size_t index = std::ranges::find(executors_, executor) - executors_.begin();
  if (index < executors_.size()) return index;
  KILN_ASSIGN_OR_RETURN(auto device, WithContext(Open(*executor, options_), "device " + Quoted(executor->device)));
  devices_.push_back(std::move(device));
  executors_.push_back(executor);
  return index;
}

Status OpenDevices::Prepare(LoadedPlan& loaded) {
  const std::scoped_lock lock(mutex_);
  loaded.device_of.resize(loaded.plan.steps.size());
  loaded.functions.resize(loaded.plan.steps.size());
  for (size_t i = 0; i < loaded.plan.steps.size(); ++i) {
    const Step& step = loaded.plan.steps[i];
    const StepInfo& info = loaded.plan.info.steps[i];
    if (step.control) continue;
    std::vector<ByteView> constants;
    for (const Buffer& input : step.inputs)
      constants.push_back(input.space == Buffer::kConstants ? loaded.Constant(input) : ByteView());
    KILN_ASSIGN_OR_RETURN(loaded.device_of[i], DeviceFor(step, info));
    KILN_ASSIGN_OR_RETURN(loaded.functions[i], WithContext(devices_[loaded.device_of[i]]->Prepare(step, constants),
                                                           "step " + Quoted(info.name)));
  }
  return OkStatus();
}

StatusOr<std::vector<std::unique_ptr<DeviceSession>>> OpenDevices::StartSessions(
    std::span<const MemoryUse> memories) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::unique_ptr<DeviceSession>> sessions(devices_.size());
  for (size_t i = 0; i < devices_.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(sessions[i],
                          WithContext(Start(*devices_[i], memories), "device " + Quoted(executors_[i]->device)));
  }
  return sessions;
}

}  // namespace kiln

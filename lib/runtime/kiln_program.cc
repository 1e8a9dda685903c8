// Runs a .kiln file: each step goes to the executor of its device.
#include <algorithm>

#include "kiln/base/cancellation.h"
#include "kiln/base/text.h"
#include "kiln/runtime/executor.h"
#include "kiln/runtime/kiln_file.h"
#include "runtime/thread_choice.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

// What all sessions share.
struct LoadedPlan {
  Plan plan;
  std::shared_ptr<const void> owner;  // Of the constants, unless the plan has them.
  ByteView constants;
  std::vector<std::unique_ptr<OpenDevice>> devices;
  // For each step: its function, and its place among the devices.
  std::vector<StepFunction> functions;
  std::vector<size_t> device_of;
};

class KilnSession final : public Session::Backend {
 public:
  KilnSession(const LoadedPlan& loaded, std::vector<std::unique_ptr<DeviceSession>> devices)
      : plan_(loaded.plan), constants_(loaded.constants), functions_(loaded.functions), devices_(std::move(devices)) {
    for (const MemoryUse& memory : plan_.info.memory) spaces_.push_back(Provide(memory));
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      Addresses& addresses = addresses_.emplace_back(Addresses{.session = devices_[loaded.device_of[i]].get()});
      for (const Buffer& buffer : plan_.steps[i].inputs) addresses.inputs.push_back(Readable(buffer));
      for (const Buffer& buffer : plan_.steps[i].outputs) addresses.outputs.push_back(Writable(buffer));
    }
  }

  Status Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs) override {
    if (pool_ == nullptr) return RunSteps(inputs, outputs, [&](size_t step) { return RunStep(step, nullptr); });
    ThreadPool* const pool = thread_choice_.use_threads() ? pool_ : nullptr;
    const Clock::time_point start = Clock::now();
    Status status = RunSteps(inputs, outputs, [&](size_t step) { return RunStep(step, pool); });
    thread_choice_.Record(Clock::now() - start);
    return status;
  }

  Status Profile(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                 std::span<std::chrono::nanoseconds> step_times) override {
    return RunSteps(inputs, outputs, [&](size_t step) {
      const Clock::time_point start = Clock::now();
      Status status = RunStep(step, pool_);
      step_times[step] = Clock::now() - start;
      return status;
    });
  }

  Status Trace(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
               const StepObserver& observer) override {
    return RunSteps(inputs, outputs, [&](size_t step) -> Status {
      KILN_RETURN_IF_ERROR(RunStep(step, pool_));
      const StepInfo& info = plan_.info.steps[step];
      const std::vector<Buffer>& results = plan_.steps[step].outputs;
      for (size_t i = 0; i < std::min(results.size(), info.output_types.size()); ++i) {
        if (results[i].bytes != info.output_types[i].byte_size()) continue;  // In a device's own layout.
        Tensor result(info.output_types[i]);
        std::copy_n(Readable(results[i]), results[i].bytes, result.mutable_bytes().data());
        observer(info.name, info.op, result);
      }
      return OkStatus();
    });
  }

  void SetThreadPool(ThreadPool* pool) override {
    int64_t bytes = 0;
    for (const Step& step : plan_.steps) bytes = std::max(bytes, step.scratch.bytes);
    std::vector<Bytes> memory(pool != nullptr ? pool->size() - 1 : 0, Bytes(bytes));
    std::vector<uint8_t*> addresses;
    for (Bytes& one : memory) addresses.push_back(one.data());
    more_scratch_ = std::move(memory);
    more_scratch_addresses_ = std::move(addresses);
    pool_ = more_scratch_.empty() ? nullptr : pool;
    thread_choice_ = {};
  }

 private:
  template <class Body>
  Status RunSteps(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs, const Body& run_step) {
    // Not ranges::copy: GCC 12's takes constant bytes one at a time where, as here, it is built for size.
    for (size_t i = 0; i < inputs.size(); ++i)
      std::copy_n(inputs[i].data(), inputs[i].size(), Writable(plan_.inputs[i]));
    for (size_t i = 0; i < functions_.size(); ++i) {
      CancellationPoint();  // Calibration runs programs.
      if (const Status status = run_step(i); !status.ok())
        return WithContext(status, "step " + Quoted(plan_.info.steps[i].name));
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      std::copy_n(Readable(plan_.outputs[i]), outputs[i].size(), outputs[i].data());
    return OkStatus();
  }

  Status RunStep(size_t i, ThreadPool* pool) {
    return functions_[i]({addresses_[i].inputs, addresses_[i].outputs, Writable(plan_.steps[i].scratch), pool,
                          more_scratch_addresses_, addresses_[i].session});
  }

  struct Addresses {
    std::vector<const uint8_t*> inputs;
    std::vector<uint8_t*> outputs;
    DeviceSession* session;
  };

  uint8_t* Provide(const MemoryUse& memory) {
    for (const std::unique_ptr<DeviceSession>& device : devices_) {
      if (uint8_t* own = device != nullptr ? device->Memory(memory.space) : nullptr) return own;
    }
    return arenas_.emplace_back(memory.bytes).data();
  }

  uint8_t* Writable(const Buffer& buffer) { return spaces_[buffer.space] + buffer.offset; }
  const uint8_t* Readable(const Buffer& buffer) {
    return buffer.space == Buffer::kConstants ? constants_.data() + buffer.offset : Writable(buffer);
  }

  const Plan& plan_;
  ByteView constants_;
  std::span<const StepFunction> functions_;
  std::vector<Bytes> arenas_;
  std::vector<std::unique_ptr<DeviceSession>> devices_;
  std::vector<uint8_t*> spaces_;
  std::vector<Addresses> addresses_;
  ThreadPool* pool_ = nullptr;
  ThreadChoice thread_choice_;
  std::vector<Bytes> more_scratch_;
  std::vector<uint8_t*> more_scratch_addresses_;
};

class StatelessDevice final : public OpenDevice {
 public:
  StatelessDevice(const Executor& executor, LoadOptions options) : executor_(executor), options_(std::move(options)) {
    options_.owner = nullptr;
  }
  StatusOr<StepFunction> Prepare(const Step& step) override { return executor_.prepare(step, options_); }

 private:
  const Executor& executor_;
  LoadOptions options_;
};

// Where the step or the executor names no target, the device's name has to do.
const Executor* FindExecutor(const Step& step, std::string_view device) {
  const Executor* found = nullptr;
  for (const Executor& executor : Registry<Executor>()) {
    if (executor.device != device) continue;
    if (executor.target == step.target) return &executor;
    if (executor.target.empty() || step.target.empty()) found = &executor;
  }
  return found;
}

class KilnProgram final : public Program::Backend {
 public:
  Status Load(ByteView file, const LoadOptions& options) {
    ByteView& constants = loaded_.constants;
    KILN_ASSIGN_OR_RETURN(loaded_.plan, ReadKilnFile(file, constants));
    // The constants are copied unless something keeps them alive, at the start of a cache line.
    if (Bytes& own = loaded_.plan.constants; own.empty()) {
      if (reinterpret_cast<uintptr_t>(constants.data()) % kAlignment == 0) loaded_.owner = options.owner;
      if (loaded_.owner == nullptr) AppendBytes(own, constants), constants = own;
    }
    for (size_t i = 0; i < loaded_.plan.steps.size(); ++i) KILN_RETURN_IF_ERROR(Prepare(i, options));
    return OkStatus();
  }

  const NetInfo& info() const override { return loaded_.plan.info; }

  StatusOr<std::unique_ptr<Session::Backend>> CreateSession() const override {
    std::vector<std::unique_ptr<DeviceSession>> sessions;
    for (const std::unique_ptr<OpenDevice>& device : loaded_.devices) {
      const std::string_view name = executors_[sessions.size()]->device;
      KILN_ASSIGN_OR_RETURN(sessions.emplace_back(), WithContext(StartSession(*device), "device " + Quoted(name)));
    }
    return std::make_unique<KilnSession>(loaded_, std::move(sessions));
  }

 private:
  Status Prepare(size_t index, const LoadOptions& options) {
    const Step& step = loaded_.plan.steps[index];
    const Executor* executor = FindExecutor(step, info().steps[index].device);
    if (executor == nullptr)
      return Unsupported("step %s runs on device %s, which this build of Kiln lacks", Quoted(info().steps[index].name),
                         Quoted(info().steps[index].device));
    const size_t device = std::ranges::find(executors_, executor) - executors_.begin();
    if (device == executors_.size()) {
      executors_.push_back(executor);
      KILN_ASSIGN_OR_RETURN(loaded_.devices.emplace_back(),
                            WithContext(Open(*executor, options), "device " + Quoted(executor->device)));
      if (loaded_.devices.back() == nullptr)
        return InternalError("opening device %s gave null", Quoted(executor->device));
    }
    loaded_.device_of.push_back(device);
    KILN_ASSIGN_OR_RETURN(loaded_.functions.emplace_back(), WithContext(loaded_.devices[device]->Prepare(step),
                                                                        "step " + Quoted(info().steps[index].name)));
    return OkStatus();
  }

  StatusOr<std::unique_ptr<OpenDevice>> Open(const Executor& executor, const LoadOptions& options) const {
    if (executor.open) return executor.open(loaded_.constants, options);
    return std::make_unique<StatelessDevice>(executor, options);
  }

  StatusOr<std::unique_ptr<DeviceSession>> StartSession(const OpenDevice& device) const {
    KILN_ASSIGN_OR_RETURN(std::unique_ptr<DeviceSession> session, device.CreateSession(info().memory));
    for (const MemoryUse& memory : info().memory) {
      if (session != nullptr && reinterpret_cast<uintptr_t>(session->Memory(memory.space)) % sizeof(int64_t) != 0)
        return InternalError("its memory %s is not aligned to 8", Quoted(memory.space));
    }
    return session;
  }

  LoadedPlan loaded_;
  std::vector<const Executor*> executors_;  // Of the devices.
};

StatusOr<std::unique_ptr<Program::Backend>> Load(ByteView file, const LoadOptions& options) {
  auto program = std::make_unique<KilnProgram>();
  KILN_RETURN_IF_ERROR(program->Load(file, options));
  return program;
}

KILN_REGISTER(ProgramLoader{IsKilnFile, Load});

}  // namespace
}  // namespace kiln

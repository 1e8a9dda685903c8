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

class KilnSession final : public Session::Backend {
 public:
  KilnSession(const Plan& plan, ByteView constants, ByteView derived, std::span<const StepFunction> functions)
      : plan_(plan), constants_(constants), derived_(derived), functions_(functions) {
    for (const MemoryUse& memory : plan.info.memory) arenas_.emplace_back(memory.bytes);
    for (const Step& step : plan.steps) {
      Addresses& addresses = addresses_.emplace_back();
      for (const Buffer& buffer : step.inputs) addresses.inputs.push_back(Readable(buffer));
      for (const Buffer& buffer : step.outputs) addresses.outputs.push_back(Writable(buffer));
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
    return functions_[i](
        {addresses_[i].inputs, addresses_[i].outputs, Writable(plan_.steps[i].scratch), pool, more_scratch_addresses_});
  }

  struct Addresses {
    std::vector<const uint8_t*> inputs;
    std::vector<uint8_t*> outputs;
  };

  uint8_t* Writable(const Buffer& buffer) { return arenas_[buffer.space].data() + buffer.offset; }
  const uint8_t* Readable(const Buffer& buffer) {
    if (buffer.space == Buffer::kDerived) return derived_.data() + buffer.offset;
    return buffer.space == Buffer::kConstants ? constants_.data() + buffer.offset : Writable(buffer);
  }

  const Plan& plan_;
  ByteView constants_, derived_;
  std::span<const StepFunction> functions_;
  std::vector<Bytes> arenas_;  // One for each memory space.
  std::vector<Addresses> addresses_;
  ThreadPool* pool_ = nullptr;
  ThreadChoice thread_choice_;
  std::vector<Bytes> more_scratch_;
  std::vector<uint8_t*> more_scratch_addresses_;
};

class KilnProgram final : public Program::Backend {
 public:
  /// The constants are copied unless something keeps them alive, at the start of a cache line.
  KilnProgram(Plan plan, ByteView constants, Bytes derived, std::shared_ptr<const void> owner,
              std::vector<StepFunction> functions)
      : plan_(std::move(plan)),
        constants_(constants),
        derived_(std::move(derived)),
        owner_(std::move(owner)),
        functions_(std::move(functions)) {
    if (owner_ != nullptr && reinterpret_cast<uintptr_t>(constants.data()) % kAlignment == 0) return;
    AppendBytes(plan_.constants, constants);
    constants_ = plan_.constants;
    owner_ = nullptr;
  }

  const NetInfo& info() const override { return plan_.info; }
  std::unique_ptr<Session::Backend> CreateSession() const override {
    return std::make_unique<KilnSession>(plan_, constants_, derived_, functions_);
  }

 private:
  Plan plan_;
  ByteView constants_;
  Bytes derived_;
  std::shared_ptr<const void> owner_;
  std::vector<StepFunction> functions_;
};

StatusOr<std::unique_ptr<Program::Backend>> Load(ByteView file, const LoadOptions& options) {
  ByteView constants;
  KILN_ASSIGN_OR_RETURN(Plan plan, ReadKilnFile(file, constants));
  const auto& executors = Registry<Executor>();
  Bytes derived;
  for (const Executor& executor : executors) {
    if (executor.derive_constants) executor.derive_constants(StepsOn(plan, executor.device), constants, derived);
  }
  std::vector<StepFunction> functions;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const StepInfo& info = plan.info.steps[i];
    const auto executor = std::ranges::find(executors, info.device, &Executor::device);
    if (executor == executors.end()) {
      return Unsupported("step %s runs on device %s, which this build of Kiln lacks", Quoted(info.name),
                         Quoted(info.device));
    }
    StatusOr<StepFunction> function = executor->prepare(plan.steps[i], options);
    if (!function.ok()) return WithContext(function.status(), "step " + Quoted(info.name));
    functions.push_back(*std::move(function));
  }
  return std::make_unique<KilnProgram>(std::move(plan), constants, std::move(derived), options.owner,
                                       std::move(functions));
}

KILN_REGISTER(ProgramLoader{IsKilnFile, Load});

}  // namespace
}  // namespace kiln

// Runs a .kiln file: each step goes to the executor of its device.
#include <algorithm>

#include "kiln/base/text.h"
#include "kiln/runtime/executor.h"
#include "kiln/runtime/kiln_file.h"

namespace kiln {
namespace {

// A run of some tens of microseconds gains little from threads, and loses if another core is slow to answer.
bool IsWorthThreads(const Plan& plan) {
  constexpr double kLeastMacs = 5e6;
  constexpr double kMacsPerByte = 4;  // That could be done in the time of writing one.
  double macs = 0;
  for (const StepInfo& step : plan.info.steps) macs += static_cast<double>(step.macs);
  for (const Step& step : plan.steps) {
    for (const Buffer& output : step.outputs) macs += kMacsPerByte * static_cast<double>(output.bytes);
  }
  return macs >= kLeastMacs;
}

class KilnSession final : public Session::Backend {
 public:
  KilnSession(const Plan& plan, std::span<const StepFunction> functions) : plan_(plan), functions_(functions) {
    for (const MemoryUse& memory : plan.info.memory) arenas_.emplace_back(memory.bytes);
    for (const Step& step : plan.steps) {
      Addresses& addresses = addresses_.emplace_back();
      for (const Buffer& buffer : step.inputs) addresses.inputs.push_back(Readable(buffer));
      for (const Buffer& buffer : step.outputs) addresses.outputs.push_back(Writable(buffer));
    }
  }

  Status Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs) override {
    return RunSteps(inputs, outputs, [&](size_t step) { return RunStep(step); });
  }

  Status Profile(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                 std::span<std::chrono::nanoseconds> step_times) override {
    return RunSteps(inputs, outputs, [&](size_t step) {
      const auto start = std::chrono::steady_clock::now();
      Status status = RunStep(step);
      step_times[step] = std::chrono::steady_clock::now() - start;
      return status;
    });
  }

  void SetThreadPool(ThreadPool* pool) override {
    if (!IsWorthThreads(plan_)) return;
    int64_t bytes = 0;
    for (const Step& step : plan_.steps) bytes = std::max(bytes, step.scratch.bytes);
    std::vector<Bytes> memory(pool != nullptr ? pool->size() - 1 : 0, Bytes(bytes));
    std::vector<uint8_t*> addresses;
    for (Bytes& one : memory) addresses.push_back(one.data());
    more_scratch_ = std::move(memory);
    more_scratch_addresses_ = std::move(addresses);
    pool_ = pool;
  }

 private:
  template <class Body>
  Status RunSteps(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs, const Body& run_step) {
    for (size_t i = 0; i < inputs.size(); ++i) std::ranges::copy(inputs[i], Writable(plan_.inputs[i]));
    for (size_t i = 0; i < functions_.size(); ++i) {
      if (const Status status = run_step(i); !status.ok())
        return WithContext(status, "step " + Quoted(plan_.info.steps[i].name));
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      std::copy_n(Readable(plan_.outputs[i]), outputs[i].size(), outputs[i].data());
    return OkStatus();
  }

  Status RunStep(size_t i) {
    return functions_[i]({addresses_[i].inputs, addresses_[i].outputs, Writable(plan_.steps[i].scratch), pool_,
                          more_scratch_addresses_});
  }

  struct Addresses {
    std::vector<const uint8_t*> inputs;
    std::vector<uint8_t*> outputs;
  };

  uint8_t* Writable(const Buffer& buffer) { return arenas_[buffer.space].data() + buffer.offset; }
  const uint8_t* Readable(const Buffer& buffer) {
    return buffer.space == Buffer::kConstants ? plan_.constants.data() + buffer.offset : Writable(buffer);
  }

  const Plan& plan_;
  std::span<const StepFunction> functions_;
  std::vector<Bytes> arenas_;  // One for each memory space.
  std::vector<Addresses> addresses_;
  ThreadPool* pool_ = nullptr;
  std::vector<Bytes> more_scratch_;
  std::vector<uint8_t*> more_scratch_addresses_;
};

class KilnProgram final : public Program::Backend {
 public:
  KilnProgram(Plan plan, std::vector<StepFunction> functions)
      : plan_(std::move(plan)), functions_(std::move(functions)) {}

  const NetInfo& info() const override { return plan_.info; }
  std::unique_ptr<Session::Backend> CreateSession() const override {
    return std::make_unique<KilnSession>(plan_, functions_);
  }

 private:
  Plan plan_;
  std::vector<StepFunction> functions_;
};

StatusOr<std::unique_ptr<Program::Backend>> Load(ByteView file, const LoadOptions& options) {
  KILN_ASSIGN_OR_RETURN(Plan plan, ReadKilnFile(file));
  const auto& executors = Registry<Executor>();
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
  return std::make_unique<KilnProgram>(std::move(plan), std::move(functions));
}

KILN_REGISTER(ProgramLoader{IsKilnFile, Load});

}  // namespace
}  // namespace kiln

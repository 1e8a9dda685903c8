// Runs a plan: each step goes to the executor of its device, and the session follows branches and loops.
#include <algorithm>

#include "kiln/base/cancellation.h"
#include "kiln/base/text.h"
#include "runtime/loaded_plan.h"
#include "runtime/thread_choice.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

class KilnSession final : public Session::Backend {
 public:
  KilnSession(std::shared_ptr<const LoadedPlan> loaded, std::vector<std::unique_ptr<DeviceSession>> devices)
      : loaded_(std::move(loaded)), plan_(loaded_->plan), devices_(std::move(devices)) {
    for (const MemoryUse& memory : plan_.info.memory) spaces_.push_back(AcquireMemory(memory));
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      Addresses& addresses = addresses_.emplace_back();
      if (plan_.steps[i].control) continue;
      addresses.session = devices_[loaded_->device_of[i]].get();
      for (const Buffer& buffer : plan_.steps[i].inputs) addresses.inputs.push_back(Readable(buffer));
      for (const Buffer& buffer : plan_.steps[i].outputs) addresses.outputs.push_back(Writable(buffer));
    }
  }

  Status Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs) override {
    if (pool_ == nullptr) return RunAll(inputs, outputs, {});
    const Clock::time_point start = Clock::now();
    Status status = RunAll(inputs, outputs, {.pool = thread_choice_.use_threads() ? pool_ : nullptr});
    thread_choice_.Record(Clock::now() - start);
    return status;
  }

  Status Profile(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                 std::span<std::chrono::nanoseconds> step_times) override {
    // A file for any size describes the plan that its own compiler made, and this version's may differ.
    if (step_times.size() != plan_.steps.size())
      return BadUsage("the plan has other steps than the file describes; specialise the program first");
    std::ranges::fill(step_times, std::chrono::nanoseconds());
    return RunAll(inputs, outputs, {.pool = pool_, .step_times = step_times});
  }

  Status Trace(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
               const StepObserver& observer) override {
    return RunAll(inputs, outputs, {.pool = pool_, .observer = &observer});
  }

  std::vector<std::span<uint8_t>> State() override {
    std::vector<std::span<uint8_t>> state;
    for (const Carried& carried : plan_.state) state.emplace_back(Writable(carried.home), carried.home.bytes);
    return state;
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
  struct RunOptions {
    ThreadPool* pool = nullptr;
    std::span<std::chrono::nanoseconds> step_times;
    const StepObserver* observer = nullptr;
  };

  Status RunAll(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                const RunOptions& options) {
    // Not ranges::copy: GCC 12's takes constant bytes one at a time where, as here, it is built for size.
    for (size_t i = 0; i < inputs.size(); ++i)
      std::copy_n(inputs[i].data(), inputs[i].size(), Writable(plan_.inputs[i]));
    iterations_left_ = kMaxTrips;
    for (const Carried& state : plan_.state) Copy(state.home, state.current);
    KILN_RETURN_IF_ERROR(RunSteps(0, plan_.steps.size(), options));
    for (const Carried& state : plan_.state) Copy(state.next, state.home);
    for (size_t i = 0; i < outputs.size(); ++i)
      std::copy_n(Readable(plan_.outputs[i]), outputs[i].size(), outputs[i].data());
    return OkStatus();
  }

  Status RunSteps(size_t begin, size_t end, const RunOptions& options) {
    for (size_t i = begin; i < end; ++i) {
      CancellationPoint();  // Calibration runs programs.
      const std::optional<Control>& control = plan_.steps[i].control;
      if (!control || control->is_loop() || IsTrue(control->guard) == control->runs_if) {
        const Status status = control ? RunBody(i + 1, *control, options) : RunStep(i, options);
        if (!status.ok()) return WithContext(status, "step " + Quoted(plan_.info.steps[i].name));
        if (options.observer != nullptr) NotifyObserver(i, *options.observer);
      }
      if (control) i += control->steps;
    }
    return OkStatus();
  }

  Status RunBody(size_t begin, const Control& control, RunOptions options) {
    if (!control.failure.empty()) return Invalid("%s", Printable(control.failure));
    options.observer = nullptr;
    for (const auto& [from, to] : control.enter) Copy(from, to);
    for (int64_t iteration = 0;
         iteration < control.trips && (control.condition.bytes == 0 || IsTrue(control.condition)); ++iteration) {
      if (control.is_loop() && --iterations_left_ < 0)
        return TooLarge("the loops of one run are limited to %d iterations", kMaxTrips);
      if (control.index.bytes > 0) std::memcpy(Writable(control.index), &iteration, sizeof(iteration));
      for (const Carried& carried : control.carried) Copy(carried.home, carried.current);
      KILN_RETURN_IF_ERROR(RunSteps(begin, begin + control.steps, options));
      for (const auto& [from, to] : control.rows)
        Copy(from, {to.space, to.offset + iteration * from.bytes, from.bytes});
      for (const Carried& carried : control.carried) Copy(carried.next, carried.home);
    }
    for (const auto& [from, to] : control.leave) Copy(from, to);
    return OkStatus();
  }

  Status RunStep(size_t i, const RunOptions& options) {
    const bool is_timed = !options.step_times.empty();
    const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point();
    Status status =
        loaded_->functions[i]({addresses_[i].inputs, addresses_[i].outputs, Writable(plan_.steps[i].scratch),
                               options.pool, more_scratch_addresses_, addresses_[i].session});
    if (is_timed) options.step_times[i] += Clock::now() - start;
    return status;
  }

  void NotifyObserver(size_t step, const StepObserver& observer) {
    const StepInfo& info = plan_.info.steps[step];
    const std::vector<Buffer>& results = plan_.steps[step].outputs;
    for (size_t i = 0; i < std::min(results.size(), info.output_types.size()); ++i) {
      if (results[i].bytes != info.output_types[i].byte_size()) continue;  // In a device's own layout.
      Tensor result(info.output_types[i]);
      std::copy_n(Readable(results[i]), results[i].bytes, result.mutable_bytes().data());
      observer(info.name, info.op, result);
    }
  }

  bool IsTrue(const Buffer& condition) { return *Readable(condition) != 0; }

  void Copy(const Buffer& from, const Buffer& to) {
    if (from != to && from.bytes > 0) std::memmove(Writable(to), Readable(from), from.bytes);
  }

  struct Addresses {
    std::vector<const uint8_t*> inputs;
    std::vector<uint8_t*> outputs;
    DeviceSession* session = nullptr;
  };

  uint8_t* AcquireMemory(const MemoryUse& memory) {
    for (const std::unique_ptr<DeviceSession>& device : devices_) {
      if (uint8_t* own = device != nullptr ? device->Memory(memory.space) : nullptr) return own;
    }
    if (!std::in_range<ptrdiff_t>(memory.bytes)) throw std::bad_alloc();  // With 32-bit addresses it would wrap.
    return arenas_.emplace_back(memory.bytes).data();
  }

  uint8_t* Writable(const Buffer& buffer) { return spaces_[buffer.space] + buffer.offset; }
  const uint8_t* Readable(const Buffer& buffer) {
    return buffer.space == Buffer::kConstants ? loaded_->Constant(buffer).data() : Writable(buffer);
  }

  std::shared_ptr<const LoadedPlan> loaded_;
  const Plan& plan_;
  std::vector<Bytes> arenas_;
  std::vector<std::unique_ptr<DeviceSession>> devices_;
  std::vector<uint8_t*> spaces_;
  std::vector<Addresses> addresses_;
  ThreadPool* pool_ = nullptr;
  ThreadChoice thread_choice_;
  int64_t iterations_left_ = 0;
  std::vector<Bytes> more_scratch_;
  std::vector<uint8_t*> more_scratch_addresses_;
};

}  // namespace

StatusOr<std::unique_ptr<Session::Backend>> StartSession(std::shared_ptr<const LoadedPlan> loaded) {
  KILN_ASSIGN_OR_RETURN(auto sessions, loaded->devices->StartSessions(loaded->plan.info.memory));
  return std::make_unique<KilnSession>(std::move(loaded), std::move(sessions));
}

}  // namespace kiln

// kiln bench.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "open.h"

namespace kiln::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

struct Times {
  std::vector<double> microseconds;

  double Median() {
    std::ranges::sort(microseconds);
    return microseconds[microseconds.size() / 2];
  }
  double Fastest() const { return std::ranges::min(microseconds); }
};

class Bench {
 public:
  Bench(const NetInfo& info, Session session) : info_(info), session_(std::move(session)) {
    for (const TensorInfo& input : info.inputs) inputs_.push_back(tensors_.emplace_back(DummyInput(input)).bytes());
    for (const TensorInfo& output : info.outputs)
      outputs_.push_back(tensors_.emplace_back(output.type).mutable_bytes());
  }

  StatusOr<Times> TimeRuns() {
    KILN_RETURN_IF_ERROR(session_.Run(inputs_, outputs_));  // The first run also pays for faulting memory in.
    Times times;
    for (const Clock::time_point end = Clock::now() + kDuration;
         times.microseconds.size() < kLeastRuns || Clock::now() < end;) {
      const Clock::time_point start = Clock::now();
      KILN_RETURN_IF_ERROR(session_.Run(inputs_, outputs_));
      times.microseconds.push_back(Microseconds(Clock::now() - start).count());
    }
    return times;
  }

  // Separate runs, since reading the clock for each step would inflate the total.
  StatusOr<std::vector<Times>> TimeSteps(size_t runs) {
    std::vector<Times> steps(info_.steps.size());
    std::vector<std::chrono::nanoseconds> times(steps.size());
    for (size_t run = 0; run < std::min(runs, kMostProfiledRuns); ++run) {
      KILN_RETURN_IF_ERROR(session_.Profile(inputs_, outputs_, times));
      for (size_t i = 0; i < steps.size(); ++i) steps[i].microseconds.push_back(Microseconds(times[i]).count());
    }
    return steps;
  }

 private:
  static constexpr std::chrono::milliseconds kDuration{500};
  static constexpr size_t kLeastRuns = 5;
  static constexpr size_t kMostProfiledRuns = 1000;

  const NetInfo& info_;
  Session session_;
  std::vector<Tensor> tensors_;
  std::vector<ByteView> inputs_;
  std::vector<std::span<uint8_t>> outputs_;
};

double GmacsPerSecond(const StepInfo& step, double microseconds) {
  return microseconds > 0 ? static_cast<double>(step.macs) / microseconds / 1000 : 0;
}

void PrintProfile(const NetInfo& info, std::vector<Times>& steps) {
  double total = 0;
  for (Times& step : steps) total += step.Median();
  absl::PrintF("%9s %6s %7s  %-12s %-16s %-16s %s\n", "us", "share", "GMAC/s", "op", "input", "output", "name");
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepInfo& step = info.steps[i];
    const double median = steps[i].Median();
    absl::PrintF("%9.1f %5.1f%% %7s  %-12s %-16s %-16s %s\n", median, total > 0 ? 100 * median / total : 0,
                 step.macs > 0 ? Formatted("%.1f", GmacsPerSecond(step, median)) : "", Printable(step.op),
                 step.input_shapes.empty() ? "" : ToString(step.input_shapes[0]),
                 step.output_shapes.empty() ? "" : ToString(step.output_shapes[0]), Printable(step.name));
  }
}

void PrintTimesAsJson(const NetInfo& info, const Arguments& arguments, Times& times, std::vector<Times>& steps) {
  nlohmann::ordered_json json = {{"median_us", times.Median()},
                                 {"min_us", times.Fastest()},
                                 {"runs", times.microseconds.size()},
                                 {"threads", arguments.threads},
                                 {"simulated", IsSimulated(info)}};
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepInfo& step = info.steps[i];
    json["steps"].push_back({{"name", step.name},
                             {"op", step.op},
                             {"macs", step.macs},
                             {"median_us", steps[i].Median()},
                             {"min_us", steps[i].Fastest()},
                             {"gmacs_per_s", GmacsPerSecond(step, steps[i].Median())}});
  }
  absl::PrintF("%s\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

Status TimeProgram(const Program& program, std::shared_ptr<ThreadPool> pool, const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
  KILN_RETURN_IF_ERROR(session.SetThreadPool(std::move(pool)));
  Bench bench(program.info(), std::move(session));
  KILN_ASSIGN_OR_RETURN(Times times, bench.TimeRuns());
  std::vector<Times> steps;
  if (arguments.profile) {
    KILN_ASSIGN_OR_RETURN(steps, bench.TimeSteps(times.microseconds.size()));
  }
  if (arguments.json) {
    PrintTimesAsJson(program.info(), arguments, times, steps);
    return OkStatus();
  }
  if (arguments.profile) PrintProfile(program.info(), steps);
  absl::PrintF("median %.1f us, fastest %.1f us over %d runs%s\n", times.Median(), times.Fastest(),
               times.microseconds.size(),
               IsSimulated(program.info()) ? " (the simulator's time on this computer, not a board's)" : "");
  return OkStatus();
}

}  // namespace

Status BenchCommand(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<ThreadPool> pool,
                        WithContext(ThreadPool::Create(arguments.threads), "--threads"));
  KILN_ASSIGN_OR_RETURN(const Program program, OpenProgram(arguments));
  return WithContext(TimeProgram(program, std::move(pool), arguments), Printable(arguments.file));
}

}  // namespace kiln::cli

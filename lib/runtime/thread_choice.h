#pragma once

#include <chrono>

namespace kiln {

/// Decides whether a session's threads pay, by timing its runs with occasional trials of the other choice. They do not
/// if the network is small and the cores are far apart or busy, which can change as a process runs. Results are the
/// same either way.
class ThreadChoice {
 public:
  bool use_threads() const { return prefers_threads_ != in_trial_; }

  /// The time of a run that followed use_threads().
  void Record(std::chrono::nanoseconds time) {
    // The first run after a change fills the caches and wakes the threads.
    if (++runs_ > 1) total_ += time;
    if (runs_ < (in_trial_ ? kTrialRuns : period_)) return;
    const std::chrono::nanoseconds mean = total_ / (runs_ - 1);
    (use_threads() ? threaded_ : alone_) = mean;
    runs_ = 0;
    total_ = {};
    period_ = kPeriod;
    if (in_trial_) prefers_threads_ = threaded_ < alone_;
    const bool clearly_gain = prefers_threads_ && (threaded_ * 10 < alone_ * 9 || threaded_ > kAlwaysGains);
    in_trial_ = !in_trial_ && !clearly_gain;
  }

 private:
  static constexpr int kPeriod = 64, kTrialRuns = 3;
  static constexpr std::chrono::milliseconds kAlwaysGains{10};

  bool prefers_threads_ = true;
  bool in_trial_ = false;  // Of the choice that is not preferred.
  int period_ = 8, runs_ = 0;
  std::chrono::nanoseconds total_{}, threaded_{}, alone_{};
};

}  // namespace kiln

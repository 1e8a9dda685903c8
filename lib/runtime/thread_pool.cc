#include "kiln/runtime/thread_pool.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <tuple>

#include "kernels/processor.h"
#include "kiln/base/bytes.h"
#include "kiln/base/system.h"

namespace kiln {
namespace {

// Spins until `done` holds, or for longer than the gap between two steps.
template <class Condition>
bool SpinUntil(const Condition& done) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kPatience{200};
  if (done()) return true;
  for (const Clock::time_point end = Clock::now() + kPatience; Clock::now() < end;) {
    for (int i = 0; i < 32; ++i) {
      if (done()) return true;
      kernels::PauseInSpinLoop();
    }
  }
  return false;
}

// One thread and the task that is offered to it, in a cache line of their own.
class alignas(kAlignment) Worker {
 public:
  Worker() : thread_([this] { Serve(); }) {}
  ~Worker() {
    Signal(kStopping);
    thread_.join();
  }

  void Offer(ThreadPool::Task task, void* context, int index) {
    task_ = task;
    context_ = context;
    index_ = index;
    Signal(kOffered);
  }

  /// The caller takes back a task that has not started, so a thread that is asleep or has lost its core costs little.
  void RunIfNotStarted() {
    if (state_.load() == kOffered && Change(kOffered, kIdle)) task_(context_, index_);
  }

  void Wait() const {
    while (!SpinUntil([&] { return state_.load() != kRunning; })) std::this_thread::yield();
  }

 private:
  enum State : int { kIdle, kAsleep, kOffered, kRunning, kStopping };  // NOLINT(performance-enum-size): a futex.

  bool Change(State from, State to) { return state_.compare_exchange_strong(from, to); }
  void Signal(State state) {
    if (state_.exchange(state) == kAsleep) state_.notify_one();
  }

  void Serve() {
    while (state_.load() != kStopping) {
      if (!SpinUntil([&] { return state_.load() != kIdle; }) && Change(kIdle, kAsleep)) state_.wait(kAsleep);
      if (!Change(kOffered, kRunning)) continue;
      task_(context_, index_);
      state_.store(kIdle);
    }
  }

  std::atomic<State> state_ = kIdle;
  ThreadPool::Task task_ = nullptr;
  void* context_ = nullptr;
  int index_ = 0;
  std::thread thread_;
};

class SpinningPool final : public ThreadPool {
 public:
  explicit SpinningPool(int threads) : size_(threads), workers_(std::make_unique<Worker[]>(threads - 1)) {}
  // A forked child has none of the threads, and would wait for ever to join them.
  ~SpinningPool() override {
    if (os::ProcessId() != process_) std::ignore = workers_.release();
  }

  int size() const override { return size_; }

  void Run(int count, Task task, void* context) override {
    const std::unique_lock lock(busy_, std::try_to_lock);
    const int offered = lock.owns_lock() ? std::min(count, size()) - 1 : 0;
    for (int i = 0; i < offered; ++i) workers_[i].Offer(task, context, i);
    for (int i = std::max(offered, 0); i < count; ++i) task(context, i);
    for (int i = 0; i < offered; ++i) workers_[i].RunIfNotStarted();
    for (int i = 0; i < offered; ++i) workers_[i].Wait();
  }

 private:
  int size_;
  int64_t process_ = os::ProcessId();
  std::unique_ptr<Worker[]> workers_;
  std::mutex busy_;
};

}  // namespace

StatusOr<std::shared_ptr<ThreadPool>> ThreadPool::Create(int threads) {
  return Guarded([&]() -> StatusOr<std::shared_ptr<ThreadPool>> {
    if (threads < 1 || threads > kMaxThreads)
      return BadUsage("the number of threads must be from 1 to %d, not %d", kMaxThreads, threads);
    try {
      return std::make_shared<SpinningPool>(threads);
    } catch (const std::system_error& error) {
      return TooLarge("cannot start %d threads (%s); ask for fewer", threads, error.what());
    }
  });
}

}  // namespace kiln

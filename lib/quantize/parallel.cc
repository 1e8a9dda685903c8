#include "quantize/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <list>
#include <thread>
#include <vector>

#include "kiln/base/cancellation.h"

namespace kiln {
namespace {

// Not std::async, which in libc++ waits for ever if its thread cannot start, as none can in WebAssembly.
class Helper {
 public:
  explicit Helper(std::packaged_task<void()> task) : done_(task.get_future()), thread_(std::move(task)) {}
  ~Helper() { thread_.join(); }

  void Wait() {
    constexpr std::chrono::milliseconds kBetweenPolls{5};
    while (done_.wait_for(kBetweenPolls) == std::future_status::timeout) CancellationPoint();
    done_.get();
  }

 private:
  std::future<void> done_;
  std::thread thread_;
};

}  // namespace

Status ParallelFor(size_t count, size_t threads, const std::function<Status(size_t)>& body) {
  Cancellation* const cancellation = Cancellation::Current();
  std::vector<Status> results(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    const Cancellation::Scope scope(cancellation);
    for (size_t i = next++; i < count; i = next++) {
      results[i] = Guarded([&] {
        CancellationPoint();
        return body(i);
      });
    }
  };
  std::list<Helper> helpers;
  try {
    while (helpers.size() + 1 < std::min(threads, count)) helpers.emplace_back(std::packaged_task<void()>(work));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): with fewer threads it only takes longer.
  }
  work();
  for (Helper& helper : helpers) helper.Wait();
  const auto failure = std::ranges::find_if_not(results, &Status::ok);
  return failure != results.end() ? *failure : OkStatus();
}

}  // namespace kiln

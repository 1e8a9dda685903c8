#include "quantize/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <vector>

#include "kiln/base/cancellation.h"

namespace kiln {

Status ParallelFor(size_t count, size_t threads, const std::function<Status(size_t)>& body) {
  constexpr std::chrono::milliseconds kBetweenPolls{5};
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
  std::vector<std::future<void>> helpers;  // Destroying one waits for its thread.
  while (helpers.size() + 1 < std::min(threads, count)) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) {
    while (helper.wait_for(kBetweenPolls) == std::future_status::timeout) CancellationPoint();
    helper.get();
  }
  const auto failure = std::ranges::find_if_not(results, &Status::ok);
  return failure != results.end() ? *failure : OkStatus();
}

}  // namespace kiln

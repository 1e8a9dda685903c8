#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "kiln/base/status.h"

namespace kiln {

/// Calls body(0) to body(count - 1) on up to `threads` threads, this one included. The error is that of the lowest
/// index that fails, whatever the threads' timing.
inline Status ParallelFor(size_t count, size_t threads, const std::function<Status(size_t)>& body) {
  std::vector<Status> results(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) results[i] = Guarded([&] { return body(i); });
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min(threads, count)) helpers.emplace_back(work);
    work();
  }
  const auto failure = std::ranges::find_if_not(results, &Status::ok);
  return failure != results.end() ? *failure : OkStatus();
}

}  // namespace kiln

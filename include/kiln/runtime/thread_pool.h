#pragma once

#include <memory>

#include "kiln/base/status.h"

namespace kiln {

/// Threads for sessions to share their steps among. Make one with Create, or derive from it to use threads that you
/// already have.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 256;
  using Task = void (*)(void* context, int index);

  /// Kiln's own. `threads` counts the one that calls Run. The others spin for a fraction of a millisecond after each
  /// task, and then sleep. Sessions may share a pool: one that finds it busy does its own work.
  static StatusOr<std::shared_ptr<ThreadPool>> Create(int threads);

  virtual ~ThreadPool() = default;

  /// How many tasks can run at once. It must not change.
  virtual int size() const = 0;

  /// Calls task(context, index) once for each index below `count`, which is at most size(), and returns when all have.
  /// Any threads and any order will do, but it is fastest if an index keeps to one core.
  virtual void Run(int count, Task task, void* context) = 0;
};

}  // namespace kiln

#pragma once

#include <cstddef>
#include <functional>

#include "kiln/base/status.h"

namespace kiln {

/// Calls body(0) to body(count - 1) on up to `threads` threads, this one included. The error is that of the lowest
/// index that fails, whatever the threads' timing. Cancelling this thread's work cancels them all.
Status ParallelFor(size_t count, size_t threads, const std::function<Status(size_t)>& body);

}  // namespace kiln

// Stopping a compile from outside. A scope makes a request to stop visible to all the code that runs on its thread, so
// no signature has to carry it, and long loops call CancellationPoint.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <utility>

#include "kiln/base/status.h"

namespace kiln {

/// What CancellationPoint throws. Guarded turns it into a Status, so it never leaves the library.
struct Cancelled {};

/// Unwinds to the nearest Guarded if this thread's work was cancelled. It costs nanoseconds, so call it in any loop
/// that may run for more than some milliseconds, but not below C code or a destructor.
void CancellationPoint();

/// The cancellation state of one job. Once cancelled, it stays so.
class Cancellation {
 public:
  /// `is_requested` is called only on the thread that makes this object.
  explicit Cancellation(std::function<bool()> is_requested) : is_requested_(std::move(is_requested)) {}

  /// That of the innermost scope on this thread, or null.
  static Cancellation* Current();

  /// Only the owning thread calls the hook, and workers see its result. So the owner must poll while it waits for them.
  bool Poll();

  /// While it lives, this thread's cancellation points answer to `cancellation`, which may be null.
  class Scope {
   public:
    explicit Scope(Cancellation* cancellation);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Cancellation* outer_;
  };

 private:
  std::function<bool()> is_requested_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::atomic<bool> cancelled_ = false;
};

/// Guarded, for work that `is_requested` can stop. If that is empty, the enclosing work's request still applies.
template <class Body>
auto Cancellable(const std::function<bool()>& is_requested, const Body& body) -> decltype(body()) {
  return Guarded([&] {
    Cancellation own(is_requested);
    const Cancellation::Scope scope(is_requested ? &own : Cancellation::Current());
    CancellationPoint();
    auto result = body();
    // Code that tries a second way when the first fails may have taken the cancellation for such a failure.
    CancellationPoint();
    return result;
  });
}

}  // namespace kiln

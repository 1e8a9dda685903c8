#include "kiln/base/cancellation.h"

namespace kiln {
namespace {

thread_local Cancellation* current = nullptr;

}  // namespace

void CancellationPoint() {
  if (current != nullptr && current->Poll()) throw Cancelled{};
}

Cancellation* Cancellation::Current() { return current; }

bool Cancellation::Poll() {
  if (cancelled_) return true;
  if (std::this_thread::get_id() != owner_) return false;
  const Scope uninterrupted(nullptr);  // The hook may call Kiln too.
  cancelled_ = is_requested_();
  return cancelled_;
}

Cancellation::Scope::Scope(Cancellation* cancellation) : outer_(std::exchange(current, cancellation)) {}
Cancellation::Scope::~Scope() { current = outer_; }

}  // namespace kiln

#include "kiln/base/status.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace kiln::internal {
namespace {

// Saving and setting the whole environment would add a tenth to the run of a tiny network.
bool IsDefaultEnvironment() {
#ifdef __SSE__
  constexpr unsigned kRaisedFlags = 0x3F, kDefaultControl = 0x1F80;  // Of MXCSR.
  return (_mm_getcsr() & ~kRaisedFlags) == kDefaultControl && std::fegetround() == FE_TONEAREST;
#else
  return false;
#endif
}

}  // namespace

DefaultFloatEnvironment::DefaultFloatEnvironment() : is_changed_(!IsDefaultEnvironment()) {
  if (!is_changed_) return;
  std::fegetenv(&hosts_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatEnvironment::~DefaultFloatEnvironment() {
  if (is_changed_) std::fesetenv(&hosts_);
}

}  // namespace kiln::internal

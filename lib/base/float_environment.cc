#include "kiln/base/status.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>

namespace kiln::internal {

// Saving and setting the whole environment would add a tenth to the run of a tiny network, so that is skipped if it is
// the default already. MXCSR is set by hand, since MinGW's fesetenv reaches only the x87.
DefaultFloatEnvironment::DefaultFloatEnvironment() : hosts_mxcsr_(_mm_getcsr()) {
  constexpr unsigned kRaisedFlags = 0x3F, kDefaultControl = 0x1F80;
  is_changed_ = (hosts_mxcsr_ & ~kRaisedFlags) != kDefaultControl || std::fegetround() != FE_TONEAREST;
  if (!is_changed_) return;
  std::fegetenv(&hosts_);
  std::fesetenv(FE_DFL_ENV);
  _mm_setcsr(kDefaultControl);
}

DefaultFloatEnvironment::~DefaultFloatEnvironment() {
  if (!is_changed_) return;
  std::fesetenv(&hosts_);
  _mm_setcsr(hosts_mxcsr_);
}

}  // namespace kiln::internal
#else
namespace kiln::internal {

DefaultFloatEnvironment::DefaultFloatEnvironment() {
  std::fegetenv(&hosts_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatEnvironment::~DefaultFloatEnvironment() { std::fesetenv(&hosts_); }

}  // namespace kiln::internal
#endif

// The runtime compiles every form (forms.h). Generated source replaces this file with a kForms of only those it uses.
#pragma once

#include <stdint.h>

#include "kernels/common/forms.h"

namespace kiln::kernels {

inline constexpr Forms kForms = {UINT32_MAX, UINT32_MAX, UINT32_MAX, true, true, true};

}  // namespace kiln::kernels

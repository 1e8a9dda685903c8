// The runtime has every form. Generated source has a kForms of its own in place of this file.
#pragma once

#include <stdint.h>

#include "kernels/common/forms.h"

namespace kiln::kernels {

inline constexpr Forms kForms = {UINT32_MAX, UINT32_MAX, UINT32_MAX, true, true, true};

}  // namespace kiln::kernels

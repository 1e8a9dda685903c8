// The .kiln container: a Plan as bytes. docs/formats.md gives the layout.
#pragma once

#include "kiln/base/plan.h"

namespace kiln {

bool IsKilnFile(ByteView file);

Bytes WriteKilnFile(const Plan& plan);

/// Checks the checksum, and that every buffer lies inside its memory. An older version is brought up to date. Of a file
/// with several sizes, it gives the first plan.
StatusOr<Plan> ReadKilnFile(ByteView file);

}  // namespace kiln

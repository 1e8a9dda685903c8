// The .kiln container: a Plan as bytes. docs/formats.md gives the layout.
#pragma once

#include "kiln/base/plan.h"

namespace kiln {

bool IsKilnFile(ByteView file);

Bytes WriteKilnFile(const Plan& plan);

/// Checks the checksum, and that every buffer lies inside its memory. An older version is brought up to date.
StatusOr<Plan> ReadKilnFile(ByteView file);
/// The same, but gives where the constants lie: in the file, or only if an old file needs more, in Plan::constants.
StatusOr<Plan> ReadKilnFile(ByteView file, ByteView& constants);

}  // namespace kiln

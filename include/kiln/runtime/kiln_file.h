// The .kiln container: a Plan as bytes. docs/formats.md gives the layout.
#pragma once

#include "kiln/base/plan.h"

namespace kiln {

bool IsKilnFile(ByteView file);

Bytes WriteKilnFile(const Plan& plan);

/// Checks the checksum, and that every buffer lies inside its memory.
StatusOr<Plan> ReadKilnFile(ByteView file);
/// The same, but leaves Plan::constants empty, and gives where they lie in the file.
StatusOr<Plan> ReadKilnFile(ByteView file, ByteView& constants);

}  // namespace kiln

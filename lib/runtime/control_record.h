// A Control in a .kiln file.
#pragma once

#include <functional>

#include "kiln/base/plan.h"

namespace kiln {

Bytes EncodeControl(const Control& control);
/// Absent if the bytes are cut short.
std::optional<Control> DecodeControl(ByteView bytes);

/// Whether a buffer lies inside its memory, and for `is_written` that this is not the constants.
using BufferCheck = std::function<bool(const Buffer& buffer, bool is_written)>;

bool IsSound(const Carried& carried, const BufferCheck& is_inside);

/// Whether every Control keeps within its buffers, and its steps within those of the one around it. Nothing jumps back
/// but a loop, so with the limit on iterations every run ends.
bool AreControlsSound(std::span<const Step> steps, const BufferCheck& is_inside);

}  // namespace kiln

// The MicroPython that runs a kmodel on MaixPy or CanMV.
#pragma once

#include "kiln/pipeline/for_targets.h"
#include "targets/k210/firmware.h"

namespace kiln::k210 {

/// Whether the firmware's own YOLOv2 decoder takes the head, which must then be floats.
bool DecodesItself(const Firmware& firmware, const pipeline::YoloV2Head& head);

/// The C for the caller's steps, and a script if the firmware that was named runs one.
StatusOr<std::vector<Companion>> WriteCompanions(const Plan& plan, const TargetSettings& settings);

}  // namespace kiln::k210

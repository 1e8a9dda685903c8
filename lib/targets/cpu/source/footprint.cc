#include "targets/cpu/source/footprint.h"

namespace kiln::cpu {
bool IsIntegerOnly(const Plan&) { return true; }
Status DescribeNeeds(Plan&, const TargetSettings&) { return OkStatus(); }
}  // namespace kiln::cpu

// The state of a model, in generated source. Each function gives nothing for a model without any.
#pragma once

#include <string>

#include "targets/cpu/source/interface.h"

namespace kiln::cpu {

/// `ResetState(Memory)`, and `ResumeState(Memory)`, which resets an arena that does not hold `mark` yet.
std::string StateFunctions(const Plan& plan, const Interface& interface, uint64_t mark);

/// The C functions that reset, save and restore it, as they are defined and as the header declares them.
std::string StateEntryPoints(const Plan& plan, const Interface& interface);
std::string StateDeclarations(const NetInfo& info, const Interface& interface);

}  // namespace kiln::cpu

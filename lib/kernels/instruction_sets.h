#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/common/definition.h"

namespace kiln::kernels {

/// Takes a kernel's parameters, and an address for each of its operands. False if it fails.
using EntryPoint = bool (*)(const void* kernel, void* const* operands, const Region& region);
struct EntryPoints;

struct InstructionSet {
  const char* name;
  const EntryPoints* entry_points;
};

/// Those that this processor runs, fastest first.
std::vector<InstructionSet> UsableInstructionSets();

/// The kernel's entry point in the first set that has it, or else its scalar code. So a set needs only the kernels that
/// it runs better than those after it.
EntryPoint FindEntryPoint(std::span<const InstructionSet> sets, size_t kernel);

}  // namespace kiln::kernels

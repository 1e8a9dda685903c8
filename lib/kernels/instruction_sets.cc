#include "kernels/instruction_sets.h"

#include "kernels/entry_points.h"
#include "kernels/processor.h"

namespace kiln::kernels {

extern const EntryPoints kScalarEntryPoints;

#define KILN_INSTRUCTION_SET(name, is_usable) \
  namespace name {                            \
  extern const EntryPoints kEntryPoints;      \
  }
#include "kernels/instruction_sets.inc"  // Generated from the list in CMakeLists.txt.
#undef KILN_INSTRUCTION_SET

std::vector<InstructionSet> UsableInstructionSets() {
  std::vector<InstructionSet> sets;
#define KILN_INSTRUCTION_SET(name, is_usable) \
  if (is_usable) sets.push_back({#name, &name::kEntryPoints});
#include "kernels/instruction_sets.inc"  // NOLINT(readability-duplicate-include)
#undef KILN_INSTRUCTION_SET
  return sets;
}

EntryPoint FindEntryPoint(std::span<const InstructionSet> sets, size_t kernel) {
  for (const InstructionSet& set : sets) {
    if (set.entry_points->of[kernel] != nullptr) return set.entry_points->of[kernel];
  }
  return kScalarEntryPoints.of[kernel];
}

}  // namespace kiln::kernels

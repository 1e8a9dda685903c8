#include "targets/cpu/source/state.h"

#include <absl/strings/str_replace.h>

#include "source/literals.h"

namespace kiln::cpu {
namespace {

constexpr std::string_view kStateHelpers = R"(
void ResumeState(Memory m) {
  if (memcmp(m.arena_start + kMarkOffset, &kMark, sizeof(kMark)) != 0) ResetState(m);
}

)";

constexpr std::string_view kStateDefinitions = R"(
int $net_reset_state(void* arena) {
  if (!kiln_model::IsAligned(arena, 64)) return $NET_BAD_ARGUMENT;
  kiln_model::ResetState(kiln_model::MemoryOf(arena));
  return $NET_OK;
}

int $net_save_state(void* saved, void* arena) {
  if (!kiln_model::IsAligned(arena, 64) || saved == nullptr) return $NET_BAD_ARGUMENT;
  const kiln_model::Memory m = kiln_model::MemoryOf(arena);
  kiln_model::ResumeState(m);
  uint8_t* const bytes = static_cast<uint8_t*>(saved);
$SAVING  return $NET_OK;
}

int $net_restore_state(const void* saved, void* arena) {
  if (!kiln_model::IsAligned(arena, 64) || saved == nullptr) return $NET_BAD_ARGUMENT;
  const kiln_model::Memory m = kiln_model::MemoryOf(arena);
  kiln_model::ResumeState(m);
  const uint8_t* const bytes = static_cast<const uint8_t*>(saved);
$RESTORING  return $NET_OK;
}
)";

constexpr std::string_view kStateDeclarations = R"(
// The arena also holds the model's state, so nothing else may use it between runs. An arena that this model has not
// run in starts from the initial state. To start again, or if the memory may have served this model before, reset it.
int $net_reset_state(void* arena);
// `saved` has $NET_STATE_BYTES, and needs no alignment. It holds the tensors above, end to end.
int $net_save_state(void* saved, void* arena);
int $net_restore_state(const void* saved, void* arena);
)";

std::string Resetting(const StateInfo& state, const Buffer& home) {
  if (state.initial.size() <= 1)
    return Formatted("  memset(m.arena_start + %d, %d, %d);\n", home.offset,
                     state.initial.empty() ? 0 : state.initial[0], home.bytes);
  return Formatted("  for (size_t i = 0; i < %d; i += %d) Move(m.arena(%d + i), %s, %d);\n", home.bytes,
                   state.initial.size(), home.offset, StringLiteral(AsText(state.initial)), state.initial.size());
}

}  // namespace

std::string StateFunctions(const Plan& plan, const Interface& interface, uint64_t mark) {
  if (plan.state.empty()) return "";
  std::string text = Formatted(
      "// An arena has this mark once it holds the state.\nconstexpr uint64_t kMark = 0x%016X;\n"
      "constexpr size_t kMarkOffset = %d;\n\nvoid ResetState(Memory m) {\n",
      mark, interface.arena_bytes - int64_t{sizeof(mark)});
  for (size_t i = 0; i < plan.state.size(); ++i) text += Resetting(plan.info.state[i], plan.state[i].home);
  return text + "  Move(m.arena(kMarkOffset), &kMark, sizeof(kMark));\n}\n" + std::string(kStateHelpers);
}

std::string StateEntryPoints(const Plan& plan, const Interface& interface) {
  if (plan.state.empty()) return "";
  std::string saving, restoring;
  for (int64_t offset = 0; const Carried& state : plan.state) {
    saving += Formatted("  kiln_model::Move(bytes + %d, %s, %d);\n", offset, AddressOf(state.home), state.home.bytes);
    restoring +=
        Formatted("  kiln_model::Move(%s, bytes + %d, %d);\n", AddressOf(state.home), offset, state.home.bytes);
    offset += state.home.bytes;
  }
  return interface.Named(
      absl::StrReplaceAll(std::string(kStateDefinitions), {{"$SAVING", saving}, {"$RESTORING", restoring}}));
}

std::string StateDeclarations(const NetInfo& info, const Interface& interface) {
  if (info.state.empty()) return "";
  std::string text = "\n";
  for (const StateInfo& state : info.state) text += Formatted("// State %s\n", Summary({state.name, state.type}));
  return text + interface.Named(Formatted("#define $NET_STATE_BYTES %d\n%s", info.state_bytes(), kStateDeclarations));
}

}  // namespace kiln::cpu

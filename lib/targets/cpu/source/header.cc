// Writes a model's header, which serves both C and C++. Text from the model never passes through Interface::Named.
#include <absl/strings/str_replace.h>

#include "kiln/pipeline/info.h"
#include "source/literals.h"
#include "targets/cpu/source/interface.h"
#include "targets/cpu/source/state.h"

namespace kiln::cpu {
namespace {

constexpr std::string_view kTop = R"(// It uses no heap and no global state.
#ifndef KILN_MODEL_$NET_H
#define KILN_MODEL_$NET_H

#include <stddef.h>
#include <stdint.h>

#define $NET_OK 0
#define $NET_BAD_ARGUMENT 1  // A pointer is null or not aligned.
#define $NET_BAD_VALUE 2     // The inputs make a step fail, as an index outside its axis does, or rounding is not to nearest.
)";

constexpr std::string_view kLoadErrors = R"(#define $NET_NOT_LOADED 3    // The arena has not been given the weights.
#define $NET_WRONG_WEIGHTS 4  // They are of another model, or of another version of the format.
#define $NET_DAMAGED_WEIGHTS 5
)";

constexpr std::string_view kArena = R"(
// Defines an arena, as in `static $NET_DEFINE_ARENA(arena);`.
#if defined(KILN_ARENA_SECTION)
#define $NET_DEFINE_ARENA(name) __attribute__((aligned(64), section(KILN_ARENA_SECTION))) unsigned char name[$NET_ARENA_BYTES]
#elif defined(_MSC_VER)
#define $NET_DEFINE_ARENA(name) __declspec(align(64)) unsigned char name[$NET_ARENA_BYTES]
#else
#define $NET_DEFINE_ARENA(name) __attribute__((aligned(64))) unsigned char name[$NET_ARENA_BYTES]
#endif
)";

constexpr std::string_view kSelfTestDeclaration = R"(
// Runs a stored input, and compares the outputs with those that the compiler got. Any state is reset afterwards.
int $net_self_test(void* arena);
)";

constexpr std::string_view kRun = R"(
#ifdef __cplusplus
extern "C" {
#endif

// Takes a pointer for each input and each output, in the order above. Null stands for the default of an optional
// input, or for an output that is not wanted. The arena has $NET_ARENA_BYTES and is aligned to 64. Calls with
// different arenas may run at the same time.
int $net_run(const void* const* inputs, void* const* outputs, void* arena);
)";

constexpr std::string_view kLoadDeclaration = R"(
// Checks the bytes of the .params file, which are aligned to 8, and notes in the arena where they are. They are not
// copied, so they must stay there. Call it before the first run, and again if the arena has served something else.
int $net_load(const void* file, size_t size, void* arena);
)";

constexpr std::string_view kClass = R"(
#ifdef __cplusplus
}

// A run overwrites its inputs, so set them before each one. Only optional inputs keep their values. The outputs last
// until an input is set.
class $Net {
 public:
  static constexpr size_t kArenaBytes = $NET_ARENA_BYTES;
  static constexpr size_t kArenaAlignment = 64;

  // The model with an arena of its own inside it.
  class WithArena;

  explicit $Net(void* arena) : arena_(arena) {}

  // Gives $NET_OK or an error.
  int doInference();
)";

constexpr std::string_view kStateMembers = R"(
  static constexpr size_t kStateBytes = $NET_STATE_BYTES;
  int resetState() { return $net_reset_state(arena_); }
  int saveState(void* saved) { return $net_save_state(saved, arena_); }
  int restoreState(const void* saved) { return $net_restore_state(saved, arena_); }
)";

constexpr std::string_view kEnd = R"(};

class $Net::WithArena : public $Net {
 public:
  WithArena() : $Net(bytes_) {$RESET}
  WithArena(const WithArena&) = delete;
  WithArena& operator=(const WithArena&) = delete;

 private:
  alignas(kArenaAlignment) unsigned char bytes_[kArenaBytes];
};
#endif

#endif
)";

std::string Macros(const std::string& role, const std::vector<Port>& ports) {
  std::string text = Formatted("#define %s_COUNT %d\n", role, ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    text += Formatted("#define %s_%d_BYTES %d  // %s\n", role, i, ports[i].buffer.bytes, Summary(ports[i].info));
  }
  return text;
}

std::string Constants(const Port& port) {
  const TensorType& type = port.info.type;
  std::string text = Formatted("\n  // %s\n", Summary(port.info));
  const auto add = [&](std::string_view kind, std::string_view suffix, const std::string& value) {
    text += Formatted("  static constexpr %s k%s%s = %s;\n", kind, port.stem, suffix, value);
  };
  add("size_t", "Count", std::to_string(type.element_count()));
  if (type.rank() > 0) add("int32_t", "Shape[]", ListLiteral(type.shape));
  if (port.info.layout != Layout::kNone) add("char", "Layout[]", StringLiteral(Name(port.info.layout)));
  if (const auto& quantization = type.quantization; quantization && quantization->per_axis()) {
    add("float", "Scales[]", ListLiteral(quantization->scales));
    add("int32_t", "ZeroPoints[]", ListLiteral(quantization->zero_points));
  } else if (quantization) {
    add("float", "Scale", FloatLiteral(quantization->scale()));
    add("int32_t", "ZeroPoint", std::to_string(quantization->zero_point()));
  }
  return text;
}

std::string InputMembers(const Port& port) {
  std::string text = Constants(port);
  text += Formatted("  void set%s(const %s* values);\n", port.stem, port.element());
  text +=
      Formatted("  %s* bufferFor%s();  // To be filled in place of a call of the setter.\n", port.element(), port.stem);
  if (port.alias.empty()) return text;
  return text + Formatted("  void setInput(const %s* values) { set%s(values); }\n", port.element(), port.stem);
}

std::string OutputMembers(const Port& port) {
  std::string text = Constants(port) + Formatted("  const %s* get%s() const;\n", port.element(), port.stem);
  if (port.alias.empty()) return text;
  return text + Formatted("  const %s* getOutput() const { return get%s(); }\n", port.element(), port.stem);
}

std::string ClassNames(const NetInfo& info) {
  const auto detector = PipelineInfo::Of(info).value_or(PipelineInfo()).detector;
  if (!detector || detector->labels.empty()) return "";
  std::string text = "\n  static constexpr const char* kClassNames[] = {\n";
  for (const std::string& label : detector->labels) text += "      " + StringLiteral(label) + ",\n";
  return text + "  };\n";
}

}  // namespace

std::string WriteHeader(const Interface& interface, const NetInfo& info, uint64_t model_hash) {
  std::string text = interface.Named(kTop);
  if (interface.has_external_weights) text += interface.Named(kLoadErrors);
  if (interface.has_self_test) text += interface.Named("#define $NET_SELF_TEST_FAILED 6\n");
  text += interface.Named(Formatted("\n#define $NET_MODEL_HASH 0x%016XULL\n#define $NET_ARENA_BYTES %d\n", model_hash,
                                    interface.arena_bytes));
  if (info.footprint) text += interface.Named(Formatted("#define $NET_STACK_BYTES %d\n", info.footprint->stack));
  text += Macros(interface.Named("$NET_INPUT"), interface.inputs);
  text += Macros(interface.Named("$NET_OUTPUT"), interface.outputs);
  text += interface.Named(kArena) + interface.Named(kRun);
  if (interface.has_self_test) text += interface.Named(kSelfTestDeclaration);
  if (interface.has_external_weights) text += interface.Named(kLoadDeclaration);
  text += StateDeclarations(info, interface) + interface.Named(kClass);
  if (!info.state.empty()) text += interface.Named(kStateMembers);
  if (interface.has_external_weights) {
    text += interface.Named("  int load(const void* file, size_t size) { return $net_load(file, size, arena_); }\n");
  }
  for (const Port& port : interface.inputs) text += InputMembers(port);
  for (const Port& port : interface.outputs) text += OutputMembers(port);
  text += ClassNames(info) + "\n private:\n  void* arena_;\n";
  for (size_t i = 0; i < interface.inputs.size(); ++i) {
    const Port& port = interface.inputs[i];
    if (!port.info.default_value) continue;
    text += Formatted("  %s input%d_[k%sCount] = %s;\n", port.element(), i, port.stem, DefaultOf(port));
  }
  return text + interface.Named(
                    absl::StrReplaceAll(std::string(kEnd), {{"$RESET", info.state.empty() ? "" : " resetState(); "}}));
}

std::string DefaultOf(const Port& input) {
  const Tensor values = input.info.default_value.value_or(Tensor());
  return input.info.type.dtype == DType::kFloat32 ? ListLiteral(values.values<float>())
                                                  : ListLiteral(values.values<int32_t>());
}

}  // namespace kiln::cpu

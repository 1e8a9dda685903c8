#include "targets/cpu/source/source.h"

#include <algorithm>
#include <array>
#include <map>

#include <absl/strings/str_replace.h>

#include "kernels/common/parameter_file.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/text.h"
#include "runtime/cpu/winograd_weights.h"
#include "source/literals.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/source/calls.h"
#include "targets/cpu/source/footprint.h"
#include "targets/cpu/source/interface.h"
#include "targets/cpu/source/self_test.h"
#include "targets/cpu/source/state.h"

namespace kiln::cpu {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSignature = "// A neural network, compiled by Kiln";

constexpr std::string_view kInternalWeights = R"(
extern const char kWeights[];

Memory MemoryOf(void* arena) { return {static_cast<uint8_t*>(arena), reinterpret_cast<const uint8_t*>(kWeights)}; }

int Check(void* arena) { return IsAligned(arena, 64) ? $NET_OK : $NET_BAD_ARGUMENT; }
)";

constexpr std::string_view kLoadedWeights = R"(
// It follows the tensors in the arena.
struct LoadRecord {
  uint64_t model_hash;
  const uint8_t* weights;
};

Memory MemoryOf(void* arena) {
  LoadRecord record;
  memcpy(&record, static_cast<uint8_t*>(arena) + kTensorBytes, sizeof(record));
  return {static_cast<uint8_t*>(arena), record.model_hash == kModelHash ? record.weights : nullptr};
}

int Check(void* arena) {
  if (!IsAligned(arena, 64)) return $NET_BAD_ARGUMENT;
  return MemoryOf(arena).weights_start != nullptr ? $NET_OK : $NET_NOT_LOADED;
}

int Load(const uint8_t* file, size_t size, uint8_t* arena) {
  if (!IsAligned(arena, 64) || !IsAligned(file, 8)) return $NET_BAD_ARGUMENT;
  const ParameterCheck check = CheckParameters(file, size, kModelHash, kWeightBytes);
  if (check == ParameterCheck::kOfAnotherModel) return $NET_WRONG_WEIGHTS;
  if (check == ParameterCheck::kDamaged) return $NET_DAMAGED_WEIGHTS;
  const LoadRecord record = {kModelHash, file + sizeof(ParameterHeader)};
  memcpy(arena + kTensorBytes, &record, sizeof(record));
  return $NET_OK;
}
)";

constexpr std::string_view kLoadDefinition = R"(
int $net_load(const void* file, size_t size, void* arena) {
  return kiln_model::Load(static_cast<const uint8_t*>(file), size, static_cast<uint8_t*>(arena));
}
)";

// Generated source has no load step and no heap, so Winograd's filters are transformed now and stored that way.
void StoreTransformedFilters(Plan& plan) {
  Bytes stored;
  std::map<FilterKey, Buffer> places;
  const auto store = [&](const FilterKey& key, const auto& make) {
    const auto [place, is_new] = places.try_emplace(key);
    if (!is_new) return place->second;
    PadTo(stored, kAlignment);
    const int64_t offset = std::ssize(stored);
    AppendBytes(stored, make());
    return place->second = {Buffer::kConstants, offset, std::ssize(stored) - offset};
  };
  const auto keep = [&](Buffer& buffer) {
    if (buffer.space != Buffer::kConstants) return;
    buffer = store({buffer.offset, 0, buffer.bytes},
                   [&] { return ByteView(plan.constants).subspan(buffer.offset, buffer.bytes); });
  };
  for (Step& step : plan.steps) {
    std::vector<bool> is_transformed(step.inputs.size());
    if (const auto* original = dynamic_cast<const KernelCommand*>(step.command.get())) {
      const auto command = std::make_shared<KernelCommand>(*original);
      ForEachWithPlainFilters(*command, step, [&](kernels::Kernel& kernel, int input) {
        kernels::ConvParams& params = *kernel.conv();
        Buffer& filters = step.inputs[input];
        filters = store(KeyOf(params, filters.offset),
                        [&] { return TransformFilters(params, &plan.constants[filters.offset]); });
        params.has_plain_filters = false;
        is_transformed[input] = true;
      });
      step.command = command;
    }
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (!is_transformed[i]) keep(step.inputs[i]);
    }
    if (std::optional<Control>& control = step.control) control->ForEachBuffer(keep);
  }
  for (Carried& state : plan.state) keep(state.next);
  std::ranges::for_each(plan.outputs, keep);
  plan.constants = std::move(stored);
}

// Each model has its own copy of the kernels, with its own forms, so they must not be linked together.
std::string InModelNamespace(const std::string& text) {
  return absl::StrReplaceAll(text, {{"namespace kiln::kernels {", "namespace {\nnamespace kiln_model {"},
                                    {"}  // namespace kiln::kernels", "}  // namespace kiln_model\n}  // namespace"}});
}

// It covers the steps as well as the weights, since packed weights suit only the steps that they were packed for.
uint64_t ModelHash(const Plan& plan) {
  Bytes all = plan.constants;
  for (const Step& step : plan.steps) {
    if (!step.control) AppendBytes(all, step.command->Encode());
    for (const Buffer& input : step.inputs) Append(all, input.offset);
  }
  return kernels::HashBytes(all.data(), all.size()) | 1;  // Never 0, so a zeroed arena matches no model.
}

std::string HeadComment(uint64_t hash, const CpuOptions& options) {
  return Formatted("%s " KILN_VERSION
                   "%s. Do not edit this file: compiling the model again replaces it.\n"
                   "// Model hash: %016X\n"
                   "// The code is Kiln's, under the Apache License 2.0. The weights keep the licence of their model.\n"
                   "// SPDX-License-Identifier: Apache-2.0\n",
                   kSignature, options.cpu ? Formatted(" for the %s", options.cpu->name) : "", hash);
}

std::string WeightAccess(const Plan& plan, const Interface& interface) {
  if (!interface.has_external_weights) return interface.Named(kInternalWeights);
  return Formatted("\nconstexpr uint64_t kModelHash = 0x%016X, kWeightBytes = %d;\n", ModelHash(plan),
                   plan.constants.size()) +
         Formatted("constexpr size_t kTensorBytes = %d;\n", interface.tensor_bytes) + interface.Named(kLoadedWeights);
}

std::string RunFunction(const Interface& interface) {
  std::string text = "\nint Run([[maybe_unused]] const void* const* inputs, void* const* outputs, void* arena) {\n";
  text += "  if (const int error = Check(arena)) return error;\n";
  text += Formatted("  if (%soutputs == nullptr) return $NET_BAD_ARGUMENT;\n",
                    interface.inputs.empty() ? "" : "inputs == nullptr || ");
  text += "  const Memory m = MemoryOf(arena);\n";
  for (size_t i = 0; i < interface.inputs.size(); ++i) {
    const Port& port = interface.inputs[i];
    std::string source = Formatted("inputs[%d]", i);
    if (port.info.default_value) {
      text += Formatted("  static constexpr %s kDefault%d[] = %s;\n", port.element(), i, DefaultOf(port));
      source = Formatted("%s != nullptr ? %s : kDefault%d", source, source, i);
    } else if (port.buffer.bytes > 0) {
      text += Formatted("  if (%s == nullptr) return $NET_BAD_ARGUMENT;\n", source);
    }
    text += Formatted("  Move(%s, %s, %d);\n", AddressOf(port.buffer), source, port.buffer.bytes);
  }
  text += "  if (!RunSteps(m)) return $NET_BAD_VALUE;\n";
  for (size_t i = 0; i < interface.outputs.size(); ++i) {
    const Buffer& buffer = interface.outputs[i].buffer;
    text += Formatted("  Move(outputs[%d], %s, %d);\n", i, AddressOf(buffer), buffer.bytes);
  }
  return interface.Named(text + "  return $NET_OK;\n}\n");
}

// Names in the model's namespace are qualified here, since the class may be called anything.
std::string EntryPoints(const Interface& interface) {
  std::string text =
      "int $net_run(const void* const* inputs, void* const* outputs, void* arena) {\n"
      "  return kiln_model::Run(inputs, outputs, arena);\n}\n";
  if (interface.has_external_weights) text += kLoadDefinition;
  const auto address = [](const Port& port) {
    return "kiln_model::MemoryOf(arena_)" + AddressOf(port.buffer).substr(1);
  };
  std::string optional_inputs;
  for (size_t i = 0; i < interface.inputs.size(); ++i) {
    const Port& port = interface.inputs[i];
    text += Formatted("\nvoid $Net::set%s(const %s* values) { kiln_model::Move(bufferFor%s(), values, %d); }\n",
                      port.stem, port.element(), port.stem, port.buffer.bytes);
    text += Formatted("%s* $Net::bufferFor%s() { return %s; }\n", port.element(), port.stem,
                      port.info.default_value ? Formatted("input%d_", i) : address(port));
    if (!port.info.default_value) continue;
    optional_inputs += Formatted("  kiln_model::Move(%s, input%d_, %d);\n", address(port), i, port.buffer.bytes);
  }
  for (const Port& port : interface.outputs) {
    text += Formatted("\nconst %s* $Net::get%s() const { return %s; }\n", port.element(), port.stem, address(port));
  }
  return interface.Named(
      text + "\nint $Net::doInference() {\n  if (const int error = kiln_model::Check(arena_)) return error;\n" +
      optional_inputs + "  return kiln_model::RunSteps(kiln_model::MemoryOf(arena_)) ? $NET_OK : $NET_BAD_VALUE;\n}\n");
}

// Compilers read a string many times as fast as a list of numbers, and in a fraction of the memory.
void AppendWeights(ByteView weights, Bytes& text) {
  constexpr size_t kLine = 64;
  AppendBytes(
      text,
      AsBytes(
          "\nnamespace {\nnamespace kiln_model {\n\nKILN_IN_WEIGHTS_SECTION alignas(64) const char kWeights[] = \"\""sv));
  for (size_t i = 0; i < weights.size(); i += kLine) {
    CancellationPoint();
    text.push_back('\n');
    AppendBytes(text, AsBytes(StringLiteral(AsText(weights.subspan(i, std::min(kLine, weights.size() - i))))));
  }
  AppendBytes(text, AsBytes(";\n\n}  // namespace kiln_model\n}  // namespace\n"sv));
}

Bytes ParameterFile(const Plan& plan) {
  kernels::ParameterHeader header = kernels::kEmptyParameters;
  header.model_hash = ModelHash(plan);
  header.bytes = plan.constants.size();
  header.checksum = kernels::HashBytes(plan.constants.data(), plan.constants.size());
  Bytes file = ToBytes(header);
  AppendBytes(file, plan.constants);
  return file;
}

}  // namespace

StatusOr<Bytes> WriteSource(Plan& plan, const TargetSettings& settings) {
  if (Printable(settings.name) != settings.name || settings.name.find_first_of("\"\\?") != std::string::npos) {
    return BadUsage("%s cannot stand in an #include; give the output a plainer name", Quoted(settings.name + ".h"));
  }
  const CpuOptions options = CpuOptions::Of(settings);
  std::optional<SelfTest> test;
  if (options.self_test) {
    KILN_ASSIGN_OR_RETURN(test, SelfTest::Of(plan));
  }
  StoreTransformedFilters(plan);
  KILN_RETURN_IF_ERROR(DescribeNeeds(plan, settings));
  const Interface interface(plan, settings);
  KernelText kernels;
  kernels.Include("common/standalone.h");
  if (!IsIntegerOnly(plan)) kernels.Include("common/float_environment.h");
  kernels.Include("common/section.h");
  kernels.Include("common/memory.h");
  if (interface.has_external_weights) kernels.Include("common/parameter_file.h");
  if (test) kernels.Include("common/self_test.h");
  KILN_ASSIGN_OR_RETURN(const std::string steps, WriteSteps(plan, options, kernels));
  const uint64_t hash = ModelHash(plan);
  Bytes text;
  for (const std::string& part :
       {HeadComment(hash, options) + "// It has the kernels, then the steps, the entry points and the weights.\n\n" +
            InModelNamespace(kernels.text()),
        Formatted("#include \"%s.h\"\n\nnamespace {\nnamespace kiln_model {\n\n", settings.name),
        StateFunctions(plan, interface, hash) + steps + WeightAccess(plan, interface) + RunFunction(interface) +
            "\n}  // namespace kiln_model\n}  // namespace\n\n",
        EntryPoints(interface) + StateEntryPoints(plan, interface) + (test ? test->EntryPoint(plan, interface) : "")}) {
    AppendBytes(text, AsBytes(part));
  }
  if (!interface.has_external_weights) AppendWeights(plan.constants, text);
  return text;
}

StatusOr<std::vector<Companion>> WriteSourceCompanions(const Plan& plan, const TargetSettings& settings) {
  const Interface interface(plan, settings);
  const uint64_t hash = ModelHash(plan);
  std::vector<Companion> files = {{".h", {}, kSignature.size()}};
  AppendBytes(files[0].bytes,
              AsBytes(HeadComment(hash, CpuOptions::Of(settings)) + WriteHeader(interface, plan.info, hash)));
  if (interface.has_external_weights)
    files.push_back({".params", ParameterFile(plan), sizeof(kernels::ParameterHeader::magic)});
  return files;
}

}  // namespace kiln::cpu

#include "targets/cpu/source/calls.h"

#include <algorithm>
#include <set>

#include "kiln/base/cancellation.h"
#include "kiln/base/text.h"
#include "runtime/cpu/command.h"
#include "source/literals.h"
#include "targets/cpu/source/flow.h"
#include "targets/cpu/source/footprint.h"
#include "targets/cpu/source/interface.h"

namespace kiln::cpu {
namespace {

using kernels::Kernel;
using Role = kernels::Operand::Role;

// The expressions for the buffers of a step, or of one layer of its bands.
struct Expressions {
  std::vector<std::string> inputs, outputs;
  std::string scratch;
};

// C++17 has no designated initialisers, so a lambda sets the fields by name.
std::string ValueOf(std::string_view type, std::span<const kernels::Field> fields, const void* object, size_t indent) {
  std::vector<std::string> assignments = Assignments(fields, object);
  for (std::string& assignment : assignments) assignment.insert(0, "p.");
  const std::string margin(indent, ' ');
  return Formatted("[] {\n%s  %s p{};\n%s;\n%s  return p;\n%s}()", margin, type, WrapList(assignments, indent + 2),
                   margin, margin);
}

// What the steps of a model need of lib/kernels.
struct Needs {
  std::set<std::string> files;
  kernels::Forms forms{};
  bool vectors = false;
};

// Writes the body of one step's function.
class BodyWriter {
 public:
  explicit BodyWriter(Needs& needs) : needs_(needs) {}

  const std::string& text() const { return text_; }
  bool can_fail() const { return can_fail_; }

  void Write(const KernelCommand& command, const Expressions& buffers) {
    command.bands.empty() ? WriteKernels(command.kernels, buffers, false) : WriteBands(command.bands, buffers);
  }

 private:
  void Line(const std::string& line) { text_ += std::string(indent_, ' ') + line + "\n"; }

  void Call(const std::string& function, std::span<const std::string> arguments, bool may_fail) {
    can_fail_ |= may_fail;
    const std::string call = function + "(\n" + WrapList(arguments, indent_ + 4) + ")";
    Line(may_fail ? "if (!" + call + ") return false;" : call + ";");
  }

  void WriteKernels(std::span<const Kernel> list, const Expressions& buffers, bool has_band_window) {
    auto input = buffers.inputs.end() - static_cast<ptrdiff_t>(InputCount(list));
    for (const Kernel& kernel : list) {
      needs_.files.insert(Formatted("definitions/%s.h", kernel.name()));
      needs_.vectors |= kernel.is_vectorized();
      kernel.NeedForms(needs_.forms);
      const std::string name = Formatted("kKernel%d", &kernel - list.data());
      Line(Formatted("static constexpr auto %s = %s;", name,
                     ValueOf(CamelCase(kernel.name()), kernel.fields(), kernel.parameters(), indent_)));

      std::vector<std::string> arguments, listed;
      auto output = buffers.outputs.begin();
      for (const kernels::Operand& operand : kernel.Operands()) {
        const std::string address = operand.is_read()                ? *input++
                                    : operand.role == Role::kOutput  ? *output++
                                    : operand.role == Role::kScratch ? buffers.scratch
                                                                     : "nullptr";
        if (operand.role == Role::kListed) {
          listed.push_back(address);
        } else {
          arguments.push_back(Formatted("/*%s=*/%s", operand.name, address));
        }
      }
      if (!listed.empty()) {
        Line(Formatted("const void* const listed[] = {\n%s};", WrapList(listed, indent_ + 4)));
        arguments.emplace_back("listed");
      }
      if (const std::optional<kernels::Region> whole = kernel.Share({0, 1})) {
        arguments.push_back(Formatted("{{0, %s}, {0, %d}}",
                                      has_band_window ? "int{band.y.output}" : std::to_string(whole->rows.end),
                                      whole->channels.end));
      }
      Call((has_band_window ? "InBand(" + name + ", band)" : name) + (kernel.is_vectorized() ? ".Run<Vector>" : ".Run"),
           arguments, kernel.failure() != nullptr);
    }
  }

  void WriteBands(std::span<const BandedKernels> bands, const Expressions& buffers) {
    needs_.files.insert("common/bands.h");
    std::vector<std::string> layers;
    for (const BandedKernels& band : bands)
      layers.push_back(ValueOf("BandLayer", kernels::FieldsOf<kernels::BandLayer>(), &band.rows, indent_));
    Line(Formatted("static constexpr BandLayer kLayers[] = {%s};", Join(layers, ", ")));
    Line(Formatted("const uint8_t* const inputs[] = {\n%s};", WrapList(buffers.inputs, indent_ + 4)));
    Line("const auto run = [&](int layer, const Band& band) {");
    for (size_t index = 0; index < bands.size(); ++index) {
      Expressions rows{.outputs = {"Place{band.output}"}, .scratch = buffers.scratch};
      for (int i = 0; i < bands[index].rows.operand_count; ++i)
        rows.inputs.push_back(Formatted("Source{band.inputs[%d]}", i));
      Line(Formatted("  %sif (layer == %d) {", index == 0 ? "" : "} else ", index));
      indent_ += 4;
      WriteKernels(bands[index].kernels, rows, bands[index].rows.windowed >= 0);
      indent_ -= 4;
    }
    for (const char* line : {"  }", "  return true;", "};"}) Line(line);
    Call("RunInBands",
         std::vector<std::string>{"kLayers", std::to_string(bands.size()), "inputs", buffers.outputs[0],
                                  buffers.scratch, Formatted("{0, %d}", bands.back().rows.y.output), "run"},
         true);
  }

  Needs& needs_;
  std::string text_;
  size_t indent_ = 2;
  bool can_fail_ = false;
};

std::string Shapes(const std::vector<Shape>& shapes) {
  std::vector<std::string> texts(shapes.size());
  std::ranges::transform(shapes, texts.begin(), [](const Shape& shape) { return ToString(shape); });
  return Join(texts, ", ");
}

std::string_view CoreFile(kernels::CoreKind core) {
  constexpr std::string_view kFiles[] = {"cores/any.h", "cores/thumb1.h", "cores/dsp.h", "cores/helium.h",
                                         "cores/risc_v.h"};
  static_assert(std::size(kFiles) == SpellingOf(kernels::CoreKind{}).size());
  return kFiles[static_cast<size_t>(core)];
}

// Adds the kernel files that the steps need, and returns any declarations that must follow them.
std::string IncludeAll(const Needs& needs, const CpuOptions& options, KernelText& kernels) {
  kernels.Alias("cores/chosen.h", CoreFile(options.core()));
  if (needs.vectors) {
    kernels.Replace("common/compiled_forms.h",
                    Formatted("#include \"kernels/common/forms.h\"\nnamespace kiln::kernels {\n\n"
                              "inline constexpr Forms kForms = %s;\n\n}  // namespace kiln::kernels\n",
                              ValueOf("Forms", kernels::FieldsOf<kernels::Forms>(), &needs.forms, 0)));
    kernels.Include(options.cpu ? "isa/portable.h" : "isa/all.h");
  }
  for (const std::string& file : needs.files) kernels.Include(file);
  return needs.vectors ? "using Vector = KILN_VECTOR;\n\n" : "";
}

}  // namespace

StatusOr<std::string> WriteSteps(const Plan& plan, const CpuOptions& options, KernelText& kernels) {
  Needs needs;
  std::string functions;
  std::vector<std::string> calls(plan.steps.size());
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    CancellationPoint();
    const Step& step = plan.steps[index];
    const StepInfo& info = plan.info.steps[index];
    if (step.control) continue;
    const auto* command = dynamic_cast<const KernelCommand*>(step.command.get());
    if (command == nullptr) {
      return Unsupported("%s: the kernel %s cannot be written as source; write a .kiln file", Quoted(info.name),
                         Quoted(step.kernel));
    }
    Expressions buffers{.scratch = step.scratch.bytes > 0 ? AddressOf(step.scratch) : "nullptr"};
    std::ranges::transform(step.inputs, std::back_inserter(buffers.inputs), AddressOf);
    std::ranges::transform(step.outputs, std::back_inserter(buffers.outputs), AddressOf);
    BodyWriter body(needs);
    body.Write(*command, buffers);
    if (body.text().empty()) continue;
    // Out of line, a step has its own name in a profile and adds only its own frame to the stack.
    const auto hook = [&](int is_done) {
      return Formatted("  KILN_CALL_HOOK(%d, %s, %d);\n", index, StringLiteral(info.op + " " + info.name), is_done);
    };
    functions += Formatted("// %s to %s\nKILN_OUT_OF_LINE %s Step%d(Memory m) {\n%s%s%s%s}\n\n",
                           Shapes(info.input_shapes), Shapes(info.output_shapes), body.can_fail() ? "bool" : "void",
                           index, hook(0), body.text(), hook(1), body.can_fail() ? "  return true;\n" : "");
    calls[index] = body.can_fail() ? Formatted("if (!Step%d(m)) return false;", index) : Formatted("Step%d(m);", index);
  }
  return Formatted(
      "%s%sbool CallSteps([[maybe_unused]] Memory m) {\n%s  return true;\n}\n\n"
      "bool RunSteps(Memory m) { return %s; }\n",
      IncludeAll(needs, options, kernels), functions, WriteFlow(plan, calls),
      IsIntegerOnly(plan) ? "CallSteps(m)" : "RunRoundingToNearest([m] { return CallSteps(m); })");
}

}  // namespace kiln::cpu

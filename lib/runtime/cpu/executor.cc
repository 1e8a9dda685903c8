// Binds the steps of the CPU to kernels. The kernels check nothing, so each step's arguments are checked against its
// buffers here, once. The checks count in doubles, which cannot overflow and are exact at any size that could pass.
#include "kiln/runtime/executor.h"

#include <algorithm>
#include <map>

#include "kiln/base/text.h"
#include "runtime/cpu/instruction_sets.h"

namespace kiln::cpu {
namespace {

using kernels::KernelSet;
using kernels::Loops;
using Prepared = std::optional<StepFunction>;

const float* In(const StepBuffers& buffers, size_t index = 0) {
  return reinterpret_cast<const float*>(buffers.inputs[index]);
}
float* Out(const StepBuffers& buffers) { return reinterpret_cast<float*>(buffers.outputs[0]); }

// The product of the sizes, or a value that no buffer has if one is negative.
double Count(std::initializer_list<double> sizes) {
  double count = 1;
  for (const double size : sizes) count = size < 0 || count < 0 ? -1 : count * size;
  return count;
}

template <class... Sizes>
bool HoldsFloats(const Buffer& buffer, Sizes... sizes) {
  return buffer.bytes <= kMaxTensorBytes &&
         Count({static_cast<double>(sizes)..., sizeof(float)}) == static_cast<double>(buffer.bytes);
}

bool IsSound(const kernels::WindowAxis& axis) {
  const double reach = 1.0 * axis.output * axis.stride + 1.0 * axis.size * axis.dilation + axis.pad_before + axis.input;
  return std::min({axis.output, axis.size, axis.stride, axis.dilation}) >= 1 &&
         std::min(axis.input, axis.pad_before) >= 0 && reach <= INT32_MAX;
}

bool FitsWindow(const kernels::WindowParams& window, const Step& step, double input_channels, double output_channels) {
  return IsSound(window.y) && IsSound(window.x) && window.batch >= 1 &&
         std::min(input_channels, output_channels) >= 1 &&
         HoldsFloats(step.inputs[0], window.batch, window.y.input, window.x.input, input_channels) &&
         HoldsFloats(step.outputs[0], window.batch, window.y.output, window.x.output, output_channels);
}

bool StaysInside(const Loops& loops, Loops::Operand operand, const Buffer& buffer, int element_bytes = sizeof(float)) {
  double low = loops.first[operand];
  double high = low;
  double iterations = 1;
  for (int loop = 0; loop < kernels::kMaxLoops; ++loop) {
    if (loops.size[loop] < 1) return false;
    const double travel = (loops.size[loop] - 1.0) * loops.stride[operand][loop];
    (travel < 0 ? low : high) += travel;
    iterations *= loops.size[loop];
  }
  return low >= 0 && (high + 1) * element_bytes <= static_cast<double>(buffer.bytes) && iterations <= kMaxTensorBytes;
}

bool InnermostIsDenseOrFixed(const Loops& loops, Loops::Operand operand) {
  return loops.stride[operand][0] == 0 || loops.stride[operand][0] == 1;
}

// A step's arguments, if it has the right size of them and from `inputs` to `inputs + optional_inputs` inputs.
template <class Params>
std::optional<Params> Arguments(const Step& step, size_t inputs, size_t optional_inputs = 0) {
  if (step.arguments.size() != sizeof(Params) || step.inputs.size() < inputs ||
      step.inputs.size() > inputs + optional_inputs) {
    return std::nullopt;
  }
  return ByteReader(step.arguments).Read<Params>();
}

template <class Body>
Prepared Infallible(Body body) {
  return [body = std::move(body)](const StepBuffers& buffers) {
    body(buffers);
    return OkStatus();
  };
}

template <class Params>
Prepared OneInput(void (*kernel)(const Params&, const float*, float*), const Params& params) {
  return Infallible([=](const StepBuffers& buffers) { kernel(params, In(buffers), Out(buffers)); });
}

template <class Params>
Prepared TwoInputs(void (*kernel)(const Params&, const float*, const float*, float*), const Params& params) {
  return Infallible([=](const StepBuffers& buffers) { kernel(params, In(buffers, 0), In(buffers, 1), Out(buffers)); });
}

// Inputs: the map, packed weights and optionally a residual.
template <bool kDepthwise>
Prepared Conv(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::ConvParams>(step, 2, 1);
  if (!p || p->groups < 1 || (kDepthwise && p->group_inputs != p->group_outputs)) return std::nullopt;
  const double depth = Count({1.0 * p->window.y.size, 1.0 * p->window.x.size, kDepthwise ? 1.0 : p->group_inputs});
  const bool has_residual = step.inputs.size() == 3;
  if (!FitsWindow(p->window, step, 1.0 * p->groups * p->group_inputs, 1.0 * p->groups * p->group_outputs) ||
      !HoldsFloats(step.inputs[1], p->groups, RoundUp(p->group_outputs, kernels::kPanelWidth), depth + 1) ||
      (has_residual && step.inputs[2].bytes != step.outputs[0].bytes)) {
    return std::nullopt;
  }
  return Infallible(
      [params = *p, has_residual, kernel = kDepthwise ? set.depthwise : set.conv](const StepBuffers& buffers) {
        kernel(params, In(buffers, 0), In(buffers, 1), has_residual ? In(buffers, 2) : nullptr, Out(buffers));
      });
}

Prepared Pool(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::PoolParams>(step, 1);
  return p && FitsWindow(p->window, step, p->channels, p->channels) ? OneInput(set.pool, *p) : std::nullopt;
}

Prepared Reduce(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::ReduceParams>(step, 1);
  const bool sound = p && StaysInside(p->loops, Loops::kA, step.inputs[0]) && p->loops.stride[Loops::kA][0] == 1 &&
                     StaysInside(p->loops, Loops::kOut, step.outputs[0]) &&
                     InnermostIsDenseOrFixed(p->loops, Loops::kOut) && HoldsFloats(step.outputs[0], p->output_count);
  return sound ? OneInput(set.reduce, *p) : std::nullopt;
}

bool FitsAxes(const kernels::AxisParams& p, const Step& step) {
  return std::min({p.outer, p.size, p.inner}) >= 1 && HoldsFloats(step.inputs[0], p.outer, p.size, p.inner) &&
         step.outputs[0].bytes == step.inputs[0].bytes;
}

Prepared Softmax(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::AxisParams>(step, 1);
  return p && FitsAxes(*p, step) ? OneInput(set.softmax, *p) : std::nullopt;
}

Prepared Normalize(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::AxisParams>(step, 2);
  return p && FitsAxes(*p, step) && HoldsFloats(step.inputs[1], 2, p->size) ? TwoInputs(set.normalize, *p)
                                                                            : std::nullopt;
}

Prepared Binary(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::BinaryParams>(step, 2);
  const bool sound = p && p->op <= kernels::BinaryOp::kMax && p->loops.stride[Loops::kOut][0] == 1 &&
                     StaysInside(p->loops, Loops::kA, step.inputs[0]) && InnermostIsDenseOrFixed(p->loops, Loops::kA) &&
                     StaysInside(p->loops, Loops::kB, step.inputs[1]) && InnermostIsDenseOrFixed(p->loops, Loops::kB) &&
                     StaysInside(p->loops, Loops::kOut, step.outputs[0]);
  return sound ? TwoInputs(set.binary, *p) : std::nullopt;
}

Prepared Unary(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::UnaryParams>(step, 1);
  const bool sound = p && p->op <= kernels::UnaryOp::kTanh && HoldsFloats(step.inputs[0], p->count) &&
                     HoldsFloats(step.outputs[0], p->count);
  return sound ? OneInput(set.unary, *p) : std::nullopt;
}

Prepared Dequantize(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::DequantizeParams>(step, 1);
  if (!p || step.inputs[0].bytes != p->count || !HoldsFloats(step.outputs[0], p->count) || p->zero_point < 0 ||
      p->zero_point > UINT8_MAX) {
    return std::nullopt;
  }
  return Infallible([params = *p, kernel = set.dequantize](const StepBuffers& buffers) {
    kernel(params, buffers.inputs[0], Out(buffers));
  });
}

// One copy for each input, in order.
Prepared Copy(const Step& step, const KernelSet& set) {
  if (step.arguments.size() != step.inputs.size() * sizeof(kernels::CopyParams)) return std::nullopt;
  auto copies = ByteReader(step.arguments).ReadArray<kernels::CopyParams>(step.inputs.size());
  for (size_t i = 0; i < copies.size(); ++i) {
    const int size = copies[i].element_bytes;
    if ((size != 1 && size != 4 && size != 8) || !StaysInside(copies[i].loops, Loops::kA, step.inputs[i], size) ||
        !StaysInside(copies[i].loops, Loops::kOut, step.outputs[0], size)) {
      return std::nullopt;
    }
  }
  return Infallible([list = std::move(copies), kernel = set.copy](const StepBuffers& buffers) {
    for (size_t i = 0; i < list.size(); ++i) kernel(list[i], buffers.inputs[i], buffers.outputs[0]);
  });
}

StatusOr<const KernelSet*> ChooseKernelSet(const std::string& wanted) {
  std::vector<std::string> names;
  for (const KernelSet* set : UsableKernelSets()) {
    if (wanted.empty() || wanted == set->name) return set;
    names.emplace_back(set->name);
  }
  return BadUsage("instruction set %s is not available; this processor runs %s", Quoted(wanted), Join(names, ", "));
}

StatusOr<StepFunction> Prepare(const Step& step, const LoadOptions& options) {
  static const std::map<std::string_view, Prepared (*)(const Step&, const KernelSet&)> kKernels = {
      {"binary", Binary},         {"conv", Conv<false>},    {"copy", Copy}, {"depthwise", Conv<true>},
      {"dequantize", Dequantize}, {"normalize", Normalize}, {"pool", Pool}, {"reduce", Reduce},
      {"softmax", Softmax},       {"unary", Unary}};
  const auto kernel = kKernels.find(step.kernel);
  if (kernel == kKernels.end())
    return Unsupported("kernel %s is unknown; the file is from a newer Kiln", Quoted(step.kernel));
  KILN_ASSIGN_OR_RETURN(const KernelSet* set, ChooseKernelSet(options.instruction_set));
  Prepared prepared = step.outputs.size() == 1 ? kernel->second(step, *set) : std::nullopt;
  if (!prepared)
    return Invalid("the arguments of kernel %s do not fit its buffers; compile the model again", step.kernel);
  return *std::move(prepared);
}

KILN_REGISTER(Executor{"cpu", Prepare});

}  // namespace
}  // namespace kiln::cpu

#include "targets/cpu/bands/row_layer.h"

#include "runtime/cpu/checks.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {
namespace {

using kernels::Kernel;
using kernels::Loops;

// The loop that runs over the result's rows, provided that all other loops stay within one row.
std::optional<int> LoopOverRows(Loops loops, int64_t height, int64_t row_elements) {
  for (int loop = 0; loop < kernels::kMaxLoops; ++loop) {
    if (loops.size[loop] % height != 0 ||
        int64_t{loops.size[loop]} * loops.stride[Loops::kOut][loop] != height * row_elements) {
      continue;
    }
    loops.size[loop] /= Narrow(height);
    const bool goes_down = loops.stride[Loops::kA][loop] >= 0 && loops.stride[Loops::kB][loop] >= 0;
    return goes_down && loops.Extent(Loops::kOut) <= static_cast<double>(row_elements) ? std::optional(loop)
                                                                                       : std::nullopt;
  }
  return std::nullopt;
}

// A kernel with no window, cut to so many of the `height` rows of its result.
std::optional<Kernel> WithRows(Kernel kernel, int32_t rows, int64_t height, const TensorType& result) {
  if (height <= 1 || result.element_count() % height != 0) return std::nullopt;
  const Kernel::RowParameter parameter = kernel.Rows();
  int32_t* length = nullptr;
  if (int32_t* const* count = std::get_if<int32_t*>(&parameter)) length = *count;
  if (Loops* const* loops = std::get_if<Loops*>(&parameter)) {
    const std::optional<int> loop = LoopOverRows(**loops, height, result.element_count() / height);
    if (loop) length = &(*loops)->size[*loop];
  }
  if (length == nullptr || *length % height != 0) return std::nullopt;
  *length = Narrow(*length / height * rows);
  return kernel;
}

// Adds a kernel whose inputs are the layer's from `next` on. False if it cannot be cut into rows.
bool AddKernel(Kernel kernel, const TensorType& result, int& next, RowLayer& cut) {
  std::optional<Kernel> one_row, two_rows;
  const Kernel::RowParameter parameter = kernel.Rows();
  if (const auto* const* window = std::get_if<kernels::WindowParams*>(&parameter)) {
    if ((*window)->batch != 1 || (*window)->x.input == 0) return false;
    cut.width = (*window)->x.output;
    cut.rows.y = (*window)->y;
    cut.rows.windowed = next;
    cut.rows.granule = kernel.Granule();
    one_row = WithWindowRows(kernel, 1);
    two_rows = WithWindowRows(kernel, 2);
  } else {
    one_row = WithRows(kernel, 1, cut.rows.y.output, result);
    two_rows = WithRows(kernel, 2, cut.rows.y.output, result);
  }
  if (!one_row || !two_rows) return false;
  cut.kernels.push_back(cut.rows.windowed >= 0 ? kernel : *one_row);
  const std::vector<kernels::BandOperand> operands = RowsOfOperands(*one_row, *two_rows);
  for (size_t i = 0; i < kernel.InputCount(); ++i) cut.rows.operands[next++] = operands[i];
  return true;
}

}  // namespace

double RowLayer::Cycles(int count) const {
  constexpr double kCall = 100;
  if (rows.windowed >= 0)
    return WithWindowRows(kernels[0], count).Cycles() + (kernels[0].conv() != nullptr ? 3 : 1) * kCall;
  double row = kCall;
  for (const Kernel& kernel : kernels) row += kernel.Cycles();
  return count * row + kCall;
}

std::optional<RowLayer> AsRows(const ScheduledLayer& scheduled, int64_t height) {
  const Layer& layer = scheduled.layer;
  const std::span<const Kernel> list = KernelsOf(layer);
  if (list.empty() || layer.sharing == Sharing::kConcat || layer.inputs.size() > kernels::kMaxBandOperands)
    return std::nullopt;
  const TensorType& result = scheduled.results[0]->type();
  RowLayer cut;
  cut.rows = {.windowed = -1,
              .y = {Narrow(height), Narrow(height), 1, 1, 1, 0},
              .granule = 1,
              .operand_count = Narrow(std::ssize(layer.inputs))};
  int next = layer.sharing == Sharing::kContinue ? 1 : 0;
  for (const Kernel& kernel : list) {
    if (!AddKernel(kernel, result, next, cut)) return std::nullopt;
  }
  cut.rows.band_rows = cut.rows.granule;
  const int32_t row_bytes = cut.rows.row_bytes = Narrow(result.byte_size() / cut.rows.y.output);
  if (layer.sharing == Sharing::kContinue) cut.rows.operands[0] = {.row_step = row_bytes, .row_bytes = row_bytes};
  return HasSoundRows(cut.rows) ? std::optional(std::move(cut)) : std::nullopt;
}

}  // namespace kiln::cpu

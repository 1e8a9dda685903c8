#include "runtime/cpu/checks.h"

#include <algorithm>
#include <cstring>

namespace kiln::cpu {
namespace {

using kernels::BandLayer;
using kernels::BandOperand;
using kernels::Kernel;
using kernels::Operand;

bool Holds(const Buffer& buffer, const Operand& operand) {
  return buffer.offset % operand.alignment == 0 &&
         operand.bytes <= static_cast<double>(std::min(buffer.bytes, kMaxTensorBytes));
}

bool KernelsFit(std::span<const Kernel> list, const Step& step) {
  if (!std::ranges::all_of(list, &Kernel::IsSound) || InputCount(list) > step.inputs.size()) return false;
  size_t input = step.inputs.size() - InputCount(list);
  for (const Kernel& kernel : list) {
    size_t output = 0;
    for (const Operand& operand : kernel.Operands()) {
      if (operand.role == Operand::Role::kAbsent) continue;
      const bool is_output = operand.role == Operand::Role::kOutput;
      if (is_output && output == step.outputs.size()) return false;
      const Buffer& buffer = operand.is_read() ? step.inputs[input++]
                             : is_output       ? step.outputs[output++]
                                               : step.scratch;
      if (!Holds(buffer, operand)) return false;
    }
  }
  return true;
}

bool HasSoundBuffer(std::span<const BandLayer> layers, int index, const Step& step) {
  const BandLayer& layer = layers[index];
  if (layer.home < index || layer.home >= std::ssize(layers)) return false;
  const BandLayer& home = layers[layer.home];
  if (home.home != layer.home || home.row_bytes != layer.row_bytes || home.y.output != layer.y.output) return false;
  if (&home == &layers.back()) return int64_t{home.y.output} * home.row_bytes <= step.outputs[0].bytes;
  return home.offset >= 0 && home.offset % kAlignment == 0 && home.capacity >= 1 &&
         home.offset + 1.0 * home.capacity * home.row_bytes <= static_cast<double>(step.scratch.bytes);
}

// A layer that writes into another's buffer must be continued by a later part of that concat. Otherwise it could write
// rows that the buffer has already dropped.
bool IsContinued(std::span<const BandLayer> layers, int index) {
  const int home = layers[index].home;
  return home == index || std::ranges::any_of(layers, [&](const BandLayer& later) {
           return later.home == home && later.windowed != 0 && later.operands[0].is_rolling &&
                  later.operands[0].source == index;
         });
}

bool HasSoundOperand(std::span<const BandLayer> layers, int index, int number, const Step& step) {
  const BandLayer& layer = layers[index];
  const auto [is_rolling, source, row_step, row_bytes] = layer.operands[number];
  const int rows = number == layer.windowed ? layer.y.input : layer.y.output;
  if (std::min({source, row_step, row_bytes}) < 0) return false;
  if (is_rolling) {
    return source < index && layers[source].y.output == rows && layers[source].row_bytes == row_step &&
           row_bytes <= row_step;
  }
  return source < std::ssize(step.inputs) &&
         (rows - 1.0) * row_step + row_bytes <= static_cast<double>(step.inputs[source].bytes);
}

// A step whose buffers are one row each. Their offsets are the row strides, so that a check of their alignment holds
// for every row.
Step OneRowOf(const BandLayer& layer, const Step& step) {
  Step row{.outputs = {{0, layer.row_bytes, layer.row_bytes}}, .scratch = step.scratch};
  for (const BandOperand& operand : std::span(layer.operands, layer.operand_count))
    row.inputs.push_back({0, operand.row_step, operand.row_bytes});
  return row;
}

// A kernel with a window gets many rows at a time, so their strides must also be those that it assumes.
bool WindowFits(const BandLayer& layer, Kernel kernel, const Step& row) {
  const Kernel::RowParameter rows = kernel.Rows();
  const auto* const* window = std::get_if<kernels::WindowParams*>(&rows);
  if (window == nullptr || !kernel.IsSound() || (*window)->batch != 1 || layer.granule != kernel.Granule() ||
      std::memcmp(&(*window)->y, &layer.y, sizeof(layer.y)) != 0 || kernel.ScratchBytes() > row.scratch.bytes) {
    return false;
  }
  const Kernel one_row = WithWindowRows(kernel, 1);
  if (!KernelsFit({&one_row, 1}, row)) return false;
  const std::vector<BandOperand> wanted = RowsOfOperands(one_row, WithWindowRows(kernel, 2));
  const size_t first = row.inputs.size() - kernel.InputCount();
  return static_cast<size_t>(layer.windowed) == first && wanted.back().row_step == layer.row_bytes &&
         std::ranges::equal(std::span(row.inputs).subspan(first), std::span(wanted).first(wanted.size() - 1), {},
                            &Buffer::offset, &BandOperand::row_step);
}

bool BandsFit(std::span<const BandedKernels> bands, const Step& step) {
  std::vector<BandLayer> layers;
  for (const BandedKernels& band : bands) layers.push_back(band.rows);
  if (layers.size() > kernels::kMaxBandLayers || step.outputs.size() != 1 || !std::ranges::all_of(layers, HasSoundRows))
    return false;
  for (int index = 0; index < std::ssize(layers); ++index) {
    const auto& [layer, list] = bands[index];
    if (!HasSoundBuffer(layers, index, step) || !IsContinued(layers, index)) return false;
    for (int i = 0; i < layer.operand_count; ++i) {
      if (!HasSoundOperand(layers, index, i, step)) return false;
    }
    const Step row = OneRowOf(layer, step);
    if (layer.windowed < 0 ? !KernelsFit(list, row) : list.size() != 1 || !WindowFits(layer, list[0], row))
      return false;
  }
  return true;
}

}  // namespace

bool FitsItsBuffers(const KernelCommand& command, const Step& step) {
  if (command.bands.empty()) return KernelsFit(command.kernels, step);
  return command.kernels.empty() && BandsFit(command.bands, step);
}

bool HasSoundRows(const BandLayer& layer) {
  const kernels::WindowAxis& y = layer.y;
  const double reach = (y.size - 1.0) * y.dilation + 1;
  const bool has_granule = layer.granule == 1 || layer.granule == 2 || layer.granule == 4;
  return std::min({y.input, y.output, y.size, y.stride, y.dilation, layer.band_rows, layer.row_bytes}) >= 1 &&
         y.pad_before >= 0 && y.pad_before < reach && (y.output - 1.0) * y.stride - y.pad_before < y.input &&
         (y.output + 4.0) * y.stride + reach + y.input + layer.band_rows <= INT32_MAX / 2 && has_granule &&
         layer.band_rows % layer.granule == 0 && 1.0 * y.output * layer.row_bytes <= kMaxTensorBytes &&
         layer.operand_count >= 1 && layer.operand_count <= kernels::kMaxBandOperands && layer.windowed >= -1 &&
         layer.windowed < layer.operand_count;
}

}  // namespace kiln::cpu

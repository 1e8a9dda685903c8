#include "runtime/cpu/band_step.h"

#include <algorithm>

#include "kiln/base/type.h"

namespace kiln::cpu {

RowKind RowKindOf(std::string_view kernel) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, kernel) > 0;
  };
  if (kernel == "conv") return RowKind::kConv;
  if (is_one_of({"pool", "quantized_pool"})) return RowKind::kPool;
  if (is_one_of({"binary", "copy", "quantized_binary"})) return RowKind::kLoops;
  return is_one_of({"cast", "dequantize", "flip_sign", "gather", "layer_norm", "look_up", "normalize", "quantize",
                    "resample", "softmax", "unary"})
             ? RowKind::kCounted
             : RowKind::kNone;
}

bool HasSoundRows(const kernels::BandLayer& layer) {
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

int BandStep::Granule() const { return std::ranges::max(layers, {}, &kernels::BandLayer::granule).granule; }

Bytes BandStep::Write() const {
  Bytes bytes;
  for (size_t i = 0; i < layers.size(); ++i) {
    Append(bytes, layers[i], static_cast<uint32_t>(calls[i].kernel.size()),
           static_cast<uint32_t>(calls[i].arguments.size()));
    AppendBytes(bytes, AsBytes(calls[i].kernel));
    AppendBytes(bytes, calls[i].arguments);
  }
  return bytes;
}

std::optional<BandStep> BandStep::Read(ByteView arguments) {
  BandStep step;
  ByteReader reader(arguments);
  do {
    step.layers.push_back(reader.Read<kernels::BandLayer>());
    const auto kernel_bytes = reader.Read<uint32_t>();
    const auto argument_bytes = reader.Read<uint32_t>();
    Call& call = step.calls.emplace_back(std::string(AsText(reader.Take(kernel_bytes))));
    AppendBytes(call.arguments, reader.Take(argument_bytes));
    if (!reader.ok() || step.layers.size() > kernels::kMaxBandLayers) return std::nullopt;
  } while (!reader.rest().empty());
  return step;
}

}  // namespace kiln::cpu

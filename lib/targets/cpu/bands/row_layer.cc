#include "targets/cpu/bands/row_layer.h"

#include "runtime/cpu/cost.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {
namespace {

using kernels::BandOperand;
using kernels::Loops;

const TensorType& TypeOf(const std::variant<const Value*, Tensor>& operand) {
  const auto* tensor = std::get_if<Tensor>(&operand);
  return tensor != nullptr ? tensor->type() : std::get<const Value*>(operand)->type();
}

BandOperand Dense(const TensorType& type, int64_t height) {
  const int32_t bytes = Narrow(type.byte_size() / height);
  return {.row_step = bytes, .row_bytes = bytes};
}

template <class Params>
Params Leading(const Bytes& arguments) {
  return ByteReader(arguments).Read<Params>();
}

bool CutConv(const Layer& layer, RowLayer& cut) {
  const kernels::ConvParams& p = cut.conv.emplace(Leading<kernels::ConvParams>(layer.arguments));
  const int map = layer.sharing == Sharing::kContinue ? 1 : 0;
  const int32_t element = p.quantized != 0 ? 1 : sizeof(float);
  const int32_t last =
      p.input.first + (p.window.x.input - 1) * p.input.pixel + (p.groups * p.group_inputs - 1) * p.input.channel;
  cut.width = p.window.x.output;
  cut.rows.y = p.window.y;
  cut.rows.windowed = map;
  cut.rows.granule = RowGranule(p);
  cut.rows.operands[map] = {.row_step = p.input.row * element, .row_bytes = (last + 1) * element};
  if (p.epilogue.residual_channels > 0) {
    cut.rows.operands[map + 2] = Dense(TypeOf(layer.inputs.back()), p.window.y.output);
  }
  return p.window.batch == 1 && p.window.x.input > 0;
}

bool CutPool(const Layer& layer, RowLayer& cut) {
  const auto p = Leading<kernels::PoolParams>(layer.arguments);
  if (p.window.batch != 1 || p.window.y.input == 0) return false;
  cut.width = p.window.x.output;
  cut.row_cycles = Cycles(p) / p.window.y.output;
  cut.rows.y = p.window.y;
  cut.rows.windowed = 0;
  cut.rows.operands[0] = Dense(TypeOf(layer.inputs[0]), p.window.y.input);
  return true;
}

bool CutCount(const Layer& layer, RowLayer& cut) {
  const int32_t height = cut.rows.y.output;
  const auto count = Leading<int32_t>(layer.arguments);
  const int32_t in_row = count / height;
  std::memcpy(cut.call.arguments.data(), &in_row, sizeof(in_row));
  cut.rows.operands[0] = Dense(TypeOf(layer.inputs[0]), height);
  return count % height == 0;
}

// The elements from an operand's start to the last that the loops touch.
int64_t Extent(const Loops& loops, int operand) {
  int64_t last = loops.first[operand];
  for (int loop = 0; loop < kernels::kMaxLoops; ++loop) {
    last += std::max<int64_t>(int64_t{loops.size[loop] - 1} * loops.stride[operand][loop], 0);
  }
  return last + 1;
}

// Shortens the loop that goes down the whole result, to one row's share. Gives that loop.
std::optional<int> ShortenToRow(Loops& loops, int64_t height, int64_t row_elements) {
  for (int loop = 0; loop < kernels::kMaxLoops; ++loop) {
    if (loops.size[loop] % height != 0 ||
        int64_t{loops.size[loop]} * loops.stride[Loops::kOut][loop] != height * row_elements) {
      continue;
    }
    loops.size[loop] /= Narrow(height);
    const bool goes_down = loops.stride[Loops::kA][loop] >= 0 && loops.stride[Loops::kB][loop] >= 0;
    return goes_down && Extent(loops, Loops::kOut) <= row_elements ? std::optional(loop) : std::nullopt;
  }
  return std::nullopt;
}

// A copy has a record for each source, and a binary op one for both of its operands.
bool CutLoops(const Layer& layer, const TensorType& result, RowLayer& cut) {
  const int64_t height = cut.rows.y.output;
  const int64_t element = SizeOf(result.dtype);
  const bool is_copy = layer.kernel == "copy";
  const size_t record = is_copy ? sizeof(kernels::CopyParams) : layer.arguments.size();
  int next = layer.sharing == Sharing::kContinue ? 1 : 0;
  for (size_t at = 0; at < layer.arguments.size(); at += record) {
    auto loops = ByteReader(ByteView(layer.arguments).subspan(at)).Read<Loops>();
    const std::optional<int> loop = ShortenToRow(loops, height, result.element_count() / height);
    if (!loop) return false;
    std::memcpy(&cut.call.arguments[at], &loops, sizeof(loops));
    for (int operand = Loops::kA; operand <= (is_copy ? Loops::kA : Loops::kB); ++operand) {
      cut.rows.operands[next++] = {.row_step = Narrow(element * loops.size[*loop] * loops.stride[operand][*loop]),
                                   .row_bytes = Narrow(element * Extent(loops, operand))};
    }
  }
  return true;
}

}  // namespace

double RowLayer::Cycles(int count) const {
  constexpr double kCall = 100;
  if (!conv) return count * (row_cycles + (rows.windowed < 0 ? kCall : 0)) + kCall;
  kernels::ConvParams band = *conv;
  band.window.y.output = count;
  return cpu::Cycles(band) + 3 * kCall;
}

std::optional<RowLayer> AsRows(const ScheduledLayer& scheduled, int64_t height) {
  const Layer& layer = scheduled.layer;
  const RowKind kind = RowKindOf(layer.kernel);
  if (scheduled.info.device != kCpu.name || kind == RowKind::kNone || layer.sharing == Sharing::kConcat ||
      layer.inputs.size() > kernels::kMaxBandOperands) {
    return std::nullopt;
  }
  const TensorType& result = scheduled.results[0]->type();
  RowLayer cut{.rows = {.windowed = -1,
                        .y = {Narrow(height), Narrow(height), 1, 1, 1, 0},
                        .granule = 1,
                        .operand_count = Narrow(std::ssize(layer.inputs))},
               .call = {layer.kernel, layer.arguments}};
  for (size_t i = 0; i < layer.inputs.size(); ++i) {
    cut.rows.operands[i].row_bytes = Narrow(TypeOf(layer.inputs[i]).byte_size());
  }
  const bool has_rows = height > 1 && result.element_count() % height == 0;
  const bool is_cut = kind == RowKind::kConv      ? CutConv(layer, cut)
                      : kind == RowKind::kPool    ? CutPool(layer, cut)
                      : kind == RowKind::kCounted ? has_rows && CutCount(layer, cut)
                                                  : has_rows && CutLoops(layer, result, cut);
  if (!is_cut) return std::nullopt;
  cut.rows.band_rows = cut.rows.granule;
  cut.rows.row_bytes = Dense(result, cut.rows.y.output).row_bytes;
  if (layer.sharing == Sharing::kContinue) cut.rows.operands[0] = Dense(result, cut.rows.y.output);
  if (cut.rows.windowed < 0) {
    cut.row_cycles = kCyclesPerElement * static_cast<double>(result.element_count()) / cut.rows.y.output;
  }
  return HasSoundRows(cut.rows) ? std::optional(std::move(cut)) : std::nullopt;
}

}  // namespace kiln::cpu

// Binds a step that runs layers in bands. Each layer is checked as a step of its own that computes one row, and then
// the rows are checked against the buffers.
#include <atomic>

#include "runtime/cpu/band_step.h"
#include "runtime/cpu/binding.h"

namespace kiln::cpu {
namespace {

using kernels::Band;
using kernels::BandLayer;
using kernels::BandOperand;

struct BoundLayer {
  std::function<bool(const Band&, uint8_t* scratch)> run;
  double cycles;
};

bool HasSoundBuffer(std::span<const BandLayer> layers, int index, const Step& step) {
  const BandLayer& layer = layers[index];
  if (layer.home < index || layer.home >= std::ssize(layers)) return false;
  const BandLayer& home = layers[layer.home];
  if (home.home != layer.home || home.row_bytes != layer.row_bytes || home.y.output != layer.y.output) return false;
  if (&home == &layers.back()) return Holds(step.outputs[0], home.y.output, home.row_bytes);
  return home.offset >= 0 && home.offset % kAlignment == 0 && home.capacity >= 1 &&
         home.offset + 1.0 * home.capacity * home.row_bytes <= static_cast<double>(step.scratch.bytes);
}

// An earlier part of a concat must be one that a later part continues, or it could be written behind its buffer.
bool IsContinued(std::span<const BandLayer> layers, int index) {
  const int home = layers[index].home;
  return home == index || std::ranges::any_of(layers, [&](const BandLayer& later) {
           return later.home == home && later.windowed != 0 && later.operands[0].is_rolling != 0 &&
                  later.operands[0].source == index;
         });
}

bool HasSoundOperand(std::span<const BandLayer> layers, int index, int number, const Step& step) {
  const BandLayer& layer = layers[index];
  const auto [is_rolling, source, row_step, row_bytes] = layer.operands[number];
  const int rows = number == layer.windowed ? layer.y.input : layer.y.output;
  if (std::min({source, row_step, row_bytes}) < 0) return false;
  if (is_rolling != 0) {
    return source < index && layers[source].y.output == rows && layers[source].row_bytes == row_step &&
           row_bytes <= row_step;
  }
  return source < std::ssize(step.inputs) &&
         (rows - 1.0) * row_step + row_bytes <= static_cast<double>(step.inputs[source].bytes);
}

// Its offsets are the distances between rows, so that what a kernel asks of their alignment holds for every row.
Step OneRowOf(const BandLayer& layer, const BandStep::Call& call) {
  Step row{call.kernel, call.arguments, {}, {{0, layer.row_bytes, layer.row_bytes}}};
  for (const BandOperand& operand : std::span(layer.operands, layer.operand_count)) {
    row.inputs.push_back({0, operand.row_step, operand.row_bytes});
  }
  return row;
}

// The arguments of a window kernel, if they are for the layer's window. The step is cut down to one row.
template <class Params>
std::optional<Params> WindowArguments(const BandLayer& layer, Step& row) {
  std::optional<Params> params = Arguments<Params>(row, 1, kernels::kMaxBandOperands - 1);
  if (!params) return std::nullopt;
  const kernels::WindowParams& window = Plain(*params).window;
  if (window.batch != 1 || std::memcmp(&window.y, &layer.y, sizeof(layer.y)) != 0) return std::nullopt;
  row.arguments = ToBytes(InBand(*params, {{1, 1, layer.y.size, layer.y.stride, layer.y.dilation, 0}}));
  return params;
}

std::optional<BoundLayer> BindConv(const BandLayer& layer, Step row, int64_t scratch_bytes, const KernelSet& set) {
  const auto p = WindowArguments<kernels::ConvParams>(layer, row);
  if (!p || !IsSound(*p)) return std::nullopt;
  row.scratch.bytes = ScratchBytes(*p);
  const int map = p->first_output > 0 ? 1 : 0;
  if (layer.windowed != map || layer.granule != RowGranule(*p) || row.scratch.bytes > scratch_bytes ||
      !WindowKernels().at("conv")(row, set) || layer.operands[map + 1].row_step != 0 ||
      layer.operands[map].row_step != int64_t{p->input.row} * (p->quantized != 0 ? 1 : kFloat) ||
      (p->epilogue.residual_channels > 0 && row.inputs.back().offset != row.inputs.back().bytes)) {
    return std::nullopt;
  }
  return BoundLayer{
      [params = *p, map, last = layer.operand_count - 1, kernel = set.For(*p)](const Band& band, uint8_t* scratch) {
        Convolve(kernel, InBand(params, band),
                 {band.inputs[map], band.inputs[map + 1], band.inputs[last], band.output, scratch});
        return true;
      },
      Cycles(*p)};
}

template <class Params, class T>
std::optional<BoundLayer> BindPoolRows(const BandLayer& layer, Step row, const KernelSet& set,
                                       void (*kernel)(const Params&, const T*, T*, Interval)) {
  auto p = WindowArguments<Params>(layer, row);
  if (!p || layer.windowed != 0 || !WindowKernels().at(row.kernel)(row, set) ||
      row.inputs[0].offset != row.inputs[0].bytes) {
    return std::nullopt;
  }
  return BoundLayer{[params = *p, kernel](const Band& band, uint8_t*) {
                      PoolImages(kernel, InBand(params, band), band.inputs[0], band.output, {0, band.y.output});
                      return true;
                    },
                    Cycles(Plain(*p))};
}

std::optional<BoundLayer> BindRow(const BandLayer& layer, const Step& row, const KernelSet& set) {
  static const KernelTable kKernels = [] {
    KernelTable all = ElementwiseKernels();
    all.merge(AxisKernels());
    return all;
  }();
  const auto is_dense_or_fixed = [](const Buffer& input) { return input.offset == input.bytes || input.offset == 0; };
  Prepared function = kKernels.at(row.kernel)(row, set);
  if (!function || layer.windowed >= 0 ||
      (RowKindOf(row.kernel) == RowKind::kCounted && !std::ranges::all_of(row.inputs, is_dense_or_fixed))) {
    return std::nullopt;
  }
  return BoundLayer{[run = *std::move(function), count = row.inputs.size()](const Band& band, uint8_t*) {
                      return run({{band.inputs, count}, {&band.output, 1}}).ok();
                    },
                    kCyclesPerElement * layer.y.output * layer.row_bytes / kFloat};
}

std::optional<BoundLayer> BindLayer(const BandStep& bands, int index, const Step& step, const KernelSet& set) {
  const BandLayer& layer = bands.layers[index];
  if (!HasSoundBuffer(bands.layers, index, step) || !IsContinued(bands.layers, index)) return std::nullopt;
  for (int i = 0; i < layer.operand_count; ++i) {
    if (!HasSoundOperand(bands.layers, index, i, step)) return std::nullopt;
  }
  const Step row = OneRowOf(layer, bands.calls[index]);
  switch (RowKindOf(row.kernel)) {
    case RowKind::kConv:
      return BindConv(layer, row, step.scratch.bytes, set);
    case RowKind::kPool:
      return row.kernel == "pool" ? BindPoolRows(layer, row, set, set.pool)
                                  : BindPoolRows(layer, row, set, set.quantized_pool);
    case RowKind::kCounted:
    case RowKind::kLoops:
      return BindRow(layer, row, set);
    case RowKind::kNone:
      break;
  }
  return std::nullopt;
}

}  // namespace

// Each thread takes a share of the last layer's rows, and makes for itself the rows of the others that those need.
Prepared Bands(const Step& step, const KernelSet& set) {
  std::optional<BandStep> bands = BandStep::Read(step.arguments);
  if (!bands || !std::ranges::all_of(bands->layers, HasSoundRows)) return std::nullopt;
  std::vector<BoundLayer> bound;
  double cycles = 0;
  for (int index = 0; index < std::ssize(bands->layers); ++index) {
    std::optional<BoundLayer> layer = BindLayer(*bands, index, step, set);
    if (!layer) return std::nullopt;
    cycles += bound.emplace_back(*std::move(layer)).cycles;
  }
  return [granule = bands->Granule(), layers = bands->layers, bound, cycles](const StepBuffers& buffers) {
    std::atomic<bool> failed = false;
    InParts(buffers, cycles, [&](Part part) {
      const auto run = [&](int index, const Band& band) { return bound[index].run(band, part.scratch); };
      if (!RunInBands(layers.data(), Narrow(std::ssize(layers)), buffers.inputs.data(), buffers.outputs[0],
                      part.scratch, part.Of(layers.back().y.output, granule), run)) {
        failed = true;
      }
    });
    return failed ? Invalid("an index is outside its axis, or the file is damaged") : OkStatus();
  };
}

}  // namespace kiln::cpu

// What runs on the KPU, and how it becomes KPU layers.
#include <algorithm>
#include <cmath>

#include "runtime/k210/kpu_encoding.h"
#include "targets/k210/kpu_conv.h"
#include "targets/k210/steps.h"

namespace kiln::k210 {
namespace {

constexpr std::string_view kMapLimits =
    "maps have a batch of 1, at most 1024 channels, 4 to 256 rows and 4 to 512 columns";

bool IsKpuMap(const Shape& shape) {
  return shape.size() == 4 && shape[0] == 1 && shape[1] <= 1024 && shape[2] >= 4 && shape[2] <= 256 && shape[3] >= 4 &&
         shape[3] <= 512;
}

bool HasKpuMaps(const Node& node) { return IsKpuMap(node.input()->shape()) && IsKpuMap(node.result()->shape()); }

bool FitTogether(const Shape& a, const Shape& b) {
  return ToMapShape(a).ram_bytes() + ToMapShape(b).ram_bytes() <= kKpuRamBytes;
}

// ---- Convolution

// Output i is centred on input stride * i + phase.
int64_t Phase(const WindowAxis& axis) { return axis.size / 2 - axis.pad_before; }

bool HasKpuKernel(NodeRef<Conv2D> conv) {
  const auto [y, x] = conv->window;
  return y.size == x.size && (y.size == 1 || (y.size == 3 && y.dilation == 1 && x.dilation == 1));
}

bool HasKpuStride(NodeRef<Conv2D> conv) {
  return conv->window.y.stride == conv->window.x.stride && conv->window.y.stride <= 2;
}

bool HasKpuPadding(NodeRef<Conv2D> conv) {
  const auto fits = [&](const WindowAxis& axis, size_t index) {
    return Phase(axis) >= 0 && Phase(axis) < axis.stride &&
           conv.result()->shape()[index] * axis.stride == conv.input()->shape()[index];
  };
  return fits(conv->window.y, 2) && fits(conv->window.x, 3);
}

// The hardware's stride is a pool that keeps pixels (2y, 2x), and a depthwise layer cannot pool. Any other stride 2
// runs at stride 1, and a second layer then picks the pixels, exactly, with one live tap for each channel.
struct ConvLayers {
  explicit ConvLayers(NodeRef<Conv2D> conv)
      : first{.kernel = conv->window.y.size,
              .depthwise = conv->IsDepthwise(conv.weights()->shape()),
              .clamp = conv->clamp,
              .macs = conv->Macs(conv.node().input_types(), conv.result()->type())},
        middle(conv.result()->shape()) {
    if (conv->window.y.stride == 1) return;
    const bool centred = Phase(conv->window.y) == 0 && Phase(conv->window.x) == 0;
    first.subsample = centred && !first.depthwise;
    if (first.subsample) return;
    picker = KpuConv{.kernel = centred ? 1 : 3, .subsample = true};
    middle = {1, middle[1], 2 * middle[2], 2 * middle[3]};
  }

  KpuConv first;
  Shape middle;  // The result of `first`.
  std::optional<KpuConv> picker;
};

bool FitsWeightLoads(NodeRef<Conv2D> conv) {
  const ConvLayers layers(conv);
  return layers.first.Configure(ToMapShape(conv.input()->shape()), layers.middle[1]) &&
         (!layers.picker || layers.picker->Configure(ToMapShape(layers.middle), layers.middle[1]));
}

bool FitsKpuRam(NodeRef<Conv2D> conv) {
  const ConvLayers layers(conv);
  return FitTogether(conv.input()->shape(), layers.middle) &&
         (!layers.picker || FitTogether(layers.middle, conv.result()->shape()));
}

Tensor PickerWeights(int64_t channels, int64_t kernel, const Window& window) {
  Tensor weights(TensorType{DType::kInt8, {channels, channels, kernel, kernel}, Quantization::PerTensor(1, 0)});
  const int64_t tap = (kernel / 2 + Phase(window.y)) * kernel + kernel / 2 + Phase(window.x);
  for (int64_t c = 0; c < channels; ++c)
    weights.mutable_values<int8_t>()[(c * channels + c) * kernel * kernel + tap] = 1;
  return weights;
}

StatusOr<Value*> LowerConv(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const ConvLayers layers(conv);
  StatusOr<Value*> first = rewriter.Rebuild(conv, layers.first, conv.node().inputs());
  if (!layers.picker) return first;
  const int64_t channels = layers.middle[1];
  return rewriter.Rebuild(conv, *layers.picker,
                          {rewriter.StoreAs(first, conv.result()->type().WithShape(layers.middle)),
                           rewriter.Constant(PickerWeights(channels, layers.picker->kernel, conv->window)),
                           rewriter.Constant(Tensor(TensorType{.shape = {channels}}))});
}

KILN_REGISTER_CONVERTER(kKpu,
                        Converter<Conv2D>{
                            .limits = {{kConstantWeights, HasConstantWeights},
                                       {"the kernel is 1x1 or 3x3, without dilation", HasKpuKernel},
                                       {"it is ungrouped or depthwise",
                                        [](NodeRef<Conv2D> conv) {
                                          return conv->groups == 1 || conv->IsDepthwise(conv.weights()->shape());
                                        }},
                                       {kMapLimits, HasKpuMaps},
                                       {"the stride is 1 or 2, the same both ways", HasKpuStride},
                                       {"padding keeps the map's size at stride 1, or halves an even size at stride 2",
                                        HasKpuPadding},
                                       {"the weights fit 64 loads of 30 KiB", FitsWeightLoads},
                                       {"its input and output fit the 2 MiB of KPU RAM together", FitsKpuRam}},
                            .precision = Precision::kQuantized,
                            .lower = LowerConv,
                        });

// ---- Normalisation

// Whether each stored value would come out as it went in, which is so when all channels have the same mean and
// deviation.
bool KeepsStoredValues(NodeRef<Normalize> normalize) {
  const Encoding in = Encoding::Of(normalize.input());
  const Encoding out = Encoding::Of(normalize.result());
  for (size_t c = 0; c < normalize->mean.size(); ++c) {
    for (const double stored : {0, 255}) {
      const double real = (in.scale * (stored - in.zero_point) - normalize->mean[c]) / normalize->deviation[c];
      if (std::abs(real / out.scale + out.zero_point - stored) > 0.501) return false;
    }
  }
  return true;
}

StatusOr<Value*> LowerNormalize(NodeRef<Normalize> normalize, Rewriter& rewriter) {
  // Only a layer can bring a map out of KPU RAM, so a reader elsewhere needs one even if it changes nothing.
  const bool stays_on_kpu =
      std::ranges::all_of(normalize.result()->uses(), [](Use use) { return use.node->device == kKpu.name; });
  if (stays_on_kpu && KeepsStoredValues(normalize)) {
    return rewriter.Rebuild(normalize, Reinterpret{normalize.result()->type()}, {normalize.input()});
  }

  const int64_t channels = std::ssize(normalize->mean);
  Quantization scales{.zero_points = std::vector<int32_t>(channels, 0)};
  std::vector<int8_t> signs;
  std::vector<float> bias;
  for (int64_t c = 0; c < channels; ++c) {
    const float deviation = normalize->deviation[c];
    scales.scales.push_back(1 / std::abs(deviation));
    signs.push_back(deviation < 0 ? -1 : 1);
    bias.push_back(-normalize->mean[c] / deviation);
  }
  const Tensor weights = Tensor::Of({channels}, signs).ViewAs({DType::kInt8, {channels, 1, 1, 1}, scales});
  return rewriter.Rebuild(
      normalize, KpuConv{.depthwise = channels > 1},
      {normalize.input(), rewriter.Constant(weights), rewriter.Constant(Tensor::Of({channels}, bias))});
}

KILN_REGISTER_CONVERTER(kKpu,
                        Converter<Normalize>{
                            .limits = {{kMapLimits, HasKpuMaps},
                                       {"it runs along the channels",
                                        [](NodeRef<Normalize> normalize) { return normalize->axis == 1; }},
                                       {"its input and output fit the 2 MiB of KPU RAM together",
                                        [](NodeRef<Normalize> normalize) {
                                          return FitTogether(normalize.input()->shape(), normalize.result()->shape());
                                        }}},
                            .precision = Precision::kQuantized,
                            // The range is that of every possible pixel, not of those that calibration happened to see.
                            .fix_ranges =
                                [](NodeRef<Normalize> normalize, RangeFixes& fixes) {
                                  fixes.covered.emplace_back(normalize.result(), normalize->ResultRange());
                                },
                            .lower = LowerNormalize,
                        });

// ---- The KPU's own ops

// Register values that the vendor's compilers may write, but that none of its example models has.
std::vector<std::string> UnconfirmedFeatures(const KpuConfig& config) {
  std::vector<std::string> notes;
  const auto note = [&](std::string_view feature) {
    notes.push_back(StrFormat("unconfirmed on a board: %s", feature));
  };
  if (config.input.channels % config.input.channels_per_line() != 0)
    note("input channels that leave a line part empty");
  if (config.input.width > 320) note("a map wider than 320");
  if (config.output().height * config.output().width > 65536) note("an output of more than 65536 pixels");
  if (config.loads() > 1 && config.channels_per_load * config.filter_size() % 256 != 0) {
    note("weight loads that are not a multiple of 256 bytes");
  }
  return notes;
}

// The arguments are the registers and the three tables, unpadded. The writer adds the addresses.
StatusOr<Layer> ConvertKpuConv(NodeRef<KpuConv> conv) {
  KILN_ASSIGN_OR_RETURN(const KpuLayer kpu, BuildKpuLayer(conv));
  KILN_ASSIGN_OR_RETURN(Layer layer, MakeKpuLayer(kpu, conv.input()));
  layer.notes = UnconfirmedFeatures(kpu.config);
  return layer;
}

StatusOr<Layer> ConvertCopy(NodeRef<Copy> copy) {
  const MapShape map = ToMapShape(copy.input()->shape());
  return copy.result()->memory == kKpuMemory ? MakeUpload(copy.input(), map, map) : MakeDownload(copy.input());
}

KILN_REGISTER_CONVERTER(kKpu, Converter<KpuConv>{.precision = Precision::kQuantized,
                                                 .input_memory = {kKpuMemory},
                                                 .convert = ConvertKpuConv});
KILN_REGISTER_CONVERTER(kKpu, Converter<Reinterpret>{.limits = {{kMapLimits, HasKpuMaps}},
                                                     .input_memory = {kKpuMemory},
                                                     .convert = ConvertToView});
KILN_REGISTER_CONVERTER(kKpu, Converter<Copy>{.convert = ConvertCopy});

}  // namespace
}  // namespace kiln::k210

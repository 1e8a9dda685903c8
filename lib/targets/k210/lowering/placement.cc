// The KPU's converters: the limits on what it can run, and the cost model for whether it should. The nodes that it
// takes are then compiled as one region.
#include "targets/k210/lowering/placement.h"

#include <algorithm>

#include "runtime/k210/timing.h"
#include "targets/k210/firmware.h"
#include "targets/k210/lowering/layer.h"
#include "targets/k210/lowering/matchers.h"

namespace kiln::k210::lowering {
namespace {

using enum Binary::Kind;

// The longest input of a dense layer: 3x3 windows on kMaxChannels channels.
constexpr int64_t kMaxVectorLength = 9216;
// Leaves room for a tile's results beside its halo.
constexpr int64_t kMaxWindow = kMaxHeight / 2;

// ---- Profitability

bool HasMaps(const Node& node) { return IsMap(node.result()) && std::ranges::all_of(VariableOperands(node), IsMap); }

// Whether the value is in KPU RAM. The input's pixels count, since firmware can put them in either memory for nothing.
bool ComesFromKpu(const Value* value) {
  while (value->producer().is<Reinterpret>()) value = value->producer().input();
  return value->producer().device.empty() ? FollowsConvolution(value) : IsOnKpu(value->producer());
}

// Whether a convolution on the KPU reads the value, through cheap ops that the KPU could run.
bool FeedsKpu(const Value* value, const Machine& machine, const TargetSettings& settings, int& budget) {
  return std::ranges::any_of(value->uses(), [&](Use use) {
    const RegisteredConverter* converter = machine.converter(kKpu.name, use.node->op().name());
    const bool can_run = converter != nullptr && converter->BrokenLimit(*use.node, settings) == nullptr;
    if (use.node->is<Conv2D>()) return can_run;
    --budget;
    return budget > 0 && (use.node->is<Reinterpret>() || can_run) &&
           FeedsKpu(use.node->result(), machine, settings, budget);
  });
}

double DownloadMicroseconds(const Value* value) {
  const Shape& shape = value->shape();
  return CpuMicroseconds(CpuWork::kDownload, shape[1] * std::max(shape[2], kMinSide) * std::max(shape[3], kMinSide));
}

double CpuWorkMicroseconds(Node& node) {
  const int64_t count = node.result()->type().element_count();
  if (const NodeRef<Pool2D> pool(node); pool)
    return CpuMicroseconds(CpuWork::kPoolTap, count * pool->window.y.size * pool->window.x.size);
  if (node.op().info().moves_data) return 0;
  return CpuMicroseconds(node.is<Binary>() || node.is<Resample>() ? CpuWork::kArithmetic : CpuWork::kConvert, count);
}

// An activation is fused into the epilogue of the layer before it, unless that layer only moves bytes or ends in a
// pool.
bool ExtendsLayer(Node& node) {
  const Node& producer = node.input()->producer();
  if (IsChannelRescale(node)) {
    const Node& function = producer.is<Binary>() ? producer.input()->producer() : producer;
    return function.is<Unary>() && IsOnKpu(producer) && CanRescaleAfter(function);
  }
  return IsActivation(node) && NeedsDevice(producer) && !producer.is<Reinterpret>() &&
         !producer.op().info().moves_data && !producer.is<Pool2D>();
}

// The take along the other axis with which this one is a nearest upsampling, if there is one.
Node* OtherHalfOfUpsampling(Node& take) {
  const auto are_halves = [](Node& first, Node& second) {
    return RepetitionAt(first) > 1 && RepetitionAt(first) == RepetitionAt(second) &&
           NodeRef<Take>(first)->axis != NodeRef<Take>(second)->axis && first.result()->uses().size() == 1 &&
           first.input()->shape()[3] * RepetitionAt(first) <= 2 * kLineBytes &&
           first.input()->type().quantization == second.result()->type().quantization;
  };
  if (are_halves(take.input()->producer(), take)) return &take.input()->producer();
  const std::span<const Use> uses = take.result()->uses();
  return !uses.empty() && are_halves(take, *uses[0].node) ? uses[0].node : nullptr;
}

// A cheap op takes the KPU only a layer or two, so the transfers between the memories decide.
bool IsFasterOnKpu(Node& node, const Machine& machine, const TargetSettings& settings) {
  const auto is_too_large = [](const Value* value) {
    return value->shape()[3] > kMaxWidth || ToMapShape(value->shape()).ram_bytes() > kKpuRamBytes;
  };
  if (node.op().info().moves_data && (is_too_large(node.input()) || is_too_large(node.result()))) return false;
  int budget = 32;
  if (const Node* other = OtherHalfOfUpsampling(node); other != nullptr) {
    return other == &node.input()->producer() ? IsOnKpu(*other) : FeedsKpu(other->result(), machine, settings, budget);
  }
  if (ComesFromKpu(node.input()) && node.input()->uses().size() == 1 && ExtendsLayer(node)) return true;
  const auto upload = [](const Value* value) {
    return CpuMicroseconds(CpuWork::kUpload, value->type().element_count());
  };
  double kpu = KpuMicroseconds({.input = {1, kMinSide, kMinSide}, .output_channels = 1});
  double cpu = CpuWorkMicroseconds(node);
  bool is_between_layers = true;
  for (const Value* operand : VariableOperands(node)) {
    is_between_layers &= ComesFromKpu(operand);
    if (ComesFromKpu(operand)) {
      cpu += DownloadMicroseconds(operand);
    } else {
      kpu += upload(operand);
    }
  }
  if (!FeedsKpu(node.result(), machine, settings, budget)) return kpu + DownloadMicroseconds(node.result()) < cpu;
  // However small the map, leaving the KPU and coming back would rule out kmodel v3 and its faster copies.
  return is_between_layers || kpu < cpu + upload(node.result());
}

// ---- Limits

// How many shifted copies of a channel bring all of its taps within a 3x3 kernel.
int64_t CopiesNeeded(const WindowAxis& axis) {
  return axis.dilation > 1 ? axis.size : axis.size <= 3 ? 1 : (axis.size + 1) / 2;
}

bool HasSmallWindow(const Window& window) {
  return std::ranges::all_of(std::array{window.y, window.x}, [](const WindowAxis& axis) {
    return std::max({axis.extent(), axis.pad_before, axis.pad_after}) <= kMaxWindow;
  });
}

bool HasSquareWindow(NodeRef<Pool2D> pool) {
  const auto covers = [&](const WindowAxis& axis, size_t index) {
    return pool.result()->shape()[index] == 1 && axis.size - axis.pad_before >= pool.input()->shape()[index];
  };
  const auto suits = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.pad_before <= std::max<int64_t>(axis.size - 2, 0) &&
           axis.pad_before + axis.pad_after < axis.size;
  };
  const auto& [y, x] = pool->window;
  if (!suits(y) || !suits(x)) return false;
  return y.size == x.size || (covers(y, 2) && (covers(x, 3) || pool.input()->shape()[2] <= x.size)) ||
         (covers(x, 3) && pool.input()->shape()[3] <= y.size);
}

// Whether it multiplies two maps, or a map and a per-channel gate.
bool IsProductOfMaps(NodeRef<Binary> product, const TargetSettings& settings) {
  const Shape& shape = product.result()->shape();
  const auto [small, large] = std::ranges::minmax(product.node().inputs(), {},
                                                  [](const Value* operand) { return operand->type().element_count(); });
  if (product->kind != kMul || VariableOperands(product).size() != 2 || large->shape() != shape) return false;
  if (small->shape() != shape && (small->shape() != Shape{1, shape[1], 1, 1} || WritesOnlyV3(settings))) return false;
  // The squares are rounded, so they are too coarse if the model gives its result a fine scale.
  return !product.result()->type().quantization ||
         Encoding::Of(product.result()).scale >=
             2 * kProductsPerSquare * Encoding::Of(small).scale * Encoding::Of(large).scale;
}

bool IsKpuArithmetic(NodeRef<Binary> binary, const TargetSettings& settings) {
  if (IsActivation(binary) || IsChannelRescale(binary) || IsProductOfMaps(binary, settings)) return true;
  if (binary->kind == kPRelu) return PerChannel(binary.input(1), binary.input()).has_value();
  return (binary->kind == kAdd || binary->kind == kSub) && VariableOperands(binary).size() == 2 &&
         binary.input(0)->shape() == binary.input(1)->shape();
}

bool HasKpuPadding(NodeRef<Pad> pad) {
  const int64_t most = std::max({pad->before[2], pad->after[2], pad->before[3], pad->after[3]});
  return most == 0 || (pad->value == 0 && most <= kMaxWindow);
}

constexpr std::string_view kMaps = "tensors are maps with a batch of 1";

// An op that the CPU could do in a pass or two over the data.
template <class T>
Converter<T> CheapOp(std::vector<typename Converter<T>::Limit> limits) {
  limits.insert(limits.begin(), {kMaps, HasMaps});
  Converter<T> converter{.limits = std::move(limits), .pays = IsFasterOnKpu, .precision = Precision::kQuantized};
  if (T::kInfo.moves_data || std::is_same_v<T, Pool2D>) converter.fix_ranges = ShareResultRange;
  if (T::kInfo.elementwise) converter.extends_layer = ExtendsLayer;
  return converter;
}

std::vector<Converter<Conv2D>::Limit> ConvolutionLimits() {
  return {{kConstantWeights, HasConstantWeights},
          {kMaps, HasMaps},
          {"the window and its padding span at most 128 pixels",
           [](NodeRef<Conv2D> conv) { return HasSmallWindow(conv->window); }},
          {"a filter's taps fit 3x3 windows of 1024 channels", FitsOneLayer}};
}

KILN_REGISTER_CONVERTER(kKpu, Converter<Conv2D>{.limits = ConvolutionLimits(), .precision = Precision::kQuantized});

KILN_REGISTER_CONVERTER(
    kKpu, CheapOp<Pool2D>({{"it is a max pool, or a mean with no padding that follows a convolution",
                            [](NodeRef<Pool2D> pool) { return pool->kind == Pool2D::Kind::kMax; }},
                           {"the window spans at most 128 pixels",
                            [](NodeRef<Pool2D> pool) { return HasSmallWindow(pool->window); }},
                           {"the window is square, without dilation, and larger than its padding", HasSquareWindow}}));

KILN_REGISTER_CONVERTER(kKpu, CheapOp<Binary>({{"it adds, subtracts or multiplies maps of one shape, scales channels "
                                                "by constants or, in kmodel v4, by a gate, "
                                                "is a PReLU, or is a rising function of one map",
                                                IsKpuArithmetic}}));
KILN_REGISTER_CONVERTER(
    kKpu,
    CheapOp<Unary>({{"the function is an activation such as sigmoid, tanh, SiLU, hard-swish or GELU", IsActivation}}));
KILN_REGISTER_CONVERTER(kKpu, CheapOp<Clamp>({}));
KILN_REGISTER_CONVERTER(kKpu, CheapOp<Resample>({{"it is linear upsampling by 2 or 3", [](NodeRef<Resample> resample) {
                                                    return AsSmoothing(resample).has_value();
                                                  }}}));

KILN_REGISTER_CONVERTER(kKpu, CheapOp<Concat>({{"it joins channels, none of them constant", [](NodeRef<Concat> concat) {
                                                  return concat->axis == 1 && VariableOperands(concat).size() ==
                                                                                  concat.node().inputs().size();
                                                }}}));
KILN_REGISTER_CONVERTER(kKpu,
                        CheapOp<Take>({{"it picks channels, or upsamples both axes by 2, 4 or 8 to at most 128 columns",
                                        [](NodeRef<Take> take) {
                                          return take->axis == 1 || OtherHalfOfUpsampling(take) != nullptr;
                                        }}}));
KILN_REGISTER_CONVERTER(kKpu, CheapOp<Slice>({{"rows and columns go forwards, with one step: 1, 2 or 4",
                                               [](NodeRef<Slice> slice) {
                                                 const int64_t step = slice->step[2];
                                                 return step == slice->step[3] && (step == 1 || step == 2 || step == 4);
                                               }}}));
KILN_REGISTER_CONVERTER(kKpu,
                        CheapOp<Pad>({{"new rows and columns hold zeros, and number at most 128", HasKpuPadding}}));

KILN_REGISTER_CONVERTER(kKpu,
                        Converter<Normalize>{
                            .limits = {{kMaps, HasMaps},
                                       {"it runs along the channels",
                                        [](NodeRef<Normalize> normalize) { return normalize->axis == 1; }}},
                            .precision = Precision::kQuantized,
                            // The range is that of every possible pixel, not of those that calibration happened to see.
                            .fix_ranges = [](NodeRef<Normalize> normalize, RangeFixes& fixes) {
                              fixes.covered.emplace_back(normalize.result(), normalize->ResultRange());
                            }});

}  // namespace

bool FitsOneLayer(NodeRef<Conv2D> conv) {
  const int64_t channels = conv.weights()->shape()[1];
  return ReadsVector(conv) ? channels <= kMaxVectorLength
                           : channels * CopiesNeeded(conv->window.y) * CopiesNeeded(conv->window.x) <= kMaxChannels;
}

bool SuitsKpu(NodeRef<Conv2D> conv) {
  return std::ranges::all_of(ConvolutionLimits(), [&](const auto& limit) { return limit.holds(conv, {}); });
}

}  // namespace kiln::k210::lowering

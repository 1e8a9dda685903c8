#include "targets/k210/lowering/operation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "targets/k210/lowering/arithmetic.h"
#include "targets/k210/lowering/epilogue.h"
#include "targets/k210/lowering/lines.h"
#include "targets/k210/lowering/matchers.h"

namespace kiln::k210::lowering {
namespace {

Sweeps EveryPixel(const Map& map) { return {Sweep{map.extents[0].size}, Sweep{map.extents[1].size}}; }

// ---- Filters

// real = gain[c] * real + bias[c], of a map in `encoding`.
std::vector<Filter> ScalingFilters(int64_t channels, Encoding encoding, std::span<const double> gains = {},
                                   std::span<const double> biases = {}) {
  std::vector<Filter> filters;
  for (int64_t c = 0; c < channels; ++c) {
    const double gain = gains.empty() ? 1 : gains[c];
    filters.push_back(
        {{Tap::At(c, 0, 0, gain < 0 ? -1 : 1)}, std::abs(gain) * encoding.scale, biases.empty() ? 0 : biases[c]});
  }
  return filters;
}

StatusOr<std::vector<Filter>> FiltersOf(NodeRef<Conv2D> conv) {
  const Tensor& weights = *conv.weights()->constant();
  const std::optional<Quantization>& encoding = weights.type().quantization;
  if (!encoding || (encoding->per_axis() && encoding->axis != 0))
    return InternalError("its weights are not quantised by filter");
  const Tensor stored = CastTo(weights.ViewAs({weights.dtype(), weights.shape()}), DType::kInt32);
  const Tensor bias = Dequantize(*conv.bias()->constant());
  const int32_t* weight = stored.values<int32_t>().data();
  const Shape& shape = weights.shape();
  const auto& [y, x] = conv->window;

  std::vector<Filter> filters;
  for (int64_t o = 0; o < shape[0]; ++o) {
    const size_t entry = encoding->per_axis() ? o : 0;
    Filter& filter = filters.emplace_back(
        Filter{{}, Encoding::Of(conv.input()).scale * encoding->scales[entry], bias.values<float>()[o]});
    const int64_t first = o / (shape[0] / conv->groups) * shape[1];
    for (int64_t i = 0; i < shape[1] * y.size * x.size; ++i) {
      filter.taps.push_back(Tap::At(first + i / (y.size * x.size), i / x.size % y.size * y.dilation,
                                    i % x.size * x.dilation, *weight++ - encoding->zero_points[entry]));
    }
  }
  return filters;
}

// ---- Operations

Operation Convolving(Node& node, const Epilogue& epilogue, std::vector<Filter> filters, const Sweeps& sweeps) {
  return {{node.input()},
          epilogue.result(),
          sweeps,
          [stencil = epilogue.After(std::move(filters), Encoding::Of(node.input()).zero_point)](
              Sequence& sequence, Maps maps, const Sweeps& windows) {
            return Convolve(sequence, maps[0], stencil, windows);
          }};
}

// A dense layer on a vector would use only one of a kernel's nine taps. So a first layer packs each nine channels into
// the pixels of one 3x3 map (depth to space), which a 3x3 kernel then reads whole.
StatusOr<Map> MultiplyPacked(Sequence& sequence, const Map& vector, Stencil stencil) {
  Stencil packing = Stencil::Copying(CeilDiv(vector.channels(), 9), stencil.zero);
  for (Filter& filter : packing.filters) filter.taps.clear();
  for (int64_t c = 0; c < vector.channels(); ++c)
    packing.filters[c / 9].taps.push_back(Tap::At(c, 2 - c % 9 / 3, 2 - c % 3));
  constexpr Sweep kSpread{3, -2, 3};
  KILN_ASSIGN_OR_RETURN(Map packed, Convolve(sequence, vector, packing, {kSpread, kSpread}));
  for (Filter& filter : stencil.filters) {
    for (Tap& tap : filter.taps) tap = Tap::At(tap.channel / 9, tap.channel % 9 / 3, tap.channel % 3, tap.weight);
  }
  constexpr Sweep kWhole{1, 0, 3};
  return Convolve(sequence, std::move(packed), stencil, {kWhole, kWhole});
}

// The result of a 2x2 max pool that can be fused into the layer that makes `result`, or null.
Value* PooledResult(const Value* result) {
  Node* reader = SoleReader(result);
  const NodeRef<Pool2D> pool = reader != nullptr ? NodeRef<Pool2D>(*reader) : NodeRef<Pool2D>();
  const bool fits = pool && pool->window == Window::Square({2, 2}) &&
                    pool.result()->type().quantization == result->type().quantization;
  return fits ? pool.result() : nullptr;
}

StatusOr<Operation> OfConvolution(NodeRef<Conv2D> conv, const SizeTradeoff& tradeoff) {
  const Epilogue epilogue(conv, conv->clamp);
  KILN_ASSIGN_OR_RETURN(std::vector<Filter> filters, FiltersOf(conv));
  Operation operation{{conv.input()}, epilogue.result(), Windows(conv->window, conv.result())};
  Stencil stencil = epilogue.After(std::move(filters), Encoding::Of(conv.input()).zero_point);

  Value* pooled = conv->window.y.stride == 1 && conv->window.x.stride == 1 ? PooledResult(epilogue.result()) : nullptr;
  if (pooled != nullptr) {
    operation.result = pooled;
    for (Sweep& sweep : operation.sweeps) sweep = {sweep.count / 2, sweep.first, sweep.size + 1, 2};
    stencil.pool = PoolType::kMax2;
  }
  // Grouped and large kernels become dense layers that are mostly zeros, so the CPU needs far fewer weights for them.
  const bool is_sparse = conv->groups > 1 || std::max(conv->window.y.extent(), conv->window.x.extent()) > 3;
  if (tradeoff.leaves_kpu && is_sparse && pooled == nullptr && epilogue.is_uniform())
    operation.on_cpu = ConvolutionOnCpu(conv, epilogue, stencil);
  const bool can_pack = ReadsVector(conv);
  operation.run = [stencil = std::move(stencil), can_pack](Sequence& sequence, Maps maps, Sweeps sweeps) {
    if (stencil.pool != PoolType::kNone) {
      for (Sweep& sweep : sweeps) sweep = {2 * sweep.count, sweep.first, sweep.size - 1};
    }
    std::vector<std::function<StatusOr<Map>()>> ways = {[&] { return Convolve(sequence, maps[0], stencil, sweeps); }};
    if (can_pack) ways.emplace_back([&] { return MultiplyPacked(sequence, maps[0], stencil); });
    return sequence.Cheapest(ways);
  };
  return operation;
}

// A 3-tap filter with edge-replicating padding. Layers pad only with a constant, so the filter also adds the map minus
// a copy that was shifted off that edge and back. That difference is the edge pixel there, and zero elsewhere.
Operation OfSmoothing(NodeRef<Resample> resample, const std::array<int64_t, 3>& weights) {
  const Epilogue epilogue(resample, {});
  const Encoding in = Encoding::Of(resample.input());
  const size_t axis = resample->axis - 2;
  const auto at = [&](int64_t channel, int64_t offset, int64_t weight = 1) {
    return Tap::At(channel, axis == 0 ? offset : 0, axis == 1 ? offset : 0, weight);
  };
  const auto [before, centre, after] = weights;
  const int64_t total = before + centre + after;
  std::vector<Tap> copies;
  std::vector<Filter> filters;
  for (int64_t c = 0; c < resample.input()->shape()[1]; ++c) {
    for (const int64_t offset : {0, 1, 2}) copies.push_back(at(c, offset));
    filters.push_back({{at(3 * c + 1, 0, before), at(3 * c + 1, 1, total), at(3 * c + 1, 2, after),
                        at(3 * c, 2, -after), at(3 * c + 2, 0, -before)},
                       in.scale / static_cast<double>(total)});
  }
  Sweeps all = Windows({}, resample.result());
  all[axis] = {all[axis].count, -1, 3};
  return {{resample.input()},
          epilogue.result(),
          all,
          [axis, shifts = Stencil::Copying(copies, in.zero_point),
           filter = epilogue.After(std::move(filters), in.zero_point)](Sequence& sequence, Maps maps,
                                                                       Sweeps sweeps) -> StatusOr<Map> {
            Sweeps whole = EveryPixel(maps[0]);
            whole[axis] = {whole[axis].count, -1, 3};
            KILN_ASSIGN_OR_RETURN(Map map, Convolve(sequence, maps[0], shifts, whole));
            KILN_ASSIGN_OR_RETURN(map, Convolve(sequence, std::move(map), filter, whole));
            ++sweeps[axis].first;
            return Pick(sequence, std::move(map), sweeps);
          }};
}

Operation OfNormalize(NodeRef<Normalize> normalize) {
  const Epilogue epilogue(normalize, {});
  const Encoding in = Encoding::Of(normalize.input());
  const Encoding out = Encoding::Of(epilogue.result());
  std::vector<double> gains, biases;
  bool changes_bytes = epilogue.result() != normalize.result();
  for (size_t c = 0; c < normalize->mean.size(); ++c) {
    gains.push_back(1 / double{normalize->deviation[c]});
    biases.push_back(-normalize->mean[c] * gains[c]);
    for (const double byte : {0, 255}) {
      const double real = in.scale * (byte - in.zero_point) * gains[c] + biases[c];
      changes_bytes |= std::abs(real / out.scale + out.zero_point - byte) > 0.501;
    }
  }
  Operation operation = Convolving(normalize, epilogue, ScalingFilters(std::ssize(gains), in, gains, biases),
                                   Windows({}, normalize.result()));
  if (!changes_bytes) operation.run = [](Sequence&, Maps maps, const Sweeps&) { return maps[0]; };
  return operation;
}

// ---- Operations that only move bytes

Operation OfMaxPool(NodeRef<Pool2D> pool) {
  Sweeps sweeps = Windows(pool->window, pool.result());
  // A window that covers a whole axis may as well be larger, and so square.
  const auto covers = [&](size_t axis) {
    return sweeps[axis].count == 1 && sweeps[axis].end() >= pool.input()->shape()[2 + axis];
  };
  const auto longest = static_cast<uint64_t>(std::max(pool.input()->shape()[2], pool.input()->shape()[3]));
  if (covers(0) && covers(1)) {
    sweeps.fill({1, 0, static_cast<int64_t>(std::bit_ceil(longest))});
  } else if (sweeps[0].size != sweeps[1].size) {
    const size_t axis = covers(0) ? 0 : 1;
    sweeps[axis] = {1, 0, sweeps[1 - axis].size};
  }
  return {{pool.input()}, pool.result(), sweeps, [](Sequence& sequence, Maps maps, const Sweeps& windows) {
            return MaxPool(sequence, maps[0], windows);
          }};
}

Operation Picking(Node& node, std::vector<int64_t> channels, const Sweeps& sweeps) {
  return {{node.input()},
          node.result(),
          sweeps,
          [channels = std::move(channels)](Sequence& sequence, Maps maps, const Sweeps& windows) {
            Map map = maps[0];
            map.canvas.planes.clear();
            for (const int64_t channel : channels) map.canvas.planes.push_back(maps[0].canvas.planes[channel]);
            return Pick(sequence, std::move(map), windows);
          }};
}

Operation OfSlice(NodeRef<Slice> slice) {
  std::vector<int64_t> channels;
  for (int64_t c = 0; c < slice->shape[1]; ++c) channels.push_back(slice->start[1] + c * slice->step[1]);
  const auto along = [&](size_t axis) { return Sweep{slice->shape[axis], slice->start[axis], 1, slice->step[axis]}; };
  return Picking(slice, std::move(channels), {along(2), along(3)});
}

// Nearest upsampling, which is a take along each axis. `first` is the earlier of the two.
Operation OfRepetition(Node& first) {
  Node* second = SoleReader(first.result());
  const int64_t factor = RepetitionAt(first);
  if (second != nullptr && RepetitionAt(*second) != factor) second = nullptr;
  Value* result = second != nullptr ? second->result() : first.result();
  const auto run = [=](Sequence& sequence, Maps maps, const Sweeps&) -> StatusOr<Map> {
    if (second == nullptr) return Unsupported("only one axis is on the KPU");
    StatusOr<Map> map = maps[0];
    for (int64_t done = 1; done < factor && map.ok(); done *= 2) map = Doubled(sequence, *map);
    return map;
  };
  return {.operands = {first.input()},
          .result = result,
          .sweeps = Windows({}, result),
          .run = run,
          .on_cpu = TakesOnCpu(second != nullptr ? std::vector{&first, second} : std::vector{&first}),
          .has_tiles = false};
}

Operation OfPad(NodeRef<Pad> pad) {
  const Encoding encoding = Encoding::Of(pad.result());
  const auto along = [&](size_t axis) { return Sweep{pad.result()->shape()[axis], -pad->before[axis]}; };
  return {{pad.input()},
          pad.result(),
          {along(2), along(3)},
          [before = pad->before[1], after = pad->after[1], zero = encoding.zero_point,
           fill = encoding.Level(pad->value)](Sequence& sequence, Maps maps, const Sweeps& sweeps) -> StatusOr<Map> {
            Map map = maps[0];
            const auto grows = [&](size_t axis) {
              return sweeps[axis].first != 0 || sweeps[axis].count != map.extents[axis].size;
            };
            if (grows(0) || grows(1)) {
              KILN_ASSIGN_OR_RETURN(map, Convolve(sequence, map, Stencil::Copying(map.channels(), zero), sweeps));
            }
            if (before + after == 0) return map;
            // One constant plane stands for all of the new channels.
            Stencil constant = Stencil::Copying(1, fill);
            constant.filters[0].taps.clear();
            KILN_ASSIGN_OR_RETURN(const Canvas filled, Apply(sequence, map.canvas, constant));
            std::vector<Plane>& planes = map.canvas.planes;
            planes.insert(planes.begin(), before, filled.planes[0]);
            planes.insert(planes.end(), after, filled.planes[0]);
            return Concatenate(sequence, {&map, 1});
          }};
}

// An op that copies bytes needs one encoding throughout. This first requantises any operand to which the model gave
// another.
Operation WithOneEncoding(Operation operation) {
  std::vector<std::optional<Stencil>> conversions;
  const auto curve = std::make_shared<const Curve>(Curve::Ramp(Encoding::Of(operation.result)));
  for (const Value* operand : operation.operands) {
    const Encoding in = Encoding::Of(operand);
    conversions.emplace_back();
    if (operand->type().quantization != operation.result->type().quantization)
      conversions.back() = {ScalingFilters(operand->shape()[1], in), curve, in.zero_point};
  }
  operation.run = [conversions, run = std::move(operation.run)](Sequence& sequence, Maps operands,
                                                                const Sweeps& sweeps) -> StatusOr<Map> {
    std::vector<Map> maps(operands.begin(), operands.end());
    for (size_t i = 0; i < maps.size(); ++i) {
      if (const std::optional<Stencil>& conversion = conversions[i]) {
        KILN_ASSIGN_OR_RETURN(maps[i], Convolve(sequence, maps[i], *conversion, EveryPixel(maps[i])));
      }
    }
    return run(sequence, maps, sweeps);
  };
  return operation;
}

StatusOr<Operation> Dispatch(Node& node, const SizeTradeoff& tradeoff) {
  const Sweeps pixels = Windows({}, node.result());
  if (node.is<Conv2D>()) return OfConvolution(NodeRef<Conv2D>(node), tradeoff);
  if (node.is<Normalize>()) return OfNormalize(NodeRef<Normalize>(node));
  if (IsActivation(node) || IsChannelRescale(node) || node.is<Convert>()) {
    return Convolving(node, Epilogue(node, {}), ScalingFilters(node.input()->shape()[1], Encoding::Of(node.input())),
                      pixels);
  }
  if (const NodeRef<Binary> binary(node); binary) {
    if (binary->kind == Binary::Kind::kMul) return OfProduct(binary);
    const std::optional<std::vector<float>> slopes = PerChannel(binary.input(1), binary.input());
    return slopes ? OfPRelu(binary, *slopes) : OfSum(binary);
  }
  if (const NodeRef<Resample> resample(node); resample) {
    if (const auto weights = AsSmoothing(resample)) return OfSmoothing(resample, *weights);
  }
  if (node.is<Pool2D>()) return WithOneEncoding(OfMaxPool(NodeRef<Pool2D>(node)));
  if (node.is<Slice>()) return WithOneEncoding(OfSlice(NodeRef<Slice>(node)));
  if (RepetitionAt(node) > 1) return OfRepetition(node);
  if (node.is<Take>()) return WithOneEncoding(Picking(node, NodeRef<Take>(node)->indices, pixels));
  if (node.is<Pad>()) return WithOneEncoding(OfPad(NodeRef<Pad>(node)));
  if (node.is<Concat>())
    return WithOneEncoding({{node.inputs().begin(), node.inputs().end()},
                            node.result(),
                            pixels,
                            [](Sequence& sequence, Maps maps, const Sweeps&) { return Concatenate(sequence, maps); }});
  return InternalError("the KPU has no such op");
}

}  // namespace

Sweeps Windows(const Window& window, const Value* result) {
  const auto along = [](const WindowAxis& axis, int64_t count) {
    return Sweep{count, -axis.pad_before, axis.extent(), axis.stride};
  };
  return {along(window.y, result->shape()[2]), along(window.x, result->shape()[3])};
}

StatusOr<Operation> OperationOf(Node& node, const SizeTradeoff& tradeoff) {
  KILN_ASSIGN_OR_RETURN(Operation operation, Dispatch(node, tradeoff));
  const auto is_bytes = [](const Value* value) {
    return value->type().dtype == DType::kUInt8 && value->type().has_one_scale();
  };
  if (is_bytes(operation.result) && std::ranges::all_of(operation.operands, is_bytes) &&
      (operation.gate == nullptr || is_bytes(operation.gate)))
    return operation;
  return Unsupported("it has no scale for an operand or its result; give --calibration");
}

}  // namespace kiln::k210::lowering

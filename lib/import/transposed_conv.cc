// A transposed convolution as a sub-pixel convolution: ordinary convolutions, and then depth to space.
#include <algorithm>

#include "import/decompose.h"

namespace kiln {
namespace {

// The polyphase decomposition of one axis: an ordinary convolution whose output channels hold the `stride` phases of
// the result. Element stride * q + phase of the uncropped result is the sum over j of input[q - j] * weight[stride * j
// + phase].
struct Phases {
  explicit Phases(const WindowAxis& axis)
      : count(axis.stride), taps(CeilDiv(axis.extent(), axis.stride)), size(axis.size) {
    for (int64_t phase = 0; phase < axis.stride; ++phase) {
      for (int64_t j = taps; j-- > 0;) {
        const int64_t offset = axis.stride * j + phase;
        const bool live = offset % axis.dilation == 0 && offset / axis.dilation < axis.size;
        weights.push_back(live ? offset / axis.dilation : axis.size);
      }
    }
  }

  // The taps that one phase has, which are evenly spaced: their indices in the kernel, and their part of `whole`. The
  // window's first `skipped` results are not wanted.
  struct Live {
    std::vector<int64_t> weights;
    WindowAxis window;
    int64_t skipped = 0;
  };
  Live LiveTaps(int64_t phase, const WindowAxis& whole) const {
    Live live;
    std::vector<int64_t> places;
    for (int64_t tap = 0; tap < taps; ++tap) {
      if (weights[phase * taps + tap] == size) continue;
      live.weights.push_back(weights[phase * taps + tap]);
      places.push_back(tap);
    }
    if (places.empty()) return live;
    live.window = {std::ssize(places), 1, places.size() > 1 ? places[1] - places[0] : 1,
                   std::max<int64_t>(whole.pad_before - places.front(), 0),
                   std::max<int64_t>(whole.pad_after - (taps - 1 - places.back()), 0)};
    live.skipped = std::max<int64_t>(places.front() - whole.pad_before, 0);
    return live;
  }

  int64_t count, taps, size;
  std::vector<int64_t> weights;  // For each phase and tap, the index in the kernel, or its size for a zero.
};

// One convolution. With one group its channels are ordered (phase y, phase x, channel), for which depth to space is
// faster, and otherwise (channel, phase y, phase x), since a group's channels must stay together.
Built PhasesTogether(ModelBuilder& builder, const Conv2D& conv, Value* map, Value* weights, Value* bias,
                     const Phases& y, const Phases& x) {
  const Shape& filter = weights->shape();
  const int64_t groups = conv.groups, outputs = groups * filter[1], phases = y.count * x.count;
  const bool blocks_first = groups == 1;
  Built w = builder.Add(Pad{{0, 0, 0, 0}, {0, 0, 1, 1}}, {weights});
  KILN_ASSIGN_OR_RETURN(w, builder.Add(Take{3, x.weights}, {builder.Add(Take{2, y.weights}, {w})}));
  w = builder.ReshapeTo(w, {groups, filter[0] / groups, filter[1], y.count, y.taps, x.count, x.taps});
  w = builder.Transposed(w, blocks_first ? Permutation{0, 3, 5, 2, 1, 4, 6} : Permutation{0, 2, 3, 5, 1, 4, 6});
  w = builder.ReshapeTo(w, {outputs * phases, filter[0] / groups, y.taps, x.taps});
  if (const TensorType& type = weights->type(); w.ok() && type.quantization && type.quantization->axis == 1) {
    // Moving the weights made them real. Rounding them again, by their own channels' scales, is exact.
    Quantization rows;
    for (int64_t row = 0; row < (*w)->shape()[0]; ++row) {
      const size_t channel = (blocks_first ? row : row / phases) % type.quantization->scales.size();
      rows.scales.push_back(type.quantization->scales[channel]);
      rows.zero_points.push_back(type.quantization->zero_points[channel]);
    }
    w = builder.Quantized(w, type.dtype, rows);
  }
  Built b = builder.BiasOrZeros(nullptr, w);
  if (bias != nullptr) {
    const Shape each = blocks_first ? Shape{1, outputs} : Shape{outputs, 1};
    const Shape all = blocks_first ? Shape{phases, outputs} : Shape{outputs, phases};
    b = builder.ReshapeTo(BroadcastTo(builder, builder.ReshapeTo(bias, each), all), {-1});
  }
  return builder.Add(conv, {map, w, b});
}

// A convolution for each phase, with just its own taps. The channels are ordered (phase y, phase x, channel).
Built PhasesApart(ModelBuilder& builder, const Conv2D& conv, Value* map, Value* weights, Value* bias, const Phases& y,
                  const Phases& x) {
  const Shape& filter = weights->shape();
  const int64_t inputs = filter[0] / conv.groups, outputs = conv.groups * filter[1];
  KILN_RETURN_IF_ERROR(builder.ReserveTable({y.count, x.count, 1024}));  // Each node is charged as 1024 entries.
  Built w = builder.ReshapeTo(weights, {conv.groups, inputs, filter[1], filter[2], filter[3]});
  w = builder.ReshapeTo(builder.Transposed(w, {0, 2, 1, 3, 4}), {outputs, inputs, filter[2], filter[3]});
  const Built b = builder.BiasOrZeros(bias, w);
  const Shape shape = {map->shape()[0], outputs, conv.window.y.OutputSize(map->shape()[2]),
                       conv.window.x.OutputSize(map->shape()[3])};
  std::vector<Value*> parts;
  for (int64_t phase = 0; phase < y.count * x.count; ++phase) {
    const Phases::Live rows = y.LiveTaps(phase / x.count, conv.window.y);
    const Phases::Live columns = x.LiveTaps(phase % x.count, conv.window.x);
    if (rows.weights.empty() || columns.weights.empty()) {
      KILN_ASSIGN_OR_RETURN(parts.emplace_back(),
                            BroadcastTo(builder, builder.ReshapeTo(b, {1, outputs, 1, 1}), shape));
      continue;
    }
    const Built taps = builder.Add(Take{3, columns.weights}, {builder.Add(Take{2, rows.weights}, {w})});
    const Built sums = builder.Add(Conv2D{{rows.window, columns.window}, conv.groups}, {map, taps, b});
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(),
                          builder.Add(Slice{{0, 0, rows.skipped, columns.skipped}, {1, 1, 1, 1}, shape}, {sums}));
  }
  return builder.Add(Concat{1}, parts);
}

}  // namespace

Built ConvTranspose(ModelBuilder& builder, const Built& map, const Built& weights, const Built& bias,
                    const Window& window, int64_t groups, int64_t height, int64_t width) {
  KILN_ASSIGN_OR_RETURN(const Shape input, MapShape(map));
  KILN_ASSIGN_OR_RETURN(const Shape filter, MapShape(weights));
  KILN_RETURN_IF_ERROR(bias.status());
  const auto& [y, x] = window;
  for (const WindowAxis& axis : {y, x}) {
    KILN_RETURN_IF_ERROR(
        WindowAxis{axis.size, axis.stride, axis.dilation, std::abs(std::max(axis.pad_before, -INT64_MAX))}.Validate());
  }
  if (groups < 1 || filter[0] % groups != 0 || filter != Shape{input[1], filter[1], y.size, x.size} ||
      ElementCount(filter) == 0) {
    return Invalid("weights %s do not fit input %s and %d groups", ToString(filter), ToString(input), groups);
  }
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, {input[0], groups * filter[1], height, width}}));

  // A stride or dilation beyond the kernel's size spreads the weights among zeros.
  const Shape spread = {filter[0], filter[1], RoundUp(y.extent(), y.stride), RoundUp(x.extent(), x.stride)};
  if (spread[2] * spread[3] > 4 * y.size * x.size) KILN_RETURN_IF_ERROR(builder.ReserveTable(spread));

  // The convolution is padded to give every block of the result that is wanted, and any more are cropped.
  const Phases along_y(y), along_x(x);
  Slice wanted{{0, 0, 0, 0}, {1, 1, 1, 1}, {input[0], groups * filter[1], height, width}};
  const auto conv_axis = [&](const WindowAxis& axis, int64_t taps, size_t index) {
    const int64_t first = std::min((axis.pad_before - Modulo(axis.pad_before, axis.stride)) / axis.stride, taps - 1);
    const int64_t end =
        std::max({CeilDiv(axis.pad_before + wanted.shape[index], axis.stride), first + 1, input[index]});
    wanted.start[index] = axis.pad_before - first * axis.stride;
    return WindowAxis{.size = taps, .pad_before = taps - 1 - first, .pad_after = end - input[index]};
  };
  const Conv2D conv{{conv_axis(y, along_y.taps, 2), conv_axis(x, along_x.taps, 3)}, groups};

  // A zero weight in place of a missing tap would spread NaN, since 0 * NaN and 0 * infinity are NaN. A layer with
  // quantised weights is assumed to see neither, and stays one convolution.
  const bool lacks_taps = spread[2] * spread[3] > y.size * x.size;
  const bool apart = lacks_taps && !(*weights)->type().quantization;
  const Built phases = apart ? PhasesApart(builder, conv, *map, *weights, *bias, along_y, along_x)
                             : PhasesTogether(builder, conv, *map, *weights, *bias, along_y, along_x);
  return builder.Add(wanted, {DepthToSpace(builder, phases, y.stride, x.stride, apart || groups == 1)});
}

}  // namespace kiln

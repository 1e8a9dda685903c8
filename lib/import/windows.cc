#include "import/windows.h"

#include <functional>

#include "import/decompose.h"
#include "import/expression.h"

namespace kiln {
namespace {

// A signal with one spatial axis is a map of height 1.
Built AsMap(ModelBuilder& builder, Value* value) {
  const Shape& shape = value->shape();
  return shape.size() == 3 ? builder.ReshapeTo(value, {shape[0], shape[1], 1, shape[2]}) : value;
}

Window AsWindow(const WindowAxes& axes) { return {axes.size() == 2 ? axes[0] : WindowAxis{}, axes.back()}; }

Built FromMap(ModelBuilder& builder, const Built& map, const WindowAxes& axes) {
  return map.ok() && axes.size() == 1 ? builder.Squeeze(*map, {2}) : map;
}

// Pool2D never counts its own padding, but it counts real zeros. This moves the padding of `axes` into the input.
Built WithRealPadding(ModelBuilder& builder, Value* input, WindowAxes& axes) {
  Pad zeros{{0, 0}, {0, 0}};
  for (WindowAxis& axis : axes) {
    zeros.before.push_back(std::exchange(axis.pad_before, 0));
    zeros.after.push_back(std::exchange(axis.pad_after, 0));
  }
  const Shape none(zeros.before.size());
  return zeros.before == none && zeros.after == none ? input : builder.Add(zeros, {input});
}

Status CheckRanks(const Value* input, const Value* weights, const WindowAxes& axes) {
  if (axes.empty() || axes.size() > 3) return Unsupported("a convolution may have one, two or three spatial axes");
  KILN_RETURN_IF_ERROR(ExpectRank(input->type(), std::ssize(axes) + 2, "input"));
  return ExpectRank(weights->type(), std::ssize(axes) + 2, "weights");
}

// In 3-D, each plane of the result comes from a 2-D layer on the planes under the window. This makes a batch of the
// `depth` such maps, whose channels are ordered (group, tap, channel). source(plane, tap) may be outside, for zeros.
Built StackedPlanes(ModelBuilder& builder, Value* volume, int64_t depth, int64_t taps, int64_t groups,
                    const std::function<int64_t(int64_t plane, int64_t tap)>& source) {
  const Shape& s = volume->shape();
  if (depth < 1 || groups < 1 || groups > s[1] || s[1] % groups != 0)
    return Invalid("the kernel and %d groups do not fit input %s", groups, ToString(s));
  KILN_RETURN_IF_ERROR(builder.ReserveTable({depth, taps}));
  Take planes{1};
  for (int64_t i = 0; i < depth * taps; ++i) {
    const int64_t plane = source(i / taps, i % taps);
    planes.indices.push_back(plane >= 0 && plane < s[2] ? plane : s[2]);
  }
  const Expr padded = Expr(builder, volume).Transposed({0, 2, 3, 4, 1}).Then(Pad{{0, 0, 0, 0, 0}, {0, 1, 0, 0, 0}});
  const Expr stacked =
      padded.Then(std::move(planes)).Reshaped({s[0] * depth, taps, s[3] * s[4], groups, s[1] / groups});
  return stacked.Transposed({0, 2, 3, 1, 4}).Reshaped({s[0] * depth, s[3], s[4], taps * s[1]}).Transposed(NhwcToNchw());
}

Built AsVolume(ModelBuilder& builder, const Built& planes, int64_t batch, int64_t depth) {
  KILN_ASSIGN_OR_RETURN(const Shape s, MapShape(planes));
  return Expr(builder, planes)
      .Transposed(NchwToNhwc())
      .Reshaped({batch, depth, s[2], s[3], s[1]})
      .Transposed({0, 4, 1, 2, 3});
}

}  // namespace

Built Convolved(ModelBuilder& builder, Value* input, Value* weights, const Built& bias, const WindowAxes& axes,
                int64_t groups) {
  KILN_RETURN_IF_ERROR(CheckRanks(input, weights, axes));
  const Built offsets = builder.BiasOrZeros(bias, weights);
  if (axes.size() < 3) {
    const Built map = AsMap(builder, input);
    return FromMap(builder, builder.Add(Conv2D{AsWindow(axes), groups}, {map, AsMap(builder, weights), offsets}), axes);
  }
  const Shape &s = input->shape(), &f = weights->shape();
  const WindowAxis& z = axes[0];
  KILN_RETURN_IF_ERROR(z.Validate());
  if (z.size != f[2] || s[2] + z.pad_before + z.pad_after < z.extent())
    return Invalid("weights %s do not fit input %s", ToString(f), ToString(s));
  const int64_t depth = z.OutputSize(s[2]);
  const Built planes =
      StackedPlanes(builder, input, depth, z.size, groups, std::bind_front(&WindowAxis::InputIndex, z));
  const Built filters = Expr(builder, weights).Transposed({0, 2, 1, 3, 4}).Reshaped({f[0], f[2] * f[1], f[3], f[4]});
  return AsVolume(builder, builder.Add(Conv2D{{axes[1], axes[2]}, groups}, {planes, filters, offsets}), s[0], depth);
}

Built Deconvolved(ModelBuilder& builder, Value* input, Value* weights, const Built& bias, const WindowAxes& axes,
                  int64_t groups, const Shape& sizes) {
  KILN_RETURN_IF_ERROR(CheckRanks(input, weights, axes));
  if (axes.size() < 3) {
    const Built map = AsMap(builder, input);
    return FromMap(builder,
                   ConvTranspose(builder, map, AsMap(builder, weights), bias, AsWindow(axes), groups,
                                 axes.size() == 2 ? sizes[0] : 1, sizes.back()),
                   axes);
  }
  const Shape& f = weights->shape();
  const WindowAxis& z = axes[0];
  KILN_RETURN_IF_ERROR(WindowAxis{z.size, z.stride, z.dilation}.Validate());
  KILN_ASSIGN_OR_RETURN(Value* planes, StackedPlanes(
                                           builder, input, sizes[0], z.size, groups,
                                           [&](int64_t plane, int64_t tap) {
                                             const int64_t spread = plane + z.pad_before - tap * z.dilation;
                                             return spread % z.stride == 0 ? spread / z.stride : -1;
                                           }));
  const Expr grouped = Expr(builder, weights).Reshaped({groups, f[0] / groups, f[1], z.size, f[3] * f[4]});
  const Built filters = grouped.Transposed({0, 3, 1, 2, 4}).Reshaped({f[2] * f[0], f[1], f[3], f[4]});
  return AsVolume(builder,
                  ConvTranspose(builder, planes, filters, bias, {axes[1], axes[2]}, groups, sizes[1], sizes[2]),
                  input->shape()[0], sizes[0]);
}

// Pooling is separable, so over more than two axes it runs along one at a time.
Built Pooled(ModelBuilder& builder, Value* input, Pool2D::Kind kind, WindowAxes axes, bool counts_padding,
             const Shape& overhangs) {
  KILN_RETURN_IF_ERROR(ExpectRank(input->type(), std::ssize(axes) + 2, "input"));
  if (counts_padding) {
    KILN_ASSIGN_OR_RETURN(input, WithRealPadding(builder, input, axes));
  }
  for (size_t i = 0; i < overhangs.size(); ++i) axes[i].pad_after += overhangs[i];
  if (axes.size() <= 2)
    return FromMap(builder, builder.Add(Pool2D{kind, AsWindow(axes)}, {AsMap(builder, input)}), axes);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    Shape shape = input->shape();
    const AxisSplit split = SplitAtAxis(shape, 2 + i);
    KILN_ASSIGN_OR_RETURN(Value* map,
                          builder.Add(Pool2D{kind, {axes[i], {}}},
                                      {builder.ReshapeTo(input, {1, split.outer, split.size, split.inner})}));
    shape[2 + i] = map->shape()[2];
    KILN_ASSIGN_OR_RETURN(input, builder.ReshapeTo(map, shape));
  }
  return input;
}

int64_t CeilModeOverhang(const WindowAxis& axis, int64_t input_size) {
  const int64_t padded = input_size + axis.pad_before + axis.pad_after;
  const int64_t last_start = RoundUp(std::max<int64_t>(padded - axis.extent(), 0), axis.stride);
  return last_start < input_size + axis.pad_before ? last_start + axis.extent() - padded : 0;
}

StatusOr<WindowTable> TableOf(ModelBuilder& builder, const Shape& spatial, const WindowAxes& axes) {
  Shape all, kernel;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (spatial[i] + axes[i].pad_before + axes[i].pad_after < axes[i].extent())
      return Invalid("the window is larger than its input, %s", ToString(spatial));
    all.push_back(axes[i].OutputSize(spatial[i]));
    kernel.push_back(axes[i].size);
  }
  WindowTable table{all};
  all.insert(all.end(), kernel.begin(), kernel.end());
  KILN_RETURN_IF_ERROR(builder.ReserveTable(all));
  table.taps = ElementCount(kernel);
  ForEachIndex(all, [&](const Shape& index) {
    int64_t offset = 0;
    for (size_t i = 0; i < axes.size() && offset >= 0; ++i) {
      const int64_t at = axes[i].InputIndex(index[i], index[axes.size() + i]);
      offset = at >= 0 && at < spatial[i] ? offset * spatial[i] + at : -1;
    }
    table.offsets.push_back(offset);
  });
  return table;
}

Built MeanSquareOfChannels(ModelBuilder& builder, Value* input, int64_t size) {
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 1));
  KILN_RETURN_IF_ERROR(WindowAxis{size}.Validate());
  const AxisSplit split = SplitAtAxis(input->shape(), 1);
  const Expr x(builder, input), squares = (x * x).Reshaped({split.outer, 1, split.size, split.inner});
  const Expr padded = squares.Then(Pad{{0, 0, (size - 1) / 2, 0}, {0, 0, size / 2, 0}});
  return padded.Then(Pool2D{Pool2D::Kind::kMean, {{size}, {}}}).Reshaped(input->shape());
}

}  // namespace kiln

// Layers that move elements, or combine those along axes.
#include <cmath>

#include "import/caffe/layer.h"
#include "kiln/base/text.h"

namespace kiln::caffe_import {
namespace {

StatusOr<Values> Split(const CaffeLayer& layer) { return Values(layer.top_count, layer.bottoms[0]); }

Built ConcatLayer(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const int64_t axis, layer.Axis(layer.parameters.Int("concat_dim", 1)));
  return layer.builder.Add(Concat{axis}, layer.bottoms);
}

StatusOr<Values> SliceLayer(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const int64_t axis, layer.Axis(layer.parameters.Int("slice_dim", 1)));
  const int64_t size = layer.shape()[axis], count = static_cast<int64_t>(layer.top_count);
  Ints ends = layer.parameters.Numbers<int64_t>("slice_point");
  if (ends.empty() && size % count != 0) return Invalid("an axis of size %d does not divide into %d tops", size, count);
  for (int64_t i = 1; !layer.parameters.Has("slice_point") && i < count; ++i) ends.push_back(i * size / count);
  ends.push_back(size);
  Values parts;
  for (int64_t start = 0; const int64_t end : ends) {
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(), layer.input().Part(axis, start, end - start));
    start = end;
  }
  return parts;
}

// The input with `sizes` in place of its axes from `first` up to `end`.
Built WithAxes(const CaffeLayer& layer, int64_t first, int64_t end, const Ints& sizes) {
  if (first < 0 || end < first || end > layer.rank()) return Invalid("its axes do not fit %s", ToString(layer.shape()));
  Shape shape = layer.shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), sizes.begin(), sizes.end());
  return layer.input().Reshaped(shape);
}

Built Flatten(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const int64_t first, layer.Axis(1));
  KILN_ASSIGN_OR_RETURN(const int64_t last, ResolveAxis(layer.parameters.Int("end_axis", -1), layer.rank()));
  return WithAxes(layer, first, last + 1, {-1});
}

// A size of 0 copies the input's.
Built ReshapeLayer(const CaffeLayer& layer) {
  const int64_t axis = layer.parameters.Int("axis", 0), count = layer.parameters.Int("num_axes", -1);
  const int64_t first = axis < 0 ? layer.rank() + axis + 1 : axis;
  Ints sizes = layer.parameters.Nested("shape").Numbers<int64_t>("dim");
  for (int64_t i = 0; first >= 0 && i < std::ssize(sizes) && first + i < layer.rank(); ++i) {
    if (sizes[i] == 0) sizes[i] = layer.shape()[first + i];
  }
  return WithAxes(layer, first, count == -1 ? layer.rank() : first + count, sizes);
}

// The axes that it does not list follow in their order.
Built PermuteLayer(const CaffeLayer& layer) {
  Permutation order = layer.parameters.Numbers<int64_t>("order");
  for (int64_t axis = 0; axis < layer.rank(); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return layer.input().Transposed(order);
}

Built Crop(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const int64_t first, layer.Axis(2));
  KILN_ASSIGN_OR_RETURN(const Value* like, layer.input(1));
  KILN_RETURN_IF_ERROR(ExpectRank(like->type(), layer.rank(), "second bottom"));
  Ints offsets = layer.parameters.Numbers<int64_t>("offset");
  if (offsets.size() <= 1) offsets.assign(layer.rank() - first, layer.parameters.Int("offset", 0));
  if (std::ssize(offsets) != layer.rank() - first)
    return Invalid("it needs one offset, or one for each axis that it crops");
  Slice slice = Slice::Whole(layer.shape());
  std::ranges::copy(offsets, slice.start.begin() + first);
  std::copy(like->shape().begin() + first, like->shape().end(), slice.shape.begin() + first);
  return layer.input().Then(slice);
}

Built TileLayer(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const int64_t axis, layer.Axis(1));
  Ints repeats(layer.shape().size(), 1);
  repeats[axis] = layer.parameters.Int("tiles", 0);
  return repeats[axis] < 1 ? Invalid("tiles must be positive") : Tile(layer.builder, layer.input(), repeats);
}

Built ShuffleChannel(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const Shape s, MapShape(layer.input()));
  return layer.input()
      .Reshaped({s[0], layer.parameters.Int("group", 1), -1, s[2], s[3]})
      .Transposed({0, 2, 1, 3, 4})
      .Reshaped(s);
}

Built Upsample(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const Shape s, MapShape(layer.input()));
  const double scale = layer.parameters.Real("scale", 0);
  if (!(scale >= 1 && scale <= INT16_MAX && scale == std::floor(scale)))
    return Unsupported("its scale must be a positive whole number");
  const auto times = static_cast<int64_t>(scale);
  Built map = layer.builder.AsMap(layer.input(), Layout::kNchw);
  for (const int64_t axis : {3, 2}) {
    KILN_RETURN_IF_ERROR(layer.builder.ReserveTable({s[axis], times}));
    Take repeat{axis};
    for (int64_t i = 0; i < s[axis] * times; ++i) repeat.indices.push_back(i / times);
    map = layer.builder.Add(std::move(repeat), {map});
  }
  return map;
}

Built Reduction(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const int64_t axis, layer.Axis(0));
  const std::string operation = layer.parameters.Text("operation", "SUM");
  if (operation != "SUM" && operation != "ASUM" && operation != "SUMSQ" && operation != "MEAN")
    return Invalid("operation %s is unknown", Quoted(operation));
  const Expr x(layer.builder, WithAxes(layer, axis, layer.rank(), {-1}));
  const Expr terms = operation == "ASUM" ? x.Then(Unary::Kind::kAbs) : operation == "SUMSQ" ? x * x : x;
  const Expr total = terms.Then(Reduce{operation == "MEAN" ? Reduce::Kind::kMean : Reduce::Kind::kSum, {axis}});
  return total.Reshaped({layer.shape().begin(), layer.shape().begin() + axis}) * layer.parameters.Real("coeff", 1);
}

// On a tie the later index comes first. Without an axis, each sample has a row of indices and perhaps one of values.
Built ArgMax(const CaffeLayer& layer) {
  const bool has_axis = layer.parameters.Has("axis"), gives_values = layer.parameters.Flag("out_max_val");
  KILN_ASSIGN_OR_RETURN(const int64_t given, layer.Axis(0));
  const int64_t count = layer.parameters.Int("top_k", 1);
  const AxisSplit around = SplitAtAxis(layer.shape(), given);
  const AxisSplit split = has_axis ? around : AxisSplit{around.size, around.inner, 1};
  const Shape lines = {split.outer, split.size, split.inner};
  const Expr x = layer.input().Reshaped(lines);
  const Expr indices = split.size - 1 - x.Then(Slice::Reversing(lines, 1)).Then(TopIndices{1, count});
  const Expr firsts = Expr(layer.builder, Iota(layer.builder, {split.outer, 1, 1}, split.size * split.inner)) +
                      Expr(layer.builder, Iota(layer.builder, {split.inner}));
  const Expr values = x.Reshaped({-1}).At(indices * split.inner + firsts), numbers = indices.As(DType::kFloat32);
  Shape shape = layer.shape();
  shape[given] = count;
  if (has_axis) return (gives_values ? values : numbers).Reshaped(shape);
  shape = {split.outer, gives_values ? 2 : 1, count};
  shape.resize(std::max<size_t>(layer.shape().size(), 3), 1);
  return layer.builder.ReshapeTo(gives_values ? layer.builder.Add(Concat{1}, {numbers, values}) : Built(numbers),
                                 shape);
}

}  // namespace

LayerRows ShapeLayers() {
  return {
      {"ArgMax", ArgMax, "argmax_param"},
      {"Concat", ConcatLayer, "concat_param", {}, kAnyBottoms},
      {"Crop", Crop, "crop_param", {}, 2},
      {"Flatten", Flatten, "flatten_param"},
      {"Permute", PermuteLayer, "permute_param"},
      {"Reduction", Reduction, "reduction_param"},
      {"Reshape", ReshapeLayer, "reshape_param"},
      {"ShuffleChannel", ShuffleChannel, "shuffle_channel_param", "It needs the .prototxt."},
      {"Slice", SliceLayer, "slice_param"},
      {"Split", Split},
      {"Tile", TileLayer, "tile_param"},
      {"Upsample", Upsample, "upsample_param", "Nearest, by a whole scale. It needs the .prototxt."},
  };
}

}  // namespace kiln::caffe_import

// Operators that read a feature map at positions that the run computes. Each tap is one gather of whole pixels, so the
// arithmetic on positions is shared by the channels.
#include "import/expression.h"
#include "import/onnx/values.h"
#include "import/onnx/window_operators.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

struct Sampling {
  ResizeAxis::Filter filter = ResizeAxis::Filter::kLinear;
  /// What lies outside the map. By default zeros.
  std::optional<Border> border;
};

struct Tap {
  Expr index, weight;
};

std::vector<Tap> TapsAround(const Expr& position, ResizeAxis::Filter filter) {
  if (filter == ResizeAxis::Filter::kNearest) return {{position.Then(Unary::Kind::kRound), 1}};
  const Expr low = position.Then(Unary::Kind::kFloor), t = position - low;
  if (filter == ResizeAxis::Filter::kLinear) return {{low, 1 - t}, {low + 1, t}};
  constexpr double kA = -0.75;  // Keys' cubic, as in PyTorch.
  const auto near = [&](const Expr& x) { return ((kA + 2) * x - (kA + 3)) * x * x + 1; };
  const auto far = [&](const Expr& x) { return ((kA * x - 5 * kA) * x + 8 * kA) * x - 4 * kA; };
  return {{low - 1, far(t + 1)}, {low, near(t)}, {low + 1, near(1 - t)}, {low + 2, far(2 - t)}};
}

Expr Reflected(const Expr& index, int64_t size, Border border) {
  const double edge = border == Border::kReflect ? 0 : 0.5, period = 2 * (static_cast<double>(size - 1) + 2 * edge);
  const Expr phase = (index + edge).Then(Unary::Kind::kAbs) % std::max(period, 1.0);
  return Min(phase, period - phase) - edge;
}

// `positions` has [N, P] for each spatial axis of `map`, in pixels. The result is [N, P, C].
Built Sampled(ModelBuilder& builder, Value* map, std::span<const Expr> positions, const Sampling& how) {
  constexpr int64_t kMostPixels = (1 << 24) - 1;  // Pixel indices are computed in float32.
  const Shape& shape = map->shape();
  const int64_t pixels = SplitAtAxis(shape, 1).inner, zero_row = shape[0] * pixels;
  if (zero_row > kMostPixels) return TooLarge("a map to sample may have %d pixels, not %d", kMostPixels, zero_row);
  const Expr rows = Expr(builder, map).Reshaped({shape[0], shape[1], pixels}).Transposed({0, 2, 1});
  const Expr table = rows.Reshaped({zero_row, shape[1]}).Then(Pad{{0, 0}, {1, 0}});

  std::vector<Tap> taps = {{Expr(builder, Iota(builder, {shape[0], 1}, pixels)).As(DType::kFloat32), 1}};
  for (size_t axis = 0; axis < positions.size(); ++axis) {
    const int64_t size = shape[2 + axis], stride = Strides(shape)[2 + axis];
    const bool reflects = how.border && how.border != Border::kEdge;
    constexpr int64_t kReach = 3;  // Further outside, all taps are alike.
    const Expr position = reflects ? positions[axis] : Min(Max(positions[axis], -kReach), size + kReach);
    std::vector<Tap> more;
    for (const auto& [index, weight] : TapsAround(position, how.filter)) {
      const Expr inside = Min(Max(reflects ? Reflected(index, size, *how.border) : index, 0), size - 1);
      const Expr offset =
          how.border ? inside * stride : inside * stride + (index - inside).Then(Unary::Kind::kAbs) * zero_row;
      const bool is_weighted = axis > 0 && how.filter != ResizeAxis::Filter::kNearest;
      for (const Tap& tap : taps) more.push_back({tap.index + offset, is_weighted ? tap.weight * weight : weight});
    }
    taps = std::move(more);
  }
  std::vector<Built> terms;
  for (const auto& [index, weight] : taps) {
    const Expr read = table.At(Min(index, zero_row).As(DType::kInt32));
    terms.emplace_back(taps.size() == 1 ? read : read * weight.Reshaped({shape[0], -1, 1}));
  }
  return BuildOperator(builder, "Sum", terms);
}

StatusOr<Sampling> ReadSampling(OnnxNode& node, bool aligns_corners) {
  const std::string mode = node.String("mode", "linear"), padding = node.String("padding_mode", "zeros");
  Sampling how;
  if (mode == "nearest" || mode == "cubic" || mode == "bicubic") {
    how.filter = mode == "nearest" ? ResizeAxis::Filter::kNearest : ResizeAxis::Filter::kCubic;
  } else if (mode != "linear" && mode != "bilinear") {
    return Invalid("mode %s is unknown", Quoted(mode));
  }
  if (padding == "border") how.border = Border::kEdge;
  if (padding == "reflection") how.border = aligns_corners ? Border::kReflect : Border::kSymmetric;
  if (padding != "zeros" && !how.border) return Invalid("padding_mode %s is unknown", Quoted(padding));
  return how;
}

Built GridSample(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* map, builder.AsMap(node.input(0), Layout::kNchw));
  KILN_ASSIGN_OR_RETURN(Value* grid, node.input(1));
  const int64_t axes = map->type().rank() - 2;
  Shape shape = grid->shape();
  if (axes < 1 || std::ssize(shape) != axes + 2 || shape[0] != map->shape()[0] || shape.back() != axes)
    return Invalid("grid %s does not fit input %s", ToString(shape), ToString(map->shape()));
  if (axes > 3 || RealType(grid) != DType::kFloat32)
    return Unsupported("it takes up to three spatial axes, and a grid of float32");
  const bool aligns_corners = node.Flag("align_corners");
  KILN_ASSIGN_OR_RETURN(const Sampling how, ReadSampling(node, aligns_corners));
  std::vector<Expr> positions;
  for (int64_t axis = 0; axis < axes; ++axis) {  // The grid has x first, from -1 to 1.
    const Expr unit = Expr(builder, grid).Part(axes + 1, axes - 1 - axis, 1).Reshaped({shape[0], -1}) + 1;
    const int64_t size = map->shape()[2 + axis];
    positions.push_back(aligns_corners ? unit / 2 * (size - 1) : (unit * size - 1) / 2);
  }
  shape.back() = map->shape()[1];
  return builder.AsMap(ChannelsFirst(builder, builder.ReshapeTo(Sampled(builder, map, positions, how), shape)),
                       Layout::kNchw);
}

Built AffineGrid(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Shape shape, builder.KnownInts(node.input(1), "size"));
  if (shape.size() != 4 && shape.size() != 5) return Invalid("its size, %s, must have rank 4 or 5", ToString(shape));
  const Shape spatial(shape.begin() + 2, shape.end());
  const int64_t axes = std::ssize(spatial);
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, spatial}));
  KILN_RETURN_IF_ERROR(builder.ReserveTable({ElementCount(spatial), axes + 1}));
  const int64_t ends = node.Flag("align_corners") ? 1 : 0;
  std::vector<float> points;  // x first, and then a 1.
  ForEachIndex(spatial, [&](const Shape& index) {
    for (int64_t axis = axes; axis-- > 0;) {
      const auto span = static_cast<double>(std::max<int64_t>(spatial[axis] - ends, 1));
      points.push_back(static_cast<float>(static_cast<double>(2 * index[axis] + 1 - ends) / span - 1));
    }
    points.push_back(1);
  });
  shape.erase(shape.begin() + 1);
  shape.push_back(axes);
  Value* table = builder.Constant(Tensor::Of({ElementCount(spatial), axes + 1}, points));
  return builder.ReshapeTo(MatrixProduct(builder, table, builder.Transposed(node.input(0), {0, 2, 1})), shape);
}

// Each tap is sampled where its offset moves it. The taps then are the channels of a 1x1 convolution.
Built DeformConv(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Shape s, MapShape(node.input(0)));
  KILN_ASSIGN_OR_RETURN(const Shape f, MapShape(node.input(1)));
  KILN_ASSIGN_OR_RETURN(const Shape moves, MapShape(node.input(2)));
  KILN_ASSIGN_OR_RETURN(const WindowAxes axes, ReadPaddedAxes(node, node.optional_input(0), {f[2], f[3]}));
  const int64_t groups = node.Int("offset_group", 1), taps = f[2] * f[3], windows = moves[2] * moves[3];
  if (groups < 1 || groups > s[1] ||
      moves != Shape{s[0], groups * taps * 2, axes[0].OutputSize(s[2]), axes[1].OutputSize(s[3])})
    return Invalid("offsets %s do not fit input %s and weights %s", ToString(moves), ToString(s), ToString(f));
  KILN_RETURN_IF_ERROR(builder.ReserveTable({2, taps, windows}));
  const Expr offsets = Expr(builder, node.input(2)).Reshaped({s[0] * groups, taps, 2, windows});
  std::vector<Expr> positions;
  for (const int64_t axis : {0, 1}) {
    std::vector<float> regular;
    ForEachIndex({f[2], f[3], moves[2], moves[3]}, [&](const Shape& at) {
      regular.push_back(static_cast<float>(axes[axis].InputIndex(at[2 + axis], at[axis])));
    });
    positions.push_back(offsets.Part(2, axis, 1).Reshaped({s[0] * groups, -1}) +
                        Expr(builder, builder.Constant(Vector(regular))));
  }
  KILN_ASSIGN_OR_RETURN(Value* map, builder.ReshapeTo(builder.AsMap(node.input(0), Layout::kNchw),
                                                      {s[0] * groups, s[1] / groups, s[2], s[3]}));
  Expr samples(builder, Sampled(builder, map, positions, {}));
  if (node.optional_input(4) != nullptr)
    samples = samples * Expr(builder, node.input(4)).Reshaped({s[0] * groups, -1, 1});
  KILN_ASSIGN_OR_RETURN(Value* columns,
                        samples.Transposed({0, 2, 1}).Reshaped({s[0], s[1] * taps, moves[2], moves[3]}));
  KILN_ASSIGN_OR_RETURN(Value* filters, builder.ReshapeTo(node.input(1), {f[0], f[1] * taps, 1, 1}));
  return Convolved(builder, columns, filters, node.optional_input(3), WindowAxes(2), node.Int("group", 1));
}

}  // namespace

OperatorTable SamplingOperators() {
  return {
      {"AffineGrid", AffineGrid},
      {"DeformConv", DeformConv, "Two spatial axes."},
      {"GridSample", GridSample, "Up to three spatial axes, with under 2^24 pixels."},
  };
}

}  // namespace kiln::onnx_import

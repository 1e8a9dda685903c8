// Convolution, pooling, inner products and normalisation.
#include "import/caffe/layer.h"
#include "import/windows.h"
#include "kiln/base/text.h"

namespace kiln::caffe_import {
namespace {

// One number for all spatial axes, one for each, or NAME_h and NAME_w.
StatusOr<Ints> ForEachAxis(const Message& parameters, std::string_view field, const std::string& stem, size_t count,
                           int64_t fallback) {
  Ints numbers = parameters.Numbers<int64_t>(field);
  if (parameters.Has(stem + "_h") || parameters.Has(stem + "_w"))
    numbers = {parameters.Int(stem + "_h", 0), parameters.Int(stem + "_w", 0)};
  if (numbers.size() <= 1) numbers.resize(count, numbers.empty() ? fallback : int64_t{numbers[0]});
  if (numbers.size() == count) return numbers;
  return Invalid("%s does not fit %d spatial axes", field, count);
}

StatusOr<WindowAxes> ReadWindow(const CaffeLayer& layer) {
  KILN_RETURN_IF_ERROR(ExpectAxis(layer.bottoms[0]->type(), 2));
  if (layer.parameters.Int("axis", 1) != 1) return Unsupported("its channels must be on axis 1");
  const size_t count = layer.shape().size() - 2;
  KILN_ASSIGN_OR_RETURN(const Ints sizes, ForEachAxis(layer.parameters, "kernel_size", "kernel", count, 0));
  KILN_ASSIGN_OR_RETURN(const Ints strides, ForEachAxis(layer.parameters, "stride", "stride", count, 1));
  KILN_ASSIGN_OR_RETURN(const Ints dilations, ForEachAxis(layer.parameters, "dilation", "dilation", count, 1));
  KILN_ASSIGN_OR_RETURN(const Ints pads, ForEachAxis(layer.parameters, "pad", "pad", count, 0));
  WindowAxes axes;
  for (size_t i = 0; i < count; ++i)
    KILN_RETURN_IF_ERROR(
        axes.emplace_back(WindowAxis{sizes[i], strides[i], dilations[i], pads[i], pads[i]}).Validate());
  return axes;
}

Built BiasOf(const CaffeLayer& layer, int64_t outputs) {
  return layer.parameters.Flag("bias_term", true) ? layer.Weights(1, {outputs}) : Built(nullptr);
}

template <bool kIsTransposed>
Built Convolution(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const WindowAxes axes, ReadWindow(layer));
  const int64_t outputs = layer.parameters.Int("num_output", 0), groups = layer.parameters.Int("group", 1),
                inputs = layer.shape()[1];
  if (groups < 1 || outputs < 1) return Invalid("num_output and group must be positive");
  Shape filter = kIsTransposed ? Shape{inputs, outputs / groups} : Shape{outputs, inputs / groups}, sizes;
  for (const WindowAxis& axis : axes) {
    filter.push_back(axis.size);
    sizes.push_back(axis.stride * (layer.shape()[2 + sizes.size()] - 1) + axis.extent() - 2 * axis.pad_before);
  }
  KILN_ASSIGN_OR_RETURN(Value* weights, layer.Weights(0, filter));
  if (kIsTransposed)
    return Deconvolved(layer.builder, layer.bottoms[0], weights, BiasOf(layer, outputs), axes, groups, sizes);
  return Convolved(layer.builder, layer.bottoms[0], weights, BiasOf(layer, outputs), axes, groups);
}

Built InnerProduct(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const int64_t axis, layer.Axis(1));
  const AxisSplit split = SplitAtAxis(layer.shape(), axis);
  const int64_t outputs = layer.parameters.Int("num_output", 0), depth = split.size * split.inner;
  if (outputs < 1) return Invalid("num_output must be positive");
  const Built weights = layer.parameters.Flag("transpose") ? layer.Weights(0, {depth, outputs}).Transposed({1, 0})
                                                           : layer.Weights(0, {outputs, depth});
  const Built rows = layer.input().Reshaped({split.outer, depth}),
              bias = layer.builder.BiasOrZeros(BiasOf(layer, outputs), weights);
  Shape shape(layer.shape().begin(), layer.shape().begin() + axis);
  shape.push_back(outputs);
  return layer.builder.ReshapeTo(layer.builder.Add(Dense{}, {rows, weights, bias}), shape);
}

// Caffe rounds the number of windows up. A mean counts the padding, but not what a last window has beyond that.
Built Pooling(const CaffeLayer& layer) {
  const Message& parameters = layer.parameters;
  KILN_RETURN_IF_ERROR(MapShape(layer.input()).status());
  const std::string method = parameters.Text("pool", "MAX");
  if (method != "MAX" && method != "AVE") return Unsupported("pool %s is not supported", Quoted(method));
  const bool is_mean = method == "AVE";
  if (parameters.Flag("global_pooling"))
    return layer.builder.AsMap(layer.input().Then(Reduce{is_mean ? Reduce::Kind::kMean : Reduce::Kind::kMax, {2, 3}}),
                               Layout::kNchw);

  KILN_ASSIGN_OR_RETURN(const WindowAxes axes, ReadWindow(layer));
  const bool rounds_up = parameters.Text("round_mode", "CEIL") == "CEIL" && parameters.Flag("ceil_mode", true);
  const bool is_padded = axes[0].pad_before > 0 || axes[1].pad_before > 0;
  Shape overhangs;
  for (size_t i = 0; rounds_up && i < axes.size(); ++i) {
    const int64_t size = layer.shape()[2 + i];
    overhangs.push_back(CeilModeOverhang(axes[i], size));
    if (!is_padded && overhangs[i] == 0 && (size - axes[i].size) % axes[i].stride != 0)
      return Invalid("in Caffe its last window lies wholly outside a map of %s", ToString(layer.shape()));
  }
  return Pooled(layer.builder, layer.bottoms[0], is_mean ? Pool2D::Kind::kMean : Pool2D::Kind::kMax, axes, is_mean,
                overhangs);
}

// x * (k + alpha * the mean of the squares around it) ^ -beta
Built Lrn(const CaffeLayer& layer) {
  const Message& parameters = layer.parameters;
  const int64_t size = parameters.Int("local_size", 5);
  if (size < 1 || size % 2 == 0) return Invalid("local_size must be odd");
  const bool is_across = parameters.Text("norm_region", "ACROSS_CHANNELS") == "ACROSS_CHANNELS";
  const WindowAxis around{size, 1, 1, size / 2, size / 2};
  KILN_ASSIGN_OR_RETURN(Value* squares, is_across ? layer.input() : layer.input() * layer.input());
  const Expr mean(layer.builder, is_across
                                     ? MeanSquareOfChannels(layer.builder, layer.bottoms[0], size)
                                     : Pooled(layer.builder, squares, Pool2D::Kind::kMean, {around, around}, true));
  return layer.input() * Pow(mean * parameters.Real("alpha", 1) + (is_across ? parameters.Real("k", 1) : 1),
                             -parameters.Real("beta", 0.75));
}

Ints AxesFrom(const CaffeLayer& layer, int64_t first) {
  Ints axes;
  for (int64_t axis = first; axis < layer.rank(); ++axis) axes.push_back(axis);
  return axes;
}

// Caffe stores the mean and variance as running sums, to be divided by the third blob. Scaling and shifting are a layer
// of their own.
Built BatchNorm(const CaffeLayer& layer) {
  const Expr x = layer.input();
  const double epsilon = layer.parameters.Real("eps", 1e-5);
  if (!layer.is_in_training && !layer.parameters.Flag("use_global_stats", true)) {
    Reduce mean{Reduce::Kind::kMean, AxesFrom(layer, 2)};
    mean.axes.insert(mean.axes.begin(), 0);
    const Expr centred = x - x.Then(mean);
    return centred / ((centred * centred).Then(mean) + epsilon).Then(Unary::Kind::kSqrt);
  }
  const Expr weight = layer.Weights(2, {}), factor = Where(Equal(weight, 0), 0, 1 / weight);
  const Expr deviation = (layer.Weights(1, layer.PerChannel()) * factor + epsilon).Then(Unary::Kind::kSqrt);
  return (x - layer.Weights(0, layer.PerChannel()) * factor) * (1 / deviation);
}

Built Mvn(const CaffeLayer& layer) {
  const Reduce mean{Reduce::Kind::kMean, AxesFrom(layer, layer.parameters.Flag("across_channels") ? 1 : 2)};
  Expr centred = layer.input() - layer.input().Then(mean);
  if (!layer.parameters.Flag("normalize_variance", true)) return centred;
  return centred / ((centred * centred).Then(mean).Then(Unary::Kind::kSqrt) + layer.parameters.Real("eps", 1e-9));
}

Built NormalizeLayer(const CaffeLayer& layer) {
  const Reduce sum{Reduce::Kind::kSum, layer.parameters.Flag("across_spatial", true) ? AxesFrom(layer, 1) : Ints{1}};
  const Expr x = layer.input(),
             norm = ((x * x).Then(sum) + layer.parameters.Real("eps", 1e-10)).Then(Unary::Kind::kSqrt);
  return x / norm * layer.Weights(0, layer.PerChannel());
}

}  // namespace

LayerRows WeightAndWindowLayers() {
  return {
      {"BatchNorm", BatchNorm, "batch_norm_param"},
      {"Convolution", Convolution<false>, "convolution_param", "Up to three spatial axes, and one bottom."},
      {"Deconvolution", Convolution<true>, "convolution_param", "Up to three spatial axes, and one bottom."},
      {"DepthwiseConvolution", Convolution<false>, "convolution_param"},
      {"InnerProduct", InnerProduct, "inner_product_param"},
      {"LRN", Lrn, "lrn_param"},
      {"MVN", Mvn, "mvn_param"},
      {"Normalize", NormalizeLayer, "norm_param"},
      {"Pooling", Pooling, "pooling_param", "No mask. `round_mode` and `ceil_mode` need the .prototxt."},
  };
}

}  // namespace kiln::caffe_import

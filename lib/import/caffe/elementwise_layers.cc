// Activations, and arithmetic between blobs.
#include <cfloat>
#include <cmath>

#include "import/caffe/layer.h"
#include "kiln/base/text.h"

namespace kiln::caffe_import {
namespace {

template <Unary::Kind kKind>
Built Function(const CaffeLayer& layer) {
  return layer.input().Then(kKind);
}

Built Dropout(const CaffeLayer& layer) { return layer.input(); }

Built Relu(const CaffeLayer& layer) {
  const auto slope = static_cast<float>(layer.parameters.Real("negative_slope", 0));
  if (slope == 0) return layer.input().Then(Clamp{Range::Relu()});
  return layer.builder.Arithmetic(Binary::Kind::kPRelu, layer.input(), layer.builder.Scalar(slope));
}

Built Relu6(const CaffeLayer& layer) { return layer.input().Then(Clamp{{0, 6}}); }

Built PRelu(const CaffeLayer& layer) {
  return layer.builder.Arithmetic(Binary::Kind::kPRelu, layer.input(), layer.Weights(0, layer.PerChannel()));
}

Built EluLayer(const CaffeLayer& layer) {
  return Elu(layer.builder, layer.input(), static_cast<float>(layer.parameters.Real("alpha", 1)));
}

Built Clip(const CaffeLayer& layer) {
  return layer.input().Then(Clamp{{static_cast<float>(layer.parameters.Real("min", -FLT_MAX)),
                                   static_cast<float>(layer.parameters.Real("max", FLT_MAX))}});
}

Built Swish(const CaffeLayer& layer) {
  return layer.input() * (layer.input() * layer.parameters.Real("beta", 1)).Then(Unary::Kind::kSigmoid);
}

Built Threshold(const CaffeLayer& layer) {
  return (layer.parameters.Real("threshold", 0) < layer.input()).As(DType::kFloat32);
}

Expr ScaledAndShifted(const CaffeLayer& layer) {
  return layer.input() * layer.parameters.Real("scale", 1) + layer.parameters.Real("shift", 0);
}

// A base of -1 stands for e.
double LogOfBase(const CaffeLayer& layer) {
  const double base = layer.parameters.Real("base", -1);
  return base == -1 ? 1 : std::log(base);
}

Built Power(const CaffeLayer& layer) { return Pow(ScaledAndShifted(layer), layer.parameters.Real("power", 1)); }
Built Exp(const CaffeLayer& layer) { return (ScaledAndShifted(layer) * LogOfBase(layer)).Then(Unary::Kind::kExp); }
Built Log(const CaffeLayer& layer) { return ScaledAndShifted(layer).Then(Unary::Kind::kLog) / LogOfBase(layer); }

Built SoftmaxLayer(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const int64_t axis, layer.Axis(1));
  return layer.input().Then(Softmax{axis});
}

Built Eltwise(const CaffeLayer& layer) {
  const std::string operation = layer.parameters.Text("operation", "SUM");
  if (operation != "SUM" && operation != "PROD" && operation != "MAX")
    return Invalid("operation %s is unknown", Quoted(operation));
  std::vector<double> factors = layer.parameters.Numbers<double>("coeff");
  if (factors.empty() || operation != "SUM") factors.assign(layer.bottoms.size(), 1);
  if (factors.size() != layer.bottoms.size()) return Invalid("it needs one coeff for each bottom");
  Expr result = layer.input() * factors[0];
  for (size_t i = 1; i < factors.size(); ++i) {
    if (layer.bottoms[i]->shape() != layer.shape())
      return Invalid("its bottoms are %s and %s", ToString(layer.shape()), ToString(layer.bottoms[i]->shape()));
    const Expr term = layer.input(i) * factors[i];
    result = operation == "SUM" ? result + term : operation == "PROD" ? result * term : Max(result, term);
  }
  return result;
}

// The second bottom, or else the first blob of weights, lines up with the first bottom from `axis` on. So does a bias.
template <bool kScales>
Built ScaleOrBias(const CaffeLayer& layer) {
  KILN_ASSIGN_OR_RETURN(const int64_t axis, layer.Axis(1));
  const bool is_given = layer.bottoms.size() == 2;
  const int64_t stated = layer.parameters.Int("num_axes", 1);
  const int64_t count = is_given ? layer.bottoms[1]->type().rank() : stated == -1 ? layer.rank() - axis : stated;
  if (count < 0 || axis + count > layer.rank())
    return Invalid("%d axes from axis %d do not fit %s", count, axis, ToString(layer.shape()));
  Shape shape(layer.shape().size(), 1);
  std::copy_n(layer.shape().begin() + axis, count, shape.begin() + axis);
  const Expr operand = is_given ? layer.input(1).Reshaped(shape) : layer.Weights(0, shape);
  if (!kScales) return layer.input() + operand;
  const Expr scaled = layer.input() * operand;
  return layer.parameters.Flag("bias_term") ? scaled + layer.Weights(is_given ? 0 : 1, shape) : scaled;
}

Built Axpy(const CaffeLayer& layer) { return layer.input(0) * layer.input(1) + layer.input(2); }

}  // namespace

LayerRows ElementwiseLayers() {
  return {
      {"AbsVal", Function<Unary::Kind::kAbs>},
      {"Axpy", Axpy, {}, {}, 3},
      {"BNLL", Function<Unary::Kind::kSoftplus>},
      {"Bias", ScaleOrBias<false>, "bias_param", {}, 2},
      {"Clip", Clip, "clip_param"},
      {"Dropout", Dropout, "dropout_param"},
      {"ELU", EluLayer, "elu_param"},
      {"Eltwise", Eltwise, "eltwise_param", {}, kAnyBottoms},
      {"Exp", Exp, "exp_param"},
      {"Log", Log, "log_param"},
      {"PReLU", PRelu, "prelu_param"},
      {"Power", Power, "power_param"},
      {"ReLU", Relu, "relu_param"},
      {"ReLU6", Relu6},
      {"Scale", ScaleOrBias<true>, "scale_param", {}, 2},
      {"Sigmoid", Function<Unary::Kind::kSigmoid>, "sigmoid_param"},
      {"Softmax", SoftmaxLayer, "softmax_param"},
      {"Swish", Swish, "swish_param"},
      {"TanH", Function<Unary::Kind::kTanh>, "tanh_param"},
      {"Threshold", Threshold, "threshold_param"},
  };
}

}  // namespace kiln::caffe_import

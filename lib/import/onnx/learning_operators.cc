// What scikit-learn's converter writes around linear models and perceptrons: the domain ai.onnx.ml.
#include <cmath>

#include "import/expression.h"
#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

std::vector<float> Floats(OnnxNode& node, const std::string& name) {
  return node.Take<std::vector<float>>(name).value_or(std::vector<float>());
}

Expr Features(const OnnxNode& node, ModelBuilder& builder) { return Expr(builder, node.input()).As(DType::kFloat32); }

Built Scaler(OnnxNode& node, ModelBuilder& builder) {
  const Expr offset(builder, builder.Constant(Vector(Floats(node, "offset"))));
  return (Features(node, builder) - offset) * Expr(builder, builder.Constant(Vector(Floats(node, "scale"))));
}

Built Normalizer(OnnxNode& node, ModelBuilder& builder) {
  const std::string norm = node.String("norm", "MAX");
  if (norm == "L1" || norm == "L2")
    return BuildOperator(builder, "LpNormalization", {Features(node, builder)}, {{"p", int64_t{norm == "L1" ? 1 : 2}}});
  if (norm != "MAX") return Invalid("norm %s is unknown", Quoted(norm));
  KILN_ASSIGN_OR_RETURN(Value* features, Features(node, builder));
  const Expr largest(builder, builder.ReduceAxes(Reduce::Kind::kMax, features, {-1}, true));
  return Expr(builder, features) / Where(Equal(largest, 0), 1, largest);
}

Built Binarizer(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* input, node.input());
  return (node.Float("threshold", 0) < Features(node, builder)).As(RealType(input));
}

Built Imputer(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  const float missing = node.Float("replaced_value_float", 0);
  const Expr missing_integer(builder, builder.Integer(node.Int("replaced_value_int64", 0)));
  const Tensor floats = Vector(Floats(node, "imputed_value_floats")),
               integers = Vector(node.List("imputed_value_int64s"));
  const Expr x(builder, input),
      fill = Expr(builder, builder.Constant(IsFloat(input) ? floats : integers)).As(RealType(input));
  if (IsFloat(input) && std::isnan(missing)) return Where(Equal(x, x), x, fill);
  return Where(Equal(x, IsFloat(input) ? missing : missing_integer.As(RealType(input))), fill, x);
}

// [samples, rows], before any post_transform.
Built LinearScores(OnnxNode& node, ModelBuilder& builder, int64_t rows) {
  const std::vector<float> coefficients = Floats(node, "coefficients"), intercepts = Floats(node, "intercepts");
  KILN_ASSIGN_OR_RETURN(Value* weights, builder.ReshapeTo(builder.Constant(Vector(coefficients)), {rows, -1}));
  return BuildOperator(builder, "Gemm",
                       {Features(node, builder).Reshaped({-1, weights->shape()[1]}), weights,
                        intercepts.empty() ? nullptr : builder.Constant(Vector(intercepts))},
                       {{"transB", int64_t{1}}});
}

Built PostTransformed(OnnxNode& node, const Expr& scores) {
  const std::string transform = node.String("post_transform", "NONE");
  if (transform == "LOGISTIC") return scores.Then(Unary::Kind::kSigmoid);
  if (transform == "SOFTMAX") return scores.Then(Softmax{1});
  return transform == "NONE" ? Built(scores) : Unsupported("post_transform %s is not supported", Quoted(transform));
}

Built LinearRegressor(OnnxNode& node, ModelBuilder& builder) {
  const int64_t targets = node.Int("targets", 1);
  if (targets < 1) return Invalid("it must have a target");
  return PostTransformed(node, {builder, LinearScores(node, builder, targets)});
}

Built LinearClassifier(OnnxNode& node, ModelBuilder& builder) {
  node.Ignore("multi_class");  // It says how the model was trained.
  const Ints numbers = node.List("classlabels_ints");
  const auto texts = node.Take<std::vector<std::string>>("classlabels_strings");
  Value* labels = texts && !texts->empty() ? NumberedLabels(builder, *texts) : builder.Constant(Vector(numbers));
  const Expr scores(builder, LinearScores(node, builder, labels->shape()[0]));
  KILN_RETURN_IF_ERROR(node.SetOutput(1, PostTransformed(node, scores)));
  return Expr(builder, labels).At(scores.Then(TopIndices{1}).Reshaped({-1}));
}

Built ArrayFeatureExtractor(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* data, node.input());
  const Shape shape = WithRank(data->shape(), 2);
  return Expr(builder, data).Reshaped(shape).At(builder.ReshapeTo(node.input(1), {-1}), std::ssize(shape) - 1);
}

Built FeatureVectorizer(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Values parts, node.inputs());
  const Ints widths = node.List("inputdimensions");
  if (widths.size() != parts.size()) return Invalid("inputdimensions does not fit %d inputs", parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(
        parts[i], Expr(builder, parts[i]).As(DType::kFloat32).Reshaped({WithRank(parts[i]->shape(), 2)[0], widths[i]}));
  }
  return builder.Add(Concat{1}, parts);
}

Built OneHotEncoder(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, builder.Cast(node.input(), DType::kInt64));
  const Ints known = node.List("cats_int64s");
  const Expr column(builder, Stack(builder, {input}, input->type().rank()));
  const Expr hits = Equal(column, {builder, builder.Constant(Vector(known))});
  if (node.Flag("zeros", true)) return hits.As(DType::kFloat32);
  // A value of no category must fail the run, as a bad index does.
  const Expr is_known = hits.Then(Reduce{Reduce::Kind::kMax, {input->type().rank()}}).As(DType::kInt64);
  return hits.As(DType::kFloat32) * Expr(builder, builder.Constant(Vector<float>({1}))).At(1 - is_known);
}

Built ZipMap(OnnxNode& node, ModelBuilder& builder) {
  node.Ignore("classlabels_int64s");
  node.Ignore("classlabels_strings");
  builder.Note("the model gives a dictionary of probabilities, which becomes a tensor in the order of its classes");
  return node.input();
}

}  // namespace

OperatorTable LearningOperators() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", ArrayFeatureExtractor},
      {"ai.onnx.ml.Binarizer", Binarizer},
      {"ai.onnx.ml.FeatureVectorizer", FeatureVectorizer},
      {"ai.onnx.ml.Imputer", Imputer},
      {"ai.onnx.ml.LinearClassifier", LinearClassifier,
       "A row of coefficients for each class. No PROBIT or SOFTMAX_ZERO."},
      {"ai.onnx.ml.LinearRegressor", LinearRegressor, "No PROBIT or SOFTMAX_ZERO."},
      {"ai.onnx.ml.Normalizer", Normalizer},
      {"ai.onnx.ml.OneHotEncoder", OneHotEncoder, "Integer categories."},
      {"ai.onnx.ml.Scaler", Scaler},
      {"ai.onnx.ml.ZipMap", ZipMap, "It gives the tensor, not a dictionary."},
  };
}

}  // namespace kiln::onnx_import

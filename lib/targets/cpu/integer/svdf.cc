// TFLite's integer SVDF (a rank-factored filter over time), recognised in the ops that the importer decomposed it into.
#include "kernels/definitions/fixed_point_svdf.h"
#include "targets/cpu/integer/filters.h"
#include "targets/cpu/integer/multipliers.h"
#include "targets/cpu/integer/recurrent.h"

namespace kiln::cpu {
namespace {

// Operands: the input [B, I], feature weights [F, I], time weights [1, F, M], a bias [1, U, 1] and the state [B, F, M].
// Results: the output [B, U, 1] and the next state.
struct IntegerSvdf {
  static constexpr OpInfo kInfo = {.name = "cpu.integer_svdf", .inputs = 5, .sees_stored_values = true};
  TensorType output;
  static constexpr auto Fields() { return std::tuple{Field{"output", &IntegerSvdf::output}}; }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const {
    const TensorType &input = inputs[0], &features = inputs[1], &times = inputs[2], &bias = inputs[3],
                     &state = inputs[4];
    const bool has_types = IsStoredAs(input, DType::kUInt8) && IsSignedMatrix(features) && features.has_one_scale() &&
                           (IsStoredAs(times, DType::kInt8) || IsStoredAs(times, DType::kInt16)) &&
                           IsSymmetric(times) && bias.dtype == DType::kInt32 && IsStoredAs(output, DType::kUInt8) &&
                           (IsStoredAs(state, DType::kUInt8) || IsStoredAs(state, DType::kInt16));
    if (!has_types || state.rank() != 3 || bias.rank() != 3 || state.element_count() * bias.element_count() == 0)
      return Invalid("its operands are not stored as an integer SVDF's are");
    const int64_t batch = state.shape[0], filters = state.shape[1], units = bias.element_count();
    if (input.shape != Shape{batch, features.shape[1]} || features.shape[0] != filters || filters % units != 0 ||
        times.shape != Shape{1, filters, state.shape[2]} || output.shape != Shape{batch, units, 1}) {
      return Invalid("its operands' shapes do not agree");
    }
    return std::vector{output, state};
  }
  Status Evaluate(Tensors inputs, std::span<Tensor> results) const {
    const Shape& shape = inputs[4].shape();
    const Tensor no_bias(TensorType{.shape = {shape[1]}});
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> newest,
                          Op(Dense{}).Evaluate(std::array{inputs[0], inputs[1], no_bias},
                                               std::array{inputs[4].type().WithShape({shape[0], shape[1]})}));
    WriteStrided(ReadStrided(inputs[4], {shape[0], shape[1], shape[2] - 1}, Strides(shape), 1), results[1],
                 Strides(shape), 0);
    WriteStrided(newest[0], results[1], Permute(Strides(shape), {0, 1}), shape[2] - 1);
    const Tensor state = Dequantize(results[1]), times = Dequantize(inputs[2]);
    Tensor sums = ReadStrided(CastTo(Dequantize(inputs[3]), DType::kFloat32), output.shape, {0, 1, 0});
    for (int64_t i = 0; i < state.size(); ++i)
      sums.mutable_values<float>()[i / (state.size() / sums.size())] +=
          state.values<float>()[i] * times.values<float>()[i % times.size()];
    results[0] = Quantize(sums, output);
    return OkStatus();
  }
  int64_t Macs(Types inputs, const TensorType&) const {
    return inputs[0].shape[0] * (inputs[1].element_count() + inputs[2].element_count());
  }
};

// sum(concat(slice(state), dense(x)) * time weights) + bias, where the bias may be missing.
Match RecognizeIntegerSvdf(Node& root, Rewriter& rewriter) {
  if (root.results().size() != 1 || !IsBytes(root.result()->type())) return NoMatch("it gives no bytes");
  const NodeRef<Binary> add(root);
  const bool has_bias = add && add->kind == Binary::Kind::kAdd && add->clamp.is_everything();
  const NodeRef<Reduce> sum = has_bias ? FusibleProducer<Reduce>(root.input()) : NodeRef<Reduce>(root);
  if (!sum || sum->kind != Reduce::Kind::kSum || sum->axes != std::vector<int64_t>{2})
    return NoMatch("not a sum of rows");
  const NodeRef<Binary> product = FusibleProducer<Binary>(SkipReshape(sum.input()));
  const NodeRef<Concat> next = product ? Producer<Concat>(product.input()) : NodeRef<Concat>();
  if (!next || product->kind != Binary::Kind::kMul || !product->clamp.is_everything() || next->axis != 2 ||
      next.node().inputs().size() != 2 || next.result()->shape().size() != 3 ||
      !ShareOneEncoding(next.node().input_types())) {
    return NoMatch("not a weighted memory");
  }
  const NodeRef<Slice> older = Producer<Slice>(next.input(0));
  const NodeRef<Dense> newest = Producer<Dense>(SkipReshape(next.input(1)));
  const TensorType& state = next.result()->type();
  if (!older || !newest || older.input()->type() != state || next.input(1)->shape()[2] != 1 ||
      !IsBytes(newest.input()->type()) || *older != Slice{{0, 0, 1}, {1, 1, 1}, older->shape} ||
      !newest->clamp.is_everything() || !HasConstantWeights(newest) ||
      std::ranges::any_of(newest.bias()->constant()->bytes(), std::identity())) {
    return NoMatch("the state is not a shift register fed by a dense layer");
  }
  const Shape bias_shape = {1, root.result()->shape()[1], 1};
  const std::vector<TensorType> types = {AsUnsigned(newest.input()->type()), newest.weights()->type(),
                                         product.input(1)->type(),
                                         has_bias ? root.input(1)->type() : TensorType{DType::kInt32, bias_shape},
                                         IsBytes(state) ? AsUnsigned(state) : state};
  const IntegerSvdf svdf{AsUnsigned(root.result()->type())};
  if (!svdf.InferTypes(types).ok()) return NoMatch("its weights or state are of other types");

  Value* const memory = next.result();
  const size_t concat = next.node().id();
  KILN_ASSIGN_OR_RETURN(
      Value* output, rewriter.Add(svdf, {rewriter.StoreAs(newest.input(), types[0]), newest.weights(), product.input(1),
                                         has_bias ? root.input(1) : rewriter.Constant(Tensor(types[3])),
                                         rewriter.StoreAs(older.input(), types[4])}));
  KILN_RETURN_IF_ERROR(rewriter.Replace(root, output));
  if (rewriter.graph().node(concat) == nullptr) return OkStatus();
  return rewriter.Replace(memory->producer(), output->producer().result(1));
}

StatusOr<Layer> SvdfLayer(NodeRef<IntegerSvdf> svdf, kernels::CoreKind core) {
  const TensorType &input = svdf.input()->type(), &state = svdf.input(4)->type();
  const Tensor& times = *svdf.input(2)->constant();
  const int64_t filters = state.shape[1];
  KILN_ASSIGN_OR_RETURN(Tensor features, Filters(*svdf.input(1)->constant(), Tensor(TensorType{.shape = {filters}}),
                                                 input, ScaleOf(state))
                                             .PackTiles(TraitsOf(core).lone_tile));
  const kernels::FixedPointSvdf kernel{
      .features = MatrixOf(svdf.input(1), core),
      .batch = Narrow(state.shape[0]),
      .memory = Narrow(state.shape[2]),
      .rank = Narrow(filters / svdf->output.shape[1]),
      .element = ElementOf(state),
      .state_range = RangeOf(state),
      .multiplier = ToMultiplier(ScaleOf(state) * ScaleOf(times.type()) / ScaleOf(svdf->output)),
      .range = RangeOf(svdf->output)};
  return LayerOf(kernel,
                 {svdf.input(), std::move(features), CastTo(times, DType::kInt16), svdf.input(3), svdf.input(4)});
}

}  // namespace

Pattern SvdfPattern() { return RecognizeIntegerSvdf; }

Converters SvdfConverters(kernels::CoreKind core) { return {WithConstants<IntegerSvdf>(3, SvdfLayer, core)}; }

}  // namespace kiln::cpu

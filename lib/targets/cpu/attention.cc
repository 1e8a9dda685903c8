// Scaled dot-product attention as one step, which reads its operands through strides, so that no transpose is copied.
#include "kernels/definitions/attention.h"

#include <algorithm>
#include <cmath>

#include "targets/cpu/fusion.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {
namespace {

// Operands: the tensors behind the views of the query, key, value and, if it has a shape, the mask. Each view is
// [samples, heads, rows, columns], as for the kernel.
struct Attention {
  static constexpr OpInfo kInfo = {.name = "cpu.attention", .inputs = OpInfo::kOneOrMore};
  StridedView query, key, value, mask;
  float scale = 1;
  bool zeroes_nan = false, interleaves_heads = false;
  static constexpr auto Fields() {
    return std::tuple{Field{"query", &Attention::query},
                      Field{"key", &Attention::key},
                      Field{"value", &Attention::value},
                      Field{"mask", &Attention::mask},
                      Field{"scale", &Attention::scale},
                      Field{"zeroes_nan", &Attention::zeroes_nan},
                      Field{"interleaves_heads", &Attention::interleaves_heads}};
  }

  bool has_mask() const { return !mask.shape.empty(); }
  Shape Matrices(int64_t rows, int64_t columns) const { return {query.shape[0], query.shape[1], rows, columns}; }
  Shape Scores() const { return Matrices(query.shape[2], key.shape[3]); }

  StatusOr<TensorType> InferType(Types inputs) const {
    const std::array views = {&query, &key, &value, &mask};
    if (inputs.size() != (has_mask() ? 4 : 3)) return Invalid("it has %d operands", inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (views[i]->shape.size() != 4 || inputs[i].dtype != DType::kFloat32)
        return Invalid("it takes 4 axes of floats");
      KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, views[i]->shape}));
      KILN_RETURN_IF_ERROR(views[i]->Validate(inputs[i]));
    }
    if (key.shape != Matrices(query.shape[3], key.shape[3]) || value.shape != Matrices(key.shape[3], value.shape[3]) ||
        (has_mask() && mask.shape != Scores())) {
      return Invalid("its query, key, value and mask do not fit");
    }
    KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, Scores()}));
    const Shape result = Matrices(query.shape[2], value.shape[3]);
    return TensorType{.shape = interleaves_heads ? Permute(result, {0, 2, 1, 3}) : result};
  }

  void Evaluate(Tensors inputs, Tensor& result) const {
    const auto product = [&](const Tensor& a, const Tensor& b) {
      const auto stack = [](const Tensor& x) {
        return x.ViewAs({.shape = {x.shape()[0] * x.shape()[1], x.shape()[2], x.shape()[3]}});
      };
      const TensorType type{.shape = Matrices(a.shape()[2], b.shape()[3])};
      Tensor stacked = stack(Tensor(type));
      MatMul{}.Evaluate(std::array{stack(a), stack(b)}, stacked);
      return stacked.ViewAs(type);
    };
    Tensor scores = product(query.Read(inputs[0]), key.Read(inputs[1]));
    const Tensor masks = has_mask() ? mask.Read(inputs[3]) : Tensor(scores.type());
    std::ranges::transform(scores.values<float>(), masks.values<float>(), scores.mutable_values<float>().begin(),
                           [&](float score, float bias) { return score * scale + bias; });
    Tensor weights(scores.type());
    Softmax{3}.Evaluate({&scores, 1}, weights);
    for (float& weight : weights.mutable_values<float>()) weight = zeroes_nan && std::isnan(weight) ? 0 : weight;
    result = product(weights, value.Read(inputs[2]));
    if (interleaves_heads) result = Transposed(result, {0, 2, 1, 3});
  }

  int64_t Macs(Types /*inputs*/, const TensorType& /*result*/) const {
    return ElementCount(Scores()) * (query.shape[3] + value.shape[3]);
  }
};

bool HoldsFloat32(const Value* value) { return value->type().dtype == DType::kFloat32; }

// The operand of a chain of reshapes, as far back as each has a single use.
Value* SkipReshapes(Value* value) {
  while (const NodeRef<Reshape> reshape = FusibleProducer<Reshape>(value)) {
    if (!HoldsFloat32(reshape.input())) break;
    value = reshape.input();
  }
  return value;
}

// If `value` is x * c or x / c with a scalar constant c, replaces it with x and folds c into `scale`.
bool AbsorbFactor(Value*& value, float& scale) {
  const NodeRef<Binary> binary = FusibleProducer<Binary>(value);
  if (!binary || !binary->clamp.is_everything() ||
      (binary->kind != Binary::Kind::kMul && binary->kind != Binary::Kind::kDiv))
    return false;
  const size_t side = binary->kind == Binary::Kind::kMul && binary.input(0)->constant() != nullptr ? 0 : 1;
  const Tensor* constant = binary.input(side)->constant();
  if (constant == nullptr || constant->size() != 1 || !HoldsFloat32(binary.input(0)) || !HoldsFloat32(binary.input(1)))
    return false;
  const float number = constant->values<float>()[0];
  const float product = binary->kind == Binary::Kind::kMul ? scale * number : scale / number;
  if (!std::isnormal(product)) return false;
  scale = product;
  value = binary.input(1 - side);
  return true;
}

// Matches where(x != x, 0, x), by which PyTorch's exports give a fully masked row weights of zero. Returns x, or null.
Value* BeforeZeroingNan(Value* value) {
  const NodeRef<Select> select = FusibleProducer<Select>(value);
  const NodeRef<Compare> equal = select ? FusibleProducer<Compare>(select.input(0)) : NodeRef<Compare>();
  if (!equal || equal.input(0) != equal.input(1) || equal.input(0)->uses().size() != 3) return nullptr;
  if (equal->kind != Compare::Kind::kEqual && equal->kind != Compare::Kind::kNotEqual) return nullptr;
  const size_t kept = equal->kind == Compare::Kind::kEqual ? 1 : 2;
  const Tensor* other = select.input(3 - kept)->constant();
  const bool is_zero =
      other != nullptr && other->size() == 1 && HoldsFloat32(select.input(3 - kept)) && other->values<float>()[0] == 0;
  return is_zero && select.input(kept) == equal.input(0) ? equal.input(0) : nullptr;
}

// The earliest source of which `stack` is a strided view of `shape` that the kernel can read.
std::optional<ViewedValue> AsHeads(Value* stack, const Shape& shape, bool needs_adjacent_columns) {
  if (ElementCount(shape) != stack->type().element_count()) return std::nullopt;
  ViewedValue best{stack, StridedView::Whole(shape)};
  for (const ViewedValue& viewed : ViewsOf(stack, shape)) {
    if (std::ranges::min(viewed.view.strides) >= 0 &&
        (!needs_adjacent_columns || viewed.view.strides[3] == 1 || shape[3] == 1))
      best = viewed;
  }
  return best;
}

// The operands of `product` become the op's query and key, and scalar factors on them go into its scale.
bool AbsorbQueryAndKey(NodeRef<MatMul> product, const Shape& scores, Attention& op, std::vector<Value*>& operands) {
  const int64_t depth = product.input(0)->shape()[2];
  for (const size_t side : {0, 1}) {
    Value* stack = product.input(side);
    if (Value* inner = SkipReshapes(stack); AbsorbFactor(inner, op.scale)) stack = inner;
    const Shape shape = {scores[0], scores[1], side == 0 ? scores[2] : depth, side == 0 ? depth : scores[3]};
    const std::optional<ViewedValue> heads = HoldsFloat32(stack) ? AsHeads(stack, shape, side == 0) : std::nullopt;
    if (!heads) return false;
    operands[side] = heads->source;
    (side == 0 ? op.query : op.key) = heads->view;
  }
  return true;
}

// matmul(softmax(matmul(q, k) * scale + mask), v) => attention(q, k, v, mask), with any reshapes in between.
Match RecognizeAttention(NodeRef<MatMul> last, Rewriter& rewriter) {
  Attention op;
  Value* value = SkipReshapes(last.input(0));
  if (Value* before = BeforeZeroingNan(value)) std::tie(value, op.zeroes_nan) = std::pair(before, true);
  const NodeRef<Softmax> softmax = op.zeroes_nan ? Producer<Softmax>(value) : FusibleProducer<Softmax>(value);
  const Shape& stack = last.input(0)->shape();
  if (!softmax || !HoldsFloat32(softmax.input()) || !HoldsFloat32(softmax.result()) || !HoldsFloat32(last.input(1)) ||
      !HoldsFloat32(last.result()) || SplitAtAxis(value->shape(), softmax->axis).inner != 1 ||
      value->shape()[softmax->axis] != stack[2]) {
    return NoMatch("its first operand is not a softmax of float rows");
  }

  Shape scores = WithRank(value->shape(), 4);
  const auto are_scores = [&](const Shape& shape) {
    return shape.size() == 4 && shape[2] == stack[1] && shape[3] == stack[2];
  };
  if (!are_scores(scores)) scores = WithRank(stack, 4);
  const auto find_product = [&](Value* from) {
    for (from = SkipReshapes(from); AbsorbFactor(from, op.scale);) from = SkipReshapes(from);
    return FusibleProducer<MatMul>(from);
  };
  std::vector<Value*> operands(3);
  value = SkipReshapes(softmax.input());
  NodeRef<MatMul> first = find_product(value);
  const NodeRef<Binary> sum = FusibleProducer<Binary>(value);
  if (!first && sum && sum->kind == Binary::Kind::kAdd && sum->clamp.is_everything() &&
      are_scores(WithRank(value->shape(), 4))) {
    scores = WithRank(value->shape(), 4);
    for (size_t side = 0; side < 2 && !first; ++side) {
      Value* mask = sum.input(1 - side);
      op.scale = 1;
      if (sum.input(side)->shape() == value->shape() && mask->shape().back() == stack[2] && HoldsFloat32(mask))
        first = find_product(sum.input(side));
      if (!first) continue;
      op.mask = {scores, BroadcastStrides(WithRank(mask->shape(), 4))};
      operands.push_back(mask);
    }
  }
  if (!first || first.result()->shape() != stack || first.input(0)->shape()[2] == 0)
    return NoMatch("the scores are not a product");
  const std::optional<ViewedValue> values =
      AsHeads(last.input(1), {scores[0], scores[1], scores[3], last.input(1)->shape()[2]}, false);
  if (!values || !AbsorbQueryAndKey(first, scores, op, operands)) return NoMatch("an operand is shared by the heads");
  operands[2] = values->source;
  op.value = values->view;
  return rewriter.Replace(last, rewriter.Add(Reshape{last.result()->shape()}, {rewriter.Rebuild(last, op, operands)}));
}

// transpose(attention) => attention with its heads interleaved, which is the order that the output projection reads.
Match InterleaveHeads(NodeRef<Transpose> transpose, Rewriter& rewriter) {
  const NodeRef<Attention> attention = FusibleProducer<Attention>(SkipReshapes(transpose.input()));
  if (!attention || attention->interleaves_heads || !HoldsFloat32(transpose.result()))
    return NoMatch("not the result of attention");
  const Shape& shape = attention.result()->shape();
  const Shape interleaved = Permute(shape, {0, 2, 1, 3});
  const Shape strides = Permute(Strides(shape), {0, 2, 1, 3});
  const auto interleaves = [&](const ViewedValue& viewed) {
    for (size_t axis = 0; axis < 4; ++axis) {
      if (interleaved[axis] > 1 && viewed.view.strides[axis] != strides[axis]) return false;
    }
    return true;
  };
  if (std::ranges::none_of(ViewsOf(transpose.result(), interleaved), interleaves))
    return NoMatch("it moves other axes");
  Attention op = *attention;
  op.interleaves_heads = true;
  return rewriter.Replace(transpose, rewriter.Add(Reshape{transpose.result()->shape()},
                                                  {rewriter.Rebuild(attention, op, attention.node().inputs())}));
}

StatusOr<Layer> ConvertAttention(NodeRef<Attention> op) {
  const auto strides = [](const StridedView& view) {
    if (view.shape.empty()) return kernels::HeadStrides{};
    const Shape& steps = view.strides;
    return kernels::HeadStrides{Narrow(view.first), Narrow(steps[0]), Narrow(steps[1]), Narrow(steps[2]),
                                Narrow(view.shape[3] == 1 ? 1 : steps[3])};
  };
  const Shape& query = op->query.shape;
  return LayerOf(kernels::Attention{Narrow(query[0]), Narrow(query[1]), Narrow(query[2]), Narrow(op->key.shape[3]),
                                    Narrow(query[3]), Narrow(op->value.shape[3]), strides(op->query), strides(op->key),
                                    strides(op->value), strides(op->mask), op->scale, op->has_mask(), op->zeroes_nan,
                                    op->interleaves_heads},
                 InputsOf(op));
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Attention>{.convert = ConvertAttention});

}  // namespace

Pass FuseAttention() {
  return RewritePass("cpu-fuse-attention", {RecognizeAttention, InterleaveHeads},
                     [](const Node& node) { return node.device.empty() || node.device == kCpu.name; });
}

}  // namespace kiln::cpu

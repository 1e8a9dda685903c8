// Scaled dot-product attention, decomposed as exporters write it, so that a target can fuse it into one step.
#include <cmath>

#include "import/onnx/values.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

// [samples, heads, tokens, channels], from that or from [samples, tokens, heads * channels].
Built WithHeads(ModelBuilder& builder, const Built& input, int64_t heads) {
  KILN_ASSIGN_OR_RETURN(Value* value, input);
  const Shape& shape = value->shape();
  if (RealType(value) != DType::kFloat32) return Unsupported("it takes float32 or float16");
  if (shape.size() == 4) return value;
  if (shape.size() != 3 || heads < 1 || shape[2] % heads != 0)
    return Invalid("shape %s cannot be split into %d heads", ToString(shape), heads);
  return builder.Transposed(builder.ReshapeTo(value, {shape[0], shape[1], heads, shape[2] / heads}), {0, 2, 1, 3});
}

// Grouped-query attention: several of the query's heads may share one of the key's or value's.
Built SharedAmong(ModelBuilder& builder, const Built& input, int64_t heads) {
  KILN_ASSIGN_OR_RETURN(Value* value, input);
  const int64_t own = value->shape()[1];
  if (own == heads) return value;
  if (own == 0 || heads % own != 0)
    return Invalid("%d query heads are not a multiple of %d key or value heads", heads, own);
  KILN_RETURN_IF_ERROR(builder.ReserveTable({heads}));
  Take repeat{1, Sequence(0, heads)};
  for (int64_t& head : repeat.indices) head /= heads / own;
  return builder.Add(std::move(repeat), {value});
}

// The additive mask for the scores, of rank 4, or null for none. A query sees the keys from `left` before its own place
// to `right` after it, where those are not negative.
Built BiasOf(OnnxNode& node, ModelBuilder& builder, int64_t queries, int64_t keys, int64_t past) {
  Built bias = node.optional_input(3);
  if (*bias != nullptr) {
    const Shape shape = WithRank((*bias)->shape(), 4);
    if (shape.size() != 4 || shape[3] > keys) return Invalid("its mask is %s, for %d keys", ToString(shape), keys);
    if (RealType(*bias) == DType::kBool) bias = Where(Expr(builder, bias), {builder, builder.Scalar(0)}, -INFINITY);
    bias = builder.ReshapeTo(bias, shape);
    // Since opset 24 a short mask hides the keys that it lacks.
    bias = node.opset() < 24 && shape[3] == 1
               ? BroadcastTo(builder, bias, {shape[0], shape[1], shape[2], keys})
               : builder.Add(Pad{{0, 0, 0, 0}, {0, 0, 0, keys - shape[3]}, -INFINITY}, {bias});
  }
  const int64_t left = node.Int("left_window_size", -1), stated_right = node.Int("right_window_size", -1);
  const int64_t right = node.Flag("is_causal") ? 0 : stated_right;
  if (!bias.ok() || (left < 0 && right < 0)) return bias;
  KILN_RETURN_IF_ERROR(builder.ReserveTable({queries, keys}));
  Tensor window(TensorType{.shape = {1, 1, queries, keys}});
  for (int64_t i = 0; float& value : window.mutable_values<float>()) {
    const int64_t ahead = i % keys - (past + i / keys);
    value = (left >= 0 && -ahead > left) || (right >= 0 && ahead > right) ? -INFINITY : 0;
    ++i;
  }
  return *bias == nullptr ? builder.Constant(window) : builder.Arithmetic(kAdd, bias, builder.Constant(window));
}

Built Attention(OnnxNode& node, ModelBuilder& builder) {
  node.Ignore("softmax_precision");  // It is float32.
  const int64_t shared_heads = node.Int("kv_num_heads", 0);
  KILN_ASSIGN_OR_RETURN(Value* query, WithHeads(builder, node.input(0), node.Int("q_num_heads", 0)));
  KILN_ASSIGN_OR_RETURN(Value* key, WithHeads(builder, node.input(1), shared_heads));
  KILN_ASSIGN_OR_RETURN(Value* value, WithHeads(builder, node.input(2), shared_heads));
  if (node.optional_input(6) != nullptr) return Unsupported("nonpad_kv_seqlen is not supported; give a mask");
  const int64_t new_keys = key->shape()[2];
  if (node.optional_input(4) != nullptr || node.optional_input(5) != nullptr) {
    KILN_ASSIGN_OR_RETURN(key, builder.Add(Concat{2}, {node.input(4), key}));
    KILN_ASSIGN_OR_RETURN(value, builder.Add(Concat{2}, {node.input(5), value}));
  }
  KILN_RETURN_IF_ERROR(node.SetOutput(1, key));
  KILN_RETURN_IF_ERROR(node.SetOutput(2, value));

  const Shape& shape = query->shape();
  const int64_t keys = key->shape()[2];
  const Built product =
      MatrixProduct(builder, query, builder.Transposed(SharedAmong(builder, key, shape[1]), {0, 1, 3, 2}));
  const Built scores =
      WithNumber(builder, kMul, product, node.Float("scale", 1 / std::sqrt(static_cast<float>(shape[3]))));
  const float cap = node.Float("softcap", 0);
  const Built capped =
      cap > 0
          ? WithNumber(builder, kMul, builder.Apply(Unary::Kind::kTanh, WithNumber(builder, kDiv, scores, cap)), cap)
          : scores;
  KILN_ASSIGN_OR_RETURN(Value* bias, BiasOf(node, builder, shape[2], keys, keys - new_keys));
  const Built biased = WithBias(builder, capped, bias);
  const Built weights = builder.Add(Softmax{3}, {biased});

  // A query whose keys are all masked gives zeros.
  Built fully_masked = nullptr;
  if (bias != nullptr) {
    const Expr largest(builder, builder.ReduceAxes(Reduce::Kind::kMax, bias, {3}, true));
    KILN_ASSIGN_OR_RETURN(fully_masked, Equal(largest, {builder, builder.Scalar(-INFINITY)}));
    const Tensor* known = (*fully_masked)->constant();
    if (known != nullptr && std::ranges::count(known->bytes(), 0) == known->size()) fully_masked = nullptr;
  }
  const auto zeroed = [&](const Built& rows, const Permutation& order) {
    const Expr turned = Expr(builder, rows).Transposed(order);
    return *fully_masked != nullptr ? Where(Expr(builder, fully_masked).Transposed(order), 0, turned) : turned;
  };
  const int64_t shown = node.Int("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) return Invalid("qk_matmul_output_mode is %d", shown);
  if (node.wants(3))
    KILN_RETURN_IF_ERROR(
        node.SetOutput(3, std::array<Built, 4>{scores, capped, biased, zeroed(weights, {0, 1, 2, 3})}[shown]));

  const Built mixed = MatrixProduct(builder, weights, SharedAmong(builder, value, shape[1]));
  if ((*node.input(0))->type().rank() == 4) return zeroed(mixed, {0, 1, 2, 3});
  return builder.ReshapeTo(zeroed(mixed, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * value->shape()[3]});
}

}  // namespace

OperatorTable AttentionOperators() { return {{"Attention", Attention, "Without nonpad_kv_seqlen."}}; }

}  // namespace kiln::onnx_import

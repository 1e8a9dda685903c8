// The parts of a transformer that ONNX Runtime's optimiser makes into single nodes, in terms of standard operators.
#include <algorithm>
#include <cmath>

#include "import/expression.h"
#include "import/onnx/values.h"

namespace kiln::onnx_import {
namespace {

// ---- Normalisation

Built NormalizedRows(OnnxNode& node, ModelBuilder& builder, std::string_view name, const std::vector<Built>& inputs) {
  return BuildOperator(builder, name, inputs, {{"epsilon", node.Float("epsilon", 1e-12F)}});
}

template <bool kIsRms>
Built SkipNormalization(OnnxNode& node, ModelBuilder& builder) {
  const Expr sum = WithBias(builder, node.input(0), node.optional_input(kIsRms ? 3 : 4)) + Expr(builder, node.input(1));
  KILN_RETURN_IF_ERROR(node.SetOutput(3, sum));
  if (kIsRms) return NormalizedRows(node, builder, "RMSNormalization", {sum, node.input(2)});
  return NormalizedRows(node, builder, "LayerNormalization", {sum, node.input(2), node.optional_input(3)});
}

Built SimplifiedLayerNormalization(OnnxNode& node, ModelBuilder&) {
  return node.ImportAs("RMSNormalization", {node.input(0), node.input(1)});
}

// The normalised sum of word, position and segment embeddings. Its second output is the number of tokens in each row of
// the mask.
Built EmbedLayerNormalization(OnnxNode& node, ModelBuilder& builder) {
  node.Ignore("mask_index_type");
  KILN_ASSIGN_OR_RETURN(Value* words, node.input(0));
  KILN_RETURN_IF_ERROR(ExpectRank(words->type(), 2, "tokens"));
  const Shape& shape = words->shape();
  const Expr places(builder, node.input(3));
  Expr sum = Expr(builder, node.input(2)).At(words) +
             (node.optional_input(8) != nullptr ? places.At(node.input(8)) : places.Part(0, 0, shape[1]));
  if (node.optional_input(1) != nullptr) sum = sum + Expr(builder, node.input(4)).At(node.input(1));
  const Expr mask(builder, node.optional_input(7) != nullptr ? node.input(7) : Iota(builder, shape, 0));
  KILN_RETURN_IF_ERROR(
      node.SetOutput(1, Equal(mask, 1).As(DType::kInt32).Then(Reduce{Reduce::Kind::kSum, {1}}).Reshaped({shape[0]})));
  KILN_RETURN_IF_ERROR(node.SetOutput(2, sum));
  return NormalizedRows(node, builder, "LayerNormalization", {sum, node.input(5), node.input(6)});
}

// Inputs 2 to 6 have their scales from 8 on, and their zero points from 13 on.
Built QEmbedLayerNormalization(OnnxNode& node, ModelBuilder& builder) {
  std::vector<Built> inputs = {node.input(0), node.optional_input(1)};
  for (size_t i = 2; i <= 6; ++i) {
    inputs.push_back(node.optional_input(i) == nullptr
                         ? nullptr
                         : BuildOperator(builder, "DequantizeLinear",
                                         {node.input(i), node.input(i + 6), node.optional_input(i + 11)}));
  }
  inputs.emplace_back(node.optional_input(7));
  return node.ImportAs("com.microsoft.EmbedLayerNormalization", inputs);
}

// ---- Attention

// [samples, heads, tokens, channels]
Built SplitHeads(ModelBuilder& builder, const Built& value, int64_t heads) {
  KILN_RETURN_IF_ERROR(value.status());
  const Shape& shape = (*value)->shape();
  if (shape.size() != 3) return builder.ReshapeTo(value, WithRank(shape, 4));
  return Expr(builder, value).Reshaped({shape[0], shape[1], heads, -1}).Transposed({0, 2, 1, 3});
}

// The mask as bools, true where a key is attended to. A mask of rank 1 holds each sample's end position, and may then
// hold each one's start.
Built UnmaskedKeys(ModelBuilder& builder, Value* mask, int64_t samples, int64_t keys) {
  const Shape& shape = mask->shape();
  if (shape.size() == 2 || shape.size() == 3) return 0 < Expr(builder, mask).Reshaped({shape[0], 1, -1, shape.back()});
  if (shape != Shape{samples} && shape != Shape{2 * samples})
    return Unsupported("a mask of shape %s is not supported", ToString(shape));
  const Expr places(builder, Iota(builder, {keys})),
      ends = Expr(builder, mask).As(DType::kInt64).Reshaped({-1, 1, 1, 1});
  const Expr is_before_end = places < ends.Part(0, 0, samples);
  return shape[0] == samples ? is_before_end : Min(is_before_end, ends.Part(0, samples, samples) - 1 < places);
}

struct AttentionOperands {
  Built query, key, value;
  Value *mask, *bias;
  Built past_key = nullptr, past_value = nullptr;
};

// It replaces the key and value in `operands` with the updated KV cache, which the next call takes as its past.
Built Attend(OnnxNode& node, ModelBuilder& builder, AttentionOperands& operands) {
  auto& [query, key, value, mask, bias, past_key, past_value] = operands;
  if (node.Flag("do_rotary") || node.Flag("past_present_share_buffer"))
    return Unsupported("do_rotary and past_present_share_buffer are not supported");
  const int64_t heads = node.Int("num_heads", 0);
  if (heads < 1) return Invalid("num_heads must be positive");
  for (Built* part : {&query, &key, &value}) {
    KILN_ASSIGN_OR_RETURN(*part, SplitHeads(builder, *part, heads));
  }
  const std::vector<Built> inputs = {query, key, value};
  if (!past_key.ok() || *past_key != nullptr) {
    KILN_ASSIGN_OR_RETURN(key, builder.Add(Concat{2}, {past_key, key}));
    value = builder.Add(Concat{2}, {past_value, value});
  }
  const Shape& shape = (*query)->shape();
  const int64_t keys = (*key)->shape()[2];
  const Expr hidden(builder, builder.Scalar(node.Float("mask_filter_value", -10000)));
  Built added = bias;
  if (mask != nullptr)
    added = WithBias(builder, Where({builder, UnmaskedKeys(builder, mask, shape[0], keys)}, 0, hidden), bias);
  OnnxNode::Attributes attributes = {{"is_causal", node.Int("unidirectional", 0)}};
  if (const float scale = node.Float("scale", 0); scale != 0) attributes["scale"] = scale;
  const Expr mixed(builder, BuildOperator(builder, "Attention",
                                          {inputs[0], inputs[1], inputs[2], added, past_key, past_value}, attributes));
  return mixed.Transposed({0, 2, 1, 3}).Reshaped({shape[0], shape[2], -1});
}

// One matrix projects the input to queries, keys and values, and one tensor holds the past keys and values.
Built PackedAttention(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* projected, WithBias(builder, MatrixProduct(builder, node.input(0), node.input(1)),
                                                   node.optional_input(2)));
  KILN_RETURN_IF_ERROR(ExpectRank(projected->type(), 3, "input"));
  const Ints sizes = node.List("qkv_hidden_sizes", Ints(3, projected->shape()[2] / 3));
  if (sizes.size() != 3 || std::ranges::max(sizes) > projected->shape()[2] || std::ranges::min(sizes) < 1)
    return Invalid("qkv_hidden_sizes does not fit its weights");
  const Expr all(builder, projected);
  AttentionOperands operands{all.Part(2, 0, sizes[0]), all.Part(2, sizes[0], sizes[1]),
                             all.Part(2, sizes[0] + sizes[1], sizes[2]), node.optional_input(3),
                             node.optional_input(5)};
  if (node.optional_input(4) != nullptr) {
    operands.past_key = Expr(builder, node.input(4)).At(builder.Integer(0));
    operands.past_value = Expr(builder, node.input(4)).At(builder.Integer(1));
  }
  KILN_ASSIGN_OR_RETURN(Value* mixed, Attend(node, builder, operands));
  if (node.wants(1)) KILN_RETURN_IF_ERROR(node.SetOutput(1, Stack(builder, {*operands.key, *operands.value}, 0)));
  return mixed;
}

Built QAttention(OnnxNode& node, ModelBuilder& builder) {
  const Built input =
      BuildOperator(builder, "DequantizeLinear", {node.input(0), node.input(3), node.optional_input(6)});
  const Built weights =
      BuildOperator(builder, "DequantizeLinear", {node.input(1), node.input(4), node.optional_input(7)});
  return node.ImportAs("com.microsoft.Attention",
                       {input, weights, node.optional_input(2), node.optional_input(5), node.optional_input(8)});
}

Built MultiHeadAttention(OnnxNode& node, ModelBuilder& builder) {
  if (node.optional_input(2) == nullptr || node.optional_input(8) != nullptr || node.optional_input(9) != nullptr)
    return Unsupported("packed inputs and shared caches are not supported");
  AttentionOperands operands{node.input(0),          node.input(1),          node.input(2),
                             node.optional_input(4), node.optional_input(5), node.optional_input(6),
                             node.optional_input(7)};
  int64_t first = 0;
  for (Built* part : {&operands.query, &operands.key, &operands.value}) {
    KILN_ASSIGN_OR_RETURN(const Value* given, *part);
    if (node.optional_input(3) == nullptr || given->type().rank() != 3) continue;  // With heads it has its bias.
    *part = Expr(builder, *part) + Expr(builder, node.input(3)).Part(0, first, given->shape()[2]);
    first += given->shape()[2];
  }
  KILN_ASSIGN_OR_RETURN(Value* mixed, Attend(node, builder, operands));
  KILN_RETURN_IF_ERROR(node.SetOutput(1, operands.key));
  KILN_RETURN_IF_ERROR(node.SetOutput(2, operands.value));
  return mixed;
}

// ---- Rotary positions

// Rotary position embedding (RoPE): rotates pairs of each head's first channels by angles of [samples, tokens, pairs].
Built Rotated(OnnxNode& node, ModelBuilder& builder, const Expr& cosines, const Expr& sines) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Value* angles, cosines);
  KILN_RETURN_IF_ERROR(ExpectRank(angles->type(), 3, "table of cosines"));
  const int64_t pairs = angles->shape()[2], stated_heads = node.Int("num_heads", 0);
  if (const int64_t turned = node.Int("rotary_embedding_dim", 0); pairs == 0 || (turned != 0 && turned != 2 * pairs))
    return Unsupported("its cosine and sine tables must have a column for each pair of rotated channels");
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 2));
  const int64_t heads = stated_heads > 0 ? stated_heads : input->shape().back() / (2 * pairs);
  KILN_ASSIGN_OR_RETURN(Value* split, SplitHeads(builder, input, heads));
  const Shape& s = split->shape();
  const int64_t axis = node.Flag("interleaved") ? 4 : 3;
  const Expr x(builder, split), parts = x.Part(3, 0, 2 * pairs).Reshaped({s[0], s[1], s[2], axis == 3 ? 2 : pairs, -1});
  const Shape of_angles = {angles->shape()[0], 1, angles->shape()[1], axis == 3 ? 1 : pairs, -1};
  const Expr a = parts.Part(axis, 0, 1), b = parts.Part(axis, 1, 1), c = cosines.Reshaped(of_angles),
             d = sines.Reshaped(of_angles);
  const Built turned =
      builder.ReshapeTo(builder.Add(Concat{axis}, {a * c - b * d, a * d + b * c}), {s[0], s[1], s[2], 2 * pairs});
  const Expr whole(builder, builder.Add(Concat{3}, {turned, x.Part(3, 2 * pairs, s[3] - 2 * pairs)}));
  return input->type().rank() == 3 ? whole.Transposed({0, 2, 1, 3}).Reshaped(input->shape()) : whole;
}

Built RotaryEmbedding(OnnxNode& node, ModelBuilder& builder) {
  const Expr cosines(builder, node.input(1)), sines(builder, node.input(2));
  if (node.optional_input(3) == nullptr) return Rotated(node, builder, cosines, sines);
  return Rotated(node, builder, cosines.At(node.input(3)), sines.At(node.input(3)));
}

// A single position is that of the first token.
Built RuntimeRotaryEmbedding(OnnxNode& node, ModelBuilder& builder) {
  if (node.Float("scale", 1) != 1 || node.Flag("is_packed_batching"))
    return Unsupported("scale and is_packed_batching are not supported");
  KILN_ASSIGN_OR_RETURN(const Value* input, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* given, node.input(1));
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 2));
  Expr positions(builder, given);
  if (given->type().rank() < 2) positions = positions + Expr(builder, Iota(builder, {1, input->shape().end()[-2]}));
  return node.ImportAs("RotaryEmbedding", {node.input(0), node.input(2), node.input(3), positions});
}

constexpr std::string_view kAttentionLimits = "No rotary positions, shared cache or mask of four axes.";

}  // namespace

OperatorTable TransformerOperators() {
  return {
      {"RotaryEmbedding", RotaryEmbedding},
      {"SimplifiedLayerNormalization", SimplifiedLayerNormalization},
      {"com.microsoft.Attention", PackedAttention, kAttentionLimits},
      {"com.microsoft.EmbedLayerNormalization", EmbedLayerNormalization},
      {"com.microsoft.MultiHeadAttention", MultiHeadAttention, "No packed inputs or shared cache."},
      {"com.microsoft.QAttention", QAttention, kAttentionLimits},
      {"com.microsoft.QEmbedLayerNormalization", QEmbedLayerNormalization},
      {"com.microsoft.RotaryEmbedding", RuntimeRotaryEmbedding},
      {"com.microsoft.SkipLayerNormalization", SkipNormalization<false>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", SkipNormalization<true>},
  };
}

}  // namespace kiln::onnx_import

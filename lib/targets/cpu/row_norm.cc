// Layer norm with its scale and shift as one step.
#include "kernels/definitions/row_norm.h"

#include "targets/cpu/fusion.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {
namespace {

// Along the last axis. Operands: the input, and a scale and a shift for each place in a row.
struct RowNorm {
  static constexpr OpInfo kInfo = {.name = "cpu.layer_norm", .inputs = 3};
  float epsilon;
  static constexpr auto Fields() { return std::tuple{Field{"epsilon", &RowNorm::epsilon}}; }

  static bool IsRowOf(const TensorType& row, const TensorType& whole) {
    return row.dtype == DType::kFloat32 && row.rank() > 0 && row.element_count() == whole.shape.back() &&
           row.shape.back() == whole.shape.back();
  }

  StatusOr<TensorType> InferType(Types inputs) const {
    const TensorType& type = inputs[0];
    if (type.dtype != DType::kFloat32 || type.rank() == 0 || type.shape.back() > kernels::RowNorm::kLongest ||
        !IsRowOf(inputs[1], type) || !IsRowOf(inputs[2], type)) {
      return Invalid("it takes short rows of floats, and a scale and a shift for each place in one");
    }
    return type;
  }

  void Evaluate(Tensors inputs, Tensor& result) const {
    LayerNorm{result.type().rank() - 1, epsilon}.Evaluate(inputs.first(1), result);
    const std::span<const float> scales = inputs[1].values<float>(), shifts = inputs[2].values<float>();
    for (size_t i = 0; float& y : result.mutable_values<float>()) {
      y = y * scales[i] + shifts[i];
      i = (i + 1) % scales.size();
    }
  }
};

// For a float op of this kind with a constant row as one operand: the other operand, and that row. Otherwise nulls.
std::pair<Value*, Value*> SplitOffRow(NodeRef<Binary> binary, Binary::Kind kind) {
  if (!binary || binary->kind != kind || !binary->clamp.is_everything() || binary.result()->shape().empty()) return {};
  const size_t side = binary.input(0)->constant() != nullptr ? 0 : 1;
  const TensorType& type = binary.result()->type();
  const bool fits = binary.input(side)->constant() != nullptr && type.dtype == DType::kFloat32 &&
                    binary.input(1 - side)->type() == type && RowNorm::IsRowOf(binary.input(side)->type(), type);
  return fits ? std::pair(binary.input(1 - side), binary.input(side)) : std::pair<Value*, Value*>();
}

// layer_norm(x) * scales + shifts => row_norm(x, scales, shifts)
Match JoinScaleAndShift(NodeRef<Binary> sum, Rewriter& rewriter) {
  const auto [scaled, shifts] = SplitOffRow(sum, Binary::Kind::kAdd);
  if (scaled == nullptr) return NoMatch("not a shift of rows");
  const auto [normal, scales] = SplitOffRow(FusibleProducer<Binary>(scaled), Binary::Kind::kMul);
  const NodeRef<LayerNorm> norm = normal != nullptr ? FusibleProducer<LayerNorm>(normal) : NodeRef<LayerNorm>();
  if (!norm || norm.node().device != kCpu.name || norm->axis != normal->type().rank() - 1 ||
      norm.input()->type() != normal->type() || normal->shape().back() > kernels::RowNorm::kLongest) {
    return NoMatch("no layer norm of short rows comes before");
  }
  return rewriter.Replace(sum, rewriter.Rebuild(norm, RowNorm{norm->epsilon}, {norm.input(), scales, shifts}));
}

StatusOr<Layer> ConvertRowNorm(NodeRef<RowNorm> norm) {
  const int32_t length = Narrow(norm.input()->shape().back());
  return LayerOf(kernels::RowNorm{CountOf(norm) / length, length, norm->epsilon}, InputsOf(norm));
}

KILN_REGISTER_CONVERTER(kCpu, Converter<RowNorm>{.convert = ConvertRowNorm});

}  // namespace

Pass FuseLayerNorms() {
  return RewritePass("cpu-fuse-layer-norms", {JoinScaleAndShift},
                     [](const Node& node) { return node.device == kCpu.name; });
}

}  // namespace kiln::cpu

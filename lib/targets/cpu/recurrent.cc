// Recurrent layers, and the packing of their weights.
#include "kernels/definitions/recurrent.h"

#include <algorithm>

#include "kernels/definitions/quantized_recurrent.h"
#include "targets/cpu/byte_panels.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {
namespace {

using kernels::kPanelWidth;

// One of a layer's two matrices, with its bias.
struct GateWeights {
  const kernels::RecurrentParams& params;
  const Tensor& weights;
  Tensor bias;

  int64_t depth() const { return weights.shape()[1]; }
  int64_t ColumnOf(int64_t row) const { return row / params.units * params.PaddedUnits() + row % params.units; }

  bool IsBytes() const { return AreByteFilters(weights.type()) && depth() <= kernels::kMaxQuantizedDepth; }

  Tensor AsFloats() const {
    const Tensor real = Dequantize(weights);
    Tensor packed(
        {.shape = {kernels::FloatMatrixLayout::ConstantBytes(params.Columns(), depth()) / kernels::kFloatSize}});
    const std::span<float> table = packed.mutable_values<float>(), panels = table.subspan(params.Columns());
    for (int64_t row = 0; row < bias.size(); ++row) {
      const int64_t column = ColumnOf(row), first = column / kPanelWidth * kPanelWidth * depth() + column % kPanelWidth;
      table[column] = bias.values<float>()[row];
      for (int64_t step = 0; step < depth(); ++step)
        panels[first + step * kPanelWidth] = real.values<float>()[row * depth() + step];
    }
    return packed;
  }

  Tensor AsBytes() const {
    using Layout = kernels::ByteMatrixLayout;
    const int64_t columns = params.Columns();
    Tensor packed({.shape = {Layout::ConstantBytes(columns, depth()) / kernels::kFloatSize}});
    const std::span<int8_t> panels = packed.mutable_values<int8_t>().subspan(4 * columns * Layout::kTableRows);
    const std::vector<ByteFilter> filters =
        PackByteFilters(weights, [this](int64_t row) { return ColumnOf(row); }, panels);
    for (int64_t row = 0; row < bias.size(); ++row) {
      const int64_t column = ColumnOf(row);
      packed.mutable_values<float>()[Layout::kBiases * columns + column] = bias.values<float>()[row];
      packed.mutable_values<float>()[Layout::kScales * columns + column] = filters[row].scale;
      packed.mutable_values<int32_t>()[Layout::kWeightZeros * columns + column] = filters[row].zero_point;
      packed.mutable_values<int32_t>()[Layout::kWeightSums * columns + column] = filters[row].sum;
    }
    return packed;
  }
};

// The time steps whose inputs are multiplied together. Eight rows hide the cost of weights from the L2 cache, and
// weights that do not fit there need more.
int64_t ChooseChunk(const Shape& input, const TensorType& weights) {
  constexpr int64_t kCacheShare = 256 << 10;
  return std::min(input[0], CeilDiv(weights.byte_size() > kCacheShare ? 32 : 8, input[1]));
}

// The scale of the bytes that the input was dequantised from, or 0.
float StepOf(const Value* input) {
  const auto only_moves = [](const Node& node) {
    return node.op().info().moves_data && node.inputs().size() == 1 && !node.is<Pad>();
  };
  while (only_moves(input->producer())) input = input->producer().input();
  const NodeRef<Convert> convert = Producer<Convert>(input);
  return convert && IsBytes(convert.input()->type()) ? ToByteEncoding(convert.input()->type()).scale : 0;
}

kernels::StateRounding ToStateRounding(const Recurrent::Rounding& rounding) {
  return {ToBounds(rounding.clamp), rounding.step};
}

StatusOr<Layer> ConvertRecurrent(NodeRef<Recurrent> layer) {
  KILN_ASSIGN_OR_RETURN(const auto cell, CodeOf<kernels::Cell>(layer->cell));
  const Shape& input = layer.input()->shape();
  const kernels::RecurrentParams params{.cell = cell,
                                        .steps = Narrow(input[0]),
                                        .batch = Narrow(input[1]),
                                        .inputs = Narrow(input[2]),
                                        .units = Narrow(layer.result()->shape()[1]),
                                        .chunk = Narrow(ChooseChunk(input, layer.weights()->type())),
                                        .keeps_sequence = layer->keeps_sequence,
                                        .hidden_rounding = ToStateRounding(layer->hidden_rounding),
                                        .cell_rounding = ToStateRounding(layer->cell_rounding),
                                        .input_step = StepOf(layer.input())};
  const int64_t most_floats =
      std::max(params.WorkingFloats(), params.Columns() * (1 + std::max(params.inputs, params.units)));
  KILN_RETURN_IF_ERROR(Validate({.shape = {most_floats}}));
  const auto matrix = [&](size_t operand) {
    return GateWeights{params, *layer.input(operand)->constant(), Dequantize(*layer.input(operand + 1)->constant())};
  };
  const GateWeights of_input = matrix(1), of_hidden = matrix(Recurrent::kHiddenWeights);
  const bool is_quantized = of_input.IsBytes() && of_hidden.IsBytes();
  LayerInputs inputs = {layer.input(), is_quantized ? of_input.AsBytes() : of_input.AsFloats(),
                        is_quantized ? of_hidden.AsBytes() : of_hidden.AsFloats()};
  for (const Value* state : layer.node().inputs().subspan(Recurrent::kFirstState)) inputs.emplace_back(state);
  return is_quantized ? LayerOf(kernels::QuantizedRecurrent{params}, inputs)
                      : LayerOf(kernels::Recurrent{params}, inputs);
}

bool HasConstantMatrices(NodeRef<Recurrent> layer) {
  return std::ranges::count(layer.node().inputs().subspan(1, Recurrent::kFirstState - 1), nullptr, &Value::constant) ==
         0;
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Recurrent>{.limits = {{kConstantWeights, HasConstantMatrices}},
                                                   .precision = Precision::kInside,
                                                   .convert = ConvertRecurrent});

}  // namespace
}  // namespace kiln::cpu

#include "kiln/ir/ops/recurrent.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kiln/base/cancellation.h"

namespace kiln {
namespace {

std::vector<double> WeightedSums(std::span<const float> row, const Tensor& weights, const Tensor& bias) {
  std::vector<double> sums(bias.values<float>().begin(), bias.values<float>().end());
  const float* weight = weights.values<float>().data();
  for (double& sum : sums) {
    for (const double value : row) sum += value * *weight++;
  }
  return sums;
}

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

float Rounded(double value, const Recurrent::Rounding& rounding) {
  const float clamped = rounding.clamp.Clamp(static_cast<float>(value));
  return rounding.step > 0 ? std::nearbyint(clamped / rounding.step) * rounding.step : clamped;
}

// One time step of one sequence. `c` is empty except in an LSTM.
void Advance(const Recurrent& op, Tensors operands, std::span<const float> input, std::span<float> h,
             std::span<float> c) {
  using enum Recurrent::Cell;
  const auto of_hidden = [&](std::span<const float> row) {
    return WeightedSums(row, operands[Recurrent::kHiddenWeights], operands[Recurrent::kHiddenBias]);
  };
  const size_t units = h.size();
  const std::vector<double> x = WeightedSums(input, operands[1], operands[2]);
  std::vector<double> from_h = of_hidden(h);
  const auto sum = [&](size_t gate, size_t unit) { return x[gate * units + unit] + from_h[gate * units + unit]; };
  if (op.cell == kGruResetFirst) {
    std::vector<float> reset(units);
    for (size_t u = 0; u < units; ++u) reset[u] = static_cast<float>(Logistic(sum(1, u)) * h[u]);
    std::ranges::copy(std::span<const double>(of_hidden(reset)).last(units), &from_h[2 * units]);
  }
  for (size_t u = 0; u < units; ++u) {
    double next = op.cell == kTanh ? std::tanh(sum(0, u)) : std::max(sum(0, u), 0.0);
    if (op.cell == kLstm) {
      c[u] = Rounded(Logistic(sum(1, u)) * c[u] + Logistic(sum(0, u)) * std::tanh(sum(3, u)), op.cell_rounding);
      next = Logistic(sum(2, u)) * std::tanh(double{c[u]});
    } else if (op.cell == kGru || op.cell == kGruResetFirst) {
      const double reset = op.cell == kGru ? Logistic(sum(1, u)) : 1;
      const double candidate = std::tanh(x[2 * units + u] + reset * from_h[2 * units + u]);
      next = candidate + Logistic(sum(0, u)) * (h[u] - candidate);
    }
    h[u] = Rounded(next, op.hidden_rounding);
  }
}

}  // namespace

std::string_view Name(Recurrent::Cell cell) {
  constexpr std::string_view kNames[] = {"tanh", "relu", "gru", "gru_reset_first", "lstm"};
  return kNames[static_cast<size_t>(cell)];
}

StatusOr<std::vector<TensorType>> Recurrent::InferTypes(Types inputs) const {
  if (inputs.size() != kFirstState + states()) return Invalid("it takes %d operands", kFirstState + states());
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 3, "input"));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[kFirstState], 2, "hidden state"));
  for (const Rounding& rounding : {hidden_rounding, cell_rounding}) {
    KILN_RETURN_IF_ERROR(rounding.clamp.Validate());
    const bool has_few_levels = std::max(-rounding.clamp.min, rounding.clamp.max) / rounding.step < 1 << 20;
    if (rounding.step != 0 && !(rounding.step > 0 && has_few_levels))
      return Invalid("a state's rounding step must be positive, and its clamp within 2^20 steps of zero");
  }
  const Shape& input = inputs[0].shape;
  const int64_t units = inputs[kFirstState].shape[1], sums = gates() * units;
  const std::vector<Shape> wanted = {input,  {sums, input[2]},  {sums},           {sums, units},
                                     {sums}, {input[1], units}, {input[1], units}};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].shape != wanted[i] || inputs[i].element_count() == 0)
      return Invalid("operand %d must be %s and not empty, but is %s", i, ToString(wanted[i]),
                     ToString(inputs[i].shape));
  }
  std::vector<TensorType> results(states(), inputs[kFirstState]);
  if (keeps_sequence) results.push_back({.shape = {input[0], input[1], units}});
  return results;
}

void Recurrent::Evaluate(Tensors inputs, std::span<Tensor> results) const {
  const Shape& input = inputs[0].shape();
  const int64_t units = results[0].shape()[1];
  for (size_t i = 0; i < states(); ++i)
    std::ranges::copy(inputs[kFirstState + i].bytes(), results[i].mutable_bytes().begin());
  for (int64_t row = 0; row < input[0] * input[1]; ++row) {
    CancellationPoint();
    const auto state = [&](size_t i) {
      return i < states() ? results[i].mutable_values<float>().subspan(row % input[1] * units, units)
                          : std::span<float>();
    };
    Advance(*this, inputs, inputs[0].values<float>().subspan(row * input[2], input[2]), state(0), state(1));
    if (keeps_sequence) std::ranges::copy(state(0), &results.back().mutable_values<float>()[row * units]);
  }
}

int64_t Recurrent::Macs(Types inputs, const TensorType&) const {
  return inputs[0].shape[0] * inputs[0].shape[1] * (inputs[1].element_count() + inputs[kHiddenWeights].element_count());
}

}  // namespace kiln

// A gate is an activation of a sum: rows of dense layers, and constants. Exporters differ in whether they slice before
// or after the sums and activations, so each gate is traced as a range of columns through all of those.
#include "passes/cells.h"

#include <algorithm>
#include <array>

#include "kiln/ir/converter.h"
#include "passes/loops.h"

namespace kiln {
namespace {

using Factors = std::array<Value*, 2>;

// Some rows of a layer's weights, times `input`.
struct Term {
  Value* input;
  Tensor weights;
};

// A block of a matrix, with the scales of its rows if it has any.
Tensor BlockOf(const Tensor& matrix, std::array<int64_t, 2> start, const Shape& shape) {
  const std::optional<Quantization>& scales = matrix.type().quantization;
  const bool has_row_scales = scales && (!scales->per_axis() || scales->axis == 0);
  const Tensor stored = has_row_scales ? matrix : Dequantize(matrix);
  TensorType type{stored.dtype(), shape};
  for (int64_t row = start[0]; has_row_scales && row < start[0] + shape[0]; ++row) {
    Quantization& rows = type.quantization ? *type.quantization : type.quantization.emplace();
    rows.scales.push_back(scales->scales[row % scales->scales.size()]);
    rows.zero_points.push_back(scales->zero_points[row % scales->scales.size()]);
  }
  Tensor block(std::move(type));
  const int64_t size = SizeOf(stored.dtype()), width = stored.shape()[1];
  for (int64_t row = 0; row < shape[0]; ++row) {
    std::ranges::copy(stored.bytes().subspan(((start[0] + row) * width + start[1]) * size, shape[1] * size),
                      block.mutable_bytes().begin() + row * shape[1] * size);
  }
  return block;
}

struct GateSum {
  std::vector<Term> terms;
  std::vector<float> bias;
  // At most one part that is a product of two values, as in a GRU's candidate.
  std::optional<Factors> gated;

  // sigmoid(-x) = 1 - sigmoid(x)
  void Negate() {
    for (float& value : bias) value = -value;
    for (Term& term : terms) {
      term.weights = Dequantize(term.weights);
      for (float& value : term.weights.mutable_values<float>()) value = -value;
    }
  }

  const Term* TermOf(const Value* input) const {
    const auto found = std::ranges::find(terms, input, &Term::input);
    return found != terms.end() ? &*found : nullptr;
  }
};

// Rows of quantised weights keep their scales.
Tensor StackedRows(std::span<const Term> terms) {
  const Tensor& first = terms[0].weights;
  const bool stays_quantized = std::ranges::all_of(terms, [&](const Term& term) {
    return term.weights.dtype() == first.dtype() && term.weights.type().quantization;
  });
  TensorType type{stays_quantized ? first.dtype() : DType::kFloat32,
                  {std::ssize(terms) * first.shape()[0], first.shape()[1]}};
  Quantization rows;
  Bytes bytes;
  for (const auto& [input, weights] : terms) {
    const Tensor stored = stays_quantized ? weights : Dequantize(weights);
    AppendBytes(bytes, stored.bytes());
    const Quantization scales = stored.type().quantization.value_or(Quantization());
    rows.scales.insert(rows.scales.end(), scales.scales.begin(), scales.scales.end());
    rows.zero_points.insert(rows.zero_points.end(), scales.zero_points.begin(), scales.zero_points.end());
  }
  if (stays_quantized) type.quantization = std::move(rows);
  Tensor stacked(std::move(type));
  std::ranges::copy(bytes, stacked.mutable_bytes().begin());
  return stacked;
}

std::optional<Recurrent::Rounding> RoundingOf(const Value* state, Range clamp) {
  const TensorType& type = state->type();
  if (!type.quantization) return Recurrent::Rounding{clamp};
  if (!type.has_one_scale() || SizeOf(type.dtype) > 2) return std::nullopt;
  const Tensor ends = Dequantize(Quantize(Tensor::Of<float>({2}, {Range{}.min, Range{}.max}), type.WithShape({2})));
  return Recurrent::Rounding{clamp.Then({ends.values<float>()[0], ends.values<float>()[1]}),
                             type.quantization->scale()};
}

class CellFinder {
 public:
  // With `splits_concat`, a concat before a dense layer is read as the input and the state side by side.
  CellFinder(Value* hidden, Value* previous, bool splits_concat)
      : hidden_(hidden),
        previous_(previous),
        splits_concat_(splits_concat),
        units_(hidden->shape().back()),
        batch_(hidden->type().element_count() / units_) {}

  // h = o tanh(c), where c = f c' + i g
  std::optional<FoundCell> Lstm() const {
    for (const auto& [output, shown] : OperandOrders(hidden_, Binary::Kind::kMul, Result::kState)) {
      const NodeRef<Unary> tanh = Producer<Unary>(shown);
      if (!tanh || tanh->kind != Unary::Kind::kTanh || shown->type().quantization) continue;
      Value* cell = BeforeReshapes(tanh.input());
      for (const auto& [kept, added] : OperandOrders(cell, Binary::Kind::kAdd, Result::kState)) {
        for (const auto& [forget, old_cell] : OperandOrders(kept, Binary::Kind::kMul)) {
          for (const auto& [input, candidate] : OperandOrders(added, Binary::Kind::kMul)) {
            std::optional<FoundCell> found = Assemble(
                Recurrent::Cell::kLstm, {Sigmoid(input), Sigmoid(forget), Sigmoid(output), Tanh(candidate)}, previous_);
            const std::optional<Recurrent::Rounding> rounding = RoundingOf(cell, Producer<Binary>(cell)->clamp);
            if (!found || !rounding) continue;
            found->op.cell_rounding = *rounding;
            found->states.push_back(old_cell);
            found->next_states.push_back(cell);
            return found;
          }
        }
      }
    }
    return std::nullopt;
  }

  // h = n + z (h' - n), or z h' + (1 - z) n. Some write 1 - z for z, so that h' and n change places.
  std::optional<FoundCell> Gru() const {
    for (const auto& [first, second] : OperandOrders(hidden_, Binary::Kind::kAdd, Result::kState)) {
      for (const auto& [update, other] : OperandOrders(first, Binary::Kind::kMul)) {
        const std::vector<Factors> difference = OperandOrders(other, Binary::Kind::kSub);
        if (!difference.empty() && difference[0][1] == second) {
          if (std::optional<FoundCell> found = GruOf(update, second, difference[0][0])) return found;
        }
        for (const auto& [rest, candidate] : OperandOrders(second, Binary::Kind::kMul)) {
          if (!IsOneMinus(rest, update)) continue;
          if (std::optional<FoundCell> found = GruOf(update, candidate, other)) return found;
        }
      }
    }
    return std::nullopt;
  }

  std::optional<FoundCell> Plain() const {
    if (const NodeRef<Unary> tanh = Producer<Unary>(hidden_); tanh && tanh->kind == Unary::Kind::kTanh)
      return Assemble(Recurrent::Cell::kTanh, {SumOf({tanh.input(), 0})}, previous_);
    const std::vector<Factors> parts = OperandOrders(hidden_, Binary::Kind::kAdd, Result::kState);
    GateSum sum{.bias = std::vector<float>(units_)};
    if (parts.empty() || Producer<Binary>(hidden_)->clamp.min != 0 || !Add({parts[0][0], 0}, sum) ||
        !Add({parts[0][1], 0}, sum)) {
      return std::nullopt;
    }
    return Assemble(Recurrent::Cell::kRelu, {sum}, previous_);
  }

 private:
  static constexpr int kDeepestSum = 4;
  using Gate = std::optional<GateSum>;
  // Only a state may be clamped or rounded.
  enum class Result : uint8_t { kPlain, kState };

  // `units` columns of the last axis.
  struct Columns {
    Value* value;
    int64_t first;
  };

  bool HasRows(const Value* value, int64_t width) const {
    return !value->shape().empty() && value->shape().back() == width && value->type().element_count() == batch_ * width;
  }

  // The operands of an op on values of a state's size, first as they are and then swapped.
  std::vector<Factors> OperandOrders(Value* value, Binary::Kind kind, Result result = Result::kPlain) const {
    const NodeRef<Binary> binary = Producer<Binary>(value);
    if (!binary || binary->kind != kind || !HasRows(binary.input(0), units_) || !HasRows(binary.input(1), units_))
      return {};
    if (binary.input(0)->shape() != binary.input(1)->shape()) return {};
    if (result == Result::kPlain && (!binary->clamp.is_everything() || value->type().quantization)) return {};
    Value *a = BeforeReshapes(binary.input(0)), *b = BeforeReshapes(binary.input(1));
    return {{a, b}, {b, a}};
  }

  static bool IsOneMinus(Value* value, Value* other) {
    const NodeRef<Binary> sub = Producer<Binary>(value);
    if (!sub || sub->kind != Binary::Kind::kSub || !sub->clamp.is_everything() || value->type().quantization ||
        BeforeReshapes(sub.input(1)) != other || sub.input(0)->constant() == nullptr) {
      return false;
    }
    const Tensor ones = Dequantize(*sub.input(0)->constant());
    return std::ranges::count(ones.values<float>(), 1.0F) == ones.size();
  }

  // The same columns before any slices and reshapes. Absent if they are rounded on the way, or the rows change.
  std::optional<Columns> Source(Columns columns) const {
    while (true) {
      Value* value = columns.value;
      if (value->type().quantization || value->shape().empty() || !HasRows(value, value->shape().back()))
        return std::nullopt;
      const NodeRef<Slice> slice = Producer<Slice>(value);
      const NodeRef<Reshape> reshape = Producer<Reshape>(value);
      if (!slice && !reshape) return columns;
      columns.value = value->producer().input();
      if (reshape && !HasRows(columns.value, value->shape().back())) return std::nullopt;
      if (slice && std::ranges::count(slice->step, 1) < std::ssize(slice->step)) return std::nullopt;
      if (slice) columns.first += slice->start.back();
    }
  }

  // One value for each column, or one for all.
  bool AddBias(const Tensor& constant, int64_t first, GateSum& sum) const {
    const Tensor real = Dequantize(constant);
    if (real.size() != 1 && (real.size() != real.shape().back() || real.size() < first + units_)) return false;
    for (int64_t unit = 0; unit < units_; ++unit) sum.bias[unit] += real.values<float>()[(first + unit) % real.size()];
    return true;
  }

  // The input and the state, if one layer reads them side by side. Otherwise the layer's input alone.
  std::vector<Value*> PartsOf(Value* input) const {
    Value* const whole = BeforeReshapes(input);
    const NodeRef<Concat> concat = Producer<Concat>(whole);
    if (!splits_concat_ || !concat || concat.node().inputs().size() != 2 || concat->axis != whole->type().rank() - 1 ||
        whole->type().quantization || !HasRows(whole, input->shape().back()) || concat.input(0)->shape().back() == 0 ||
        concat.input(1)->shape().back() == 0) {
      return {whole};
    }
    return {BeforeReshapes(concat.input(0)), BeforeReshapes(concat.input(1))};
  }

  bool Add(Columns columns, GateSum& sum, int depth = 0) const {
    if (const Tensor* constant = columns.value->constant()) return AddBias(*constant, columns.first, sum);
    const std::optional<Columns> source = Source(columns);
    if (!source || depth > kDeepestSum) return false;
    Node& node = source->value->producer();
    if (const NodeRef<Dense> dense(node); dense) {
      if (!HasConstantWeights(node) || !dense->clamp.is_everything() || dense.weights()->shape()[1] == 0) return false;
      for (int64_t column = 0; Value * part : PartsOf(dense.input())) {
        const int64_t width = part->type().element_count() / batch_;
        sum.terms.push_back({part, BlockOf(*dense.weights()->constant(), {source->first, column}, {units_, width})});
        column += width;
      }
      return AddBias(*dense.bias()->constant(), source->first, sum);
    }
    if (const std::vector<Factors> factors = OperandOrders(source->value, Binary::Kind::kMul); !factors.empty())
      return !std::exchange(sum.gated, factors[0]);
    const NodeRef<Binary> add(node);
    return add && add->kind == Binary::Kind::kAdd && add->clamp.is_everything() &&
           std::ranges::all_of(node.inputs(), [&](Value* part) {
             return (part->constant() != nullptr || part->shape() == source->value->shape()) &&
                    Add({part, source->first}, sum, depth + 1);
           });
  }

  Gate SumOf(Columns columns) const {
    GateSum sum{.bias = std::vector<float>(units_)};
    return Add(columns, sum) ? Gate(std::move(sum)) : std::nullopt;
  }

  Gate Activated(Value* value, Unary::Kind kind) const {
    const std::optional<Columns> source = HasRows(value, units_) ? Source({value, 0}) : std::nullopt;
    const NodeRef<Unary> unary = source ? Producer<Unary>(source->value) : NodeRef<Unary>();
    return source && unary && unary->kind == kind ? SumOf({unary.input(), source->first}) : std::nullopt;
  }
  Gate Sigmoid(Value* value) const { return Activated(value, Unary::Kind::kSigmoid); }
  Gate Tanh(Value* value) const { return Activated(value, Unary::Kind::kTanh); }

  std::optional<FoundCell> GruOf(Value* update, Value* a, Value* b) const {
    if (std::optional<FoundCell> found = GruWith(Sigmoid(update), a, b)) return found;
    Gate opposite = Sigmoid(update);
    if (opposite) opposite->Negate();
    return GruWith(opposite, b, a);
  }

  // The candidate is tanh(dense(x) + r dense(h)), or tanh(dense(x) + dense(r h)). The term with r goes first, so that
  // it is taken for the state's even where x is h.
  std::optional<FoundCell> GruWith(const Gate& update, Value* candidate, Value* state) const {
    Gate sum = Tanh(candidate);
    if (!sum || (previous_ != nullptr && previous_ != state)) return std::nullopt;
    if (const std::optional<Factors> gated = std::exchange(sum->gated, std::nullopt)) {
      for (const size_t side : {0, 1}) {
        const Gate reset = Sigmoid((*gated)[side]), inner = SumOf({(*gated)[1 - side], 0});
        if (!reset || !inner || inner->gated || inner->terms.size() != 1 || inner->terms[0].input != state) continue;
        sum->terms.insert(sum->terms.begin(), inner->terms[0]);
        std::optional<FoundCell> found = Assemble(Recurrent::Cell::kGru, {update, reset, sum}, state);
        if (found) std::ranges::copy(inner->bias, &found->parameters[3].mutable_values<float>()[2 * units_]);
        return found;
      }
      return std::nullopt;
    }
    for (Term& term : sum->terms) {
      for (const auto& [reset, other] : OperandOrders(term.input, Binary::Kind::kMul)) {
        if (other != state) continue;
        term.input = state;
        std::swap(term, sum->terms[0]);
        return Assemble(Recurrent::Cell::kGruResetFirst, {update, Sigmoid(reset), sum}, state);
      }
    }
    return std::nullopt;
  }

  // Every gate must have one term for the input and one for the state.
  std::optional<FoundCell> Assemble(Recurrent::Cell cell, const std::vector<Gate>& gates, Value* state) const {
    std::vector<Term> of_input, of_state;
    std::vector<float> bias;
    for (const Gate& gate : gates) {
      if (!gate || gate->gated || gate->terms.size() != 2) return std::nullopt;
      if (state == nullptr) state = gate->terms[gate->terms[1].weights.shape()[1] == units_ ? 1 : 0].input;
      const Term* recurrent = gate->TermOf(state);
      if (recurrent == nullptr || recurrent->weights.shape()[1] != units_) return std::nullopt;
      of_state.push_back(*recurrent);
      of_input.push_back(gate->terms[recurrent == gate->terms.data() ? 1 : 0]);
      if (of_input.back().input != of_input[0].input) return std::nullopt;
      bias.insert(bias.end(), gate->bias.begin(), gate->bias.end());
    }
    const NodeRef<Binary> last = Producer<Binary>(hidden_);
    const std::optional<Recurrent::Rounding> rounding = RoundingOf(hidden_, last ? last->clamp : Range{});
    if (!rounding) return std::nullopt;
    const Tensor biases = Tensor::Of({std::ssize(bias)}, bias);
    return FoundCell{{.cell = cell, .hidden_rounding = *rounding},
                     {StackedRows(of_input), biases, StackedRows(of_state), Tensor(biases.type())},
                     of_input[0].input,
                     {state},
                     {hidden_},
                     batch_,
                     units_};
  }

  Value *hidden_, *previous_;
  bool splits_concat_;
  int64_t units_, batch_;
};

}  // namespace

std::optional<FoundCell> FindCell(Value* hidden, Value* previous) {
  const TensorType type = hidden->type().Real();
  if (type.dtype != DType::kFloat32 || type.rank() == 0 || type.element_count() == 0) return std::nullopt;
  for (const bool splits_concat : {false, true}) {
    const CellFinder finder(hidden, previous, splits_concat);
    std::optional<FoundCell> found = finder.Lstm();
    if (!found) found = finder.Gru();
    if (!found && previous != nullptr) found = finder.Plain();
    if (found) return found;
  }
  return std::nullopt;
}

}  // namespace kiln

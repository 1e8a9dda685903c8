#include "import/builder.h"

#include <algorithm>
#include <cmath>

#include "import/float64.h"
#include "kiln/base/diagnostic.h"
#include "kiln/base/text.h"
#include "kiln/ir/evaluate.h"

namespace kiln {
namespace {

Shape Without(const Shape& shape, const std::set<int64_t>& axes) {
  Shape kept;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (!axes.contains(axis)) kept.push_back(shape[axis]);
  }
  return kept;
}

}  // namespace

Status ModelBuilder::ReserveTrip(size_t carried) {
  constexpr size_t kMostValues = 1 << 18;
  trip_values_ += 1 + carried;
  if (trip_values_ <= kMostValues) return OkStatus();
  return TooLarge("tracing and unrolling a model's loops is limited to %d carried values in all", kMostValues);
}

void ModelBuilder::Refuse(const std::string& node, const std::string& kind, const Status& reason) {
  refusals_.push_back({node, Formatted("node %s (%s): %s", Quoted(node), kind, reason.message()), reason.code()});
}

Status ModelBuilder::WithdrawRefusals(size_t count) {
  if (refusals_.size() == count) return OkStatus();
  const std::span<const Refusal> inner = std::span(refusals_).subspan(count);
  std::vector<std::string> sentences;
  for (const Refusal& refusal : inner) sentences.push_back(refusal.sentence);
  const std::string text = Join(sentences, "; ");
  Status error = std::ranges::all_of(inner, &Refusal::is_invalid) ? Invalid("%s", text) : Unsupported("%s", text);
  refusals_.resize(count);
  return error;
}

Status ModelBuilder::CheckRefusals(const std::vector<std::string>& cut) const {
  if (refusals_.empty()) return OkStatus();
  // A file that is missing is no fault of the nodes or the sizes.
  const auto unread = std::ranges::find(refusals_, absl::StatusCode::kNotFound, &Refusal::code);
  if (unread != refusals_.end()) return Blame(absl::NotFoundError(unread->sentence), unread->node, unread->sentence);
  std::string advice = cut.empty() ? "Export the model without them." : "To end the model before them, add";
  for (const std::string& name : cut) advice += " --output " + Quoted(name);
  // Operands that do not fit are the fault of the sizes, if the user chose those.
  const bool has_given_sizes = !options_.dimensions.empty() || !options_.input_shapes.empty();
  if (has_given_sizes && std::ranges::all_of(refusals_, &Refusal::is_invalid)) {
    std::vector<std::string> sizes;
    for (const auto& [name, size] : options_.dimensions) sizes.push_back(Formatted("%s=%d", Printable(name), size));
    for (const auto& [name, shape] : options_.input_shapes) sizes.push_back(ToString(shape));
    advice = Formatted("The model cannot take the size %s; choose another.", Join(sizes, ", "));
  }
  std::string list;
  for (const Refusal& refusal : refusals_) list += Formatted("  %s\n", refusal.sentence);
  Status error = Unsupported("%d of the model's nodes cannot be imported:\n%s%s", refusals_.size(), list, advice);
  for (const Refusal& refusal : refusals_) error = Blame(std::move(error), refusal.node, refusal.sentence);
  return error;
}

Built ModelBuilder::Add(Op op, Operands operands) {
  std::vector<Value*> values;
  for (const Built& operand : operands) {
    KILN_ASSIGN_OR_RETURN(values.emplace_back(), operand);
  }
  return Add(std::move(op), values);
}

Built ModelBuilder::Add(Op op, std::span<Value* const> operands) {
  std::vector<Value*> values(operands.begin(), operands.end());
  std::optional<Built> spelt;
  if (std::ranges::any_of(values, [](const Value* value) { return value->type().dtype == DType::kFloat64; })) {
    for (Value*& value : values) {
      const bool is_narrow = value->constant() != nullptr && value->type().dtype == DType::kFloat32;
      if (is_narrow) value = Constant(CastTo(*value->constant(), DType::kFloat64));
    }
    spelt = SpellInFloat64(*this, op, values);
  }
  const bool is_spatial = op.as<Conv2D>() != nullptr || op.as<Pool2D>() != nullptr;
  Built result = spelt ? *spelt : Fold(graph_.Add(std::move(op), values, node_name_));
  if (is_spatial && result.ok()) maps_.insert(maps_.end(), {{values[0], Layout::kNchw}, {*result, Layout::kNchw}});
  return result;
}

Built ModelBuilder::AsMap(const Built& value, Layout layout) {
  if (value.ok()) maps_.emplace_back(*value, layout);
  return value;
}

Value* ModelBuilder::Constant(Tensor tensor) {
  constant_bytes_ += tensor.type().byte_size();
  return graph_.AddConstant(std::move(tensor));
}

Built ModelBuilder::Fold(const Built& added) {
  if (!added.ok() || !IsConstantExpression((*added)->producer())) return added;
  // A later node may read any result, so all are held until the end. A weight is widened and moved a few times.
  const int64_t weight_bytes = constant_bytes_ - 8 * static_cast<int64_t>(table_entries_);
  const int64_t bytes = (*added)->type().byte_size();
  if (folded_bytes_ + bytes > (int64_t{1} << 30) + 32 * std::max<int64_t>(weight_bytes, 0)) {
    return TooLarge("folding constants is limited to 1 GiB and 32 times the weights; simplify the model first");
  }
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> results, EvaluateConstant(graph_, (*added)->producer()));
  folded_bytes_ += bytes;
  return graph_.AddConstant(results[0]);
}

Status ModelBuilder::ReserveTable(const Shape& table) {
  constexpr double kMaxEntries = 1 << 26;
  double entries = 1;
  for (const int64_t size : table) entries *= static_cast<double>(std::max<int64_t>(size, 0));
  if (!(entries <= kMaxEntries - table_entries_)) {
    return TooLarge("index tables and sparse weights are limited to 2^26 entries in a model; simplify the model first");
  }
  table_entries_ += entries;
  return OkStatus();
}

Built ModelBuilder::BiasOrZeros(const Built& bias, const Built& weights) {
  KILN_RETURN_IF_ERROR(weights.status());
  if (!bias.ok() || *bias != nullptr) return bias;
  KILN_RETURN_IF_ERROR(ExpectAxis((*weights)->type(), 0));
  return Constant(Tensor(TensorType{.shape = {(*weights)->shape()[0]}}));
}

Built ModelBuilder::ScalarLike(double value, const Built& like) {
  KILN_RETURN_IF_ERROR(like.status());
  const DType dtype = (*like)->type().Real().dtype;
  if (IsFloat(dtype)) return Constant(CastTo(Tensor::Of<double>({}, {value}), dtype));
  return Constant(CastTo(Tensor::Of<int64_t>({}, {static_cast<int64_t>(value)}), dtype));
}

Built ModelBuilder::Broadcasting(Op op, Operands operands) {
  size_t rank = 0;
  for (const Built& operand : operands) {
    KILN_RETURN_IF_ERROR(operand.status());
    rank = std::max(rank, (*operand)->shape().size());
  }
  std::vector<Value*> values;
  for (const Built& operand : operands) {
    KILN_ASSIGN_OR_RETURN(values.emplace_back(), ReshapeTo(operand, WithRank((*operand)->shape(), rank)));
  }
  return Add(std::move(op), values);
}

Built ModelBuilder::Cast(const Built& value, DType dtype) {
  KILN_RETURN_IF_ERROR(value.status());
  return (*value)->type() == TensorType{dtype, (*value)->shape()} ? value : Add(Convert{dtype}, {value});
}

Built ModelBuilder::Quantized(const Built& value, DType dtype, const Quantization& quantization) {
  KILN_RETURN_IF_ERROR(value.status());
  if ((*value)->type() == TensorType{dtype, (*value)->shape(), quantization}) return value;
  KILN_ASSIGN_OR_RETURN(Value* rounded, graph_.Add(Convert{}, {value}, node_name_));
  KILN_RETURN_IF_ERROR(graph_.SetEncoding(rounded, dtype, quantization));
  return Fold(rounded);
}

Built ModelBuilder::Reinterpreted(const Built& value, std::optional<Quantization> quantization) {
  KILN_RETURN_IF_ERROR(value.status());
  const TensorType type{(*value)->type().dtype, (*value)->shape(), std::move(quantization)};
  return type == (*value)->type() ? value : Add(Reinterpret{type}, {value});
}

Built ModelBuilder::Transposed(const Built& value, const Permutation& permutation) {
  KILN_ASSIGN_OR_RETURN(Value* checked, graph_.Add(Transpose{permutation}, {value}, node_name_));
  const Tensor* constant = (*value)->constant();
  return constant != nullptr ? Constant(kiln::Transposed(*constant, permutation)) : checked;
}

Built ModelBuilder::ReshapeTo(const Built& value, Shape shape) {
  KILN_RETURN_IF_ERROR(value.status());
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    KILN_RETURN_IF_ERROR(Validate(TensorType{.shape = shape}));
    *open = (*value)->type().element_count() / std::max<int64_t>(ElementCount(shape), 1);
  }
  if (shape == (*value)->shape()) return value;
  KILN_ASSIGN_OR_RETURN(Value* reshaped, graph_.Add(Reshape{shape}, {value}, node_name_));
  const Tensor* constant = (*value)->constant();
  TensorType type = (*value)->type().WithShape(shape);
  if (constant == nullptr || !type.quantization || !type.quantization->per_axis()) return Fold(reshaped);

  const AxisSplit before = SplitAtAxis(constant->shape(), type.quantization->axis);
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    type.quantization->axis = axis;
    const AxisSplit after = SplitAtAxis(shape, axis);
    if (after.size == before.size && after.inner == before.inner) return Constant(constant->ViewAs(type));
  }
  return Fold(reshaped);
}

Built ModelBuilder::ReduceAxes(Reduce::Kind kind, Value* value, const std::vector<int64_t>& axes, bool keep_axes) {
  KILN_ASSIGN_OR_RETURN(const std::set<int64_t> resolved, ResolveAxes(axes, value->type().rank()));
  const Built reduced = Add(Reduce{kind, {resolved.begin(), resolved.end()}}, {value});
  return keep_axes ? reduced : ReshapeTo(reduced, Without(value->shape(), resolved));
}

Built ModelBuilder::Squeeze(Value* value, const std::vector<int64_t>& axes) {
  KILN_ASSIGN_OR_RETURN(const std::set<int64_t> resolved, ResolveAxes(axes, value->type().rank()));
  Shape shape = Without(value->shape(), resolved);
  if (axes.empty()) std::erase(shape, 1);
  return ReshapeTo(value, shape);
}

StatusOr<int64_t> ResolveAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) return Invalid("axis %d is out of range for rank %d", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

StatusOr<std::set<int64_t>> ResolveAxes(const std::vector<int64_t>& axes, int64_t rank) {
  std::set<int64_t> resolved;
  for (const int64_t axis : axes) {
    KILN_ASSIGN_OR_RETURN(const int64_t index, ResolveAxis(axis, rank));
    resolved.insert(index);
  }
  return resolved;
}

StatusOr<Tensor> ModelBuilder::Known(const Built& value, std::string_view role) {
  KILN_RETURN_IF_ERROR(value.status());
  if (const Tensor* tensor = (*value)->constant()) return *tensor;
  const auto unknown = [&] {
    return Unsupported("the %s must be known when compiling, but depends on the model's inputs", role);
  };
  if (!options_.known_input) return unknown();

  // Evaluates the part of the graph above the value, on the inputs that the run will give.
  Graph part = graph_.Clone();
  KILN_RETURN_IF_ERROR(part.AddOutput("", part.Twin(*value)));
  part.EraseDeadNodes();
  std::vector<Tensor> inputs;
  for (const Node* input : part.inputs()) {
    const TensorType& type = input->result()->type();
    if (input->result()->uses().empty()) {
      inputs.emplace_back(type);
      continue;
    }
    const size_t index = std::ranges::find(given_inputs_, input->id(), &Node::id) - given_inputs_.begin();
    const std::optional<Tensor> known = index < given_inputs_.size() ? options_.known_input(index) : std::nullopt;
    if (!known || known->shape() != type.shape) return unknown();
    inputs.push_back(CastTo(*known, type.dtype).ViewAs(type));
  }
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, Evaluate(part, inputs));
  return outputs.back();
}

StatusOr<std::vector<int64_t>> ModelBuilder::KnownInts(const Built& value, std::string_view role) {
  KILN_ASSIGN_OR_RETURN(const Tensor tensor, Known(value, role));
  if (IsFloat(tensor.dtype())) return Invalid("the %s must hold integers", role);
  const Tensor wide = CastTo(tensor, DType::kInt64);
  return std::vector<int64_t>(wide.values<int64_t>().begin(), wide.values<int64_t>().end());
}

}  // namespace kiln

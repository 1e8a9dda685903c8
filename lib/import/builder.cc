#include "import/builder.h"

#include <algorithm>
#include <cmath>

#include "import/float64.h"
#include "import/lengths/lengths.h"
#include "ir/splice.h"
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

// Suggests --constant if the value depends only on small inputs, such as a size or a rate. Otherwise empty.
std::string AdviceToFix(Value* value, std::span<const Node* const> given) {
  constexpr int kMostNodes = 256;
  constexpr int64_t kMostNumbers = 16;
  std::vector<Value*> sources;
  int nodes = 0;
  FindCaptures({&value, 1}, [&](const Node& node) { return !node.is<Input>() && ++nodes < kMostNodes; }, sources);
  std::string flags;
  for (const Value* source : sources) {
    if (std::ranges::count(given, &source->producer()) == 0 || source->type().element_count() > kMostNumbers) return "";
    flags += Formatted(" --constant %s=VALUE", Printable(source->producer().name));
  }
  return "; give" + flags;
}

}  // namespace

Status ModelBuilder::ReserveIteration(size_t carried) {
  constexpr size_t kMostValues = 1 << 18;
  iteration_values_ += 1 + carried;
  if (iteration_values_ <= kMostValues) return OkStatus();
  return TooLarge("tracing and unrolling a model's loops is limited to %d carried values in all", kMostValues);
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
  if (std::ranges::any_of(values, [&](const Value* value) { return IsOpen(value); }))
    return AddWithLengths(*this, op, values);
  std::optional<Built> decomposed;
  if (std::ranges::any_of(values, [](const Value* value) { return value->type().dtype == DType::kFloat64; })) {
    for (Value*& value : values) {
      const bool is_narrow = value->constant() != nullptr && value->type().dtype == DType::kFloat32;
      if (is_narrow) value = Constant(CastTo(*value->constant(), DType::kFloat64));
    }
    decomposed = DecomposeForFloat64(*this, op, values);
  }
  const bool is_spatial = op.as<Conv2D>() != nullptr || op.as<Pool2D>() != nullptr;
  Built result = decomposed ? *decomposed : Fold(graph_.Add(std::move(op), values, node_name_));
  if (is_spatial && result.ok()) maps_.insert(maps_.end(), {{values[0], Layout::kNchw}, {*result, Layout::kNchw}});
  return result;
}

const OpenAxis* ModelBuilder::OpenAxisOf(const Value* value) const {
  const auto found = open_axes_.find(value);
  return found != open_axes_.end() ? &found->second : nullptr;
}

// The reshape is an identity. It only gives the open tensor a Value of its own.
Built ModelBuilder::Opened(const Built& whole, int64_t axis, const Built& length) {
  KILN_RETURN_IF_ERROR(whole.status());
  KILN_RETURN_IF_ERROR(length.status());
  if (IsOpen(*whole)) return TwoAxesVary();
  if ((*length)->constant() != nullptr) return WithLength(*this, whole, axis, length);
  KILN_ASSIGN_OR_RETURN(Value* open, graph_.Add(Reshape{(*whole)->shape()}, {whole}, node_name_));
  open_axes_[open] = {axis, *length, *whole};
  return open;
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
  KILN_RETURN_IF_ERROR(added.status());
  if (!IsConstantExpression((*added)->producer())) return sizes_.Trace(graph_, (*added)->producer());
  // A later node may read any folded result, so all stay in memory until the end. The budget lets each weight be
  // widened and rearranged a few times.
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
  if (const OpenAxis* open = OpenAxisOf(*value))
    return Opened(Quantized(open->whole, dtype, quantization), open->axis, open->length);
  KILN_ASSIGN_OR_RETURN(Value* rounded, graph_.Add(Convert{}, {value}, node_name_));
  KILN_RETURN_IF_ERROR(graph_.SetEncoding(rounded, dtype, quantization));
  return Fold(rounded);
}

Built ModelBuilder::StoredAs(const Built& value, const TensorType& type) {
  return type.quantization ? Quantized(value, type.dtype, *type.quantization) : Cast(value, type.dtype);
}

Built ModelBuilder::Reinterpreted(const Built& value, std::optional<Quantization> quantization) {
  KILN_RETURN_IF_ERROR(value.status());
  const TensorType type{(*value)->type().dtype, (*value)->shape(), std::move(quantization)};
  return type == (*value)->type() ? value : Add(Reinterpret{type}, {value});
}

Built ModelBuilder::Transposed(const Built& value, const Permutation& permutation) {
  if (!value.ok() || (*value)->constant() == nullptr) return Add(Transpose{permutation}, {value});
  KILN_RETURN_IF_ERROR(Transpose{permutation}.InferType({&(*value)->type(), 1}).status());
  return Constant(kiln::Transposed(*(*value)->constant(), permutation));
}

Built ModelBuilder::ReshapeTo(const Built& value, Shape shape) {
  KILN_RETURN_IF_ERROR(value.status());
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    KILN_RETURN_IF_ERROR(Validate(TensorType{.shape = shape}));
    *open = (*value)->type().element_count() / std::max<int64_t>(ElementCount(shape), 1);
  }
  if (shape == (*value)->shape()) return value;
  const Tensor* constant = (*value)->constant();
  TensorType type = (*value)->type().WithShape(shape);
  if (constant == nullptr || !type.quantization || !type.quantization->per_axis()) return Add(Reshape{shape}, {value});

  KILN_ASSIGN_OR_RETURN(Value* reshaped, graph_.Add(Reshape{shape}, {value}, node_name_));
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
  if (axes.empty() && IsOpen(value)) {
    return Unsupported("a length depends on the data, and with it the rank of the result; name the axes to squeeze");
  }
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
    return Unsupported("the %s must be known when compiling, but depends on the model's inputs%s", role,
                       AdviceToFix(*value, given_inputs_));
  };
  if (!options_.known_input || IsOpen(*value) || sizes_.Follows(*value)) return unknown();

  // Evaluates the part of the graph that the value depends on, on the inputs that the run will give.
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

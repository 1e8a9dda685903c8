// An exported detector ends by dequantising its heads, and reshaping and joining them. DetPost can read them before all
// that, where they are still bytes with a scale of their own.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "kiln/base/cancellation.h"
#include "kiln/ir/ops.h"
#include "pipeline/heads.h"
#include "pipeline/pipeline.h"

namespace kiln::pipeline {
namespace {

// Some elements of a value, cell by cell.
struct Elements {
  Value* value;
  std::vector<int64_t> indices;
  /// The sigmoid or softmax that the trace has passed through, which DetPost must then apply itself.
  ScoreFunction function = ScoreFunction::kNone;
};

// The view that reads just these indices, if they are evenly spaced.
std::optional<DetPost::View> AsView(std::span<const int64_t> indices, int64_t values) {
  const int64_t first = indices[0];
  const DetPost::View view{0, first, std::ssize(indices) > values ? indices[values] - first : 0,
                           values > 1 ? indices[1] - first : 0};
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] != view.At(i / values, i % values)) return std::nullopt;
  }
  return view.cell_stride >= 0 && view.value_stride >= 0 ? std::optional(view) : std::nullopt;
}

// Whether the node's result holds exactly the real values of its operand.
bool IsExact(const Node& node, const Value* operand) {
  const TensorType& from = operand->type();
  const TensorType& to = node.result()->type();
  if (to.dtype == DType::kFloat32)
    return from.dtype == DType::kFloat32 || (from.quantization && SizeOf(from.dtype) == 1);
  return from.dtype == to.dtype && from.quantization == to.quantization && (!to.quantization || to.has_one_scale());
}

// The score function that the node applies to each cell's values, or kNone if it is no sigmoid or whole softmax.
ScoreFunction FunctionOf(Node& node, std::span<const int64_t> indices, int64_t values) {
  const NodeRef<Unary> unary(node);
  const NodeRef<Softmax> softmax(node);
  if ((!unary && !softmax) || node.result()->type().dtype != DType::kFloat32 || !IsExact(node, node.input()))
    return ScoreFunction::kNone;
  if (unary) return unary->kind == Unary::Kind::kSigmoid ? ScoreFunction::kSigmoid : ScoreFunction::kNone;
  const AxisSplit split = SplitAtAxis(node.result()->shape(), softmax->axis);
  bool is_whole_line = values > 1 && split.size == values;
  for (int64_t i = 0; is_whole_line && i < std::ssize(indices); ++i) {
    const int64_t first = indices[i - i % values];
    is_whole_line = first / split.inner % values == 0 && indices[i] == first + i % values * split.inner;
  }
  return is_whole_line ? ScoreFunction::kSoftmax : ScoreFunction::kNone;
}

class Tracer {
 public:
  // The earliest value in which the elements can be read through a view.
  StatusOr<Elements> Trace(Elements elements, int64_t values, bool may_pass_function) {
    for (Elements earliest = elements;;) {
      CancellationPoint();
      Node& node = elements.value->producer();
      if (node.op().info().moves_data && !node.is<Pad>()) {
        KILN_ASSIGN_OR_RETURN(const bool moved, UndoMove(node, elements));
        if (!moved) return earliest;
      } else if (node.is<Convert>() && IsExact(node, node.input())) {
        elements.value = node.input();
      } else if (const ScoreFunction function = FunctionOf(node, elements.indices, values);
                 function != ScoreFunction::kNone && may_pass_function && elements.function == ScoreFunction::kNone) {
        elements.value = node.input();
        elements.function = function;
      } else {
        return earliest;
      }
      if (AsView(elements.indices, values)) earliest = elements;
    }
  }

 private:
  // Traces the elements back through a data movement. False unless all come unchanged from one operand.
  StatusOr<bool> UndoMove(const Node& move, Elements& elements) {
    int64_t total = 0;
    for (const Value* input : move.inputs()) total += input->type().element_count();
    if (total > INT32_MAX) return false;
    KILN_ASSIGN_OR_RETURN(const Tensor origins, OriginsOf(move));
    for (int64_t& index : elements.indices) index = origins.values<int32_t>()[index];
    const auto [lowest, highest] = std::ranges::minmax(elements.indices);
    int64_t start = 0;
    for (Value* input : move.inputs()) {
      const int64_t end = start + input->type().element_count();
      if (lowest >= start && highest < end) {
        for (int64_t& index : elements.indices) index -= start;
        elements.value = input;
        return IsExact(move, input);
      }
      start = end;
    }
    return false;
  }

  // For each element of the result, its index among the elements of all the operands. It runs the op on those indices.
  StatusOr<Tensor> OriginsOf(const Node& move) {
    if (const auto known = origins_.find(&move); known != origins_.end()) return known->second;
    std::vector<Tensor> numbers;
    int32_t next = 0;
    for (const Value* input : move.inputs()) {
      for (int32_t& number : numbers.emplace_back(TensorType{DType::kInt32, input->shape()}).mutable_values<int32_t>())
        number = next++;
    }
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> moved,
                          move.op().Evaluate(numbers, std::array{TensorType{DType::kInt32, move.result()->shape()}}));
    return origins_[&move] = moved[0];
  }

  std::unordered_map<const Node*, Tensor> origins_;
};

// Traces one part of every head. A sigmoid or softmax is folded into DetPost only if every head has it.
StatusOr<std::vector<Elements>> TracePart(Tracer& tracer, const Reading& reading, DetPost::Part part,
                                          bool may_pass_function) {
  const DetPost* post = &reading.post;
  std::vector<Elements> heads;
  for (size_t head = 0; head < post->cells.size(); ++head) {
    const DetPost::View view = post->view(head, part);
    Elements elements{reading.tensors[view.operand - DetPost::kFirstTensor]};
    ForEachIndex({post->cells[head], post->sizes[part]},
                 [&](const Shape& at) { elements.indices.push_back(view.At(at[0], at[1])); });
    KILN_ASSIGN_OR_RETURN(heads.emplace_back(),
                          tracer.Trace(std::move(elements), post->sizes[part], may_pass_function));
    if (heads.back().function != heads[0].function) return TracePart(tracer, reading, part, false);
  }
  return heads;
}

Status Retarget(Graph& graph, NodeRef<DetPost> post) {
  const std::span<Value* const> tensors = post.node().inputs().subspan(DetPost::kFirstTensor);
  KILN_ASSIGN_OR_RETURN(const Reading direct, AtSource({*post, {tensors.begin(), tensors.end()}}));
  if (direct.tensors.size() > DetPost::kMaxTensors) return OkStatus();
  std::vector<Value*> operands = {post.input(0), post.input(1)};
  operands.insert(operands.end(), direct.tensors.begin(), direct.tensors.end());
  KILN_ASSIGN_OR_RETURN(const Value* records, Rewriter(graph, post).Rebuild(post, direct.post, operands));
  for (size_t i = 0; i < post.node().results().size(); ++i)
    graph.ReplaceAllUses(post.node().result(i), records->producer().result(i));
  graph.EraseIfDead(post);
  return OkStatus();
}

}  // namespace

StatusOr<Reading> AtSource(const Reading& reading) {
  Tracer tracer;
  Reading direct{reading.post};
  DetPost& post = direct.post;
  for (const DetPost::Part part : {DetPost::kBox, DetPost::kKeypoints, DetPost::kObjectness, DetPost::kClasses}) {
    if (post.sizes[part] == 0) {
      for (size_t head = 0; head < post.cells.size(); ++head)
        post.set_view(head, part, {DetPost::kFirstTensor, 0, 0, 0});
      continue;
    }
    ScoreFunction& function = part == DetPost::kObjectness ? post.objectness.function : post.classes.function;
    const bool may_pass_function = part >= DetPost::kObjectness && function == ScoreFunction::kNone;
    KILN_ASSIGN_OR_RETURN(const std::vector<Elements> heads, TracePart(tracer, reading, part, may_pass_function));
    if (may_pass_function) function = heads[0].function;
    for (size_t head = 0; head < heads.size(); ++head) {
      DetPost::View view = AsView(heads[head].indices, post.sizes[part]).value_or(DetPost::View{});
      const int64_t index = std::ranges::find(direct.tensors, heads[head].value) - direct.tensors.begin();
      if (index == std::ssize(direct.tensors)) direct.tensors.push_back(heads[head].value);
      view.operand = static_cast<int64_t>(DetPost::kFirstTensor) + index;
      post.set_view(head, part, view);
    }
  }
  return direct;
}

Pass ReadHeadsAtSource() {
  return {"read-heads-at-source", [](Graph& graph) {
            const NodeRef<DetPost> post = Find<DetPost>(graph);
            return post ? Retarget(graph, post) : OkStatus();
          }};
}

}  // namespace kiln::pipeline

#include "passes/loops.h"

#include <algorithm>

#include "ir/affine.h"
#include "ir/move_axis.h"
#include "kiln/ir/converter.h"
#include "kiln/passes/passes.h"

namespace kiln {
namespace {

// loop(dense(x[i])) => loop(dense(x)[i])
Match HoistProduct(NodeRef<Loop> loop, Rewriter& rewriter) {
  for (Node* node : loop->body->order()) {
    if (!node->is<Dense>() || !HasConstantWeights(*node)) continue;
    const std::optional<ScannedRows> scanned = ScannedRows::Of(loop, node->input());
    const TensorType& type = node->result()->type();
    const TensorType all = type.WithShape({loop->trips * type.shape[0], type.shape[1]});
    if (!scanned || (type.quantization && !type.has_one_scale()) || !Validate(all).ok()) continue;

    const auto outside = [&](size_t operand) { return rewriter.Constant(*node->input(operand)->constant()); };
    const StatusOr<Value*> rows =
        rewriter.Add(Reshape{{all.shape[0], node->input()->shape()[1]}}, {scanned->Read(rewriter)});
    const StatusOr<Value*> products =
        rewriter.StoreAs(rewriter.Rebuild(*node, node->op(), {rows, outside(1), outside(2)}), all);
    std::vector<Value*> operands(loop.node().inputs().begin(), loop.node().inputs().end());
    KILN_ASSIGN_OR_RETURN(operands.emplace_back(),
                          rewriter.Add(Reshape{{loop->trips, type.shape[0], type.shape[1]}}, {products}));

    Graph body = loop->body->Clone();
    Node& product = *body.node(node->id());
    Rewriter inside(body, product);
    const StatusOr<Value*> given = body.AddInput(node->name, operands.back()->type());
    KILN_RETURN_IF_ERROR(inside.Replace(product, inside.Add(Gather{0}, {given, body.inputs()[0]->result()})));
    KILN_ASSIGN_OR_RETURN(
        const Value* first,
        rewriter.Rebuild(loop, Loop{Subgraph(std::move(body)), loop->carried, loop->trips}, operands));
    return rewriter.ReplaceAll(loop, ResultsOf(first->producer()));
  }
  return NoMatch("it multiplies no row of a sequence by constant weights");
}

}  // namespace

Value* BeforeReshapes(Value* value) {
  while (value->producer().is<Reshape>() &&
         value->producer().input()->type().WithShape(value->shape()) == value->type()) {
    value = value->producer().input();
  }
  return value;
}

std::optional<ScannedRows> ScannedRows::Of(NodeRef<Loop> loop, Value* value) {
  const NodeRef<Gather> gather = Producer<Gather>(BeforeReshapes(value));
  if (!gather || loop->trips < 1 || gather.input(1)->type().element_count() != 1) return std::nullopt;
  const std::span<Node* const> inputs = loop->body->inputs();
  const int64_t operand = std::ranges::find(inputs, &gather.input()->producer()) - inputs.begin() - 1;
  if (operand < loop->carried || operand + 1 == std::ssize(inputs)) return std::nullopt;
  if (gather.result()->type().quantization &&
      !ShareOneEncoding(std::array{gather.result()->type(), gather.input()->type()}))
    return std::nullopt;

  const Affine index = AffineOf(gather.input(1));
  const auto [least, most] = std::minmax({index.offset, index.offset + index.scale * (loop->trips - 1)});
  if (index.base != inputs[0]->result() || index.scale == 0 || least < 0 ||
      most >= gather.input()->shape()[gather->axis])
    return std::nullopt;
  ScannedRows scanned{loop.input(operand), gather->axis, Slice::Whole(gather.input()->shape())};
  scanned.rows.start[scanned.axis] = index.offset;
  scanned.rows.step[scanned.axis] = index.scale;
  scanned.rows.shape[scanned.axis] = loop->trips;
  return scanned;
}

StatusOr<Value*> ScannedRows::Read(Rewriter& rewriter) const {
  return rewriter.Add(Transpose{MoveAxis(std::ssize(rows.shape), axis, 0)}, {rewriter.Add(rows, {sequence})});
}

Pass HoistProducts() { return RewritePass("hoist-products", {HoistProduct}); }

}  // namespace kiln

// Turns cells, and loops over cells, into Recurrent.
#include <algorithm>

#include "kiln/passes/passes.h"
#include "passes/cells.h"
#include "passes/loops.h"

namespace kiln {
namespace {

// Gives the results of the layer.
StatusOr<std::vector<Value*>> AddRecurrent(const FoundCell& cell, const StatusOr<Value*>& sequence, int64_t steps,
                                           std::span<Value* const> states, Rewriter& rewriter) {
  std::vector<Value*> operands;
  const Reshape as_steps{{steps, cell.batch, cell.parameters[0].shape()[1]}};
  KILN_ASSIGN_OR_RETURN(operands.emplace_back(), rewriter.Add(as_steps, {sequence}));
  for (const Tensor& parameter : cell.parameters) operands.push_back(rewriter.Constant(parameter));
  for (Value* state : states) {
    KILN_ASSIGN_OR_RETURN(operands.emplace_back(), rewriter.Add(Reshape{{cell.batch, cell.units}}, {state}));
  }
  KILN_ASSIGN_OR_RETURN(const Value* hidden, rewriter.Add(cell.op, operands));
  return ResultsOf(hidden->producer());
}

// Where `value` is in the list, or the list's size.
size_t PositionOf(const Value* value, std::span<Value* const> list) {
  return std::ranges::find(list, value) - list.begin();
}

// The loop must carry the cell's states, and give nothing but those and the sequence of hidden ones.
Match ReplaceLoop(NodeRef<Loop> loop, FoundCell cell, Rewriter& rewriter) {
  const std::optional<ScannedRows> scanned = ScannedRows::Of(loop, cell.input);
  if (!scanned) return NoMatch("the cell's input is not the next row of a sequence");
  std::vector<Value*> first_states(cell.states.size());
  std::vector<size_t> sources;  // For each result of the loop, the index of the layer's result.
  for (const Node* output : loop->body->outputs()) {
    const size_t index = sources.size(), state = PositionOf(BeforeReshapes(output->input()), cell.next_states);
    const bool is_carried = std::cmp_less(index, loop->carried);
    if (state >= (is_carried ? cell.states.size() : 1)) return NoMatch("it gives more than the states");
    if (is_carried && cell.states[state] == loop->body->inputs()[index + 1]->result())
      first_states[state] = loop.input(index);
    sources.push_back(is_carried ? state : cell.states.size());
    cell.op.keeps_sequence |= !is_carried;
  }
  if (std::ranges::count(first_states, nullptr) > 0) return NoMatch("it does not carry the cell's states");

  KILN_ASSIGN_OR_RETURN(const std::vector<Value*> made,
                        AddRecurrent(cell, scanned->Read(rewriter), loop->trips, first_states, rewriter));
  std::vector<Value*> results;
  for (const size_t source : sources) {
    const Reshape as_before{loop.node().result(results.size())->shape()};
    KILN_ASSIGN_OR_RETURN(results.emplace_back(), rewriter.Add(as_before, {made[source]}));
  }
  return rewriter.ReplaceAll(loop, results);
}

Match RecognizeLayer(NodeRef<Loop> loop, Rewriter& rewriter) {
  const Graph& body = *loop->body;
  for (int64_t i = 0; i < loop->carried; ++i) {
    std::optional<FoundCell> cell =
        FindCell(BeforeReshapes(body.outputs()[i]->input()), body.inputs()[i + 1]->result());
    if (cell) return ReplaceLoop(loop, *std::move(cell), rewriter);
  }
  return NoMatch("it carries no hidden state of a cell");
}

// One time step, as a streaming model has it.
Match RecognizeCell(NodeRef<Binary> last, Rewriter& rewriter) {
  const std::optional<FoundCell> cell = FindCell(last.result(), nullptr);
  if (!cell) return NoMatch("it does not end a cell");
  KILN_ASSIGN_OR_RETURN(const std::vector<Value*> made, AddRecurrent(*cell, cell->input, 1, cell->states, rewriter));
  for (size_t i = made.size(); i-- > 0;) {  // The hidden state last, since it keeps the cell state alive.
    const Value* next = cell->next_states[i];
    KILN_RETURN_IF_ERROR(rewriter.Replace(next->producer(), rewriter.Add(Reshape{next->shape()}, {made[i]})));
  }
  return OkStatus();
}

}  // namespace

Pass RecognizeRecurrentLayers() {
  return {"recognize-recurrent-layers", [](Graph& graph) -> Status {
            const std::vector<const Node*> nodes = AllNodes(graph);
            const auto may_recur = [](const Node* node) {
              const auto* unary = node->op().as<Unary>();
              return node->is<Loop>() || (unary != nullptr && unary->kind == Unary::Kind::kTanh);
            };
            if (std::ranges::none_of(nodes, may_recur)) return OkStatus();
            return PassManager()
                .Add(RewritePass("recognize-layers", {RecognizeLayer}))
                .Add(RewritePass("recognize-cells", {RecognizeCell}))
                .Add(HoistProducts())
                .Add(Optimize())
                .Run(graph);
          }};
}

}  // namespace kiln

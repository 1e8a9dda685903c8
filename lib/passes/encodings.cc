// An already quantised model arrives in QDQ form, as float ops between conversions. These patterns move the roundings
// into the ops, so that each reads and writes quantised tensors itself. All are exact.
#include <algorithm>

#include "kiln/ir/ops.h"
#include "passes/patterns.h"

namespace kiln {
namespace {

// reinterpret(reinterpret(x)) => reinterpret(x)
Match MergeReinterprets(NodeRef<Reinterpret> outer, Rewriter& rewriter) {
  const NodeRef<Reinterpret> inner = Producer<Reinterpret>(outer.input());
  if (!inner) return NoMatch("the operand is not reinterpreted");
  return rewriter.Replace(outer, rewriter.Rebuild(outer, *outer, {inner.input()}));
}

// round(op(x)) => op(x) stored quantised. Where the op only moves data, the rounding goes on to its operands.
Match FuseRounding(NodeRef<Convert> convert, Rewriter& rewriter) {
  const TensorType& type = convert.result()->type();
  const Value* real = convert.input();
  if (!type.quantization || real->type().dtype != DType::kFloat32) return NoMatch("it does not round floats");
  Node& producer = real->producer();
  if (real->uses().size() != 1 || producer.results().size() != 1 || producer.op().info().sees_stored_values) {
    return NoMatch("the floats are needed as they are");
  }
  std::vector<Value*> operands(producer.inputs().begin(), producer.inputs().end());
  if (producer.op().info().moves_data) {
    if (!type.has_one_scale()) return NoMatch("the scales would have to move too");
    for (Value*& operand : operands) {
      KILN_ASSIGN_OR_RETURN(operand, rewriter.StoreAs(operand, type.WithShape(operand->shape())));
    }
  }
  return rewriter.Replace(convert, rewriter.Rebuild(producer, producer.op(), operands));
}

// Whether a float value holds nothing but the values of quantised operands with one encoding.
bool IsOnlyDequantized(const Value* value) {
  Node& producer = value->producer();
  if (value->type().dtype != DType::kFloat32 || producer.inputs().empty()) return false;
  if (producer.is<Convert>()) return producer.input()->type().quantization.has_value();
  const NodeRef<Pad> pad(producer);
  return producer.op().info().moves_data && (!pad || pad->value == 0) && ShareOneEncoding(producer.input_types());
}

// op(dequantize(q)) => op(q)
Match ReadQuantized(Node& node, Rewriter& rewriter) {
  if (node.op().info().sees_stored_values || node.results().size() != 1) return NoMatch("it needs the floats");
  if (std::ranges::none_of(node.inputs(), IsOnlyDequantized)) return NoMatch("no operand is dequantised");
  std::vector<Value*> operands(node.inputs().begin(), node.inputs().end());
  for (Value*& operand : operands) {
    if (!IsOnlyDequantized(operand)) continue;
    const Node& producer = operand->producer();
    KILN_ASSIGN_OR_RETURN(operand, producer.is<Convert>()
                                       ? producer.input()
                                       : rewriter.Rebuild(producer, producer.op(), producer.inputs()));
  }
  return rewriter.Replace(node, rewriter.Rebuild(node, node.op(), operands));
}

}  // namespace

std::vector<Pattern> EncodingPatterns() { return {MergeReinterprets, ReadQuantized, FuseRounding}; }

}  // namespace kiln

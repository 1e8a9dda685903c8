// Writing the quantiser's decisions into a graph.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "quantize/selection.h"
#include "quantize/weights.h"

namespace kiln {

struct Decisions {
  DType activations = DType::kUInt8;
  /// For each group of the selection.
  std::vector<Quantization> encodings;
  /// A per-channel encoding for each of Selection::heads. Empty if heads are to be per-tensor like any layer.
  std::vector<Quantization> head_encodings;
  /// For each selected layer whose weights change.
  std::unordered_map<const Node*, LayerWeights> weights;
  /// The distribution of each output channel, for the layers whose activation function the target approximates.
  std::unordered_map<const Node*, std::vector<Spread>> spreads;
  /// For each node of Precision::kInside: its new weights by operand, and its op with the quantised bodies.
  struct Inside {
    std::map<size_t, Tensor> weights;
    Op op;
  };
  std::unordered_map<const Node*, Inside> insides;
};

using ValuePair = std::pair<const Value*, const Value*>;

/// A quantised copy of a graph. Nodes keep their ids.
struct EncodedGraph {
  Graph graph;
  /// For each value that is rounded, the value here that stands for the same real numbers.
  std::vector<ValuePair> results;
};

/// The graph's inputs and outputs keep their types.
StatusOr<EncodedGraph> Encode(const Graph& graph, const Machine& machine, const Selection& selection,
                              const Decisions& decisions);

}  // namespace kiln

// Which nodes of a source model matter, and where it could be cut. It sees only the names of tensors.
#pragma once

#include <string>
#include <vector>

namespace kiln {

/// A model's nodes are listed with producers before their users.
struct SourceNode {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  bool refused = false;
};

/// A topological sort, as indices, which otherwise keeps the listed order. A cycle is broken anywhere.
std::vector<size_t> ProducersFirst(const std::vector<SourceNode>& nodes);

/// For each node, whether one of `outputs` depends on it.
std::vector<bool> NeededNodes(const std::vector<SourceNode>& nodes, const std::vector<std::string>& outputs);

/// The tensors at which to end the model so as to leave out every refused node and all that depends on one. They are
/// chosen from `computed`, the tensors that depend on the model's inputs. Empty if over half the nodes would go.
std::vector<std::string> SuggestCut(const std::vector<SourceNode>& nodes, const std::vector<std::string>& outputs,
                                    const std::vector<std::string>& computed);

}  // namespace kiln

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

/// The nodes' indices with producers before their users, and otherwise as they are listed. A cycle is cut anywhere.
std::vector<size_t> ProducersFirst(const std::vector<SourceNode>& nodes);

/// For each node, whether one of `outputs` depends on it.
std::vector<bool> NeededNodes(const std::vector<SourceNode>& nodes, const std::vector<std::string>& outputs);

/// The outputs of the largest part of the model that has no refused node. `computed` lists the tensors worth having as
/// one: those that a node computes from the model's inputs. Empty unless the refused nodes are in a tail, the lesser
/// part of it.
std::vector<std::string> SuggestCut(const std::vector<SourceNode>& nodes, const std::vector<std::string>& outputs,
                                    const std::vector<std::string>& computed);

}  // namespace kiln

#pragma once

#include "kiln/base/diagnostic.h"
#include "kiln/ir/graph.h"

namespace kiln {

/// Puts the node's description before an error's message, and blames the node. Success passes through.
inline Status AtNode(const Status& status, const Node& node) {
  if (status.ok()) return status;
  const Status described = WithContext(status, Describe(node));
  return Blame(described, node.name, Message(described));
}

}  // namespace kiln

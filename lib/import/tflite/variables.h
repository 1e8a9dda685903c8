// A model's resource variables and variable tensors, which become state.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "import/cut.h"
#include "import/tflite/node.h"

namespace kiln::tflite_import {

class Variables {
 public:
  /// `main` is the subgraph that a run calls.
  Variables(const schema::Model& model, const schema::SubGraph& main, ModelScope& scope, ModelBuilder& builder)
      : model_(model), main_(main), scope_(scope), builder_(builder) {}

  /// Runs the subgraphs that initialise them, and makes state of each that a run may change. The rest stay constants.
  Status Start();
  /// Gives each state the value that its variable has by now.
  Status Finish();

  /// Where the latest value of a variable tensor is. Null for any other tensor.
  Value** Of(const schema::Tensor* tensor);

  /// Adds the variables that an operator of the main subgraph reads and writes to its SourceNode, as pseudo-tensors.
  void AddAccesses(const schema::Operator& proto, SourceNode& node);
  /// As NeededNodes, plus the nodes that write a variable that a needed node reads, since the next run sees that write.
  std::vector<bool> NeededInAnyRun(const std::vector<SourceNode>& nodes, std::vector<std::string> outputs) const;

 private:
  schema::BuiltinOperator Code(const schema::Operator& proto) const;
  /// The resource variable that a tensor of the subgraph is the handle of, if it is known to be one.
  std::optional<int32_t> NumberOf(const schema::SubGraph& subgraph, int64_t handle);
  /// The variables that a run assigns. Absent if a handle cannot be traced, so that any may change.
  std::optional<std::set<int32_t>> FindAssigned();
  Status AddState(int32_t number, const std::string& name, const Built& initial);

  const schema::Model& model_;
  const schema::SubGraph& main_;
  ModelScope& scope_;
  ModelBuilder& builder_;
  std::map<const schema::Tensor*, int32_t> tensor_numbers_;
  std::map<const schema::SubGraph*, std::map<int64_t, int32_t>> handles_;
  std::map<int32_t, Value*> states_;
};

}  // namespace kiln::tflite_import

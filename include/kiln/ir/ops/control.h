// Ops that run graphs of their own. A body's inputs and outputs have exactly the types of the operands and results.
#pragma once

#include <string>
#include <vector>

#include "kiln/ir/op.h"

namespace kiln {

/// Runs one branch on the operands after the first, which is a scalar bool that chooses it.
struct If {
  static constexpr OpInfo kInfo = {.name = "if", .inputs = OpInfo::kOneOrMore, .sees_stored_values = true};
  Subgraph then_branch, else_branch;
  /// One branch may be absent. Taking that one fails the run with this message.
  std::string failure;
  static constexpr auto Fields() {
    return std::tuple{Field{"then_branch", &If::then_branch}, Field{"else_branch", &If::else_branch},
                      Field{"failure", &If::failure}};
  }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const;
  Status Evaluate(Tensors inputs, std::span<Tensor> results) const;
  /// Those of the longer branch.
  int64_t Macs(Types inputs, const TensorType& result) const;
};

/// Runs `body` again and again. That takes the trip's number, as a scalar int64 from 0, and then the operands. Its
/// first `carried` outputs replace the first operands for the next trip, and in the end are the first results. Each
/// further output is a row of a result that stacks those of all trips. kMaxTrips limits the trips of a run.
struct Loop {
  static constexpr OpInfo kInfo = {.name = "loop", .inputs = OpInfo::kOneOrMore, .sees_stored_values = true};
  /// It goes on while its first carried value, a scalar bool, is true. Such a loop stacks nothing.
  static constexpr int64_t kWhileTrue = -1;

  Subgraph body;
  int64_t carried = 0;
  int64_t trips = kWhileTrue;
  static constexpr auto Fields() {
    return std::tuple{Field{"body", &Loop::body}, Field{"carried", &Loop::carried}, Field{"trips", &Loop::trips}};
  }

  static TensorType IndexType() { return {DType::kInt64}; }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const;
  Status Evaluate(Tensors inputs, std::span<Tensor> results) const;
  /// Those of one trip, if their number is not known.
  int64_t Macs(Types inputs, const TensorType& result) const;
};

/// The graphs that an op holds. An absent branch is left out.
std::vector<Subgraph> BodiesOf(const Op& op);
/// The same op with others in their places.
Op WithBodies(const Op& op, std::span<const Subgraph> bodies);

}  // namespace kiln

// What the header and the source of a model must agree on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/base/plan.h"
#include "kiln/ir/target.h"

namespace kiln::cpu {

/// An input or output of the model.
struct Port {
  TensorInfo info;
  Buffer buffer;
  /// What follows "set", "get" and "k" in its identifiers. No two ports have the same.
  std::string stem;
  /// "Input" or "Output" if it is the only one and has another stem. Otherwise empty.
  std::string alias;

  std::string element() const;
};

struct Interface {
  Interface(const Plan& plan, const TargetSettings& settings);

  /// Replaces $net, $NET and $Net with the model's names for C functions, macros and the class.
  std::string Named(std::string_view text) const;

  std::string prefix;
  std::vector<Port> inputs, outputs;
  bool has_external_weights, has_self_test;
  /// After the tensors come a record of where external weights are, and a mark that the state has been set.
  int64_t tensor_bytes, arena_bytes;
};

/// "layer_norm" as "LayerNorm", with only its ASCII letters and digits.
std::string CamelCase(std::string_view name);

/// Where a buffer is, as an expression on the Memory `m` that converts to any pointer.
std::string AddressOf(const Buffer& buffer);

/// What the caller has to know of a tensor, for a comment.
std::string Summary(const TensorInfo& tensor);

/// The initialiser of an optional input's array.
std::string DefaultOf(const Port& input);

std::string WriteHeader(const Interface& interface, const NetInfo& info, uint64_t model_hash);

}  // namespace kiln::cpu

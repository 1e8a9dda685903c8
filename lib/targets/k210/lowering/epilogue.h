// The functions that a layer applies to its sums before it rounds them: its own clamp, then the nodes that extend it.
#pragma once

#include "targets/k210/lowering/emitter.h"

namespace kiln::k210::lowering {

/// The only reader of a value, if it is on the KPU.
Node* SoleReader(const Value* value);

class Epilogue {
 public:
  Epilogue(Node& head, Range clamp);

  Value* result() const { return result_; }
  /// Whether it is one function for all channels.
  bool is_uniform() const;

  /// The filters with the tail as their curve. Unless it is uniform, there is a filter for each channel.
  Stencil After(std::vector<Filter> filters, int64_t zero) const;

  /// For a uniform tail that is to follow on the CPU, how the sums of its stencil are best stored.
  Encoding AccumulatorEncoding(const Stencil& stencil) const;
  /// From sums in that encoding to the result.
  StatusOr<Value*> OnCpu(Emitter& emitter, Value* accumulators, std::string_view reason) const;

 private:
  std::vector<float> Evaluate(std::vector<float> values, int64_t channel) const;
  /// For each channel, a number that it shares with those that have the same function.
  std::vector<size_t> Variants() const;
  /// For each channel, the number of the layer that is to write it.
  std::vector<size_t> Groups(std::span<const size_t> variants) const;
  Curve CurveOf(std::span<const size_t> variants, size_t variant, Range domain) const;

  Node* head_;
  Range clamp_;
  Value* result_;
  std::vector<Node*> functions_;
};

}  // namespace kiln::k210::lowering

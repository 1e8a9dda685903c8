// A layer's epilogue: the clamp, activation functions and per-channel rescale that are fused after it. Together with
// the requantisation, they become its activation table.
#pragma once

#include "targets/k210/lowering/emitter.h"

namespace kiln::k210::lowering {

/// The only reader of a value, if it is on the KPU.
Node* SoleReader(const Value* value);

class Epilogue {
 public:
  /// Takes in the chain of nodes after `head`, up to the first result that has an encoding. `clamp` is the head's own.
  Epilogue(Node& head, Range clamp);

  Value* result() const { return result_; }
  /// Whether it is one function for all channels.
  bool is_uniform() const;

  /// The stencil that applies the filters and then this epilogue. Unless it is uniform, there must be a filter for each
  /// channel.
  Stencil After(std::vector<Filter> filters, int64_t zero) const;

  /// For a uniform epilogue that is to run on the CPU: the best 8-bit encoding of the accumulators that it reads.
  Encoding AccumulatorEncoding(const Stencil& stencil) const;
  /// Adds the CPU's nodes from accumulators in that encoding to the result.
  StatusOr<Value*> OnCpu(Emitter& emitter, Value* accumulators, std::string_view reason) const;

 private:
  std::vector<float> Evaluate(std::vector<float> values, int64_t channel) const;
  /// For each channel, which of the epilogue's different functions it has.
  std::vector<size_t> Variants() const;
  /// For each channel, its Filter::group.
  std::vector<size_t> Groups(std::span<const size_t> variants) const;
  Curve CurveOf(std::span<const size_t> variants, size_t variant, Range domain) const;

  Node* head_;
  Range clamp_;
  Value* result_;
  std::vector<Node*> functions_;
};

}  // namespace kiln::k210::lowering

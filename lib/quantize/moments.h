#pragma once

#include <vector>

#include "kiln/ir/graph.h"
#include "kiln/ir/ops/spatial.h"

namespace kiln {

/// The means and products of the input values that a layer's weights multiply. They tell what an error in each weight
/// does to the result, and which errors cancel.
class InputMoments {
 public:
  /// Some of the weights of one group of filters. A long filter has several blocks, whose cross terms are ignored.
  struct Block {
    int64_t group = 0;
    /// Positions within a filter. Those where every filter has a zero are left out.
    std::vector<int64_t> columns;
    /// Σ x[i], and Σ x[i] x[j] at [i * columns.size() + j] for j <= i, with the first patch's mean taken off each x.
    std::vector<float> sums, products;
    std::vector<float> origin;

    double Mean(size_t i, double count) const { return origin[i] + sums[i] / count; }
    /// For j <= i.
    double Covariance(size_t i, size_t j, double count) const {
      return (products[i * columns.size() + j] - double{sums[i]} * sums[j] / count) / count;
    }
  };

  /// `layer` is a Conv2D or a Dense with float constant weights, whose input will be added `sample_count` times.
  InputMoments(const Node& layer, size_t sample_count);

  /// Takes a few patches, from other places for each `position`.
  void Add(const Tensor& input, size_t position);

  /// Of each channel of the layer's result, before any clamp.
  std::vector<Spread> SpreadsOf(const Tensor& weights, const Tensor& bias) const;

  /// The patches added so far.
  double count() const { return static_cast<double>(count_); }
  int64_t groups() const { return conv_.groups; }
  const std::vector<Block>& blocks() const { return blocks_; }

 private:
  void Gather(const Block& block, std::span<const float> input, int64_t pixel, float* patch) const;

  Conv2D conv_;  // A dense layer is a 1x1 convolution of one pixel, with its rows as the batch.
  Shape input_, result_;
  int64_t patches_per_sample_ = 0;
  int64_t count_ = 0;
  std::vector<Block> blocks_;
};

}  // namespace kiln

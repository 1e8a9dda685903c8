#pragma once

#include <vector>

#include "kiln/ir/graph.h"
#include "kiln/ir/ops/spatial.h"

namespace kiln {

/// The mean and covariance of a layer's input patches (its im2col rows). Bias correction needs the mean, and
/// error-compensating rounding the covariance, which GPTQ calls the Hessian.
class InputMoments {
 public:
  /// A diagonal block of the covariance of one group of filters. A long filter has several, whose cross terms are
  /// ignored.
  struct Block {
    int64_t group = 0;
    /// Positions within a filter. Those where every filter has a zero are left out.
    std::vector<int64_t> columns;
    /// Σ x[i], and Σ x[i] x[j] at [i * columns.size() + j] for j <= i. Each x is taken relative to `origin`, the mean
    /// of the first sample's patches.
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

  /// Accumulates a few of the input's patches. The sample's `position` seeds the choice.
  void Add(const Tensor& input, size_t position);

  /// The mean and deviation of each channel of the layer's result, before any clamp.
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

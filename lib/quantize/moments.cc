#include "quantize/moments.h"

#include <algorithm>
#include <cmath>

#include "kiln/base/cancellation.h"

namespace kiln {
namespace {

// The work grows with the square of a block's size.
constexpr int64_t kMaxBlock = 576;
constexpr int64_t kPatchesPerColumn = 8;
constexpr int64_t kFewestPatches = 1024;
// Patches that are added in one pass over the products.
constexpr int64_t kPatchesPerPass = 4;

Shape AsMap(Shape shape) {
  shape.resize(4, 1);
  return shape;
}

void Accumulate(InputMoments::Block& block, const float* patches) {
  CancellationPoint();
  const size_t size = block.columns.size();
  const float* a = patches;
  const float* b = a + size;
  const float* c = b + size;
  const float* d = c + size;
  for (size_t i = 0; i < size; ++i) {
    const std::array<float, kPatchesPerPass> x = {a[i], b[i], c[i], d[i]};
    block.sums[i] += x[0] + x[1] + x[2] + x[3];
    float* row = &block.products[i * size];
    for (size_t j = 0; j <= i; ++j) row[j] += x[0] * a[j] + x[1] * b[j] + (x[2] * c[j] + x[3] * d[j]);
  }
}

}  // namespace

InputMoments::InputMoments(const Node& layer, size_t sample_count)
    : input_(AsMap(layer.input()->shape())), result_(AsMap(layer.result()->shape())) {
  if (const auto* conv = layer.op().as<Conv2D>()) conv_ = *conv;
  const std::span<const float> weights = layer.input(1)->constant()->values<float>();
  const int64_t depth = std::ssize(weights) / std::max<int64_t>(result_[1], 1);
  const int64_t filters = result_[1] / conv_.groups;
  int64_t largest = 0;
  for (int64_t group = 0; group < conv_.groups; ++group) {
    std::vector<bool> used(depth);
    for (int64_t i = 0; i < filters * depth; ++i) {
      if (weights[group * filters * depth + i] != 0) used[i % depth] = true;
    }
    const int64_t live = std::ranges::count(used, true);
    const int64_t size = CeilDiv(live, std::max<int64_t>(CeilDiv(live, kMaxBlock), 1));
    for (int64_t column = 0, taken = 0; column < depth; ++column) {
      if (!used[column]) continue;
      if (taken++ % size == 0) blocks_.push_back({group});
      blocks_.back().columns.push_back(column);
    }
    largest = std::max(largest, size);
  }
  for (Block& block : blocks_) {
    block.sums.resize(block.columns.size());
    block.products.resize(block.columns.size() * block.columns.size());
  }
  const int64_t wanted = std::max(kPatchesPerColumn * largest, kFewestPatches);
  patches_per_sample_ = std::min(RoundUp(CeilDiv(wanted, static_cast<int64_t>(sample_count)), kPatchesPerPass),
                                 result_[0] * result_[2] * result_[3]);
}

void InputMoments::Gather(const Block& block, std::span<const float> input, int64_t pixel, float* patch) const {
  const auto& [along_y, along_x] = conv_.window;
  const int64_t first_plane = pixel / (result_[2] * result_[3]) * input_[1] + block.group * input_[1] / conv_.groups;
  const int64_t out_y = pixel / result_[3] % result_[2];
  const int64_t out_x = pixel % result_[3];
  for (const int64_t column : block.columns) {
    const int64_t plane = first_plane + column / (along_y.size * along_x.size);
    const int64_t y = along_y.InputIndex(out_y, column / along_x.size % along_y.size);
    const int64_t x = along_x.InputIndex(out_x, column % along_x.size);
    const bool inside = y >= 0 && y < input_[2] && x >= 0 && x < input_[3];
    *patch++ = inside ? input[(plane * input_[2] + y) * input_[3] + x] : 0;
  }
}

void InputMoments::Add(const Tensor& input, size_t position) {
  // Stratified sampling: one pixel from each of equal stretches, at an offset that a multiplicative hash gives.
  const int64_t pixels = result_[0] * result_[2] * result_[3];
  std::vector<int64_t> chosen;
  for (int64_t i = 0; i < patches_per_sample_; ++i) {
    const int64_t begin = i * pixels / patches_per_sample_;
    const uint64_t scatter = (position * patches_per_sample_ + i + 1) * 0x9E3779B97F4A7C15 >> 32;
    chosen.push_back(begin + static_cast<int64_t>(scatter) % ((i + 1) * pixels / patches_per_sample_ - begin));
  }

  std::vector<float> patches;
  for (Block& block : blocks_) {
    const int64_t size = std::ssize(block.columns);
    patches.assign(RoundUp(patches_per_sample_, kPatchesPerPass) * size, 0);
    for (int64_t i = 0; i < patches_per_sample_; ++i)
      Gather(block, input.values<float>(), chosen[i], &patches[i * size]);
    // Shifting by an estimate of the mean avoids catastrophic cancellation in the variance.
    if (block.origin.empty()) {
      block.origin.resize(size);
      for (int64_t i = 0; i < patches_per_sample_ * size; ++i)
        block.origin[i % size] += patches[i] / static_cast<float>(patches_per_sample_);
    }
    for (int64_t i = 0; i < patches_per_sample_; ++i) {
      std::transform(&patches[i * size], &patches[i * size] + size, block.origin.begin(), &patches[i * size],
                     std::minus());
    }
    for (int64_t i = 0; i < patches_per_sample_; i += kPatchesPerPass) Accumulate(block, &patches[i * size]);
  }
  count_ += patches_per_sample_;
}

std::vector<Spread> InputMoments::SpreadsOf(const Tensor& weights, const Tensor& bias) const {
  const AxisSplit split = SplitAtAxis(weights.shape(), 0);
  std::vector<double> means(bias.values<float>().begin(), bias.values<float>().end()), variances(split.size);
  const int64_t filters = split.size / groups();
  for (const Block& block : blocks_) {
    for (size_t i = 0; i < block.columns.size(); ++i) {
      std::vector<double> covariances;
      for (size_t j = 0; j <= i; ++j) covariances.push_back(block.Covariance(i, j, count()) * (j < i ? 2 : 1));
      for (int64_t filter = block.group * filters; filter < (block.group + 1) * filters; ++filter) {
        const float* row = &weights.values<float>()[filter * split.inner];
        double sum = 0;
        for (size_t j = 0; j <= i; ++j) sum += covariances[j] * row[block.columns[j]];
        means[filter] += row[block.columns[i]] * block.Mean(i, count());
        variances[filter] += row[block.columns[i]] * sum;
      }
    }
  }
  std::vector<Spread> spreads;
  for (int64_t filter = 0; filter < split.size; ++filter) {
    spreads.push_back(
        {static_cast<float>(means[filter]), static_cast<float>(std::sqrt(std::max(variances[filter], 0.0)))});
    if (!std::isfinite(spreads.back().mean + spreads.back().deviation)) return {};
  }
  return spreads;
}

}  // namespace kiln

#include "quantize/weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kiln/base/cancellation.h"
#include "quantize/encoding.h"

namespace kiln {
namespace {

// The largest L1 norm of a filter's integer weights with which no 8-bit input overflows the accumulator.
double MagnitudeBudget(int accumulator_bits) { return (std::ldexp(1.0, accumulator_bits - 1) - 1) / 255; }

double Dot(const double* a, const double* b, size_t size) {
  std::array<double, 4> sums{};
  size_t i = 0;
  for (; i + sums.size() <= size; i += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < size; ++i) sums[0] += a[i] * b[i];
  return sums[0] + sums[1] + sums[2] + sums[3];
}

// Error-compensating rounding, as in GPTQ. Errors e in a filter's weights give its result a variance of eᵀCe, where C
// is the covariance of the input. With the Cholesky factorisation C = LLᵀ that is |Lᵀe|², and since L is triangular,
// term i has only the errors from i on. So going from the last weight to the first, each can be rounded to cancel what
// those already rounded have left in its term.
class Compensator {
 public:
  Compensator(const InputMoments::Block& block, double count) : size_(block.columns.size()), order_(size_) {
    // The weights whose inputs vary most are rounded first, while many are left to compensate (GPTQ's act-order).
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, [&](size_t i) { return block.Covariance(i, i, count); });
    double mean_variance = 0;
    for (size_t i = 0; i < size_; ++i)
      mean_variance += std::abs(block.Covariance(i, i, count)) / static_cast<double>(size_);
    // Shrinkage towards the diagonal: few patches show spurious correlations, which other inputs will not have.
    const double shrinkage = 0.1 * static_cast<double>(size_) / count;
    const double damping = 0.01 * mean_variance + std::numeric_limits<float>::min();

    std::vector<double> lower(size_ * size_);
    upper_.resize(size_ * size_);
    for (size_t i = 0; i < size_; ++i) {
      CancellationPoint();
      for (size_t j = 0; j <= i; ++j) {
        const double covariance =
            block.Covariance(std::max(order_[i], order_[j]), std::min(order_[i], order_[j]), count);
        const double rest = covariance - Dot(&lower[i * size_], &lower[j * size_], j);
        lower[i * size_ + j] = upper_[j * size_ + i] =
            j < i ? rest / lower[j * size_ + j] : std::sqrt(std::max(rest + shrinkage * covariance, 0.0) + damping);
      }
    }
    for (size_t& i : order_) i = block.columns[i];
  }

  // Replaces the nearest `levels` of one filter if it finds better ones for `exact`, which is in levels too.
  void Improve(std::span<const double> exact, std::span<double> levels, double highest) const {
    std::vector<double> errors(size_);
    std::vector<double> nearest_errors(size_);
    double gain = 0;
    for (size_t i = size_; i-- > 0;) {
      const double* row = &upper_[i * size_ + i];
      const double wanted = exact[order_[i]];
      const double carried = Dot(row, &errors[i], size_ - i);
      const double level = wanted == 0 ? 0 : std::clamp(std::nearbyint(wanted - carried / row[0]), -highest, highest);
      errors[i] = level - wanted;
      nearest_errors[i] = levels[order_[i]] - wanted;
      gain += std::pow(Dot(row, &nearest_errors[i], size_ - i), 2) - std::pow(carried + row[0] * errors[i], 2);
    }
    if (!(gain > 0)) return;
    for (size_t i = 0; i < size_; ++i) levels[order_[i]] = std::nearbyint(exact[order_[i]] + errors[i]);
  }

 private:
  size_t size_;
  std::vector<size_t> order_;  // Columns, the last of which is rounded first.
  std::vector<double> upper_;  // Lᵀ.
};

double SumOfMagnitudes(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0, [](double sum, double x) { return sum + std::abs(x); });
}

}  // namespace

StatusOr<LayerWeights> QuantizeWeights(const LayerWeights& real, const InputMoments* moments,
                                       const WeightFormat& format) {
  const AxisSplit split = SplitAtAxis(real.weights.shape(), 0);
  const auto filter_of = [&](std::vector<double>& all, int64_t filter) {
    return std::span(all).subspan(filter * split.inner, split.inner);
  };
  const double highest = std::ldexp(1.0, format.bits - 1) - 1;
  std::vector<double> exact(real.weights.values<float>().begin(), real.weights.values<float>().end());
  Quantization quantization{.zero_points = std::vector<int32_t>(split.size, 0)};
  for (int64_t filter = 0; filter < split.size; ++filter) {
    CancellationPoint();
    const std::span<double> weights = filter_of(exact, filter);
    const double magnitudes = SumOfMagnitudes(weights);
    if (!std::isfinite(magnitudes)) return Invalid("a weight is infinite or NaN");
    // Rounding to the nearest level at most doubles a magnitude. The other half of the budget is for that.
    double largest = magnitudes / (MagnitudeBudget(format.accumulator_bits) / 2) * highest;
    for (const double weight : weights) largest = std::max(largest, std::abs(weight));
    quantization.scales.push_back(ScaleFor(largest, highest));
    for (double& weight : weights) weight /= quantization.scales.back();
  }
  std::vector<double> levels(exact.size());
  std::ranges::transform(exact, levels.begin(), [](double x) { return std::nearbyint(x); });

  std::vector<float> bias(real.bias.values<float>().begin(), real.bias.values<float>().end());
  for (const InputMoments::Block& block :
       moments != nullptr ? moments->blocks() : std::span<const InputMoments::Block>()) {
    const std::optional<Compensator> compensator =
        format.compensate_rounding ? std::optional(Compensator(block, moments->count())) : std::nullopt;
    const int64_t filters = split.size / moments->groups();
    for (int64_t filter = block.group * filters; filter < (block.group + 1) * filters; ++filter) {
      CancellationPoint();
      if (compensator) compensator->Improve(filter_of(exact, filter), filter_of(levels, filter), highest);
      // Bias correction: the mean of the remaining error is taken out of the bias.
      double mean_error = 0;
      for (size_t i = 0; format.correct_bias && i < block.columns.size(); ++i) {
        const int64_t at = filter * split.inner + block.columns[i];
        mean_error += (levels[at] - exact[at]) * block.Mean(i, moments->count());
      }
      bias[filter] -= static_cast<float>(mean_error * quantization.scales[filter]);
    }
  }

  const TensorType type{format.bits == 8 ? DType::kInt8 : DType::kInt16, real.weights.shape(), quantization};
  const Tensor stored = CastTo(Tensor::Of<float>(type.shape, {levels.begin(), levels.end()}), type.dtype).ViewAs(type);
  if (FitsAccumulator(stored, format.accumulator_bits))
    return LayerWeights{stored, Tensor::Of(real.bias.shape(), bias)};
  if (moments != nullptr) return QuantizeWeights(real, nullptr, format);
  return InternalError("its accumulators could outgrow %d bits", format.accumulator_bits);
}

bool FitsAccumulator(const Tensor& weights, int bits) {
  const std::vector<int32_t> zero_points =
      weights.type().quantization.value_or(Quantization::PerTensor(1, 0)).zero_points;
  const Tensor stored = CastTo(weights, DType::kInt32);
  const AxisSplit split = SplitAtAxis(weights.shape(), 0);
  for (int64_t filter = 0; filter < split.size; ++filter) {
    int64_t magnitudes = 0;
    for (const int64_t weight : stored.values<int32_t>().subspan(filter * split.inner, split.inner)) {
      magnitudes += std::abs(weight - zero_points[filter % zero_points.size()]);
    }
    if (static_cast<double>(magnitudes) > MagnitudeBudget(bits)) return false;
  }
  return true;
}

}  // namespace kiln

#include <complex>
#include <numbers>

#include "kiln/base/cancellation.h"
#include "kiln/ir/ops/reduction.h"

namespace kiln {
namespace {

using Signal = std::vector<std::complex<double>>;

size_t LeastFactor(size_t number) {
  for (size_t factor = 2; factor * factor <= number; ++factor) {
    if (number % factor == 0) return factor;
  }
  return number;
}

// Cooley and Tukey's decimation in time. `roots` has the powers of exp(-2 pi i / N) for the whole row's N.
Signal Spectrum(const Signal& x, const Signal& roots) {
  if (x.size() == 1) return x;
  const size_t parts = LeastFactor(x.size());
  Signal spectrum(x.size()), part(x.size() / parts);
  for (size_t first = 0; first < parts; ++first) {
    CancellationPoint();
    for (size_t i = 0; i < part.size(); ++i) part[i] = x[first + i * parts];
    const Signal of_part = Spectrum(part, roots);
    for (size_t k = 0; k < x.size(); ++k)
      spectrum[k] += of_part[k % part.size()] * roots[first * k % x.size() * (roots.size() / x.size())];
  }
  return spectrum;
}

}  // namespace

StatusOr<TensorType> Fft::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 3, "signal"));
  const Shape& shape = inputs[0].shape;
  if (shape[2] != 1 && shape[2] != 2) return Invalid("the signal's last axis must be 1 or 2, for real or complex");
  if (shape[1] > kMaxLength) return TooLarge("a transform of length %d is over the limit of %d", shape[1], kMaxLength);
  if (bins < 1 || bins > shape[1]) return Invalid("a transform of length %d cannot give %d bins", shape[1], bins);
  return TensorType{.shape = {shape[0], bins, 2}};
}

void Fft::Evaluate(Tensors inputs, Tensor& result) const {
  const int64_t length = inputs[0].shape()[1], parts = inputs[0].shape()[2];
  Signal roots, row(length);
  for (int64_t k = 0; k < length; ++k)
    roots.push_back(std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(length)));
  const float* in = inputs[0].values<float>().data();
  for (auto out = result.mutable_values<float>().begin(); out != result.mutable_values<float>().end();) {
    for (int64_t n = 0; n < length; ++n, in += parts) row[n] = {in[0], parts == 2 ? in[1] : 0};
    const Signal spectrum = Spectrum(row, roots);
    for (const std::complex<double> bin : std::span(spectrum).first(bins)) {
      *out++ = static_cast<float>(bin.real());
      *out++ = static_cast<float>(bin.imag());
    }
  }
}

// A pass of radix p takes p complex products for each value.
int64_t Fft::Macs(Types inputs, const TensorType&) const {
  int64_t radices = 0;
  for (size_t rest = inputs[0].shape[1]; rest > 1; rest /= LeastFactor(rest))
    radices += static_cast<int64_t>(LeastFactor(rest));
  return 2 * inputs[0].element_count() * radices;
}

}  // namespace kiln

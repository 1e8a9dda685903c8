#include "targets/cpu/integer/functions.h"

#include <cmath>

#include "targets/cpu/integer/multipliers.h"

namespace kiln::cpu {
namespace {

using kernels::Multiplier;
using kernels::Rescale;
using kernels::RoundingRightShift;
using kernels::SaturatingLeftShift;
using kernels::TwoOverOnePlus;

int32_t Times(int32_t a, int32_t b) { return kernels::RoundingDoublingHighProduct(a, b); }
int32_t AsQ31(double real) { return static_cast<int32_t>(std::llround(std::ldexp(real, 31))); }

// exp(x) in Q0.31, for x <= 0 with up to 5 integer bits, as gemmlowp rounds it. A Taylor series around -1/8 covers the
// remainder in [-1/4, 0), and each higher bit of -x multiplies by a constant.
int32_t ExpOfNegative(int32_t x, int integer_bits) {
  if (x == 0) return INT32_MAX;
  const int fraction_bits = 31 - integer_bits;
  const int32_t quarter = 1 << (fraction_bits - 2), rest = (x & (quarter - 1)) - quarter;
  const int32_t d = SaturatingLeftShift(rest, integer_bits) + (1 << 28), d2 = Times(d, d);
  const int32_t cubic = Times(RoundingRightShift(Times(d2, d2), 2) + Times(d2, d), AsQ31(1.0 / 3));
  const int32_t centre = AsQ31(std::exp(-0.125));
  int32_t result = centre + Times(centre, d + RoundingRightShift(cubic + d2, 1));
  for (int power = -2; power < integer_bits; ++power) {
    if (((rest - x) >> (fraction_bits + power) & 1) != 0) result = Times(result, AsQ31(std::exp(-std::exp2(power))));
  }
  return result;
}

// These two go from Q4.27 to Q0.31.
int32_t FixedSigmoid(int32_t x) {
  const int32_t upper = SaturatingLeftShift(TwoOverOnePlus(ExpOfNegative(-std::abs(x), 4)), 1);
  return x == 0 ? 1 << 30 : x > 0 ? upper : INT32_MAX - upper;
}
int32_t FixedTanh(int32_t x) {
  const int32_t upper = SaturatingLeftShift(TwoOverOnePlus(ExpOfNegative(-std::abs(x), 5)) - (1 << 29), 2);
  return x == 0 ? 0 : x > 0 ? upper : -upper;
}

// Rescales a quantised input to fixed point with so many integer bits.
struct InputScaling {
  InputScaling(double scale, int integer_bits)
      : multiplier(ToMultiplier(std::ldexp(scale, 31 - integer_bits))),
        radius(std::floor(std::ldexp((1 << integer_bits) - 1, 31 - integer_bits - multiplier.shift))) {}

  Multiplier multiplier;
  double radius;  // The largest input that does not overflow.
};

// A lookup table of result(input), where the input and the result are both less their zero points.
template <class Function>
Tensor TableOf(const TensorType& from, kernels::StoredRange range, const Function& result) {
  std::vector<uint8_t> table;
  for (int32_t byte = 0; byte <= UINT8_MAX; ++byte)
    table.push_back(static_cast<uint8_t>(range.Store(result(byte - ZeroOf(from)))));
  return Vector(table);
}

Tensor SaturatingCurve(int32_t (*curve)(int32_t), int output_bits, const TensorType& from, const TensorType& to) {
  const InputScaling scaling(ScaleOf(from), 4);
  return TableOf(from, RangeOf(to), [&](int32_t x) {
    // TFLite Micro saturates 0 too once a step is so large that the radius is 0.
    if (x != 0 && std::abs(x) >= scaling.radius) return x > 0 ? UINT8_MAX : -UINT8_MAX;
    return RoundingRightShift(curve(Rescale(x, scaling.multiplier)), 31 - output_bits);
  });
}

// TFLite's hard swish, in 16 bits: x on a scale 128 times as fine, times clamp(x / 3, -1, 1) moved to [0, 1].
std::optional<Tensor> HardSwishTable(const TensorType& from, const TensorType& to) {
  const double fine_scale = ScaleOf(from) / 128;
  const Multiplier output = ToMultiplier(fine_scale / ScaleOf(to)), gate = ToMultiplier(fine_scale / (3.0 / 32768));
  if (output.shift > 0 || output.shift < -15 || std::abs(gate.shift) > 15) return std::nullopt;
  const auto times = [](int32_t x, Multiplier multiplier) {
    return (x * std::min<int32_t>(Narrow((int64_t{multiplier.value} + (1 << 15)) >> 16), INT16_MAX) + (1 << 14)) >> 15;
  };
  const auto doubled = [](int32_t x, int count) { return std::clamp(x * (1 << count), INT16_MIN, INT16_MAX); };
  return TableOf(from, RangeOf(to), [&](int32_t x) {
    const int32_t fine = x * 128;
    const int32_t third = gate.shift > 0 ? doubled(times(doubled(fine, gate.shift - 1), gate), 1)
                                         : RoundingRightShift(times(fine, gate), -gate.shift);
    return RoundingRightShift(((third + (1 << 15)) >> 1) * times(fine, output) / (1 << 15), -output.shift);
  });
}

}  // namespace

std::optional<Tensor> ActivationTable(Unary::Kind kind, const TensorType& from, const TensorType& to) {
  using enum Unary::Kind;
  const auto is_stored_as = [&](double scale, int32_t zero) { return ScaleOf(to) == scale && ZeroOf(to) == zero; };
  if (kind == kSigmoid && is_stored_as(0x1p-8, 0)) return SaturatingCurve(FixedSigmoid, 8, from, to);
  if (kind == kTanh && is_stored_as(0x1p-7, 128)) return SaturatingCurve(FixedTanh, 7, from, to);
  if (kind == kHardSwish) return HardSwishTable(from, to);
  if (kind != kAbs) return std::nullopt;
  return TableOf(from, RangeOf(to), [&](int32_t x) { return Rescale(std::abs(x), Rescaling(from, to)); });
}

Tensor LeakyReluTable(float slope, const TensorType& from, const TensorType& to) {
  const Multiplier above = Rescaling(from, to);
  const Multiplier below = ToMultiplier(ScaleOf(from) * std::abs(slope) / ScaleOf(to));
  return TableOf(from, RangeOf(to),
                 [&](int32_t x) { return x >= 0 ? Rescale(x, above) : (slope < 0 ? -1 : 1) * Rescale(x, below); });
}

Tensor ClampTable(Range clamp, const TensorType& from, const TensorType& to) {
  return TableOf(from, RangeOf(to, clamp), [&](int32_t x) { return Rescale(x, Rescaling(from, to)); });
}

Tensor SoftmaxTable(double input_scale) {
  const InputScaling scaling(input_scale, 5);
  std::vector<int32_t> table(256);
  for (int32_t difference = 0; difference <= std::min<double>(scaling.radius, UINT8_MAX); ++difference)
    table[difference] = ExpOfNegative(Rescale(-difference, scaling.multiplier), 5);
  return Vector(table);
}

// Each sample is raised by half the error that interpolation makes in the middle of its interval.
Tensor SigmoidSamples() {
  const auto sigmoid = [](double i) { return 65536 / (1 + std::exp(-i / 24)); };
  std::vector<uint16_t> table(256, UINT16_MAX);
  for (int i = 0; i < 255; ++i) {
    const double error = sigmoid(i + 0.5) - (sigmoid(i) + sigmoid(i + 1)) / 2;
    table[i] = static_cast<uint16_t>(std::lround(sigmoid(i) + error / 2));
  }
  return Vector(std::vector<int16_t>(table.begin(), table.end()));
}

}  // namespace kiln::cpu

// Max and average pooling of uint8. Taps in the padding do not count.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/pool_params.h"
#include "kernels/cores/chosen.h"

namespace kiln::kernels {

struct FixedPointPool : PoolParams {
  static constexpr const char* kName = "fixed_point_pool";
  /// A mean rounds halves away from this byte: 128 if the model's map was int8, and 0 if uint8.
  int32_t centre;
  /// Requantises if the input and output have different encodings, which TFLite does not allow. Otherwise its value is
  /// 0. It applies to (the pooled value - input_zero) * 2^kFraction.
  Multiplier multiplier;
  int32_t input_zero;
  StoredRange range;
  KILN_FIELDS(window, channels, mean, centre, multiplier, input_zero, range)

  static constexpr int kFraction = 12;
  /// The sum of so many bytes fits an int32 twice over.
  static constexpr int kMostTaps = 1 << 22;

  template <class List>
  void Operands(List& list) const {
    ListMaps(list, kByteSize);
  }
  bool IsSound() const {
    return PoolParams::IsSound() && 1.0 * window.y.size * window.x.size <= kMostTaps && multiplier.IsSound() &&
           Within(0, UINT8_MAX, input_zero) && range.IsOfBytes();
  }
  static bool IsIntegerOnly() { return true; }

  [[gnu::always_inline]] void Run(const uint8_t* input, uint8_t* output, Region region) const {
    const ptrdiff_t row_bytes = ptrdiff_t{window.x.input} * channels;
    Grid taps{0, 0, row_bytes * window.y.dilation, ptrdiff_t{channels} * window.x.dilation};
    Divider divider;
    output += ptrdiff_t{region.rows.begin} * window.x.output * channels;
    for (int row = region.rows.begin; row < region.rows.end; ++row) {
      const int image = window.batch == 1 ? 0 : row / window.y.output;
      const ptrdiff_t top =
          Inside(window.y, row - image * window.y.output, taps.rows) + ptrdiff_t{image} * window.y.input;
      for (int x = 0; x < window.x.output; ++x, output += channels) {
        const uint8_t* const corner = input + top * row_bytes + ptrdiff_t{Inside(window.x, x, taps.columns)} * channels;
        mean ? Average(corner, taps, divider, output) : Maximize(corner, taps, output);
      }
    }
  }

 private:
  /// Divides sums of bytes by a count that seldom changes. Up to kMostExact, multiplying by its reciprocal is exact.
  struct Divider {
    static constexpr uint32_t kBits = 23, kMostExact = 181;
    uint32_t count = 1, reciprocal = 1 << kBits;

    [[gnu::always_inline]] void Set(uint32_t new_count) {
      if (new_count != count) count = new_count, reciprocal = ((1 << kBits) + count - 1) / count;
    }
    [[gnu::always_inline]] uint32_t Divide(uint32_t sum) const {
      return count <= kMostExact ? sum * reciprocal >> kBits : sum / count;
    }
  };

  /// The position of an output's first tap that is inside the map. It sets `count` to the number of such taps.
  [[gnu::always_inline]] static int Inside(const WindowAxis& axis, int output, int& count) {
    int first = output * axis.stride - axis.pad_before;
    for (count = axis.size; count > 0 && first < 0; --count) first += axis.dilation;
    while (count > 0 && first + (count - 1) * axis.dilation >= axis.input) --count;
    return count > 0 ? first : 0;
  }

  [[gnu::always_inline]] uint8_t Rescaled(int32_t fixed_point) const {
    return static_cast<uint8_t>(
        range.Store(Core::Scalar::Scale(fixed_point - (input_zero << kFraction), multiplier, 8 + kFraction)));
  }

  [[gnu::always_inline]] void Maximize(const uint8_t* corner, const Grid& taps, uint8_t* output) const {
    Core::Maximum(corner, taps, channels, output);
    for (int i = 0; multiplier.value != 0 && i < channels; ++i) output[i] = Rescaled(output[i] << kFraction);
  }

  [[gnu::always_inline]] void Average(const uint8_t* corner, const Grid taps, Divider& divider, uint8_t* output) const {
    const auto count = static_cast<uint32_t>(taps.rows * taps.columns);
    divider.Set(Most<uint32_t>(count, 1));
    for (int channel = 0; channel < channels; ++channel) {
      uint32_t sum = count > 0 ? 0 : input_zero;
      for (ptrdiff_t row = 0; row < taps.rows; ++row) {
        for (ptrdiff_t i = 0; i < taps.columns; ++i)
          sum += corner[row * taps.row_step + i * taps.column_step + channel];
      }
      if (multiplier.value == 0) {
        const uint32_t half = (divider.count - (sum > centre * divider.count ? 0 : 1)) / 2;
        output[channel] = static_cast<uint8_t>(divider.Divide(sum + half));
      } else {
        const uint32_t whole = divider.Divide(sum), rest = sum - whole * divider.count;
        const uint32_t fraction =
            rest < (1 << (32 - kFraction)) ? (rest << kFraction) / divider.count : rest / (divider.count >> kFraction);
        output[channel] = Rescaled(static_cast<int32_t>((whole << kFraction) + fraction));
      }
    }
  }
};

}  // namespace kiln::kernels

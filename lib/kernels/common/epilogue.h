// The epilogue of every convolution kernel: from a register tile of accumulators to the output. The fast path clamps,
// requantises and adds a float residual in registers. The general path, which is out of line, does all the rest.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/functions.h"
#include "kernels/common/packing.h"
#include "kernels/common/vector.h"

namespace kiln::kernels {

/// Stands for a list of pixel numbers that follow each other.
template <class V>
struct ConsecutivePixels {
  int first;
  int operator[](int index) const { return first + index; }
};

/// T is float or uint8_t. Float accumulators include the bias. Quantised ones are the bare integer sums, as floats.
template <class V, class T>
class EpilogueWriter {
 public:
  static constexpr bool kQuantized = sizeof(T) == 1;

  EpilogueWriter(const ConvParams& params, const ConvOperands& operands, ptrdiff_t group)
      : epilogue_(params.epilogue),
        bytes_(params.bytes),
        table_(static_cast<const float*>(operands.constants) + group * PadTo(params.group_outputs, kPanelWidth)),
        columns_(TableColumns(params)),
        first_channel_(group * params.group_outputs),
        output_(static_cast<T*>(operands.output) + first_channel_),
        output_channels_(params.output_channels),
        residual_(epilogue_.residual_channels > 0 ? static_cast<const T*>(operands.residual) : nullptr),
        is_general_(NeedsGeneralEpilogue(params)) {}

  const float* Row(int row) const { return table_ + row * columns_; }

  /// Stores a tile. Its first `rows` rows belong to `pixels`, counted from the region's start, and its columns to the
  /// group's channels from `channel` on. `last` gives the lanes in use in the last vector of a row.
  template <class W, int kRows, int kVectors, class Pixels, class Lanes>
  KILN_FLATTENED void Store(W (&sums)[kRows][kVectors], Pixels pixels, int rows, ptrdiff_t channel, Lanes last) const {
    Unrolled<kVectors>([&](int v) {
      const auto requantize = RequantizeAndClamp<W>(channel + v * W::kLanes);
      Unrolled<kRows>([&](int r) { sums[r][v] = requantize(sums[r][v]); });
    });
    if (kForms.general_epilogue && is_general_) {
      alignas(64) float values[kRows * kVectors * W::kLanes];
      int32_t list[kRows];
      ForEachSum(sums, [&](W& sum, int r, int v) {
        sum.Store(values + (v * kRows + r) * W::kLanes);
        if (v == 0) list[r] = pixels[r];
      });
      for (int v = 0; v < kVectors; ++v) {
        StoreGeneral<W>(values + v * kRows * W::kLanes, list, Least(rows, kRows), channel + v * W::kLanes,
                        {v == kVectors - 1 ? last.count : W::kLanes});
      }
      return;
    }
    if constexpr (!kQuantized) {
      if (residual_ != nullptr) {
        ForEachSum(sums, [&, clamp = Clamper<W>(epilogue_.residual_clamp)](W& sum, int r, int v) {
          if (r < rows) sum = clamp(sum + LoadResidual<W>(pixels[r], channel + v * W::kLanes));
        });
      }
    }
    // Local copies, since the compiler must assume that a store aliases the members.
    T* const output = output_ + channel;
    const ptrdiff_t stride = output_channels_;
    const auto zero = W::Ints::Splat(bytes_.result_zero);
    T* row = nullptr;
    ForEachSum(sums, [&](W& sum, int r, int v) {
      if (r >= rows) return;
      if (v == 0) row = output + pixels[r] * stride;
      v == kVectors - 1 ? last.Store(row + v * W::kLanes, Stored(sum, zero))
                        : AllLanes<W>().Store(row + v * W::kLanes, Stored(sum, zero));
    });
  }

  /// The same for a depthwise kernel: one vector of channels over whole rows, which start at `first_pixel`. It covers
  /// them with calls of produce(rows, columns, sink), which must pass each pixel's accumulators in turn to the function
  /// that sink.Open() returns.
  template <class W, class Lanes, class Produce>
  void Stream(Interval rows, int width, int first_pixel, ptrdiff_t channel, Lanes lanes, const Produce& produce) const {
    if (!kForms.general_depthwise_epilogue || !is_general_) {
      T* const first = output_ + first_pixel * output_channels_ + channel;
      return produce(rows, {0, width}, Sink<W, Lanes>{this, channel, lanes, first, nullptr});
    }
    constexpr int kMostPixels = 32;
    alignas(64) float values[kMostPixels * W::kLanes];
    int32_t pixels[kMostPixels];
    const int most_rows = Most(1, kMostPixels / width);
    for (Interval some = {rows.begin, 0}; some.begin < rows.end; some.begin = some.end) {
      some.end = Least(some.begin + most_rows, rows.end);
      for (int column = 0; column < width; column += kMostPixels) {
        const Interval columns = {column, Least(column + kMostPixels, width)};
        produce(some, columns, Sink<W, Lanes>{this, channel, lanes, nullptr, values});
        const int count = some.size() * columns.size();
        for (int i = 0; i < count; ++i) pixels[i] = first_pixel++;
        StoreGeneral<W>(values, pixels, count, channel, {lanes.count});
      }
    }
  }

 private:
  // Returns the first stage as a function of one vector: the multiplier and bias if quantised, and then the clamp.
  template <class W>
  auto RequantizeAndClamp([[maybe_unused]] ptrdiff_t channel) const {
    if constexpr (kQuantized) {
      const auto load = [&](int row) { return W::Load(Row(row) + channel); };
      return [multiplier = load(kMultiplier), bias = load(kBias), low = load(kLow), high = load(kHigh)](W sum) {
        return W::Min(W::Max(sum * multiplier + bias, low), high);
      };
    } else {
      return Clamper<W>(epilogue_.clamp);
    }
  }

  // Sends accumulators to the output or, for the general path, to `values`. One type for both halves the number of
  // depthwise loops. Open is called inside the loop's function, so that its constants stay in registers.
  template <class W, class Lanes>
  struct Sink {
    const EpilogueWriter* writer;
    ptrdiff_t channel;
    Lanes lanes;
    T* output;
    float* values;

    bool Buffers() const { return kForms.general_depthwise_epilogue && values != nullptr; }

    auto Open() const {
      return [requantize = writer->RequantizeAndClamp<W>(channel), zero = W::Ints::Splat(writer->bytes_.result_zero),
              some = lanes, buffers = Buffers(), to = Buffers() ? reinterpret_cast<T*>(values) : output,
              stride = Buffers() ? ptrdiff_t{W::kLanes * sizeof(float) / sizeof(T)}
                                 : writer->output_channels_](W sum) mutable {
        const W clamped = requantize(sum);
        if (buffers) {
          clamped.Store(reinterpret_cast<float*>(to));
        } else {
          some.Store(to, Stored(clamped, zero));
        }
        to += stride;
      };
    }
  };

  template <class W>
  static auto Stored(W value, [[maybe_unused]] typename W::Ints zero_point) {
    if constexpr (kQuantized) {
      return W::Round(value) + zero_point;
    } else {
      return value;
    }
  }

  template <class W>
  auto LoadResidual(ptrdiff_t pixel, ptrdiff_t channel) const {
    const ptrdiff_t channels = epilogue_.residual_channels;
    const ptrdiff_t first = Least(first_channel_ + channel, channels);
    const FirstLanes<W> lanes{static_cast<int>(Least<ptrdiff_t>(channels - first, W::kLanes))};
    return lanes.Load(residual_ + pixel * channels + first);
  }

  // The general path, on one vector of channels for each pixel. It is out of line, so that each tile shape does not get
  // a copy of every activation.
  template <class W>
  [[gnu::noinline, gnu::flatten]] void StoreGeneral(const float* values, const int32_t* pixels, int rows,
                                                    ptrdiff_t channel, FirstLanes<W> lanes) const {
    const EpilogueWriter self = *this;
    const auto load = [&](int row) { return W::Load(Row((kQuantized ? kQuantizedRows : 1) + row) + channel); };
    const bool rescales = epilogue_.rescales;
    const W scale = rescales ? load(kScale) : W::Splat(1);
    const W shift = rescales ? load(kShift) : W::Splat(0);
    const auto finish = [&](const auto& activate) {
      for (int r = 0; r < rows; ++r) {
        W y = activate(W::Load(values + r * W::kLanes));
        if (rescales) y = y * scale + shift;
        lanes.Store(self.output_ + pixels[r] * self.output_channels_ + channel,
                    self.WithResidual(y, pixels[r], channel));
      }
    };
    if (IsActivation(epilogue_.activation))
      return Functions<W, kQuantized>::WithActivation(epilogue_.activation, finish);
    if (!epilogue_.has_slopes) return finish([](W x) { return x; });
    finish([slope = load(kSlope)](W x) { return W::IfNegative(x, x * slope, x); });
  }

  template <class W>
  auto WithResidual(W y, ptrdiff_t pixel, ptrdiff_t channel) const {
    const Clamper<W> clamp(epilogue_.residual_clamp);
    if constexpr (kQuantized) {
      using Ints = typename W::Ints;
      const auto zero = static_cast<float>(bytes_.result_zero);
      const Ints result = W::Round(W::Min(W::Max(y, W::Splat(-zero)), W::Splat(UINT8_MAX - zero)));
      if (residual_ == nullptr) return result + Ints::Splat(bytes_.result_zero);
      const W residual = (LoadResidual<W>(pixel, channel) - Ints::Splat(bytes_.residual_zero)).ToFloats();
      const W sum = result.ToFloats() * W::Splat(bytes_.result_factor) + residual * W::Splat(bytes_.residual_factor);
      return W::Round(clamp(sum)) + Ints::Splat(bytes_.output_zero);
    } else {
      return residual_ == nullptr ? y : clamp(y + LoadResidual<W>(pixel, channel));
    }
  }

  Epilogue epilogue_;
  FloatRequantization bytes_;
  const float* table_;
  ptrdiff_t columns_;
  ptrdiff_t first_channel_;
  T* output_;
  ptrdiff_t output_channels_;
  const T* residual_;
  bool is_general_;
};

}  // namespace kiln::kernels

// Depthwise convolution. One vector of channels at a time, a window slides along a row with its weights in registers.
// Each column is loaded once, and added to the accumulators of all the windows that hold it.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/epilogue.h"
#include "kernels/common/window.h"

namespace kiln::kernels {

/// `Arithmetic` is FloatTaps or QuantizedTaps, which load and accumulate a tap.
template <class V, template <class> class Arithmetic>
class DepthwiseConvolver {
 public:
  using T = typename Arithmetic<V>::T;
  using Weight = typename Arithmetic<V>::Weight;
  static constexpr int kTapRows = Arithmetic<V>::kRows;

  DepthwiseConvolver(const ConvParams& params, const ConvOperands& operands, Region region)
      : params_(params),
        region_(region),
        shape_(DepthwiseShapeOf(params)),
        epilogue_(params, operands, 0),
        input_(static_cast<const T*>(operands.input)),
        weights_(static_cast<const Weight*>(operands.constants) + TableSize(params)),
        panel_size_(PanelSteps(params) * kPanelWidth * sizeof(T) / sizeof(Weight)) {
    for (T& element : padding_) element = Arithmetic<V>::Zero(params);
  }

  /// The generic loop: it takes any window, and is far smaller and slower than Compute.
  void ComputeWithoutSliding() const { ComputeAs<kAny, kAny, kAny>(); }

  template <int kIndex = 0>
  void Compute() const {
    constexpr DepthwiseShape kShape = kDepthwiseShapes[kIndex];
    if constexpr ((kForms.depthwise_shapes & Bit(kIndex)) != 0 && (kTapRows > 1 || kShape.terms < 2)) {
      if (shape_ == kIndex) return ComputeAs<kShape.size, kShape.stride, kShape.terms>();
    }
    if constexpr (kIndex + 1 < kDepthwiseShapeCount) Compute<kIndex + 1>();
  }

 private:
  static constexpr int kAny = 0;

  // Cache blocking: all channels of a few rows are done while those rows are in the L1 cache.
  template <int kSize, int kStride, int kTerms>
  void ComputeAs() const {
    // Each specialised loop is kilobytes of code, so rarer channel remainders share one. All add in the same order.
    using Half = typename Choose<kSize == 3, typename V::Half, V>::Type;
    constexpr bool kSlidesRemainder = V::kLanes > 4;
    constexpr ptrdiff_t kCacheShare = 8192 / sizeof(T);
    const ptrdiff_t row_size = ptrdiff_t{params_.input.row} * params_.window.y.stride;
    const auto group = static_cast<int>(1 + kCacheShare / (1 + row_size));
    for (Interval rows = {region_.rows.begin, 0}; rows.begin < region_.rows.end; rows.begin = rows.end) {
      rows.end = rows.begin + Least(group, region_.rows.end - rows.begin);
      for (int channel = region_.channels.begin; channel < region_.channels.end; channel += V::kLanes) {
        const int rest = region_.channels.end - channel;
        if (!kForms.depthwise_remainders || rest >= V::kLanes) {
          Run<V, kSize, kStride, kTerms>(rows, channel, AllLanes<V>{});
        } else if (Half::kLanes < V::kLanes && rest == Half::kLanes) {
          Run<Half, kSize, kStride, kTerms>(rows, channel, AllLanes<Half>{});
        } else if constexpr (kSlidesRemainder) {
          Run<V, kSize, kStride, kTerms>(rows, channel, FirstLanes<V>{rest});
        } else {
          Run<V, kAny, kAny, kAny>(rows, channel, FirstLanes<V>{rest});
        }
      }
    }
  }

  template <class W, int kSize, int kStride, int kTerms, class Lanes>
  void Run(Interval rows, ptrdiff_t channel, Lanes lanes) const {
    const int width = params_.window.x.output;
    const auto produce = [&](Interval some_rows, Interval columns, auto sink) {
      if constexpr (kSize == kAny) {
        SumEachWindow<W>(some_rows, columns, channel, lanes, sink);
      } else {
        Slide<W, kSize, kStride, kTerms>(some_rows, columns, channel, lanes, sink);
      }
    };
    epilogue_.template Stream<W>(rows, width, (rows.begin - region_.rows.begin) * width, channel, lanes, produce);
  }

  const Weight* WeightsOf(ptrdiff_t channel) const {
    return weights_ + channel / kPanelWidth * panel_size_ + channel % kPanelWidth;
  }

  template <class W, int kSize, int kStride, int kTerms, class Lanes, class Sink>
  [[gnu::noinline, gnu::flatten]] void Slide(Interval rows, Interval columns, ptrdiff_t channel, Lanes lanes,
                                             Sink sink) const {
    using A = Arithmetic<W>;
    constexpr int kGroups = (kSize + kTapRows - 1) / kTapRows;
    constexpr int kOpen = (kSize + kStride - 1) / kStride;  // Windows that hold one column.
    const WindowAxis y = params_.window.y;
    const ptrdiff_t width = params_.window.x.input;
    const ptrdiff_t pixel = params_.input.pixel, row_step = params_.input.row;
    const ptrdiff_t left = FirstTap<V>(params_.window.x, columns.begin, {0, 0});
    const T* const padding_rows[] = {padding_, padding_, padding_};
    const auto padding = A::LoadInputs(padding_rows, AllLanes<W>{});
    const auto start = A::Start(params_, epilogue_, channel);
    decltype(A::LoadWeights(nullptr)) weights[kGroups][kSize * kTerms];
    ForEachSum(weights, [&, from = WeightsOf(channel)](auto& weight, int group, int index) {
      weight = A::LoadWeights(from + (group * kSize * kTerms + index) * kPanelWidth);
    });
    const T* const input = input_ + channel;
    auto emit = sink.Open();

    for (int row = rows.begin; row < rows.end; ++row) {
      // A row in the padding reads padding_ with a step of 0. So does a row past the window, whose weights are zeros.
      const T* at[kGroups * kTapRows];
      ptrdiff_t steps[kGroups * kTapRows];
      Unrolled<kGroups * kTapRows>([&](int i) {
        const ptrdiff_t source = FirstTap<V>(y, row, {i, 1});
        const bool inside = i < kSize && source >= 0 && source < y.input && left < width;
        at[i] = inside ? input + source * row_step + Most<ptrdiff_t>(left, 0) * pixel : padding_;
        steps[i] = inside ? pixel : 0;
      });
      decltype(CopyOf(start)) sums[kOpen];
      Unrolled<kOpen>([&](int i) { sums[i] = start; });
      ptrdiff_t column = left;
      // The next column is tap number `tap` of the oldest open window.
      const auto add_column = [&](int tap) {
        const bool inside = static_cast<size_t>(column++) < static_cast<size_t>(width);
        if (kTapRows == 1 && !inside) return;
        Unrolled<kGroups>([&](int group) {
          auto inputs = padding;
          if (inside) inputs = A::LoadInputs(at + group * kTapRows, lanes);
          Unrolled<kOpen>([&](int i) {
            if (tap < i * kStride) return;
            Unrolled<kTerms>([&](int term) {
              sums[i] = A::Add(inputs, weights[group][(tap - i * kStride) * kTerms + term], sums[i]);
            });
          });
        });
        if (inside) Unrolled<kGroups * kTapRows>([&](int i) { at[i] += steps[i]; });
      };
      Unrolled<kSize - kStride>(add_column);
      for (int count = columns.size(); count > 0; --count) {
        Unrolled<kStride>([&](int i) { KILN_FLATTENED add_column(kSize - kStride + i); });
        emit(A::Finish(sums[0]));
        Unrolled<kOpen - 1>([&](int i) { sums[i] = sums[i + 1]; });
        sums[kOpen - 1] = start;
      }
    }
  }

  template <class W, class Lanes, class Sink>
  [[gnu::noinline, gnu::flatten]] void SumEachWindow(Interval rows, Interval columns, ptrdiff_t channel, Lanes lanes,
                                                     Sink sink) const {
    using A = Arithmetic<W>;
    const WindowParams window = params_.window;
    const ptrdiff_t tap_size = ptrdiff_t{A::Terms(params_)} * kPanelWidth;
    auto emit = sink.Open();
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int column = columns.begin; column < columns.end; ++column) {
        auto sum = A::Start(params_, epilogue_, channel);
        for (int tap = 0; tap < window.x.size; ++tap) {
          const ptrdiff_t x = FirstTap<V>(window.x, column, {tap, 1});
          const Weight* weights = WeightsOf(channel) + tap * tap_size;
          for (int top = 0; top < window.y.size; top += kTapRows, weights += window.x.size * tap_size) {
            const T* at[kTapRows];
            Unrolled<kTapRows>([&](int i) {
              const ptrdiff_t y = FirstTap<V>(window.y, row, {top + i, 1});
              const bool inside = y >= 0 && y < window.y.input && x >= 0 && x < window.x.input;
              at[i] = inside ? input_ + (y * params_.input.row + x * params_.input.pixel + channel) : padding_;
            });
            const auto inputs = A::LoadInputs(at, lanes);
            for (ptrdiff_t term = 0; term < tap_size; term += kPanelWidth)
              sum = A::Add(inputs, A::LoadWeights(weights + term), sum);
          }
        }
        emit(A::Finish(sum));
      }
    }
  }

  const ConvParams& params_;
  Region region_;
  int shape_;
  EpilogueWriter<V, T> epilogue_;
  const T* input_;
  const Weight* weights_;
  ptrdiff_t panel_size_;
  T padding_[kPanelWidth];
};

template <class V, template <class> class Arithmetic>
void Depthwise(const ConvParams& params, const ConvOperands& operands, Region region) {
  DepthwiseConvolver<V, Arithmetic>(params, operands, region).Compute();
}

}  // namespace kiln::kernels

// Register tiling: how a matrix product of pixels by output channels is cut into tiles whose accumulators stay in
// registers, as in a GEMM micro-kernel.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/packing.h"
#include "kernels/common/vector.h"

namespace kiln::kernels {

/// The offset of a tile's vector `v` of weights from its first, if a panel's channels are `width` elements apart.
template <class W>
constexpr ptrdiff_t VectorOffset(int v, ptrdiff_t panel_size, int width = 1) {
  return v * W::kLanes / kPanelWidth * panel_size + v * W::kLanes % kPanelWidth * width;
}

/// Covers `pixels` by `channels` with calls of the micro-kernel, kernel.Run<W, kRows, kVectors>(pixels, channel, last).
/// Its register tile is kRows pixels by kVectors vectors of type W. The last group of pixels may be short, and `last`
/// gives the lanes in use in the last vector. A tile's weights serve all the pixels while they are in the L1 cache.
template <class V, int kMaxRows, int kMaxVectors>
struct Blocks {
  template <class Kernel>
  static void Cover(const Kernel& kernel, int pixels, Interval channels) {
    // A single pixel (a matrix-vector product) takes a wider tile, for enough independent accumulators.
    constexpr int kWide = V::kLanes == kPanelWidth ? 4 : 8;
    for (; pixels == 1 && channels.size() >= kWide * V::kLanes; channels.begin += kWide * V::kLanes) {
      kernel.template Run<V, 1, kWide>({0, 1}, channels.begin, {V::kLanes});
    }
    using Half = typename V::Half;
    if constexpr (Half::kLanes < V::kLanes) {
      if (const int rest = channels.size() % V::kLanes; rest > 0 && rest <= Half::kLanes) {
        channels.end -= rest;
        CoverPixels<Half, 1>(kernel, pixels, channels.end, rest);
      }
    }
    while (channels.size() > 0) {
      int vectors = (channels.size() + V::kLanes - 1) / V::kLanes;
      vectors = kMaxVectors == 3 && vectors == 4 ? 2 : Least(vectors, kMaxVectors);  // 3 + 1 would stall on loads.
      const int width = Least(vectors * V::kLanes, channels.size());
      CoverVectors<kMaxVectors>(kernel, pixels, channels.begin, width);
      channels.begin += width;
    }
  }

 private:
  template <int kVectors, class Kernel>
  static void CoverVectors(const Kernel& kernel, int pixels, int channel, int width) {
    if constexpr (kVectors > 1) {
      if (width <= (kVectors - 1) * V::kLanes) return CoverVectors<kVectors - 1>(kernel, pixels, channel, width);
    }
    CoverPixels<V, kVectors>(kernel, pixels, channel, width - (kVectors - 1) * V::kLanes);
  }

  template <class W, int kVectors, class Kernel>
  static void CoverPixels(const Kernel& kernel, int pixels, int channel, int last) {
    // It takes eight accumulators to hide the latency of a multiply-add. So with 6x2 tiles one row costs as much as
    // four, and two tiles of four rows cost less than a full one and a short one.
    constexpr bool kIs6x2 = kMaxRows == 6 && kMaxVectors == 2;
    constexpr int kHalfRows = kIs6x2 ? 4 : kMaxRows / 2;
    const int rest = pixels % kMaxRows;
    int tall_end = rest > kMaxRows / 2 + 1 ? pixels : pixels - rest;
    if (kIs6x2 && tall_end > 0 && (rest == 1 || rest == 2)) tall_end -= kMaxRows;
    const int short_end = pixels - tall_end <= 1 ? tall_end : kIs6x2 ? pixels : Least(tall_end + kHalfRows, pixels);
    if (tall_end > 0) kernel.template Run<W, kMaxRows, kVectors>({0, tall_end}, channel, {last});
    if (short_end > tall_end) kernel.template Run<W, kHalfRows, kVectors>({tall_end, short_end}, channel, {last});
    if (pixels > short_end) kernel.template Run<W, 1, kVectors>({short_end, pixels}, channel, {last});
  }
};

/// Whether V::Prefetch(address) pays.
template <class V, class = void>
inline constexpr bool kPrefetches = false;
template <class V>
inline constexpr bool kPrefetches<V, decltype(void(V::kPrefetches))> = V::kPrefetches;

/// Software prefetch of the next weights, a few bytes with each step, so that memory traffic overlaps the arithmetic.
template <class V>
struct Prefetcher {
  uintptr_t next, pace;

  /// It starts `ahead` elements past `weights`, at a pace that covers one panel while `blocks` tiles each read one.
  template <class T>
  [[gnu::always_inline]] static Prefetcher Of(const T* weights, ptrdiff_t ahead, int blocks) {
    constexpr int kStepBytes = kPanelWidth * kFloatSize;
    return {reinterpret_cast<uintptr_t>(weights) + ahead * sizeof(T),
            static_cast<uintptr_t>((kStepBytes + blocks - 1) / blocks)};
  }
  void Step() {
    if constexpr (kPrefetches<V>) V::Prefetch(next += pace);
  }
};

/// The inner loop of every float micro-kernel: `depth` steps along the reduction, each `step` elements further in the
/// pixels and one row further in the panels. It advances `at` and `weights` past the last.
template <class W, int kRows, int kVectors>
void Accumulate(W (&sums)[kRows][kVectors], const float* const (&pixels)[kRows], ptrdiff_t& at, ptrdiff_t step,
                const float*& weights, ptrdiff_t panel_size, ptrdiff_t depth, Prefetcher<W>* prefetcher = nullptr) {
  const float* const end = weights + depth * kPanelWidth;
  do {
    ForEachSum(sums, [&](W& sum, int r, int v) {
      sum = W::MulAdd(W::Splat(pixels[r][at]), W::Load(weights + VectorOffset<W>(v, panel_size)), sum);
    });
    if (kRows > 1 && prefetcher != nullptr) prefetcher->Step();
    at += step;
    weights += kPanelWidth;
  } while (weights != end);
}

}  // namespace kiln::kernels

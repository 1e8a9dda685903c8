#include "runtime/k210/prepared_layer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <tuple>

namespace kiln::k210 {
namespace {

constexpr double kAccumulatorLimit = static_cast<double>(int64_t{1} << 35);

bool KeepsOnePixel(PoolType pool) {
  return pool == PoolType::kTopLeft2 || pool == PoolType::kTopRight2 || pool == PoolType::kTopLeft4;
}

int64_t FloorDiv(int64_t value, int64_t divisor) { return (value - (value < 0 ? divisor - 1 : 0)) / divisor; }

// The mean rounds down. At stride 1, a window that runs past the edge repeats the last row or column.
template <int64_t kSize, int64_t kStride, bool kMean>
void PoolWindows(const uint8_t* plane, int64_t pitch, const MapShape& shape, uint8_t* __restrict result) {
  const auto [channels, height, width] = shape;
  const auto window = [&](int64_t y, int64_t x, bool at_edge) {
    int total = 0;
    for (int64_t ky = 0; ky < kSize; ++ky) {
      const uint8_t* row = plane + (kStride == 1 ? std::min(y + ky, height - 1) : y * kStride + ky) * pitch;
      for (int64_t kx = 0; kx < kSize; ++kx) {
        const int value = row[x * kStride + (at_edge ? 0 : kx)];
        total = kMean ? total + value : std::max(total, value);
      }
    }
    return static_cast<uint8_t>(kMean ? total / (kSize * kSize) : total);
  };
  for (int64_t y = 0; y < height; ++y, result += width) {
    for (int64_t x = 0; x < width - (kStride == 1 ? 1 : 0); ++x) result[x] = window(y, x, false);
    if (kStride == 1) result[width - 1] = window(y, width - 1, true);
  }
}

// One channel, from rows that lie `pitch` apart to dense ones.
void Pool(PoolType pool, const uint8_t* plane, int64_t pitch, const MapShape& shape, uint8_t* result) {
  switch (pool) {
    case PoolType::kMax2:
      return PoolWindows<2, 2, false>(plane, pitch, shape, result);
    case PoolType::kMean2:
      return PoolWindows<2, 2, true>(plane, pitch, shape, result);
    case PoolType::kMax4:
      return PoolWindows<4, 4, false>(plane, pitch, shape, result);
    case PoolType::kMean4:
      return PoolWindows<4, 4, true>(plane, pitch, shape, result);
    case PoolType::kMax2Stride1:
      return PoolWindows<2, 1, false>(plane, pitch, shape, result);
    case PoolType::kMean2Stride1:
      return PoolWindows<2, 1, true>(plane, pitch, shape, result);
    default:
      CopyRows(plane, pitch, result, shape.width, shape.height, shape.width);
  }
}

// Calls move<size>(row, column) for fixed-size pieces that cover each row, the last of which may overlap the one
// before. Most rows are so short that the overhead of memcpy, or of a vectorised loop's remainder, would exceed the
// work.
template <int64_t kSize, class Move>
void ForEachPiece(int64_t rows, int64_t width, Move move) {
  if constexpr (kSize > 1) {
    if (width < kSize) return ForEachPiece<kSize / 2>(rows, width, move);
  }
  for (int64_t y = 0; y < rows && width > 0; ++y) {
    for (int64_t x = 0; x < width - kSize; x += kSize) move.template operator()<kSize>(y, x);
    move.template operator()<kSize>(y, width - kSize);
  }
}

template <int64_t kStride>
void Interleave(const uint8_t* even, const uint8_t* odd, int64_t from_pitch, Pair* pairs, int64_t to_pitch,
                int64_t rows, int64_t width) {
  ForEachPiece<16>(rows, width, [=]<int64_t kSize>(int64_t y, int64_t x) {
    uint8_t a[kSize], b[kSize], mixed[2 * kSize];
    int16_t wide[2 * kSize];
    for (int64_t i = 0; i < kSize; ++i) a[i] = even[y * from_pitch + (x + i) * kStride];
    for (int64_t i = 0; i < kSize; ++i) b[i] = odd[y * from_pitch + (x + i) * kStride];
    for (int64_t i = 0; i < kSize; ++i) std::tie(mixed[2 * i], mixed[2 * i + 1]) = std::pair(a[i], b[i]);
    std::ranges::copy(mixed, wide);
    std::memcpy(pairs + y * to_pitch + x, wide, sizeof(wide));
  });
}

}  // namespace

void CopyRows(const uint8_t* from, int64_t from_pitch, uint8_t* to, int64_t to_pitch, int64_t rows, int64_t width) {
  if (from_pitch == width && to_pitch == width) {
    std::copy_n(from, rows * width, to);
    return;
  }
  ForEachPiece<32>(rows, width, [=]<int64_t kSize>(int64_t y, int64_t x) {
    std::memcpy(to + y * to_pitch + x, from + y * from_pitch + x, kSize);
  });
}

PreparedLayer::PreparedLayer(const KpuLayer& layer, const KpuPath& path)
    : config_(layer.config),
      path_(path),
      batch_norm_(layer.batch_norm),
      activation_(layer.activation),
      curve_(layer.activation),
      stride_(KeepsOnePixel(config_.pool) ? PoolStride(config_.pool) : 1) {
  ChooseTerms(layer);
  PackTaps(layer, LayOutPlanes(layer));
  FindConstants(layer);
}

// Σxw + (arg_x Σx >> shift_x) = Σx(w - z) + ((arg_x + z 2^shift_x) Σx >> shift_x) for any whole z. A 16-bit w - z is
// summed as its low byte and the rest.
void PreparedLayer::ChooseTerms(const KpuLayer& layer) {
  const int64_t levels = int64_t{1} << (8 * layer.config.weight_bytes);
  zero_point_ = std::clamp<int64_t>(-config_.arg_x >> config_.shift_x, 0, levels - 1);
  terms_ = {Term{}};
  if (config_.weight_bytes == 2) terms_.push_back({256});
  const int64_t remainder = config_.arg_x + (zero_point_ << config_.shift_x);
  sums_inputs_ = remainder != 0;
  if (sums_inputs_) terms_.push_back({remainder, config_.shift_x});
}

// Gives the offset of each position of the kernel within the planes of a pair of channels.
std::vector<int64_t> PreparedLayer::LayOutPlanes(const KpuLayer& layer) {
  const int64_t kernel = config_.kernel;
  const int64_t positions = kernel * kernel;
  struct Live {
    int64_t position;
    Phase strides, phase;
  };
  std::vector<Live> live;
  Phase lowest{}, highest{};
  for (int64_t position = 0; position < positions; ++position) {
    bool is_live = sums_inputs_;
    for (size_t i = position; i < layer.weights.size() && !is_live; i += positions) {
      is_live = layer.weights[i] != zero_point_;
    }
    if (!is_live) continue;
    const int64_t y = position / kernel - kernel / 2;
    const int64_t x = position % kernel - kernel / 2 + (config_.pool == PoolType::kTopRight2 ? 1 : 0);
    const Phase strides{FloorDiv(y, stride_), FloorDiv(x, stride_)};
    live.push_back({position, strides, {y - strides.y * stride_, x - strides.x * stride_}});
    if (std::ranges::count(phases_, live.back().phase) == 0) phases_.push_back(live.back().phase);
    lowest = {std::min(lowest.y, strides.y), std::min(lowest.x, strides.x)};
    highest = {std::max(highest.y, strides.y), std::max(highest.x, strides.x)};
  }
  const auto along = [&](int64_t size, int64_t low, int64_t high) {
    return Axis{size / stride_, low, size / stride_ + high - low};
  };
  rows_ = along(config_.input.height, lowest.y, highest.y);
  columns_ = along(config_.input.width, lowest.x, highest.x);

  std::vector<int64_t> offsets(positions);
  for (const Live& tap : live) {
    offsets[tap.position] = (std::ranges::find(phases_, tap.phase) - phases_.begin()) * plane_size() +
                            (tap.strides.y - lowest.y) * columns_.extent + tap.strides.x - lowest.x;
  }
  return offsets;
}

void PreparedLayer::PackTaps(const KpuLayer& layer, std::span<const int64_t> offsets) {
  const int64_t positions = std::ssize(offsets);
  const int64_t depth = config_.depthwise ? 1 : config_.input.channels;
  const auto part_of = [&](int64_t weight, size_t term) {
    if (sums_inputs_ && term + 1 == terms_.size()) return int64_t{1};
    if (config_.weight_bytes == 1) return weight - zero_point_;
    return term == 0 ? (weight - zero_point_) & 255 : (weight - zero_point_) >> 8;
  };
  for (int64_t first = 0; first < config_.output_channels; first += kBlockFilters) {
    const int64_t filters = std::min(kBlockFilters, config_.output_channels - first);
    const int64_t first_pair = config_.depthwise ? first / 2 : 0;
    for (size_t term = 0; term < terms_.size(); ++term) {
      std::vector<Tap> taps(CeilDiv(config_.depthwise ? filters : depth, 2) * positions);
      for (int64_t i = 0; i < std::ssize(taps); ++i) {
        const int64_t pair = first_pair + i / positions;
        taps[i].offset = static_cast<int32_t>(pair * std::ssize(phases_) * plane_size() + offsets[i % positions]);
      }
      for (int64_t f = 0; f < filters; ++f) {
        const uint16_t* weight = &layer.weights[(first + f) * depth * positions];
        for (int64_t c = config_.depthwise ? f : 0, end = c + depth; c < end; ++c) {
          for (Tap& tap : std::span(taps).subspan(c / 2 * positions, positions)) {
            tap.weights[f][c % 2] = static_cast<int16_t>(part_of(*weight++, term));
          }
        }
      }
      std::erase_if(taps, [](const Tap& tap) { return tap.weights == Tap{}.weights; });
      taps_.emplace_back(taps.begin(), taps.end());
    }
  }
}

// Finds each filter's constant term, and whether it may overflow. An accumulator is linear in the inputs, so it is at
// an extreme when each input is 0 or 255, by the sign of its weight.
void PreparedLayer::FindConstants(const KpuLayer& layer) {
  const int64_t size = config_.filter_size();
  const int64_t depth = config_.depthwise ? 1 : config_.input.channels;
  for (int64_t o = 0; o < config_.output_channels; ++o) {
    int64_t total = 0, rising = 0, falling = 0;
    for (const int64_t weight : std::span(layer.weights).subspan(o * size, size)) {
      const int64_t slope = (weight << config_.shift_x) + config_.arg_x;
      total += weight;
      rising += std::max<int64_t>(slope, 0);
      falling += std::min<int64_t>(slope, 0);
    }
    constants_.push_back((config_.arg_w * total >> config_.shift_w) + config_.arg_add * depth);

    const BatchNormEntry& norm = batch_norm_[o];
    for (const int64_t slopes : {rising, falling}) {
      const auto sum = static_cast<double>(constants_[o] + (255 * slopes >> config_.shift_x));
      const double v = std::ldexp(sum * static_cast<double>(norm.multiplier), -static_cast<int>(norm.shift)) +
                       static_cast<double>(norm.addend);
      may_overflow_ = may_overflow_ || std::max(std::abs(sum), std::abs(v)) > kAccumulatorLimit;
    }
  }
}

void PreparedLayer::FillPlanes(ByteView input, Pair* planes) const {
  const auto [channels, height, width] = config_.input;
  const auto interleave = stride_ == 1 ? Interleave<1> : stride_ == 2 ? Interleave<2> : Interleave<4>;
  const auto padding = static_cast<int16_t>(config_.pad_value);
  // The indices along a plane's axis that lie inside the map.
  const auto inside = [&](const Axis& axis, int64_t phase, int64_t size) {
    return std::pair(-axis.first, std::min(axis.extent, CeilDiv(size - phase, stride_) - axis.first));
  };
  for (int64_t c = 0; c < channels; c += 2) {
    const uint8_t* even = input.data() + c * height * width;
    const uint8_t* odd = c + 1 < channels ? even + height * width : even;  // Its weights are zero.
    for (const Phase phase : phases_) {
      Pair* plane = std::exchange(planes, planes + plane_size());
      if (stride_ == 1 && plane_size() == height * width) {
        interleave(even, odd, 0, plane, 0, 1, plane_size());
        continue;
      }
      std::fill_n(plane->data(), 2 * plane_size(), padding);
      const auto [top, bottom] = inside(rows_, phase.y, height);
      const auto [left, right] = inside(columns_, phase.x, width);
      const int64_t first = phase.y * width + phase.x;
      interleave(even + first, odd + first, stride_ * width, plane + top * columns_.extent + left, columns_.extent,
                 bottom - top, right - left);
    }
  }
}

// The result is computed as one long row at the planes' pitch. The pool then drops the don't-care columns.
void PreparedLayer::Run(ByteView input, std::span<uint8_t> output) const {
  if (output.empty()) return;
  const int64_t filled = CeilDiv(config_.input.channels, 2) * std::ssize(phases_) * plane_size();
  const auto planes = std::make_unique_for_overwrite<Pair[]>(filled + kTilePixels);
  FillPlanes(input, planes.get());
  std::fill_n(&planes[filled], kTilePixels, Pair{});

  const int64_t pixels = RoundUp((rows_.size - 1) * columns_.extent + columns_.size, kTilePixels);
  const auto full = std::make_unique_for_overwrite<uint8_t[]>(config_.output_channels * pixels);
  const auto finish = may_overflow_ ? kPortableKpu.finish : path_.finish;
  alignas(kAlignment) std::array<StripSums, 3> sums;
  for (int64_t start = 0; start < pixels; start += kStripPixels) {
    const int64_t count = std::min(kStripPixels, pixels - start);
    auto taps = taps_.begin();
    for (int64_t o = 0; o < config_.output_channels; ++o) {
      const size_t filter = o % kBlockFilters;
      for (size_t t = 0; filter == 0 && t < terms_.size(); ++t)
        path_.sum(*taps++, planes.get() + start, count, sums[t]);
      finish({terms_, sums.data(), filter, constants_[o], batch_norm_[o], activation_, curve_}, count,
             &full[o * pixels + start]);
    }
  }
  const MapShape shape = config_.output();
  for (int64_t o = 0; o < shape.channels; ++o) {
    Pool(config_.pool, &full[o * pixels], columns_.extent, shape, &output[o * shape.height * shape.width]);
  }
}

}  // namespace kiln::k210

#include "runtime/k210/kpu.h"

#include <algorithm>
#include <numeric>

namespace kiln::k210 {
namespace {

constexpr int64_t kAccumulatorLimit = int64_t{1} << 35;

// Nearest with ties to even. Below zero the vendor's model steps the wrong way, and so does this.
int64_t ShiftRounding(int64_t product, int64_t shift) {
  if (shift == 0) return product;
  shift = std::min<int64_t>(shift, 62);  // The product has at most 53 bits, so nothing changes from there on.
  const int64_t floor = product >> shift;
  const int64_t fraction = product & ((int64_t{1} << shift) - 1);
  const int64_t half = int64_t{1} << (shift - 1);
  const bool steps = fraction > half || (fraction == half && floor % 2 != 0);
  return !steps ? floor : product >= 0 ? floor + 1 : floor - 1;
}

uint8_t Activate(const ActivationTable& table, int64_t v) {
  size_t index = table.size() - 1;
  while (index > 0 && v <= table[index].start) --index;
  const ActivationSegment& segment = table[index];
  const int64_t level = ShiftRounding((v - segment.start) * segment.multiplier, segment.shift) + segment.bias;
  return static_cast<uint8_t>(std::clamp<int64_t>(level, 0, 255));
}

// The map with a border of `pad_value` as wide as the kernel reaches.
std::vector<int16_t> Padded(const KpuConfig& config, ByteView dense) {
  const auto [channels, height, width] = config.input;
  const int64_t border = config.kernel / 2;
  std::vector<int16_t> padded(channels * (height + 2 * border) * (width + 2 * border),
                              static_cast<int16_t>(config.pad_value));
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t y = 0; y < height; ++y) {
      const int64_t row = c * (height + 2 * border) + y + border;
      std::copy_n(&dense[(c * height + y) * width], width, &padded[row * (width + 2 * border) + border]);
    }
  }
  return padded;
}

// With 8-bit weights, Weight is int16_t and Sum is int32_t, which compilers turn into vector multiply-adds.
template <class Weight, class Sum>
StatusOr<Bytes> Convolve(const KpuLayer& layer, ByteView dense) {
  const KpuConfig& config = layer.config;
  const auto [channels, height, width] = config.input;
  const int64_t kernel = config.kernel;
  const int64_t size = config.filter_size();
  const std::vector<int16_t> padded = Padded(config, dense);
  const std::vector<Weight> weights(layer.weights.begin(), layer.weights.end());

  std::vector<int64_t> constant_terms(config.output_channels);
  for (int64_t o = 0; o < config.output_channels; ++o) {
    const int64_t sum_w = std::accumulate(&weights[o * size], &weights[o * size] + size, int64_t{0});
    constant_terms[o] = (config.arg_w * sum_w >> config.shift_w) + config.arg_add * (config.depthwise ? 1 : channels);
  }

  Bytes result(config.output_channels * height * width);
  std::vector<int16_t> window(channels * kernel * kernel);
  for (int64_t pixel = 0; pixel < height * width; ++pixel) {
    const int16_t* corner = &padded[pixel / width * (width + kernel - 1) + pixel % width];
    int16_t* tap = window.data();
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t ky = 0; ky < kernel; ++ky) {
        for (int64_t kx = 0; kx < kernel; ++kx)
          *tap++ = corner[(c * (height + kernel - 1) + ky) * (width + kernel - 1) + kx];
      }
    }
    int64_t sum_x = 0;
    for (int64_t o = 0; o < config.output_channels; ++o) {
      const int16_t* x = &window[config.depthwise ? o * size : 0];
      if (o == 0 || config.depthwise) sum_x = std::accumulate(x, x + size, 0);
      const Sum sum_xw = std::inner_product(x, x + size, &weights[o * size], Sum{0});
      const int64_t sum = sum_xw + (config.arg_x * sum_x >> config.shift_x) + constant_terms[o];
      const BatchNormEntry& norm = layer.batch_norm[o];
      const int64_t v = std::abs(sum) > kAccumulatorLimit ? sum : (sum * norm.multiplier >> norm.shift) + norm.addend;
      if (std::abs(v) > kAccumulatorLimit) return Invalid("a sum in output channel %d overflows 36 bits", o);
      result[o * height * width + pixel] = Activate(layer.activation, v);
    }
  }
  return result;
}

// A window that runs past the edge repeats the last row or column. The mean rounds down.
Bytes Pool(const KpuConfig& config, const Bytes& full) {
  using enum PoolType;
  const PoolType pool = config.pool;
  if (pool == kNone) return full;
  const int64_t stride = PoolStride(pool);
  const int64_t size = pool == kTopLeft2 || pool == kTopRight2 || pool == kTopLeft4 ? 1 : std::max<int64_t>(stride, 2);
  const bool mean = pool == kMean2 || pool == kMean4 || pool == kMean2Stride1;
  const MapShape& in = config.input;
  const MapShape out = config.output();

  Bytes result(out.element_count());
  for (int64_t i = 0; i < out.element_count(); ++i) {
    const int64_t channel = i / (out.height * out.width);
    const int64_t top = i / out.width % out.height * stride;
    const int64_t left = i % out.width * stride + (pool == kTopRight2 ? 1 : 0);
    int64_t total = 0;
    for (int64_t y = top; y < top + size; ++y) {
      for (int64_t x = left; x < left + size; ++x) {
        const int64_t value =
            full[(channel * in.height + std::min(y, in.height - 1)) * in.width + std::min(x, in.width - 1)];
        total = mean ? total + value : std::max(total, value);
      }
    }
    result[i] = static_cast<uint8_t>(mean ? total / (size * size) : total);
  }
  return result;
}

}  // namespace

int64_t PoolStride(PoolType pool) {
  constexpr int64_t kStrides[] = {1, 2, 2, 4, 4, 2, 2, 4, 1, 1};
  return kStrides[static_cast<size_t>(pool)];
}

void StoreMap(const MapShape& shape, ByteView dense, std::span<uint8_t> ram) {
  for (int64_t row = 0; row < shape.channels * shape.height; ++row) {
    std::copy_n(dense.data() + row * shape.width, shape.width,
                ram.data() + shape.RowOffset(row / shape.height, row % shape.height));
  }
}

Bytes LoadMap(const MapShape& shape, ByteView ram) {
  Bytes dense(shape.element_count());
  for (int64_t row = 0; row < shape.channels * shape.height; ++row) {
    std::copy_n(ram.data() + shape.RowOffset(row / shape.height, row % shape.height), shape.width,
                dense.data() + row * shape.width);
  }
  return dense;
}

Status RunKpuLayer(const KpuLayer& layer, std::span<uint8_t> ram) {
  const KpuConfig& config = layer.config;
  const int64_t source = config.source_line * kLineBytes;
  const int64_t source_end = source + config.input.ram_bytes();
  const int64_t destination = config.destination_line * kLineBytes;
  const int64_t destination_end = destination + config.output().ram_bytes();
  if (std::max(source_end, destination_end) > std::ssize(ram)) return Invalid("a map runs past the end of KPU RAM");
  if (source < destination_end && destination < source_end) return Invalid("its input and output overlap in KPU RAM");

  const Bytes input = LoadMap(config.input, ram.subspan(source));
  KILN_ASSIGN_OR_RETURN(const Bytes full, config.weight_bytes == 1 ? Convolve<int16_t, int32_t>(layer, input)
                                                                   : Convolve<int32_t, int64_t>(layer, input));
  StoreMap(config.output(), Pool(config, full), ram.subspan(destination));
  return OkStatus();
}

}  // namespace kiln::k210

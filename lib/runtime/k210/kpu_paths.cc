// The portable path, which is the vendor's arithmetic as written, and the choice among paths.
#include "runtime/k210/kpu_paths.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/processor.h"

namespace kiln::k210 {
namespace {

void Sum(std::span<const Tap> taps, const Pair* input, int64_t pixels, StripSums& sums) {
  for (auto& row : sums) std::fill_n(row.begin(), pixels, 0);
  for (const Tap& tap : taps) {
    const Pair* x = input + tap.offset;
    for (size_t f = 0; f < kBlockFilters; ++f) {
      const Pair w = tap.weights[f];
      if (w == Pair{}) continue;
      for (int64_t p = 0; p < pixels; ++p) sums[f][p] += x[p][0] * w[0] + x[p][1] * w[1];
    }
  }
}

int64_t WrappingProduct(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) * b); }

// Nearest with ties to even. Below zero the vendor's model steps the wrong way, and so does this.
int64_t ShiftRounding(int64_t product, int64_t shift) {
  if (shift == 0) return product;
  shift = std::min<int64_t>(shift, 62);  // A legal product has at most 53 bits, so nothing changes from there on.
  const int64_t floor = product >> shift;
  const int64_t fraction = product & ((int64_t{1} << shift) - 1);
  const int64_t step = fraction + (floor & 1) > int64_t{1} << (shift - 1) ? 1 : 0;
  return product >= 0 ? floor + step : floor - step;
}

uint8_t Activate(const ActivationTable& table, int64_t v) {
  size_t index = table.size() - 1;
  while (index > 0 && v <= table[index].start) --index;
  const ActivationSegment& segment = table[index];
  const int64_t rise = ShiftRounding(WrappingProduct(v - segment.start, segment.multiplier), segment.shift);
  return static_cast<uint8_t>(std::clamp(rise, -segment.bias, 255 - segment.bias) + segment.bias);
}

void Finish(const Epilogue& epilogue, int64_t pixels, uint8_t* result) {
  constexpr int64_t kLargest = int64_t{1} << 62;  // Keeps the additions defined for a layer that overflows.
  for (int64_t p = 0; p < pixels; ++p) {
    int64_t sum = epilogue.constant;
    for (size_t t = 0; t < epilogue.terms.size(); ++t) {
      sum += epilogue.sums[t][epilogue.filter][p] * epilogue.terms[t].multiplier >> epilogue.terms[t].shift;
    }
    const int64_t scaled = WrappingProduct(sum, epilogue.norm.multiplier) >> epilogue.norm.shift;
    result[p] = Activate(epilogue.table, std::clamp(scaled, -kLargest, kLargest) + epilogue.norm.addend);
  }
}

}  // namespace

const KpuPath kPortableKpu = {"portable", Sum, Finish};

Curve::Curve(const ActivationTable& table) {
  thresholds.fill(std::numeric_limits<double>::infinity());
  for (size_t k = 0; k < table.size(); ++k) {
    const ActivationSegment& segment = table[k];
    if (k > 0 && segment.multiplier == 0 && table[k - 1].multiplier == 0 && segment.bias == table[k - 1].bias) continue;
    // The last segment that starts below a value wins, even in a table that is out of order.
    thresholds[size] =
        static_cast<double>(std::ranges::min(std::span(table).subspan(k), {}, &ActivationSegment::start).start);
    starts[size] = static_cast<double>(segment.start);
    slopes[size] = std::ldexp(static_cast<double>(segment.multiplier), -static_cast<int>(segment.shift));
    biases[size++] = static_cast<double>(segment.bias);
    falls = falls || segment.multiplier < 0 || (k == 0 && segment.multiplier != 0);
  }
  if (size != 3 || falls || slopes[2] != 0 || biases[0] != biases[1] || thresholds[1] != starts[1]) return;
  const auto level = [&](double v) { return std::min(std::nearbyint((v - starts[1]) * slopes[1]) + biases[1], 255.0); };
  is_ramp = level(thresholds[2]) <= biases[2] && biases[2] <= level(thresholds[2] + 1);
}

std::vector<const KpuPath*> UsableKpuPaths() {
  std::vector<const KpuPath*> paths;
#ifdef __x86_64__
  const kernels::Processor& processor = kernels::ThisProcessor();
  if (processor.avx512vnni && processor.avx512vl) paths.push_back(&kAvx512Kpu);
  if (processor.avx2 && processor.fma) paths.push_back(&kAvx2Kpu);
#endif
  paths.push_back(&kPortableKpu);
  return paths;
}

}  // namespace kiln::k210

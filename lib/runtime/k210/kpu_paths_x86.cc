// Each function names its instruction set in an attribute, so nothing else in this file is compiled for one.
// MSVC has neither those nor operators on vectors, and does not define this macro.
#ifdef __x86_64__

#include <bit>
#include <cstdlib>

#include <immintrin.h>

#include "runtime/k210/kpu_paths.h"

#ifndef __clang__
// GCC 12 raises this inside its own AVX-512 intrinsics, for the lanes that they leave undefined on purpose.
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

namespace kiln::k210 {
namespace {

constexpr int kNearest = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
constexpr int kDown = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;

double Factor(int64_t multiplier, int64_t shift) {
  return static_cast<double>(multiplier) / static_cast<double>(int64_t{1} << shift);
}

// An Epilogue's numbers as doubles. They are held by value, since stores of bytes may alias anything and would force
// reloads.
struct Scaling {
  explicit Scaling(const Epilogue& epilogue)
      : terms(epilogue.terms.size()),
        constant(static_cast<double>(epilogue.constant)),
        gain(Factor(epilogue.norm.multiplier, epilogue.norm.shift)),
        addend(static_cast<double>(epilogue.norm.addend)) {
    for (size_t t = 0; t < terms; ++t) {
      sums[t] = epilogue.sums[t][epilogue.filter].data();
      factors[t] = Factor(epilogue.terms[t].multiplier, epilogue.terms[t].shift);
    }
  }

  size_t terms;
  std::array<const int32_t*, 3> sums{};
  std::array<double, 3> factors{};
  double constant, gain, addend;
};

// ---- AVX2

[[gnu::target("avx2")]] void SumAvx2(std::span<const Tap> taps, const Pair* input, int64_t pixels, StripSums& sums) {
  for (int64_t p = 0; p < pixels; p += kTilePixels) {
    __m256i totals[kBlockFilters][2] = {};
    for (const Tap& tap : taps) {
      const auto* x = reinterpret_cast<const __m256i*>(input + tap.offset + p);
      for (size_t f = 0; f < kBlockFilters; ++f) {
        const __m256i w = _mm256_set1_epi32(std::bit_cast<int32_t>(tap.weights[f]));
        for (size_t v = 0; v < 2; ++v) {
          totals[f][v] = _mm256_add_epi32(totals[f][v], _mm256_madd_epi16(_mm256_loadu_si256(x + v), w));
        }
      }
    }
    for (size_t f = 0; f < kBlockFilters; ++f) {
      for (size_t v = 0; v < 2; ++v) _mm256_storeu_si256(reinterpret_cast<__m256i*>(&sums[f][p]) + v, totals[f][v]);
    }
  }
}

[[gnu::target("avx2")]] __m256d LoadAvx2(const int32_t* sums) {
  return _mm256_cvtepi32_pd(_mm_loadu_si128(reinterpret_cast<const __m128i*>(sums)));
}

// The commonest case: one term and a ramp. Converting to integers rounds halves to even.
struct Ramp {
  explicit Ramp(const Epilogue& epilogue)
      : sums(epilogue.sums[0][epilogue.filter].data()),
        gain(Factor(epilogue.norm.multiplier, epilogue.norm.shift)),
        constant(static_cast<double>(epilogue.constant) * gain),
        slope(epilogue.curve.slopes[1]),
        offset((static_cast<double>(epilogue.norm.addend) - epilogue.curve.starts[1]) * slope),
        height(epilogue.curve.biases[2] - epilogue.curve.biases[1]),
        base(static_cast<char>(static_cast<int>(epilogue.curve.biases[1]))) {}

  // The constant is scaled on its own, so that product must be exact too.
  static bool Fits(const Epilogue& epilogue) {
    return epilogue.curve.is_ramp && epilogue.terms.size() == 1 && std::abs(epilogue.constant) < 1 << 30;
  }

  const int32_t* sums;
  double gain, constant, slope, offset, height;
  char base;
};

[[gnu::target("avx2,fma")]] void FinishRampAvx2(const Ramp ramp, int64_t pixels, uint8_t* result) {
  for (int64_t p = 0; p < pixels; p += kTilePixels) {
    __m128i rises[4];
    for (int64_t i = 0; i < 4; ++i) {
      const __m256d v = _mm256_round_pd(
          _mm256_fmadd_pd(LoadAvx2(ramp.sums + p + 4 * i), _mm256_set1_pd(ramp.gain), _mm256_set1_pd(ramp.constant)),
          kDown);
      const __m256d exact = _mm256_fmadd_pd(v, _mm256_set1_pd(ramp.slope), _mm256_set1_pd(ramp.offset));
      rises[i] = _mm256_cvtpd_epi32(_mm256_min_pd(exact, _mm256_set1_pd(ramp.height)));
    }
    const __m128i bytes = _mm_packus_epi16(_mm_packus_epi32(rises[0], rises[1]), _mm_packus_epi32(rises[2], rises[3]));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(result + p), _mm_add_epi8(bytes, _mm_set1_epi8(ramp.base)));
  }
}

[[gnu::target("avx2")]] void FinishAvx2(const Epilogue& epilogue, int64_t pixels, uint8_t* result) {
  if (Ramp::Fits(epilogue)) return FinishRampAvx2(Ramp(epilogue), pixels, result);
  const Scaling scaling(epilogue);
  const Curve& curve = epilogue.curve;
  for (int64_t p = 0; p < pixels; p += 4) {
    __m256d sum = LoadAvx2(scaling.sums[0] + p) + scaling.constant;
    for (size_t t = 1; t < scaling.terms; ++t) {
      sum += _mm256_round_pd(LoadAvx2(scaling.sums[t] + p) * scaling.factors[t], kDown);
    }
    const __m256d v = _mm256_round_pd(sum * scaling.gain, kDown) + scaling.addend;

    // Comparing gives -1 for each threshold that is passed.
    __m256i passed = {};
    for (size_t k = 1; k < curve.size; ++k) passed -= v > curve.thresholds[k];
    __m256d start, slope, bias;
    for (int lane = 0; lane < 4; ++lane) {
      start[lane] = curve.starts[passed[lane]];
      slope[lane] = curve.slopes[passed[lane]];
      bias[lane] = curve.biases[passed[lane]];
    }
    const __m256d exact = (v - start) * slope;
    __m256d rise = _mm256_round_pd(exact, kNearest);
    if (curve.falls) rise = exact < 0 ? 2 * _mm256_round_pd(exact, kDown) - rise : rise;

    // A level too low for 32 bits converts to the lowest integer, and packing saturates that to 0.
    const __m128i levels = _mm256_cvtpd_epi32(_mm256_min_pd(rise + bias, _mm256_set1_pd(255)));
    _mm_storeu_si32(result + p, _mm_packus_epi16(_mm_packus_epi32(levels, levels), levels));
  }
}

// ---- AVX-512

template <size_t kVectors>
[[gnu::target("avx512vl,avx512vnni")]] void SumTileAvx512(std::span<const Tap> taps, const Pair* input, int64_t p,
                                                          StripSums& sums) {
  __m512i totals[kBlockFilters][kVectors] = {};
  for (const Tap& tap : taps) {
    const Pair* x = input + tap.offset + p;
    for (size_t f = 0; f < kBlockFilters; ++f) {
      const __m512i w = _mm512_set1_epi32(std::bit_cast<int32_t>(tap.weights[f]));
      for (size_t v = 0; v < kVectors; ++v) {
        totals[f][v] = _mm512_dpwssd_epi32(totals[f][v], _mm512_loadu_si512(x + v * kTilePixels), w);
      }
    }
  }
  for (size_t f = 0; f < kBlockFilters; ++f) {
    for (size_t v = 0; v < kVectors; ++v) _mm512_storeu_si512(&sums[f][p + v * kTilePixels], totals[f][v]);
  }
}

void SumAvx512(std::span<const Tap> taps, const Pair* input, int64_t pixels, StripSums& sums) {
  int64_t p = 0;
  for (; p + 4 * kTilePixels <= pixels; p += 4 * kTilePixels) SumTileAvx512<4>(taps, input, p, sums);
  for (; p + 2 * kTilePixels <= pixels; p += 2 * kTilePixels) SumTileAvx512<2>(taps, input, p, sums);
  if (p < pixels) SumTileAvx512<1>(taps, input, p, sums);
}

[[gnu::target("avx512vl")]] __m512d LoadAvx512(const int32_t* sums) {
  return _mm512_cvtepi32_pd(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(sums)));
}

[[gnu::target("avx512vl")]] __m512d LookUpAvx512(const std::array<double, 16>& table, __m512i index) {
  return _mm512_permutex2var_pd(_mm512_loadu_pd(&table[0]), index, _mm512_loadu_pd(&table[8]));
}

[[gnu::target("avx512vl")]] void FinishAvx512(const Epilogue& epilogue, int64_t pixels, uint8_t* __restrict result) {
  if (Ramp::Fits(epilogue)) return FinishRampAvx2(Ramp(epilogue), pixels, result);
  const Scaling scaling(epilogue);
  const Curve& curve = epilogue.curve;
  const auto first_step = static_cast<int64_t>(std::bit_ceil(curve.size) / 2);
  for (int64_t p = 0; p < pixels; p += 8) {
    __m512d sum = LoadAvx512(scaling.sums[0] + p) + scaling.constant;
    for (size_t t = 1; t < scaling.terms; ++t) {
      sum += _mm512_roundscale_pd(LoadAvx512(scaling.sums[t] + p) * scaling.factors[t], kDown);
    }
    const __m512d v = _mm512_roundscale_pd(sum * scaling.gain, kDown) + scaling.addend;

    __m512i segment = {};  // By bisection.
    for (int64_t step = first_step; step > 0; step >>= 1) {
      segment = v > LookUpAvx512(curve.thresholds, segment + step) ? segment + step : segment;
    }
    const __m512d exact = (v - LookUpAvx512(curve.starts, segment)) * LookUpAvx512(curve.slopes, segment);
    __m512d rise = _mm512_roundscale_pd(exact, kNearest);
    if (curve.falls) rise = exact < 0 ? 2 * _mm512_roundscale_pd(exact, kDown) - rise : rise;

    // A level too high for 32 bits converts to the highest integer, and packing saturates that to 255.
    const __m512d level = _mm512_max_pd(rise + LookUpAvx512(curve.biases, segment), _mm512_setzero_pd());
    _mm_storeu_si64(result + p, _mm256_cvtusepi32_epi8(_mm512_cvtpd_epu32(level)));
  }
}

}  // namespace

const KpuPath kAvx2Kpu = {"avx2", SumAvx2, FinishAvx2};
const KpuPath kAvx512Kpu = {"avx512", SumAvx512, FinishAvx512};

}  // namespace kiln::k210

#endif

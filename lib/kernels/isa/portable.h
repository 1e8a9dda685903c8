#pragma once

#include <stdint.h>
#include <string.h>

#include "kernels/common/words.h"
#include "kernels/isa/plain_bytes.h"

#if (defined(__arm__) && !defined(__ARM_NEON)) || (defined(__riscv) && !defined(__riscv_vector))
#define KILN_HAS_NO_VECTORS
#endif

#if defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2) != 0 && !defined(KILN_PORTABLE)
#define KILN_HAS_HELIUM_FLOATS
#include <arm_mve.h>
#endif

#undef KILN_VECTOR
#define KILN_VECTOR Portable

namespace kiln::kernels {

/// Plain C++, in a shape that compilers map onto 128-bit registers where there are any.
struct Portable : PlainBytes<Portable> {
  static constexpr int kLanes = 4;
#ifdef KILN_HAS_NO_VECTORS
  static constexpr int kTileRows = 4, kTileVectors = 1;
  static constexpr int kDotRows = 2, kDotVectors = 1;
#else
  static constexpr int kTileRows = 4, kTileVectors = 2;
  static constexpr int kDotRows = 2, kDotVectors = 2;
#endif
  using Half = Portable;
#ifdef KILN_HAS_HELIUM_FLOATS
  // Only multiply-adds use the vector whole, since Helium has no division and flushes denormals.
  using Whole [[gnu::vector_size(16), gnu::aligned(4)]] = float;
  Whole lane;
#else
  float lane[kLanes];
#endif

  template <class Function>
  static Portable Make(const Function& f) {
    Portable made;
    made.lane[0] = f(0), made.lane[1] = f(1), made.lane[2] = f(2), made.lane[3] = f(3);
    return made;
  }
  template <class To, class From>
  static To BitCast(From from) {
    To to;
    memcpy(&to, &from, sizeof(to));
    return to;
  }

#ifdef KILN_HAS_NO_VECTORS
  static void CopyBytes(uint8_t* to, const uint8_t* from, ptrdiff_t count) { CopyForwards(to, from, count); }
#endif

  struct Ints {
    static constexpr int kInputOffset = 0;
    uint32_t lane[kLanes];  // Unsigned, so that they may wrap.

    template <class Function>
    static Ints Make(const Function& f) {
      return {{static_cast<uint32_t>(f(0)), static_cast<uint32_t>(f(1)), static_cast<uint32_t>(f(2)),
               static_cast<uint32_t>(f(3))}};
    }
    static Ints Splat(int32_t x) {
      return Make([&](int) { return x; });
    }
    static Ints Load(const void* from) {
      Ints ints;
      memcpy(ints.lane, from, sizeof(lane));
      return ints;
    }
    static Ints LoadBytes(const uint8_t* from) { return LoadFirstBytes(from, kLanes); }
    static Ints LoadFirstBytes(const uint8_t* from, int count) {
      return Make([&](int i) { return i < count ? from[i] : 0; });
    }
    void StoreBytes(uint8_t* to) const { StoreFirstBytes(to, kLanes); }
    void StoreFirstBytes(uint8_t* to, int count) const {
      for (int i = 0; i < kLanes; ++i) {
        if (i < count) to[i] = static_cast<uint8_t>(lane[i]);
      }
    }
    Ints operator+(Ints b) const {
      return Make([&](int i) { return lane[i] + b.lane[i]; });
    }
    Ints operator-(Ints b) const {
      return Make([&](int i) { return lane[i] - b.lane[i]; });
    }
    Ints operator*(Ints b) const {
      return Make([&](int i) { return lane[i] * b.lane[i]; });
    }
    Portable ToFloats() const {
      return Portable::Make([&](int i) { return static_cast<float>(static_cast<int32_t>(lane[i])); });
    }

    static const int8_t* LoadWeights(const int8_t* from) { return from; }
    struct Inputs {
      int16_t value[4 * kLanes];
    };
    static Inputs LoadTriples(const uint8_t* a, const uint8_t* b, const uint8_t* c, int count) {
      Inputs inputs = {};
      for (int i = 0; i < count; ++i) {
        inputs.value[4 * i] = a[i];
        inputs.value[4 * i + 1] = b[i];
        inputs.value[4 * i + 2] = c[i];
      }
      return inputs;
    }
    static Ints Dot(const Inputs& inputs, const int8_t* w, Ints sum) {
      const int16_t* x = inputs.value;
      return sum + Make([&](int i) {
               return x[4 * i] * w[4 * i] + x[4 * i + 1] * w[4 * i + 1] + x[4 * i + 2] * w[4 * i + 2] +
                      x[4 * i + 3] * w[4 * i + 3];
             });
    }
#if !defined(KILN_HAS_NO_VECTORS)
    static Inputs SplatInputs(const uint8_t* from) {
      Inputs inputs;
      for (int i = 0; i < 4 * kLanes; ++i) inputs.value[i] = from[i % 4];
      return inputs;
    }
#elif defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__)
    /// Bytes 0 and 2, and bytes 1 and 3, as the pairs of int16 that SMLAD multiplies.
    struct Pairs {
      uint32_t even, odd;
    };
    static Pairs SplatInputs(const uint8_t* from) {
      Pairs x;
      memcpy(&x.odd, from, sizeof(x.odd));
      __asm__("uxtb16 %0, %1\n uxtb16 %1, %1, ror #8" : "=&r"(x.even), "+r"(x.odd));
      return x;
    }
    static Ints Dot(Pairs x, const int8_t* weights, Ints sum) {
      return Make([&](int i) {
        Pairs w;
        memcpy(&w.odd, weights + 4 * i, sizeof(w.odd));
        __asm__("sxtb16 %0, %1\n sxtb16 %1, %1, ror #8" : "=&r"(w.even), "+r"(w.odd));
        __asm__("smlad %0, %1, %2, %0" : "+r"(sum.lane[i]) : "r"(x.even), "r"(w.even));
        __asm__("smlad %0, %1, %2, %0" : "+r"(sum.lane[i]) : "r"(x.odd), "r"(w.odd));
        return sum.lane[i];
      });
    }
#else
    static const uint8_t* SplatInputs(const uint8_t* from) { return from; }
    static Ints Dot(const uint8_t* x, const int8_t* w, Ints sum) {
      return sum + Make([&](int i) {
               return x[0] * w[4 * i] + x[1] * w[4 * i + 1] + x[2] * w[4 * i + 2] + x[3] * w[4 * i + 3];
             });
    }
#endif
  };
  /// Floats near 1.5 * 2^23 are the integers, so adding that rounds. Kernels round nothing beyond a few hundred.
  static Ints Round(Portable a) {
    constexpr float kRounder = 0x1.8p23F;
    return Ints::Make([&](int i) { return BitCast<uint32_t>(a.lane[i] + kRounder) - BitCast<uint32_t>(kRounder); });
  }

#ifdef KILN_HAS_HELIUM_FLOATS
  static Portable Splat(float x) { return {{}, Whole(vdupq_n_f32(x))}; }
  static Portable Load(const float* from) { return {{}, Whole(vldrwq_f32(from))}; }
#else
  static Portable Splat(float x) {
    return Make([&](int) { return x; });
  }
  static Portable Load(const float* from) { return LoadFirst(from, kLanes); }
#endif
  static Portable LoadFirst(const float* from, int count) {
    return Make([&](int i) { return i < count ? from[i] : 0.0F; });
  }
  void Store(float* to) const { StoreFirst(to, kLanes); }
  void StoreFirst(float* to, int count) const {
    for (int i = 0; i < kLanes; ++i) {
      if (i < count) to[i] = lane[i];
    }
  }

  Portable operator+(Portable b) const {
    return Make([&](int i) { return lane[i] + b.lane[i]; });
  }
  Portable operator-(Portable b) const {
    return Make([&](int i) { return lane[i] - b.lane[i]; });
  }
  Portable operator*(Portable b) const {
    return Make([&](int i) { return lane[i] * b.lane[i]; });
  }
  Portable operator/(Portable b) const {
    return Make([&](int i) { return lane[i] / b.lane[i]; });
  }
  static Portable MulAdd(Portable a, Portable b, Portable c) {
#if defined(KILN_HAS_HELIUM_FLOATS)
    return {{}, Whole(vfmaq_f32(float32x4_t(c.lane), float32x4_t(a.lane), float32x4_t(b.lane)))};
#elif defined(KILN_HAS_NO_VECTORS) && (defined(__FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA) && defined(__ARM_FP))
    return Make([&](int i) { return __builtin_fmaf(a.lane[i], b.lane[i], c.lane[i]); });
#else
    return a * b + c;
#endif
  }
  static Portable Min(Portable a, Portable b) {
    return Make([&](int i) { return a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i]; });
  }
  static Portable Max(Portable a, Portable b) {
    return Make([&](int i) { return a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i]; });
  }
  static Portable IfNegative(Portable a, Portable b, Portable c) {
    return Make([&](int i) { return a.lane[i] < 0 ? b.lane[i] : c.lane[i]; });
  }
  static Portable IfNan(Portable a, Portable b) {
    return Make(
        [&](int i) { return a.lane[i] != a.lane[i] ? a.lane[i] : b.lane[i]; });  // NOLINT(misc-redundant-expression)
  }
  static Portable ToExponent(Portable a) {
    return Make([&](int i) { return BitCast<float>(BitCast<uint32_t>(a.lane[i]) << 23); });
  }
  static Portable Evens(Portable a, Portable b) {
    return Make([&](int i) { return (i < 2 ? a : b).lane[2 * i % 4]; });
  }
  static Portable Odds(Portable a, Portable b) {
    return Make([&](int i) { return (i < 2 ? a : b).lane[2 * i % 4 + 1]; });
  }
};

}  // namespace kiln::kernels

#pragma once

#include <cmath>
#include <cstdint>

namespace kiln::kernels {

/// Plain C++, in a shape that compilers map onto 128-bit registers where there are any.
struct Portable {
  static constexpr int kLanes = 4;
  static constexpr int kTileRows = 3;
  float lane[kLanes];

  template <class Function>
  static Portable Make(const Function& f) {
    return {{f(0), f(1), f(2), f(3)}};
  }

  struct Ints {
    int32_t lane[kLanes];

    template <class Function>
    static Ints Make(const Function& f) {
      return {{f(0), f(1), f(2), f(3)}};
    }
    static Ints Splat(int32_t x) { return {{x, x, x, x}}; }
    static Ints LoadBytes(const uint8_t* from, int flip) {
      return Make([&](int i) { return from[i] ^ flip; });
    }
    void StoreBytes(uint8_t* to, int flip) const {
      for (int i = 0; i < kLanes; ++i)
        to[i] = static_cast<uint8_t>((lane[i] < 0 ? 0 : lane[i] > 255 ? 255 : lane[i]) ^ flip);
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
      return Portable::Make([&](int i) { return static_cast<float>(lane[i]); });
    }

    struct Pairs {
      int16_t value[2 * kLanes];
    };
    static Pairs LoadPairs(const uint8_t* from, int zero_point) {
      Pairs pairs;
      for (int i = 0; i < 2 * kLanes; ++i) pairs.value[i] = static_cast<int16_t>(from[i] - zero_point);
      return pairs;
    }
    static Ints DotAdd(const int16_t* x, const Pairs& pairs, Ints sum) {
      return Make([&](int i) { return sum.lane[i] + x[0] * pairs.value[2 * i] + x[1] * pairs.value[2 * i + 1]; });
    }
  };
  static Ints Round(Portable a) {
    return Ints::Make([&](int i) { return static_cast<int32_t>(nearbyintf(a.lane[i])); });
  }

  static Portable Splat(float x) { return {{x, x, x, x}}; }
  static Portable Load(const float* from) { return {{from[0], from[1], from[2], from[3]}}; }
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
  static Portable MulAdd(Portable a, Portable b, Portable c) { return a * b + c; }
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
    return Make([&](int i) { return a.lane[i] != a.lane[i] ? a.lane[i] : b.lane[i]; });
  }
};

}  // namespace kiln::kernels

#pragma once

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
  static Portable IfNan(Portable a, Portable b) {
    return Make([&](int i) { return a.lane[i] != a.lane[i] ? a.lane[i] : b.lane[i]; });
  }
};

}  // namespace kiln::kernels

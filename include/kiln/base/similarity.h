#pragma once

#include <array>
#include <span>

#include "kiln/base/tensor.h"

namespace kiln {

/// The real values of a tensor of any type.
inline Tensor AsFloats(const Tensor& tensor) { return CastTo(Dequantize(tensor), DType::kFloat32); }

/// How close some values are to those they should be. Sums over several tensors add up.
struct Similarity {
  /// Σ expected², Σ actual² and Σ (actual - expected)².
  double signal = 0, energy = 0, noise = 0;

  /// The spans have one length.
  static Similarity Of(std::span<const float> actual, std::span<const float> expected);
  Similarity& operator+=(const Similarity& other);

  /// 1 if both are all zeros, and 0 if only one is, or if either is not finite.
  double cosine() const;
  /// Signal to noise in decibels, kept within ±200 so that it is always a number.
  double snr_db() const;
};

/// Intersection over union, of boxes given as left, top, right and bottom.
double Overlap(const std::array<float, 4>& a, const std::array<float, 4>& b);

}  // namespace kiln

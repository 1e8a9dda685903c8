// Range calibration by percentile, KL divergence or mean squared error. A narrower range clips the outliers, and rounds
// the rest more finely.
#pragma once

#include <span>
#include <vector>

#include "kiln/ir/ops/elementwise.h"
#include "kiln/quantize/quantization.h"

namespace kiln {

/// Zeros are left out, since every encoding holds them exactly.
class Histogram {
 public:
  /// `bounds` is finite, includes 0, and holds all that will be added.
  explicit Histogram(Range bounds);

  void Add(std::span<const float> values);
  /// The other has the same bounds.
  void Add(const Histogram& other);

  /// The part of the bounds to keep. It is all of them if the method's choice has the larger squared error.
  Range Choose(RangeMethod method) const;

 private:
  static constexpr int kBins = 2048;

  // Bins `first` to `last`, inclusive.
  struct Part {
    int first = 0, last = kBins - 1;
  };

  int BinOf(float value) const;
  double SquaredError(Part kept) const;
  double Divergence(Part kept) const;
  Part ByPercentile() const;
  /// Coordinate search: moves the upper end and then the lower towards zero, to where `cost` is least.
  Part Minimize(double (Histogram::*cost)(Part) const) const;

  Range bounds_;
  double bin_width_;
  std::vector<int64_t> counts_;  // One more, for the zeros.
};

}  // namespace kiln

// Activation functions as piecewise-linear approximations, which the KPU's table of 16 segments can hold.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "targets/k210/k210.h"

namespace kiln::k210::lowering {

/// A piecewise-linear function from real numbers to stored levels, in at most 15 pieces. It is flat before the first
/// piece, and the last piece is flat and has no end.
struct Curve {
  struct Piece {
    double start;
    int64_t level, end_level;
  };
  std::vector<Piece> pieces;
  /// The wanted fixed-point scale of the table's input, in integer steps for each real unit.
  double resolution;

  /// Plain requantisation: a clamp, and then rounding into `encoding`.
  static Curve Ramp(Encoding encoding, Range clamp = {});

  /// The least-squares fit to `function` over `domain`, with results in `encoding`. `typical`, if given, has the
  /// distribution of each channel's arguments, by which errors are weighted. The vendor's host models disagree on how a
  /// falling slope rounds, so a shallow dip such as SiLU's becomes flat steps.
  static Curve Fit(const std::function<std::vector<float>(std::vector<float>)>& function, Encoding encoding,
                   Range domain, std::span<const Spread> typical = {});

  double span() const { return pieces.back().start - pieces.front().start; }
  /// Above this resolution, a slope would be too shallow for the table.
  double FinestResolution() const;

  /// The hardware's table, for the input v = (real - pieces[0].start) * units.
  ActivationTable Tabulate(double units) const;
};

/// The curve of a layer that only copies bytes. Such layers are recognised by this pointer.
const std::shared_ptr<const Curve>& IdentityCurve();

}  // namespace kiln::k210::lowering

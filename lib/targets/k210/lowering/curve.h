// Activation functions as the KPU's table can hold them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "targets/k210/k210.h"

namespace kiln::k210::lowering {

/// A function from real numbers to stored levels, in at most 15 straight pieces. It is flat before the first piece, and
/// the last is flat and has no end.
struct Curve {
  struct Piece {
    double start;
    int64_t level, end_level;
  };
  std::vector<Piece> pieces;
  /// How many steps of the table's input a real unit needs, at the least.
  double resolution;

  /// Rounds into `encoding`, after clamping.
  static Curve Ramp(Encoding encoding, Range clamp = {});

  /// The pieces with the least squared error against `function`, rounded into `encoding`, for arguments in `domain`.
  /// Errors count most where the channels' arguments typically lie, if that is known.
  /// The vendor's models disagree on how a falling slope rounds, so a shallow dip such as SiLU's becomes flat steps.
  static Curve Fit(const std::function<std::vector<float>(std::vector<float>)>& function, Encoding encoding,
                   Range domain, std::span<const Spread> typical = {});

  double span() const { return pieces.back().start - pieces.front().start; }
  /// Above this resolution, a slope would be too shallow for the table.
  double FinestResolution() const;

  /// For v = (real - pieces[0].start) * units.
  ActivationTable Tabulate(double units) const;
};

/// The curve of a layer that only moves bytes.
const std::shared_ptr<const Curve>& IdentityCurve();

}  // namespace kiln::k210::lowering

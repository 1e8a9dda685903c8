#include "targets/k210/lowering/curve.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln::k210::lowering {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// ---- Tables

// With an odd multiplier above 512, a rounding tie can happen only where the output saturates, so the vendor's three
// host models, which break ties differently, agree. One of them goes wrong from a shift of 32 on.
constexpr int64_t kMinMultiplier = 513;
constexpr int64_t kMaxMultiplier = 32767;
constexpr int kMaxShift = 31;
// This gives a ramp the slope 1025 / 2^20, whose multiplier is of that kind.
constexpr double kRampUnitsPerLevel = static_cast<double>(1 << 20) / 1025;

// The segment for a piece, with the least shift whose odd multiplier is precise enough. A falling one starts a level
// higher: see kFallingError.
ActivationSegment Slope(int64_t start, int64_t length, const Curve::Piece& piece) {
  ActivationSegment segment{.start = start, .bias = piece.level};
  const auto rise = static_cast<double>(piece.end_level - piece.level);
  if (rise < 0) segment.bias = std::min<int64_t>(segment.bias + 1, 255);
  for (int shift = 1; rise != 0 && shift <= kMaxShift; ++shift) {
    const double exact = std::ldexp(rise / static_cast<double>(length), shift);
    const int64_t odd = 2 * std::llround((exact - 1) / 2) + 1;
    if (std::abs(odd) > kMaxMultiplier) break;
    segment.multiplier = odd;
    segment.shift = shift;
    if (std::abs(odd) >= kMinMultiplier && std::abs((static_cast<double>(odd) / exact - 1) * rise) < 0.01) break;
  }
  return segment;
}

// ---- Fitting

constexpr int64_t kCells = 4096;
constexpr int64_t kFreePieces = 14;
constexpr double kFittedUnits = 1 << 20;
// The mean squared error that rounding adds on a slope, in levels. The vendor's newest host model rounds a falling
// slope up to two levels too low. Slope makes up for the average, which is one.
constexpr double kRoundingError = 1.0 / 12;
constexpr double kFallingError = 1;

// A function's unrounded levels at kCells + 1 evenly spaced arguments.
struct Samples {
  double first, step;
  std::vector<double> levels;

  double ArgumentAt(double index) const { return first + step * index; }
};

// Narrows the samples to where the function is not yet flat.
template <class Sample>
Samples SampleWhereItVaries(const Sample& sample, Range domain) {
  Samples samples = sample(domain.min, domain.max);
  const auto differs_from = [](double end) { return [end](double level) { return std::abs(level - end) > 0.2; }; };
  const auto left = differs_from(samples.levels.front());
  const auto right = differs_from(samples.levels.back());
  for (int zoom = 0; zoom < 6; ++zoom) {
    const std::vector<double>& levels = samples.levels;
    constexpr int64_t kMargin = 4;  // Cells in which a dip could hide.
    const int64_t first = std::max<int64_t>(std::ranges::find_if(levels, left) - levels.begin() - kMargin, 0);
    const int64_t last =
        std::min(levels.rend() - std::find_if(levels.rbegin(), levels.rend(), right) + kMargin, kCells);
    if (first >= last || last - first > kCells * 9 / 10) break;
    samples = sample(samples.ArgumentAt(static_cast<double>(first)), samples.ArgumentAt(static_cast<double>(last)));
  }
  return samples;
}

// A candidate breakpoint. A segment's bias is an integer, so a slope runs between anchors: knots where the function is
// at a whole level, or a third of a level from one, which lets a chord cut across a bend. The other knots are for flat
// steps, and lie where a falling function's rounded value steps down.
struct Knot {
  double index;
  std::optional<int64_t> anchor;
};

std::vector<Knot> FindKnots(const std::vector<double>& levels) {
  std::vector<Knot> knots = {{0, std::llround(levels.front())}};
  const auto add = [&](double index, std::optional<int64_t> anchor) {
    if (index > knots.back().index + 0.01 && index < kCells - 0.01) knots.push_back({index, anchor});
  };
  bool was_falling = false;
  for (int64_t i = 0; i < kCells; ++i) {
    const double from = 6 * levels[i];  // In sixths of a level.
    const double to = 6 * levels[i + 1];
    if (from == to) continue;
    const bool falls = to < from;
    if (std::exchange(was_falling, falls) && !falls) add(static_cast<double>(i), std::llround(levels[i]));
    const int64_t step = falls ? -1 : 1;
    for (auto sixth = static_cast<int64_t>(falls ? std::floor(from) : std::ceil(from));
         (to - static_cast<double>(sixth)) * static_cast<double>(step) >= 0; sixth += step) {
      const double index = static_cast<double>(i) + (static_cast<double>(sixth) - from) / (to - from);
      if (sixth % 6 == 3 && falls) add(index, std::nullopt);
      if (sixth % (falls ? 6 : 2) == 0) add(index, (sixth + 2) / 6);
    }
  }
  knots.push_back({kCells, std::llround(levels.back())});
  return knots;
}

// The weight of the error at each sample. Activations are heavy-tailed, so each channel is modelled by Student's t
// distribution, and every argument keeps a small weight.
std::vector<double> WeightsOf(const Samples& samples, std::span<const Spread> typical) {
  constexpr double kLeastWeight = 0.001;
  std::vector<double> weights(kCells + 1, typical.empty() ? 1 : kLeastWeight);
  for (const Spread channel : typical) {
    const double deviation = std::max<double>(channel.deviation, 4 * samples.step);
    const double peak = 1 / deviation / static_cast<double>(typical.size());
    for (int64_t i = 0; i <= kCells; ++i) {
      const double z = (samples.ArgumentAt(static_cast<double>(i)) - channel.mean) / deviation;
      weights[i] += peak / ((1 + z * z) * (1 + z * z));
    }
  }
  return weights;
}

// The piece between two knots and its weighted squared error, in constant time from prefix sums.
class PieceFitter {
 public:
  PieceFitter(const Samples& samples, std::span<const double> weights) : samples_(samples), sums_(1) {
    for (const double level : samples.levels) {
      const auto index = static_cast<double>(sums_.size() - 1);
      const Sums& last = sums_.back();
      const double w = weights[sums_.size() - 1];
      sums_.push_back({last.n + w, last.i + w * index, last.ii + w * index * index, last.g + w * level,
                       last.gg + w * level * level, last.gi + w * level * index});
    }
  }

  std::pair<Curve::Piece, double> Between(const Knot& from, const Knot& to) const {
    const Sums& a = sums_[static_cast<size_t>(std::ceil(from.index))];
    const Sums& b = sums_[static_cast<size_t>(std::ceil(to.index))];
    const Sums s{b.n - a.n, b.i - a.i, b.ii - a.ii, b.g - a.g, b.gg - a.gg, b.gi - a.gi};
    const int64_t mean =
        std::llround(s.n > 0 ? s.g / s.n : samples_.levels[static_cast<size_t>(std::ceil(from.index))]);
    const int64_t level = from.anchor.value_or(to.anchor.value_or(mean));
    const int64_t end_level = to.anchor.value_or(level);

    const double slope = static_cast<double>(end_level - level) / (to.index - from.index);
    const double base = static_cast<double>(level) - slope * from.index;
    const double error =
        s.gg - 2 * (base * s.g + slope * s.gi) + base * base * s.n + 2 * base * slope * s.i + slope * slope * s.ii;
    const double rounding = slope > 0 ? kRoundingError : slope < 0 ? kFallingError : 0;
    return {{samples_.ArgumentAt(from.index), level, end_level}, error + rounding * (s.n > 0 ? s.n : 1)};
  }

 private:
  // Weighted sums over the samples before an index, of 1, i, i², g, g² and gi, where sample i has the level g.
  struct Sums {
    double n = 0, i = 0, ii = 0, g = 0, gg = 0, gi = 0;
  };
  const Samples& samples_;
  std::vector<Sums> sums_;
};

// Dynamic programming: the path of least error through the knots, with at most kFreePieces edges.
std::vector<Curve::Piece> BestPieces(const Samples& samples, std::span<const Spread> typical) {
  const std::vector<Knot> knots = FindKnots(samples.levels);
  const PieceFitter fitter(samples, WeightsOf(samples, typical));
  struct Path {
    double error = kInfinity;
    size_t previous = 0;
  };
  std::vector<std::array<Path, kFreePieces + 1>> paths(knots.size());  // By last knot and number of pieces.
  paths[0][0].error = 0;
  for (size_t to = 1; to < knots.size(); ++to) {
    for (size_t from = 0; from < to; ++from) {
      const double error = fitter.Between(knots[from], knots[to]).second + 0.01;  // Fewer pieces win a tie.
      for (int64_t n = 0; n < kFreePieces; ++n) {
        if (paths[from][n].error + error < paths[to][n + 1].error)
          paths[to][n + 1] = {paths[from][n].error + error, from};
      }
    }
  }
  const int64_t last_level = std::llround(samples.levels.back());
  std::vector<Curve::Piece> pieces = {{samples.ArgumentAt(kCells), last_level, last_level}};
  int64_t n = std::ranges::min_element(paths.back(), {}, &Path::error) - paths.back().begin();
  for (size_t to = knots.size() - 1; n > 0; to = paths[to][n--].previous) {
    pieces.insert(pieces.begin(), fitter.Between(knots[paths[to][n].previous], knots[to]).first);
  }
  return pieces;
}

}  // namespace

Curve Curve::Ramp(Encoding encoding, Range clamp) {
  const int64_t low = encoding.Level(clamp.min);
  const int64_t high = encoding.Level(clamp.max);
  const auto real = [&](int64_t level) { return encoding.scale * static_cast<double>(level - encoding.zero_point); };
  return {{{real(low), low, high}, {real(std::max(high, low + 1)), high, high}}, kRampUnitsPerLevel / encoding.scale};
}

Curve Curve::Fit(const std::function<std::vector<float>(std::vector<float>)>& function, Encoding encoding, Range domain,
                 std::span<const Spread> typical) {
  const auto sample = [&](double first, double last) {
    Samples samples{first, (last - first) / kCells};
    std::vector<float> arguments;
    for (int64_t i = 0; i <= kCells; ++i)
      arguments.push_back(static_cast<float>(samples.ArgumentAt(static_cast<double>(i))));
    for (const float real : function(std::move(arguments))) {
      samples.levels.push_back(
          std::clamp((std::isnan(real) ? 0 : real / encoding.scale) + encoding.zero_point, 0.0, 255.0));
    }
    return samples;
  };
  Curve curve{BestPieces(SampleWhereItVaries(sample, domain), typical)};
  curve.resolution = kFittedUnits / curve.span();
  return curve;
}

const std::shared_ptr<const Curve>& IdentityCurve() {
  static const auto kIdentity = std::make_shared<const Curve>(Curve::Ramp({1, 0}));
  return kIdentity;
}

double Curve::FinestResolution() const {
  double finest = kInfinity;
  for (size_t i = 0; i + 1 < pieces.size(); ++i) {
    const auto rise = static_cast<double>(std::abs(pieces[i].end_level - pieces[i].level));
    if (rise > 0) finest = std::min(finest, std::ldexp(rise, kMaxShift - 10) / (pieces[i + 1].start - pieces[i].start));
  }
  return finest;
}

// A slope ends exactly on the next piece's level, so it does not matter whether the hardware compares with > or >=.
ActivationTable Curve::Tabulate(double units) const {
  ActivationTable table;
  table[0] = {.start = -(int64_t{1} << 35), .bias = pieces.front().level};
  int64_t start = 0;
  for (size_t i = 0; i + 1 < table.size(); ++i) {
    const double end = i + 1 < pieces.size() ? (pieces[i + 1].start - pieces.front().start) * units : 0;
    const int64_t length = std::max<int64_t>(std::llround(end) - start, 1);
    table[i + 1] = Slope(start, length, pieces[std::min(i, pieces.size() - 1)]);
    start += length;
  }
  return table;
}

}  // namespace kiln::k210::lowering

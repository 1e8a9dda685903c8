// Chooses the chains by dynamic programming over the order of the layers, since what is live between two chains does
// not depend on how the layers before them were run.
#include "targets/cpu/bands/choice.h"

#include <algorithm>
#include <limits>

#include "kiln/base/cancellation.h"
#include "targets/cpu/bands/chains.h"

namespace kiln::cpu {
namespace {

// Larger bands are faster until they leave the cache.
constexpr int kBandPixels[] = {384, 192, 96, 48, 16, 1};
// A feature map beyond this share of an L2 cache spills to the next level, and has to be read back.
constexpr int64_t kCacheShare = 256 << 10;
constexpr double kCyclesPerSpilledByte = 0.1;
// A chain that is chosen only for speed may add this much memory.
constexpr int64_t kScratchShare = 128 << 10;
// Bands of one row of a wide map may need more: up to this fraction of the largest map that the chain avoids.
constexpr int64_t kMapsPerScratch = 8;
constexpr int64_t kNoLimit = INT64_MAX;

int64_t LeastPeak(const Chains& chains) {
  std::vector<int64_t> peaks = {0};  // peaks[n] is the least peak of the first n links.
  for (int last = 0; last < chains.link_count(); ++last) {
    int64_t best = std::max(peaks[last], chains.Bytes({last, last, 1}));
    for (const int first : chains.StartsFor(last)) {
      if (std::max(peaks[first], chains.BytesAround(first, last)) >= best) continue;
      best = std::min(best, std::max(peaks[first], chains.Bytes({first, last, 1})));
    }
    peaks.push_back(best);
  }
  return peaks.back();
}

// The fastest cover of the links by chains whose live bytes are within `limit`. Empty if there is none.
std::vector<Chain> FastestChains(const Chains& chains, int64_t limit, bool for_speed_too) {
  struct Solution {
    double cycles = std::numeric_limits<double>::infinity();
    Chain last_chain{};
  };
  std::vector<Solution> solutions = {{0}};  // solutions[n] is the best for the first n links.
  for (int last = 0; last < chains.link_count(); ++last) {
    CancellationPoint();
    Solution best;
    const bool spills = chains.ResultBytes(last) >= kCacheShare;
    const double spill = spills ? kCyclesPerSpilledByte * static_cast<double>(chains.ResultBytes(last)) : 0;
    const auto consider = [&](const Chain& chain, int64_t most_bytes) {
      const double cycles = solutions[chain.first].cycles + chains.Cycles(chain) + spill;
      if (cycles < best.cycles && chains.Bytes(chain) <= most_bytes) best = {cycles, chain};
    };
    consider({last, last}, limit);
    bool is_needed = chains.BytesAlone(last) > limit;
    if (is_needed) {
      for (const int pixels : kBandPixels) consider({last, last, pixels}, limit);
    }
    bool may_gain = for_speed_too;
    int seen = last;
    int64_t largest_map = 0;
    for (const int first : chains.StartsFor(last)) {
      for (; seen > first; --seen) {
        is_needed = is_needed || chains.BytesAlone(seen - 1) > limit;
        may_gain = may_gain && chains.ResultBytes(seen - 1) >= kCacheShare;
        largest_map = std::max(largest_map, chains.ResultBytes(seen - 1));
      }
      const int64_t around = chains.BytesAround(first, last);
      if (!(is_needed || may_gain) || around > limit) continue;
      for (const int pixels : kBandPixels) {
        const int64_t scratch = std::max(kScratchShare, pixels == 1 ? largest_map / kMapsPerScratch : 0);
        consider({first, last, pixels}, is_needed ? limit : std::min(limit, around + scratch));
      }
    }
    solutions.push_back(best);
  }
  std::vector<Chain> chosen;
  for (int end = chains.link_count(); end > 0 && std::isfinite(solutions.back().cycles); end = chosen.back().first) {
    chosen.push_back(solutions[end].last_chain);
  }
  std::ranges::reverse(chosen);
  return chosen;
}

}  // namespace

Status RunLayersInBands(Schedule& schedule, const TargetSettings& settings, bool for_speed_too) {
  const bool is_limited = settings.least_memory || settings.memory_limit;
  if (!for_speed_too && !is_limited) return OkStatus();
  const Chains chains(schedule);
  if (chains.link_count() == 0) return OkStatus();
  if (!is_limited) {
    const std::vector<Chain> chosen = FastestChains(chains, kNoLimit, true);
    if (std::ssize(chosen) < chains.link_count()) schedule = chains.Merged(chosen);
    return OkStatus();
  }

  // The search counts live bytes, but the planner may leave gaps. If those break the limit, the search aims lower.
  const int64_t least = LeastPeak(chains);
  const int64_t wanted = settings.least_memory ? least : settings.memory_limit.value_or(0) / kAlignment * kAlignment;
  Schedule smallest = schedule;
  int64_t smallest_bytes = kNoLimit;
  for (int64_t aim = wanted, round = 0; smallest_bytes > wanted; ++round) {
    Schedule merged = chains.Merged(FastestChains(chains, std::max(aim, least), for_speed_too));
    const MemoryUse space = PlanMainMemory(merged);
    if (space.bytes < smallest_bytes) std::tie(smallest, smallest_bytes) = std::pair(std::move(merged), space.bytes);
    if (aim <= least) break;
    aim = std::min(aim, space.lower_bound.value_or(aim)) - std::max<int64_t>(space.bytes - wanted, 1) * (round / 2 + 1);
  }
  schedule = std::move(smallest);
  return OkStatus();
}

}  // namespace kiln::cpu

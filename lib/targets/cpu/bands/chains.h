// Chains: runs of consecutive layers that could run depth-first, a band of rows at a time (kernels/common/bands.h).
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "kiln/schedule/memory_use.h"
#include "targets/cpu/bands/row_layer.h"

namespace kiln::cpu {

/// The links from `first` to `last`, with bands of about `pixels`. A chain of one link is not banded, and there
/// `pixels` limits only the size of a Winograd batch.
struct Chain {
  static constexpr int kAllPixels = 1 << 20;
  int first, last;
  int pixels = kAllPixels;
};

/// A schedule as a list of links: its layers other than reshapes, which cost neither time nor memory.
class Chains {
 public:
  explicit Chains(const Schedule& schedule);

  int link_count() const { return Narrow(std::ssize(links_)); }
  int64_t ResultBytes(int link) const { return ResultOf(link)->type().byte_size(); }
  /// The live bytes while the link runs outside any chain.
  int64_t BytesAlone(int link) const { return links_[link].use.during; }

  /// The first links of the chains that end at `last`, shortest first. Each has more than one link and one result.
  std::vector<int> StartsFor(int last) const;
  /// The live bytes while a chain runs, without its scratch memory.
  int64_t BytesAround(int first, int last) const;
  int64_t Bytes(const Chain& chain) const;
  double Cycles(const Chain& chain) const;

  /// The schedule with a layer for each chain. The chains cover the links in order.
  Schedule Merged(const std::vector<Chain>& chains) const;

 private:
  struct Link {
    const ScheduledLayer* scheduled;
    std::optional<RowLayer> cut;
    StepUse use;
    /// For each operand, the link that produces it, or -1.
    std::vector<int> sources;
    /// The last link to read the result, or link_count() if it outlasts the run.
    int last_reader;
  };

  const Value* ResultOf(int link) const { return links_[link].scheduled->results[0]; }
  const Value* SkipReshapes(const Value* value) const;
  bool Continues(int link) const { return links_[link].scheduled->layer.sharing == Sharing::kContinue; }
  /// Whether that operand of `reader` can come from a rolling line buffer.
  bool CanRoll(int reader, int operand) const;
  /// Whether the chain's result continues a concat that was begun before it.
  bool ContinuesEarlierParts(int first, int last) const;

  RowLayer CutFor(int link, int pixels) const;
  /// The chain's layers, with their line buffers not yet sized or placed.
  std::vector<kernels::BandLayer> LayersOf(const Chain& chain) const;
  /// Sizes and places the line buffers, and returns the total scratch bytes. `for_threads` allows for any first row.
  int64_t PlaceBuffers(const Chain& chain, std::vector<kernels::BandLayer>& layers, bool for_threads) const;
  ScheduledLayer Merge(const Chain& chain) const;

  const Schedule& schedule_;
  std::vector<Link> links_;
  std::unordered_map<const Value*, const Value*> reshaped_from_;
};

}  // namespace kiln::cpu

// Chains: runs of neighbouring layers that could go through their maps together, in bands of rows.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "kiln/schedule/memory_use.h"
#include "targets/cpu/bands/row_layer.h"

namespace kiln::cpu {

/// The links from `first` to `last`, each computing about `pixels` at a time. A link alone runs as it is, but for the
/// size of a Winograd batch.
struct Chain {
  static constexpr int kAllPixels = 1 << 20;
  int first, last;
  int pixels = kAllPixels;
};

/// A schedule seen as links, which are its layers without the reshapes, since those are no work and no memory.
class Chains {
 public:
  explicit Chains(const Schedule& schedule);

  int link_count() const { return Narrow(std::ssize(links_)); }
  int64_t ResultBytes(int link) const { return ResultOf(link)->type().byte_size(); }
  /// The live bytes if the link runs as it is.
  int64_t BytesAlone(int link) const { return links_[link].use.during; }

  /// The first links of the chains that end at `last`, shortest first. Each has more than one link and one result.
  std::vector<int> StartsFor(int last) const;
  /// The live bytes of a chain but for its scratch memory.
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
    /// For each operand, the link that makes it, or -1.
    std::vector<int> sources;
    /// The last link to read the result, or link_count() if it outlasts the run.
    int last_reader;
  };

  const Value* ResultOf(int link) const { return links_[link].scheduled->results[0]; }
  const Value* SkipReshapes(const Value* value) const;
  bool Continues(int link) const { return links_[link].scheduled->layer.sharing == Sharing::kContinue; }
  bool CanRoll(int reader, int operand) const;
  /// Whether the chain's result continues a concat that was begun before it.
  bool ContinuesEarlierParts(int first, int last) const;

  RowLayer CutFor(int link, int pixels) const;
  /// Everything but the buffers.
  std::vector<kernels::BandLayer> LayersOf(const Chain& chain) const;
  /// Sizes and places the buffers, and gives the bytes of all scratch memory.
  int64_t PlaceBuffers(const Chain& chain, std::vector<kernels::BandLayer>& layers, bool for_threads) const;
  ScheduledLayer Merge(const Chain& chain) const;

  const Schedule& schedule_;
  std::vector<Link> links_;
  std::unordered_map<const Value*, const Value*> reshaped_from_;
};

}  // namespace kiln::cpu

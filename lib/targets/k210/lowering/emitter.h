// Turns planned blocks into nodes of the graph. It also uploads feature maps from main memory to KPU RAM, and downloads
// them again.
#pragma once

#include "targets/k210/lowering/map.h"

namespace kiln::k210::lowering {

/// The KPU RAM that a download may need beside its map: the largest channel that a layer writes.
inline constexpr int64_t kDownloadBytes = kMaxHeight * kMaxWidth;

class Emitter {
 public:
  Emitter(Graph& graph, const TargetSettings& settings);

  Graph& graph() { return graph_; }
  Sequence& sequence() { return sequence_; }
  /// New nodes are named after this one.
  void WorkOn(const Node& node) { name_ = node.name; }

  /// Adds the nodes of all blocks planned so far, which can then no longer be taken back. The last layer is credited
  /// with `macs`.
  Status Commit(int64_t macs = 0);
  Value* ValueOf(BlockId block) const { return values_[block]; }

  /// Brings a map from main memory, or the model's input, into KPU RAM.
  StatusOr<Map> Upload(Value* value);
  /// Broadcasts `vector`, which has a byte for each channel, to a map with the canvas, position and channel order of
  /// `like`.
  StatusOr<Map> UploadSpread(Value* vector, const Map& like);
  /// Brings the map to main memory, with the encoding of `type`. It commits all planned blocks.
  StatusOr<Value*> Download(Map map, const TensorType& type);

  /// Adds a node on the CPU. `reason` is the note that tells the user why it is there.
  StatusOr<Value*> OnCpu(Op op, std::span<Value* const> inputs, std::string_view reason);
  /// The slice on the CPU, unless it takes everything.
  StatusOr<Value*> SliceOnCpu(Value* value, Slice slice, std::string_view reason);
  /// The concat on the CPU, unless there is one part.
  StatusOr<Value*> JoinOnCpu(std::span<Value* const> parts, int64_t axis, std::string_view reason);

 private:
  StatusOr<Value*> OnKpu(Op op, std::span<Value* const> inputs);
  StatusOr<Value*> Emit(const Block& block, int64_t macs);
  StatusOr<Value*> DownloadInBands(const Map& map, const TensorType& type, int64_t most_rows);
  StatusOr<Value*> DownloadInParts(const Map& map, const TensorType& type, int64_t channels);

  Graph& graph_;
  Sequence sequence_;
  bool writes_v3_for_maixpy_;
  std::vector<Value*> values_;  // Of the blocks that are committed.
  std::string name_;
};

}  // namespace kiln::k210::lowering

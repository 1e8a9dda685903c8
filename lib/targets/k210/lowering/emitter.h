// Turns planned blocks into nodes of the graph, and moves maps between the two memories.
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

  /// A map of main memory, or the model's input, in KPU RAM.
  StatusOr<Map> Upload(Value* value);
  /// A map that lies as `like` does, and has in every pixel of a channel that channel's byte of `vector`.
  StatusOr<Map> UploadSpread(Value* vector, const Map& like);
  /// The map in main memory, with the encoding of `type`. It commits.
  StatusOr<Value*> Download(Map map, const TensorType& type);

  /// A node on the CPU, with what the user is told of it.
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

// The KPU's work as it is being planned: a list of blocks of KPU RAM, and what fills each. The search backtracks: each
// alternative is appended, priced by the cost model and taken back.
#pragma once

#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "targets/k210/lowering/layer.h"
#include "targets/k210/size_tradeoff.h"

namespace kiln::k210::lowering {

using BlockId = size_t;

/// A range of KPU RAM with a shape. Views and joins alias their inputs, and only a LayerPlan runs anything.
struct Block {
  /// A map that the graph puts in KPU RAM.
  struct Source {
    Value* value;
  };
  /// Lines of one other block, read as a map of another shape.
  struct View {
    int64_t first_line;
  };
  /// Other blocks, placed end to end. Any lines after them are don't-care.
  struct Join {};

  MapShape shape;
  std::vector<BlockId> inputs;
  std::variant<Source, View, Join, LayerPlan> content;

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(content);
  }
};

class Sequence {
 public:
  Sequence(int64_t weight_bytes, SizeTradeoff tradeoff) : weight_bytes_(weight_bytes), tradeoff_(tradeoff) {}

  size_t size() const { return blocks_.size(); }
  const Block& operator[](BlockId id) const { return blocks_[id]; }
  int64_t weight_bytes() const { return weight_bytes_; }
  const SizeTradeoff& tradeoff() const { return tradeoff_; }

  BlockId Add(Block block);
  /// `input` itself if the view would change nothing.
  BlockId AddView(BlockId input, int64_t first_line, const MapShape& shape);
  /// Takes back all but the first `size` blocks, and returns them.
  std::vector<Block> Truncate(size_t size);
  /// Frees the filters of a layer that has been built and will not be taken back.
  void Release(BlockId id);

  /// A block has one address, so it can be part of only one join. A view cannot be part of any.
  bool CanJoin(BlockId id) const { return !blocks_[id].is<Block::View>() && !joins_[id]; }
  std::optional<BlockId> JoinOf(BlockId id) const { return joins_[id]; }

  /// Sets how much KPU RAM is taken by earlier blocks that are still live.
  void Reserve(int64_t bytes) { reserved_bytes_ = bytes; }
  /// The peak use of KPU RAM by the blocks from `first` on, plus the reserved bytes.
  int64_t PeakBytes(BlockId first) const;

  /// The cost of the blocks from `first` on, in microseconds: their time, the price of their file bytes, and a penalty
  /// for nearly filling KPU RAM.
  double Cost(BlockId first) const;

  /// Tries each way, and keeps the blocks and the result of the cheapest that works.
  template <class Result>
  StatusOr<Result> Cheapest(const std::vector<std::function<StatusOr<Result>()>>& ways) {
    if (ways.size() == 1) return ways[0]();
    const BlockId first = size();
    StatusOr<Result> best = InternalError("it has no decomposition into KPU layers");
    std::vector<Block> best_blocks;
    double best_cost = 0;
    for (const auto& way : ways) {
      StatusOr<Result> result = way();
      const double cost = Cost(first);
      std::vector<Block> blocks = Truncate(first);
      if (best.ok() && (!result.ok() || cost >= best_cost)) continue;
      best = std::move(result);
      best_blocks = std::move(blocks);
      best_cost = cost;
    }
    for (Block& block : best_blocks) Add(std::move(block));
    return best;
  }

 private:
  int64_t weight_bytes_;
  SizeTradeoff tradeoff_;
  int64_t reserved_bytes_ = 0;
  std::vector<Block> blocks_;
  std::vector<std::optional<BlockId>> joins_;
};

}  // namespace kiln::k210::lowering

#include "targets/k210/lowering/sequence.h"

#include <algorithm>

#include "runtime/k210/timing.h"

namespace kiln::k210::lowering {
namespace {

// The file shares main RAM with the application, so 250 KB of it are worth a millisecond.
constexpr double kMicrosecondsPerFileByte = 0.004;
// A layer's registers, activation table and alignment.
constexpr int64_t kLayerFileBytes = 700;
// Beyond this the memory planner has too little room to fit the maps together.
constexpr int64_t kComfortableBytes = kKpuRamBytes / 8 * 7;
constexpr double kMicrosecondsPerExcessByte = 0.1;

}  // namespace

BlockId Sequence::Add(Block block) {
  if (block.is<Block::Join>()) {
    for (const BlockId part : block.inputs) joined_[part] = true;
  }
  blocks_.push_back(std::move(block));
  joined_.push_back(false);
  return blocks_.size() - 1;
}

BlockId Sequence::AddView(BlockId input, int64_t first_line, const MapShape& shape) {
  return first_line == 0 && shape == blocks_[input].shape ? input : Add({shape, {input}, Block::View{first_line}});
}

std::vector<Block> Sequence::Truncate(size_t size) {
  std::vector<Block> removed(std::make_move_iterator(blocks_.begin() + size), std::make_move_iterator(blocks_.end()));
  for (const Block& block : removed) {
    if (!block.is<Block::Join>()) continue;
    for (const BlockId part : block.inputs) joined_[part] = false;
  }
  blocks_.resize(size);
  joined_.resize(size);
  return removed;
}

void Sequence::Release(BlockId id) {
  if (auto* layer = std::get_if<LayerPlan>(&blocks_[id].content)) layer->filters = std::vector<Filter>();
}

int64_t Sequence::PeakBytes(BlockId first) const {
  // A block lives until the last layer that reads it, through views and joins too. One that nothing reads is a result.
  std::vector<BlockId> last(size() - first, 0);
  std::vector<int64_t> change(size() - first + 2, 0);
  for (BlockId id = size(); id-- > first;) {
    const Block& block = blocks_[id];
    const bool is_alias = block.is<Block::View>() || block.is<Block::Join>();
    const BlockId end = last[id - first] == 0 ? size() : last[id - first];
    for (const BlockId input : block.inputs) {
      if (input >= first) last[input - first] = std::max(last[input - first], is_alias ? end : id);
    }
    if (is_alias) continue;
    change[id - first] += block.shape.ram_bytes();
    change[end - first + 1] -= block.shape.ram_bytes();
  }
  int64_t live = 0;
  int64_t peak = 0;
  for (const int64_t bytes : change) peak = std::max(peak, live += bytes);
  return reserved_bytes_ + peak;
}

double Sequence::Cost(BlockId first) const {
  double cost =
      kMicrosecondsPerExcessByte * static_cast<double>(std::max<int64_t>(PeakBytes(first) - kComfortableBytes, 0));
  for (BlockId id = first; id < size(); ++id) {
    const auto* layer = std::get_if<LayerPlan>(&blocks_[id].content);
    if (layer == nullptr) continue;
    const KpuConfig& config = layer->config;
    const int64_t bytes = kLayerFileBytes + config.output_channels * (8 + config.filter_size() * config.weight_bytes);
    cost += KpuMicroseconds(config) + kMicrosecondsPerFileByte * static_cast<double>(bytes);
  }
  return cost;
}

}  // namespace kiln::k210::lowering

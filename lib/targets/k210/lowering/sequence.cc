#include "targets/k210/lowering/sequence.h"

#include <algorithm>

#include "runtime/k210/timing.h"

namespace kiln::k210::lowering {
namespace {

// Beyond this the memory planner has too little room to fit the maps together.
constexpr int64_t kComfortableBytes = kKpuRamBytes / 8 * 7;
constexpr double kMicrosecondsPerExcessByte = 0.1;

// An estimate. A v4 file pads each table to 256 bytes. In v3, layers that only copy mostly share their tables.
int64_t FileBytes(const LayerPlan& layer, bool is_v3) {
  constexpr int64_t kHeaderBytes = 128;
  const int64_t weights = layer.config.output_channels * layer.config.filter_size() * layer.config.weight_bytes;
  const int64_t batch_norm = 8 * layer.config.output_channels;
  if (!is_v3) return RoundUp(kHeaderBytes + weights, 256) + RoundUp(batch_norm, 256) + 256;
  const int64_t tables = RoundUp(weights, 128) + RoundUp(batch_norm, 128);
  return kHeaderBytes + (layer.curve == IdentityCurve() ? tables / 4 : tables);
}

}  // namespace

BlockId Sequence::Add(Block block) {
  if (block.is<Block::Join>()) {
    for (const BlockId part : block.inputs) joins_[part] = blocks_.size();
  }
  blocks_.push_back(std::move(block));
  joins_.emplace_back();
  return blocks_.size() - 1;
}

BlockId Sequence::AddView(BlockId input, int64_t first_line, const MapShape& shape) {
  return first_line == 0 && shape == blocks_[input].shape ? input : Add({shape, {input}, Block::View{first_line}});
}

std::vector<Block> Sequence::Truncate(size_t size) {
  std::vector<Block> removed(std::make_move_iterator(blocks_.begin() + size), std::make_move_iterator(blocks_.end()));
  for (const Block& block : removed) {
    if (!block.is<Block::Join>()) continue;
    for (const BlockId part : block.inputs) joins_[part].reset();
  }
  blocks_.resize(size);
  joins_.resize(size);
  return removed;
}

void Sequence::Release(BlockId id) {
  if (auto* layer = std::get_if<LayerPlan>(&blocks_[id].content)) layer->filters = std::vector<Filter>();
}

int64_t Sequence::PeakBytes(BlockId first) const {
  // A block's live range ends at the last layer that reads it, directly or through aliases. One that nothing reads is a
  // result, and lives to the end.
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
  // The penalty grows with the price of file bytes, so that no size level makes crowding KPU RAM worthwhile.
  const double crowding =
      kMicrosecondsPerExcessByte * tradeoff_.microseconds_per_byte / kSizeLevels[0].microseconds_per_byte;
  double cost = crowding * static_cast<double>(std::max<int64_t>(PeakBytes(first) - kComfortableBytes, 0));
  for (BlockId id = first; id < size(); ++id) {
    const auto* layer = std::get_if<LayerPlan>(&blocks_[id].content);
    if (layer == nullptr) continue;
    cost += KpuMicroseconds(layer->config) +
            tradeoff_.microseconds_per_byte * static_cast<double>(FileBytes(*layer, tradeoff_.expects_v3));
  }
  return cost;
}

}  // namespace kiln::k210::lowering

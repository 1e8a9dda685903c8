#include "targets/k210/lowering/blocks.h"

#include <algorithm>

namespace kiln::k210::lowering {
namespace {

// A multiple of this many channels fills whole lines, in every layout.
constexpr int64_t kChannelGroup = 4;
// The rows that a band needs from each neighbour: one for a 3x3 kernel, and one for a 2x2 pool after it.
constexpr int64_t kHalo = 2;

// For a map that is too tall: each band of rows is copied out with its halo, and the results are copied together.
BlockId AddInBands(Sequence& sequence, BlockId input, const LayerPlan& plan) {
  const MapShape shape = sequence[input].shape;
  const int64_t stride = PoolStride(plan.config.pool);
  const int64_t rows = RoundUp(CeilDiv(shape.height, CeilDiv(shape.height, kMaxHeight - 2 * kHalo)), 2);
  std::vector<Rows> results;
  for (int64_t top = 0; top < shape.height; top += rows) {
    const int64_t first = std::max<int64_t>(top - kHalo, 0);
    const Rows band{input, first, std::min(top + rows + kHalo, shape.height) - first};
    const BlockId copied = CopyRows(sequence, {&band, 1}, {shape.channels, band.count, shape.width});
    results.push_back(
        {AddLayer(sequence, copied, plan), (top - first) / stride, std::min(rows, shape.height - top) / stride});
  }
  return CopyRows(sequence, results, {std::ssize(plan.filters), shape.height / stride, shape.width / stride});
}

// For too many filters: layers of at most `most` output channels, which write side by side.
BlockId AddInParts(Sequence& sequence, BlockId input, const LayerPlan& plan, int64_t most) {
  const int64_t outputs = std::ssize(plan.filters);
  const int64_t size = RoundUp(CeilDiv(outputs, CeilDiv(outputs, most)), kChannelGroup);
  std::vector<BlockId> parts;
  for (int64_t first = 0; first < outputs; first += size) {
    MapShape shape = sequence[input].shape;
    shape.channels = std::min(size, outputs - first);
    const auto filters = plan.filters.begin() + first;
    parts.push_back(AddLayer(sequence, plan.config.depthwise ? ChannelsOf(sequence, input, first, shape) : input,
                             {plan.config, {filters, filters + shape.channels}, plan.curve}));
  }
  return JoinChannels(sequence, std::move(parts));
}

}  // namespace

BlockId CopyOf(Sequence& sequence, BlockId input) {
  const int64_t channels = sequence[input].shape.channels;
  LayerPlan plan{{.kernel = 3, .depthwise = channels > 1}, {}, IdentityCurve()};
  for (int64_t c = 0; c < channels; ++c) plan.filters.push_back({{Tap::At(c)}});
  return AddLayer(sequence, input, std::move(plan));
}

BlockId ChannelsOf(Sequence& sequence, BlockId block, int64_t first, const MapShape& shape) {
  return sequence.AddView(block, sequence[block].shape.RowOffset(first, 0) / kLineBytes, shape);
}

BlockId Reshaped(Sequence& sequence, BlockId block, const MapShape& shape) {
  return sequence.Add({shape, {block}, Block::Join{}});
}

BlockId JoinChannels(Sequence& sequence, std::vector<BlockId> parts, int64_t channels) {
  MapShape shape = sequence[parts[0]].shape;
  if (parts.size() == 1 && channels <= shape.channels) return parts[0];
  shape.channels = 0;
  for (const BlockId part : parts) {
    shape.channels = RoundUp(shape.channels, shape.channels_per_line()) + sequence[part].shape.channels;
  }
  shape.channels = std::max(shape.channels, channels);
  return sequence.Add({shape, std::move(parts), Block::Join{}});
}

BlockId CopyRows(Sequence& sequence, std::span<const Rows> ranges, const MapShape& shape) {
  const int64_t group = shape.channels_per_line();
  std::vector<BlockId> groups;
  for (int64_t channel = 0; channel < shape.channels; channel += group) {
    std::vector<BlockId> copies;
    for (const auto& [block, first, count] : ranges) {
      const int64_t pieces = CeilDiv(count, kMaxHeight);
      for (int64_t i = 0; i < pieces; ++i) {
        const int64_t top = count * i / pieces;
        const int64_t line = sequence[block].shape.RowOffset(channel, first + top) / kLineBytes;
        copies.push_back(
            CopyOf(sequence, sequence.AddView(block, line, {group, count * (i + 1) / pieces - top, shape.width})));
      }
    }
    groups.push_back(sequence.Add({{group, shape.height, shape.width}, std::move(copies), Block::Join{}}));
  }
  return sequence.Add({shape, std::move(groups), Block::Join{}});
}

BlockId AddLayer(Sequence& sequence, BlockId input, LayerPlan plan) {
  KpuConfig& config = plan.config;
  config.input = sequence[input].shape;
  config.output_channels = std::ssize(plan.filters);
  config.weight_bytes = sequence.weight_bytes();
  if (config.input.height > kMaxHeight) return AddInBands(sequence, input, plan);
  const int64_t most = MostOutputChannels(config);
  if (config.output_channels > most) return AddInParts(sequence, input, plan, most);
  config.channels_per_load = ChannelsPerLoad(config);
  return sequence.Add({config.output(), {input}, std::move(plan)});
}

}  // namespace kiln::k210::lowering

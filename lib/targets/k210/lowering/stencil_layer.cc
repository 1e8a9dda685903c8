#include "targets/k210/lowering/stencil_layer.h"

#include <algorithm>
#include <map>
#include <set>

#include "targets/k210/lowering/blocks.h"

namespace kiln::k210::lowering {
namespace {

// A concat or a take can list one plane twice. If a filter reads both, the sum of their weights might overflow, so the
// repeats are copied to planes of their own.
StatusOr<Canvas> WithoutRepeats(Sequence& sequence, Canvas canvas, const Stencil& stencil) {
  std::map<std::pair<BlockId, int64_t>, size_t> first_index;
  std::vector<size_t> originals;
  for (const auto [block, channel] : canvas.planes) {
    originals.push_back(first_index.try_emplace({block, channel}, originals.size()).first->second);
  }
  if (first_index.size() == originals.size()) return canvas;
  std::set<int32_t> repeats;
  for (const Filter& filter : stencil.filters) {
    std::map<size_t, int32_t> index_read;
    for (const Tap& tap : filter.taps) {
      if (index_read.try_emplace(originals[tap.channel], tap.channel).first->second != tap.channel)
        repeats.insert(tap.channel);
    }
  }
  if (repeats.empty()) return canvas;
  std::vector<Tap> taps;
  for (const int32_t repeat : repeats) taps.push_back(Tap::At(repeat));
  KILN_ASSIGN_OR_RETURN(const Canvas copies, Apply(sequence, canvas, Stencil::Copying(taps, 0)));
  for (size_t i = 0; i < taps.size(); ++i) canvas.planes[taps[i].channel] = copies.planes[i];
  return canvas;
}

// Widens the operand to a multiple of 8 channels, as all of the vendor's 1x1 layers have. If it gives false, the layer
// is a 3x3 with one live tap, which takes no longer but has nine times the weights.
bool WidenForPointwise(Sequence& sequence, Operand& operand, int64_t outputs) {
  constexpr int64_t kWeightsWorthSaving = 512;
  const int64_t channels = RoundUp(operand.end - operand.first, 8);
  const MapShape& shape = sequence[operand.block].shape;
  const int64_t room = RoundUp(shape.channels, shape.channels_per_line());
  if (channels > room) {
    const std::optional<BlockId> join = sequence.JoinOf(operand.block);
    const bool is_widened = join && sequence[*join].inputs.size() == 1 && sequence[*join].shape.channels >= channels;
    if (!is_widened && (!sequence.CanJoin(operand.block) || channels * outputs < kWeightsWorthSaving)) return false;
    operand.block = is_widened ? *join : JoinChannels(sequence, {operand.block}, channels);
  }
  operand.first = std::min(operand.first, std::max<int64_t>(room - channels, 0));
  operand.end = operand.first + channels;
  return true;
}

// A depthwise layer also computes the don't-care channels between those that are read, so there must be few.
bool SuitsDepthwise(const Stencil& stencil, const Operand& operand) {
  const int64_t outputs = std::ssize(stencil.filters);
  const int64_t span = operand.end - operand.first;
  if (span == 1 || !HasFewGaps(outputs, span) || !IsOneToOne(stencil)) return false;
  std::set<int64_t> seen;
  for (int64_t o = 0; o < outputs; ++o) {
    const int64_t channel = operand.channels[stencil.filters[o].taps[0].channel] - operand.first;
    if (!seen.insert(channel).second || (stencil.in_order && channel != o)) return false;
  }
  return true;
}

// For a stencil whose filters are all of one group.
StatusOr<Canvas> AsOneLayer(Sequence& sequence, const Canvas& input, const Stencil& stencil) {
  KILN_ASSIGN_OR_RETURN(Operand operand, GatherOperand(sequence, input, stencil));
  const int64_t outputs = std::ssize(stencil.filters);
  const PoolType pool = stencil.stride == 2 ? PoolType::kTopLeft2 : stencil.pool;
  const bool depthwise = pool == PoolType::kNone && SuitsDepthwise(stencil, operand);  // A depthwise layer cannot pool.
  const bool pointwise = !depthwise && Radius(stencil) == 0 && WidenForPointwise(sequence, operand, outputs);
  const int64_t channels = operand.end - operand.first;
  if (!depthwise && channels > kMaxChannels) {
    return Unsupported("a layer would read %d channels, and the KPU takes %d", channels, kMaxChannels);
  }

  LayerPlan plan{{.kernel = pointwise ? 1 : 3, .depthwise = depthwise, .pool = pool, .pad_value = stencil.zero},
                 std::vector<Filter>(depthwise ? channels : outputs),
                 stencil.group_curves.empty() ? stencil.curve : stencil.group_curves[stencil.filters[0].group]};
  Canvas result{.size = {input.size[0] / PoolStride(pool), input.size[1] / PoolStride(pool)}};
  for (Filter filter : stencil.filters) {
    for (Tap& tap : filter.taps) tap.channel = Narrow(operand.channels[tap.channel] - operand.first);
    result.planes.push_back({.channel = depthwise ? filter.taps[0].channel : std::ssize(result.planes)});
    plan.filters[result.planes.back().channel] = std::move(filter);
  }
  const BlockId block =
      AddLayer(sequence, ChannelsOf(sequence, operand.block, operand.first, input.Shape(channels)), std::move(plan));
  for (Plane& plane : result.planes) plane.block = block;
  return result;
}

}  // namespace

StatusOr<Operand> GatherOperand(Sequence& sequence, const Canvas& listed, const Stencil& stencil) {
  KILN_ASSIGN_OR_RETURN(const Canvas input, WithoutRepeats(sequence, listed, stencil));
  std::vector<bool> is_read(input.planes.size());
  for (const Filter& filter : stencil.filters) {
    for (const Tap& tap : filter.taps) is_read[tap.channel] = true;
  }
  if (std::ranges::count(is_read, true) == 0) is_read[0] = true;  // Even a constant needs an input.
  Canvas read{.size = input.size};
  for (size_t i = 0; i < is_read.size(); ++i) {
    if (is_read[i]) read.planes.push_back(input.planes[i]);
  }
  KILN_ASSIGN_OR_RETURN(read, InOneBlock(sequence, std::move(read)));

  const auto [least, most] = std::ranges::minmax(read.planes, {}, &Plane::channel);
  const int64_t group = input.Shape(1).channels_per_line();
  Operand operand{least.block, std::vector<int64_t>(is_read.size()), least.channel / group * group, most.channel + 1};
  for (size_t i = 0, next = 0; i < is_read.size(); ++i) {
    if (is_read[i]) operand.channels[i] = read.planes[next++].channel;
  }
  // The vendor's models always read whole lines of channels, so don't-care channels fill the last line, with weights of
  // zero. The model's input is not widened, because in a kmodel v3 the first layer's registers define it.
  const Block& block = sequence[operand.block];
  const auto* source = std::get_if<Block::Source>(&block.content);
  operand.end = RoundUp(operand.end, group);
  if (source != nullptr && source->value->producer().is<Input>())
    operand.end = std::min(operand.end, block.shape.channels);
  return operand;
}

StatusOr<Canvas> AsLayerForEachGroup(Sequence& sequence, const Canvas& input, const Stencil& stencil) {
  std::map<size_t, std::vector<size_t>> groups;
  for (size_t o = 0; o < stencil.filters.size(); ++o) groups[stencil.filters[o].group].push_back(o);
  if (groups.size() == 1) return AsOneLayer(sequence, input, stencil);
  Stencil some = stencil;
  Canvas result{std::vector<Plane>(stencil.filters.size())};
  for (const auto& [group, members] : groups) {
    some.filters.clear();
    for (const size_t o : members) some.filters.push_back(stencil.filters[o]);
    KILN_ASSIGN_OR_RETURN(const Canvas part, AsOneLayer(sequence, input, some));
    for (size_t i = 0; i < members.size(); ++i) result.planes[members[i]] = part.planes[i];
    result.size = part.size;
  }
  KILN_ASSIGN_OR_RETURN(result, InOneBlock(sequence, std::move(result)));
  // Padding to a multiple of 8 channels lets a 1x1 layer read the result: see WidenForPointwise.
  const BlockId joined = result.planes[0].block;
  const BlockId padded = JoinChannels(sequence, {joined}, RoundUp(sequence[joined].shape.channels, 8));
  for (Plane& plane : result.planes) plane.block = padded;
  return result;
}

}  // namespace kiln::k210::lowering

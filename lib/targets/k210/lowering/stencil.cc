#include "targets/k210/lowering/stencil.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "targets/k210/lowering/blocks.h"
#include "targets/k210/lowering/stencil_layer.h"

namespace kiln::k210::lowering {
namespace {

using Way = std::function<StatusOr<Canvas>()>;

// Whether the filters may still be split into chunks. Splitting once is enough, and keeps the search small.
enum class Chunks : bool { kNo, kYes };

// The search. Each decomposition below makes simpler stencils and calls this on them, until each is one layer.
StatusOr<Canvas> Plan(Sequence& sequence, const Canvas& input, const Stencil& stencil, Chunks chunks);

// ---- What a stencil reads

// The least and the greatest offset along each axis.
std::array<std::pair<int64_t, int64_t>, 2> Bounds(const Stencil& stencil) {
  std::optional<std::array<std::pair<int64_t, int64_t>, 2>> bounds;
  for (const Filter& filter : stencil.filters) {
    for (const Tap& tap : filter.taps) {
      if (!bounds) bounds = {{{tap.offset[0], tap.offset[0]}, {tap.offset[1], tap.offset[1]}}};
      for (const size_t axis : {0, 1}) {
        auto& [least, most] = (*bounds)[axis];
        least = std::min<int64_t>(least, tap.offset[axis]);
        most = std::max<int64_t>(most, tap.offset[axis]);
      }
    }
  }
  return bounds.value_or(decltype(bounds)::value_type{});
}

bool OnlyCopies(const Stencil& stencil) { return stencil.curve == IdentityCurve(); }

// The length of the shortest prefix of the filters that shares no input channel with the rest. In a grouped
// convolution, that is one group.
int64_t FirstGroupSize(const Stencil& stencil, size_t channels) {
  std::vector<int64_t> last_reader(channels);
  for (int64_t o = 0; o < std::ssize(stencil.filters); ++o) {
    for (const Tap& tap : stencil.filters[o].taps) last_reader[tap.channel] = o;
  }
  int64_t end = 1;
  for (int64_t o = 0; o < end && end < std::ssize(stencil.filters); ++o) {
    for (const Tap& tap : stencil.filters[o].taps) end = std::max(end, last_reader[tap.channel] + 1);
  }
  return end;
}

template <class Edit>
Stencil WithTaps(Stencil stencil, const Edit& edit) {
  for (Filter& filter : stencil.filters) {
    for (Tap& tap : filter.taps) tap = edit(tap);
  }
  return stencil;
}

// The stencil for a reordered canvas, in which plane i has become plane indices[i].
template <class Indices>
Stencil Renumbered(Stencil stencil, const Indices& indices) {
  return WithTaps(std::move(stencil),
                  [&](const Tap& tap) { return Tap{indices.at(tap.channel), tap.offset, tap.weight}; });
}

template <class Key>
std::vector<size_t> OrderBy(size_t count, const Key& key) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, key);
  return order;
}

// ---- Decompositions

// A partial im2col. Each tap's offset is split into stride * near + far. A first stencil copies the input at that
// stride, once for each channel and `far` that is needed, and the filters then read the copies at `near`.
template <class Far>
StatusOr<Canvas> ThroughCopies(Sequence& sequence, const Canvas& input, const Stencil& stencil, Chunks chunks,
                               int64_t stride, const Far& far) {
  const auto source = [&](const Tap& tap) {
    return std::tuple{tap.channel, far(0, tap.offset[0]), far(1, tap.offset[1])};
  };
  std::map<std::tuple<int32_t, int64_t, int64_t>, int64_t> copies;
  for (const Filter& filter : stencil.filters) {
    for (const Tap& tap : filter.taps) copies[source(tap)];
  }
  std::vector<Tap> taps;
  for (auto& [key, index] : copies) {
    index = std::ssize(taps);
    taps.push_back(Tap::At(std::get<0>(key), std::get<1>(key), std::get<2>(key)));
  }
  if (taps.empty()) taps.push_back(Tap::At(0));
  Stencil first = Stencil::Copying(taps, stencil.zero);
  first.stride = stride;
  // Copies that would take over a third of KPU RAM may be made in chunks, even within a chunk.
  const bool are_large = !OnlyCopies(stencil) && input.Shape(std::ssize(taps)).ram_bytes() > kKpuRamBytes / 3;
  KILN_ASSIGN_OR_RETURN(const Canvas copied, Plan(sequence, input, first, are_large ? Chunks::kYes : chunks));

  Stencil second = WithTaps(stencil, [&](const Tap& tap) {
    const auto key = source(tap);
    return Tap::At(copies.at(key), (tap.offset[0] - std::get<1>(key)) / stride,
                   (tap.offset[1] - std::get<2>(key)) / stride, tap.weight);
  });
  second.stride /= stride;
  return Plan(sequence, copied, second, chunks);
}

// For each tap offset along an axis, the shift of the copy that serves it. A 3x3 kernel on a copy shifted by s reaches
// s - 1 to s + 1. But the copy has lost the pixels that it shifted off the canvas, so the tap that points back towards
// the origin can be used only if no needed pixel lies on that edge.
std::map<int64_t, int64_t> ChooseShifts(const Stencil& stencil, size_t axis, int64_t size) {
  std::map<int64_t, int64_t> shifts;
  for (const Filter& filter : stencil.filters) {
    for (const Tap& tap : filter.taps) shifts[tap.offset[axis]];
  }
  const auto cover = [](const auto& begin, const auto& end, int64_t sign, bool has_room) {
    int64_t shift = 0;
    for (auto entry = begin; entry != end; ++entry) {
      const int64_t distance = sign * entry->first;
      if (shift == 0 || distance < shift - (has_room ? 1 : 0)) shift = std::max<int64_t>(distance - 1, 0);
      if (shift == 0) return;
      entry->second = sign * shift;
    }
  };
  cover(shifts.begin(), shifts.end(), -1, stencil.needed[axis].end < size);
  cover(shifts.rbegin(), shifts.rend(), 1, stencil.needed[axis].begin > 0);
  return shifts;
}

// A large kernel as a 3x3 one on shifted copies of the input.
StatusOr<Canvas> ThroughShifts(Sequence& sequence, const Canvas& input, const Stencil& stencil, Chunks chunks) {
  const std::array shifts = {ChooseShifts(stencil, 0, input.size[0]), ChooseShifts(stencil, 1, input.size[1])};
  return ThroughCopies(sequence, input, stencil, chunks, 1,
                       [&](size_t axis, int64_t offset) { return shifts[axis].at(offset); });
}

// The last origin, in the input, of a window that is needed.
int64_t LastOrigin(const Canvas& input, const Stencil& stencil, size_t axis) {
  return stencil.stride * (std::min(stencil.needed[axis].end, input.size[axis] / stencil.stride) - 1);
}

// Space to depth: even and odd pixels become channels, which halves the stride.
StatusOr<Canvas> ThroughSpaceToDepth(Sequence& sequence, const Canvas& input, const Stencil& stencil, Chunks chunks) {
  for (const size_t axis : {0, 1}) {
    const int64_t last = LastOrigin(input, stencil, axis) + Bounds(stencil)[axis].second;
    if (input.size[axis] % 2 != 0 && last >= input.size[axis] - 1) return Unsupported("halving drops a needed pixel");
  }
  return ThroughCopies(sequence, input, stencil, chunks, 2, [](size_t, int64_t offset) { return offset & 1; });
}

// Runs at stride 1, and then subsamples. The windows are centred first, for the least radius, unless they only copy.
StatusOr<Canvas> ThenSubsampling(Sequence& sequence, const Canvas& input, const Stencil& stencil, Chunks chunks) {
  std::array<int64_t, 2> centre = {};
  std::array<Interval, 2> needed;
  for (const size_t axis : {0, 1}) {
    const auto [least, most] = Bounds(stencil)[axis];
    const int64_t first = stencil.stride * stencil.needed[axis].begin;
    const int64_t last = LastOrigin(input, stencil, axis);
    if (!OnlyCopies(stencil)) centre[axis] = std::clamp((least + most) / 2, -first, input.size[axis] - 1 - last);
    needed[axis] = {first + centre[axis], last + centre[axis] + 1};
  }
  Stencil whole = WithTaps(stencil, [&](const Tap& tap) {
    return Tap::At(tap.channel, tap.offset[0] - centre[0], tap.offset[1] - centre[1], tap.weight);
  });
  whole.stride = 1;
  whole.needed = needed;
  KILN_ASSIGN_OR_RETURN(const Canvas full, Plan(sequence, input, whole, chunks));
  Stencil picker = Stencil::Copying(std::ssize(full.planes), 0, centre);
  picker.stride = stencil.stride;
  picker.needed = stencil.needed;
  return Plan(sequence, full, picker, chunks);
}

// For several shifted copies of each channel. A first layer repeats whole lines, which takes few weights, and then
// depthwise layers shift each repeat.
StatusOr<Canvas> ThroughRepeats(Sequence& sequence, const Canvas& listed, const Stencil& stencil, Chunks chunks) {
  KILN_ASSIGN_OR_RETURN(const Operand operand, GatherOperand(sequence, listed, stencil));
  const int64_t group = listed.Shape(1).channels_per_line();
  std::vector<int64_t> repeats(RoundUp(operand.end - operand.first, group)), repeat_of;
  const auto channel_of = [&](const Filter& filter) {
    return operand.channels[filter.taps[0].channel] - operand.first;
  };
  for (const Filter& filter : stencil.filters) repeat_of.push_back(repeats[channel_of(filter)]++);
  std::vector<Tap> taps;
  std::vector<int64_t> starts;
  for (int64_t first = 0; first < std::ssize(repeats); first += group) {
    starts.push_back(std::ssize(taps));
    taps.insert(taps.end(), std::ranges::max(std::span(repeats).subspan(first, group)), Tap::At(first / group));
  }
  Stencil copying = Stencil::Copying(taps, 0);
  copying.in_order = true;
  const BlockId lines = ChannelsOf(sequence, operand.block, operand.first, AsLines(listed.Shape(std::ssize(repeats))));
  KILN_ASSIGN_OR_RETURN(const Canvas copied, Plan(sequence, Canvas::Of(sequence, lines), copying, chunks));

  const BlockId repeated = Reshaped(sequence, copied.planes[0].block, listed.Shape(std::ssize(taps) * group));
  Stencil shifting = stencil;
  for (size_t o = 0; o < repeat_of.size(); ++o) {
    const int64_t channel = channel_of(stencil.filters[o]);
    shifting.filters[o].taps[0].channel = Narrow((starts[channel / group] + repeat_of[o]) * group + channel % group);
  }
  return Plan(sequence, Canvas::Of(sequence, repeated), shifting, Chunks::kNo);
}

// Plans `size` filters from `first` on, on a canvas of only the planes that they read.
StatusOr<Canvas> PlanChunk(Sequence& sequence, const Canvas& input, const Stencil& stencil, int64_t first,
                           int64_t size) {
  const auto filters = stencil.filters.begin() + first;
  Stencil chunk{{filters, filters + std::min<int64_t>(size, stencil.filters.end() - filters)},
                stencil.curve,
                stencil.zero,
                stencil.stride,
                stencil.pool,
                stencil.needed,
                stencil.in_order,
                stencil.group_curves};
  std::map<int32_t, int32_t> indices;
  for (const Filter& filter : chunk.filters) {
    for (const Tap& tap : filter.taps) indices[tap.channel];
  }
  if (indices.empty()) indices[0];
  Canvas read{.size = input.size};
  for (auto& [channel, index] : indices) {
    index = Narrow(std::ssize(read.planes));
    read.planes.push_back(input.planes[channel]);
  }
  return Plan(sequence, read, Renumbered(std::move(chunk), indices), Chunks::kNo);
}

// Splits the filters into chunks. A dense layer's time and weights grow with inputs times outputs, so this pays where
// each chunk reads few channels.
StatusOr<Canvas> InChunks(Sequence& sequence, const Canvas& input, const Stencil& stencil, int64_t size) {
  Canvas result;
  for (int64_t first = 0; first < std::ssize(stencil.filters); first += size) {
    KILN_ASSIGN_OR_RETURN(const Canvas part, PlanChunk(sequence, input, stencil, first, size));
    result.planes.insert(result.planes.end(), part.planes.begin(), part.planes.end());
    result.size = part.size;
  }
  return InOneBlock(sequence, std::move(result));
}

// The two most promising chunk sizes, each estimated from its first chunk alone. So a stencil is planned only a few
// times over, however large it is.
std::vector<int64_t> ChunkSizes(Sequence& sequence, const Canvas& input, const Stencil& stencil) {
  const int64_t filters = std::ssize(stencil.filters);
  std::multimap<double, int64_t> by_cost;
  for (int64_t size = stencil.in_order ? 4 : FirstGroupSize(stencil, input.planes.size()); size < filters; size *= 2) {
    const BlockId first = sequence.size();
    if (size > 1 && PlanChunk(sequence, input, stencil, 0, size).ok())
      by_cost.emplace(sequence.Cost(first) * static_cast<double>(filters) / static_cast<double>(size), size);
    sequence.Truncate(first);
  }
  std::vector<int64_t> sizes;
  for (const auto& [cost, size] : by_cost) {
    if (sizes.size() < 2) sizes.push_back(size);
  }
  return sizes;
}

StatusOr<Canvas> Plan(Sequence& sequence, const Canvas& input, const Stencil& stencil, Chunks chunks) {
  const int64_t radius = Radius(stencil);
  const bool copies = OnlyCopies(stencil);
  std::vector<Way> ways;
  const auto consider = [&](auto way) {
    ways.emplace_back([&, way] { return way(sequence, input, stencil, chunks); });
  };
  if (radius <= 1 && stencil.stride <= 2)
    ways.emplace_back([&] { return AsLayerForEachGroup(sequence, input, stencil); });
  const bool shifts = copies && radius > 0 && stencil.stride == 1 && stencil.pool == PoolType::kNone;
  const bool only_shifts = shifts && IsOneToOne(stencil);
  const auto has_one_tap = [](const Filter& filter) { return filter.taps.size() == 1; };
  const bool repeats = shifts && !only_shifts && !stencil.in_order && std::ranges::all_of(stencil.filters, has_one_tap);
  if (repeats) consider(ThroughRepeats);
  // Distant copies are made only through repeats, or the search would branch at each pixel of the distance.
  if (radius > 1 && stencil.stride == 1 && !(repeats && radius > 2)) consider(ThroughShifts);
  // Each of these two leaves a copying stencil that its own condition excludes, so the recursion ends.
  if (stencil.stride > 1 && (!copies || radius > 0)) consider(ThenSubsampling);
  if (stencil.stride > 2 || (stencil.stride == 2 && (!copies || radius > 1))) consider(ThroughSpaceToDepth);

  if (chunks == Chunks::kYes && !(only_shifts && radius > 1)) {
    for (const int64_t size : ChunkSizes(sequence, input, stencil))
      ways.emplace_back([&, size] { return InChunks(sequence, input, stencil, size); });
  }
  return sequence.Cheapest(ways);
}

}  // namespace

Stencil Stencil::Copying(std::span<const Tap> taps, int64_t zero) {
  Stencil stencil{.curve = IdentityCurve(), .zero = zero};
  for (const Tap& tap : taps) stencil.filters.push_back({{tap}, 1, static_cast<double>(zero)});
  return stencil;
}

Stencil Stencil::Copying(int64_t channels, int64_t zero, std::array<int64_t, 2> offset) {
  std::vector<Tap> taps;
  for (int64_t c = 0; c < channels; ++c) taps.push_back(Tap::At(c, offset[0], offset[1]));
  return Copying(taps, zero);
}

int64_t Radius(const Stencil& stencil) {
  const auto [y, x] = Bounds(stencil);
  return std::max({-y.first, y.second, -x.first, x.second});
}

bool IsOneToOne(const Stencil& stencil) {
  std::set<int32_t> seen;
  return std::ranges::all_of(stencil.filters, [&](const Filter& filter) {
    const auto on_first = [&](const Tap& tap) { return tap.channel == filter.taps[0].channel; };
    return !filter.taps.empty() && std::ranges::all_of(filter.taps, on_first) &&
           seen.insert(filter.taps[0].channel).second;
  });
}

StatusOr<Canvas> Apply(Sequence& sequence, const Canvas& input, const Stencil& stencil) {
  // A chunk is consecutive filters, and a layer reads consecutive channels. So the planes are sorted by address, and
  // the filters by the first plane that they read.
  const auto address = [&](size_t i) { return std::pair(input.planes[i].block, input.planes[i].channel); };
  const std::vector<size_t> planes = OrderBy(input.planes.size(), address);
  if (stencil.in_order || std::ranges::is_sorted(planes)) return Plan(sequence, input, stencil, Chunks::kYes);
  Canvas sorted{.size = input.size};
  std::vector<int32_t> indices(planes.size());
  for (const size_t i : planes) {
    indices[i] = Narrow(std::ssize(sorted.planes));
    sorted.planes.push_back(input.planes[i]);
  }
  Stencil renumbered = Renumbered(stencil, indices);
  std::vector<int32_t> firsts;
  for (const Filter& filter : renumbered.filters)
    firsts.push_back(filter.taps.empty() ? 0 : std::ranges::min(filter.taps, {}, &Tap::channel).channel);
  const std::vector<size_t> filters = OrderBy(firsts.size(), [&](size_t o) { return firsts[o]; });
  std::vector<Filter> unsorted = std::exchange(renumbered.filters, {});
  for (const size_t o : filters) renumbered.filters.push_back(std::move(unsorted[o]));

  KILN_ASSIGN_OR_RETURN(const Canvas made, Plan(sequence, sorted, renumbered, Chunks::kYes));
  Canvas result = made;
  for (size_t i = 0; i < filters.size(); ++i) result.planes[filters[i]] = made.planes[i];
  return result;
}

StatusOr<Canvas> InOneBlock(Sequence& sequence, Canvas canvas) {
  std::map<BlockId, std::vector<size_t>> members;
  for (size_t i = 0; i < canvas.planes.size(); ++i) members[canvas.planes[i].block].push_back(i);
  if (members.size() == 1) return canvas;

  std::vector<BlockId> parts;
  int64_t channels = 0;
  for (const auto& [block, indices] : members) {
    Canvas part{.size = canvas.size};
    for (const size_t i : indices) part.planes.push_back(canvas.planes[i]);
    const int64_t count = std::ssize(indices);
    if (!sequence.CanJoin(block) || !HasFewGaps(count, sequence[block].shape.channels)) {
      KILN_ASSIGN_OR_RETURN(part, Apply(sequence, part, Stencil::Copying(count, 0)));
    }
    for (int64_t i = 0; i < count; ++i) canvas.planes[indices[i]].channel = channels + part.planes[i].channel;
    parts.push_back(part.planes[0].block);
    channels += RoundUp(sequence[parts.back()].shape.channels, canvas.Shape(1).channels_per_line());
  }
  const BlockId joined = JoinChannels(sequence, std::move(parts));
  for (Plane& plane : canvas.planes) plane.block = joined;
  return canvas;
}

}  // namespace kiln::k210::lowering

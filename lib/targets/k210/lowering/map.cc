#include "targets/k210/lowering/map.h"

#include <algorithm>

#include "targets/k210/lowering/blocks.h"

namespace kiln::k210::lowering {
namespace {

using Position = std::array<int64_t, 2>;

// ---- The canvas

// Widths with the same layout have the same row pitch, so between them a canvas can be resized with no copy.
bool HasSameLayout(const Map& map, int64_t width) {
  const MapShape now = map.canvas.Shape(1);
  const MapShape then{1, 1, width};
  return now.channels_per_line() == then.channels_per_line() && now.lines_per_row() == then.lines_per_row();
}

StatusOr<Map> WithWidth(Map map, int64_t width) {
  if (!HasSameLayout(map, width))
    return Unsupported("a map of width %d cannot be read as %d wide", map.canvas.size[1], width);
  if (width > map.canvas.size[1]) map.extents[1].padded_after = false;
  map.canvas.size[1] = width;
  return map;
}

// Multiplies the canvas's height by `factor`. It puts channels of padding after each group that shares a line, and then
// reads those as more rows. That takes fewer layers than copying rows.
StatusOr<Map> WithPadChannelsAsRows(Sequence& sequence, Map map, int64_t factor) {
  const int64_t group = map.canvas.Shape(1).channels_per_line();
  const Stencil copies = Stencil::Copying(map.channels(), map.pad_value);
  Stencil spread{.curve = copies.curve, .zero = copies.zero, .in_order = true};
  spread.filters.resize(RoundUp(map.channels(), group) * factor, {.bias = static_cast<double>(map.pad_value)});
  for (int64_t c = 0; c < map.channels(); ++c)
    spread.filters[c / group * group * factor + c % group] = copies.filters[c];
  KILN_ASSIGN_OR_RETURN(const Canvas canvas, Apply(sequence, map.canvas, spread));

  map.extents[0].padded_after |= map.extents[0].end() == map.canvas.size[0];
  map.canvas.size[0] *= factor;
  const BlockId block = sequence.AddView(canvas.planes[0].block, 0, map.canvas.Shape(map.channels()));
  for (int64_t c = 0; c < map.channels(); ++c) map.canvas.planes[c] = {block, c};
  return map;
}

// Grows the canvas until it can hold the windows' results. It also drops don't-care columns, where that is free.
StatusOr<Map> WithRoom(Sequence& sequence, Map map, const Sweeps& sweeps) {
  const int64_t width = std::max(sweeps[1].MinCanvas(), map.extents[1].end());
  if (width > map.canvas.size[1] || (!map.extents[1].padded_after && HasSameLayout(map, width))) {
    KILN_ASSIGN_OR_RETURN(map, WithWidth(std::move(map), width));
  }
  const int64_t height = sweeps[0].MinCanvas();
  if (height <= map.canvas.size[0]) return map;
  std::vector<std::function<StatusOr<Map>()>> ways = {[&] { return WithHeight(sequence, map, height); }};
  // Spare rows cost every later layer time, unless the canvas is tiny anyway.
  if (map.canvas.size[0] < 2 * kMinSide) {
    ways.emplace_back([&] { return WithPadChannelsAsRows(sequence, map, CeilDiv(height, map.canvas.size[0])); });
  }
  return sequence.Cheapest(ways);
}

// Shifts the map on its canvas, with one depthwise layer for each pixel of the distance. Padding comes in behind it.
StatusOr<Map> MovedTo(Sequence& sequence, Map map, Position begin) {
  while (begin != Position{map.extents[0].begin, map.extents[1].begin}) {
    Position offset;
    for (const size_t axis : {0, 1}) {
      Extent& extent = map.extents[axis];
      extent.padded_before |= extent.begin == 0;
      extent.padded_after |= extent.end() == map.canvas.size[axis];
      offset[axis] = std::clamp<int64_t>(extent.begin - begin[axis], -1, 1);
      extent.begin -= offset[axis];
    }
    KILN_ASSIGN_OR_RETURN(map.canvas,
                          Apply(sequence, map.canvas, Stencil::Copying(map.channels(), map.pad_value, offset)));
  }
  return map;
}

// Shifts the map so that wherever the windows overhang it, they read `pad_value` and not don't-care pixels.
StatusOr<Map> Padded(Sequence& sequence, Map map, const Sweeps& sweeps, int64_t pad_value) {
  if (std::exchange(map.pad_value, pad_value) != pad_value) {
    for (Extent& extent : map.extents) extent.padded_before = extent.padded_after = false;
  }
  for (const bool before : {true, false}) {
    Position begin;
    for (const size_t axis : {0, 1}) {
      const Extent& extent = map.extents[axis];
      const bool reads_dont_care = before ? sweeps[axis].first < 0 && !extent.padded_before
                                          : sweeps[axis].end() > extent.size && !extent.padded_after;
      begin[axis] = !reads_dont_care ? extent.begin : before ? 0 : map.canvas.size[axis] - extent.size;
    }
    KILN_ASSIGN_OR_RETURN(map, MovedTo(sequence, std::move(map), begin));
  }
  return map;
}

// Where the result begins on its canvas: the multiple of `step` that gives the taps the smallest offsets.
int64_t PlaceResult(const Map& map, const Sweep& sweep, size_t axis, int64_t step) {
  const auto radius = [&](int64_t begin) {
    const int64_t first = map.extents[axis].begin + sweep.first - sweep.stride * begin;
    return std::max(-first, first + sweep.size - 1);
  };
  int64_t best = 0;
  for (int64_t begin = 0; begin + sweep.count <= map.canvas.size[axis] / sweep.stride; begin += step) {
    if (radius(begin) < radius(best)) best = begin;
  }
  return best;
}

// On a canvas that has room for the result.
StatusOr<Map> ConvolveOnCanvas(Sequence& sequence, Map map, Stencil stencil, const Sweeps& sweeps) {
  const int64_t pool = PoolStride(stencil.pool);
  KILN_ASSIGN_OR_RETURN(map, Padded(sequence, std::move(map), sweeps, stencil.zero));

  Map result;
  stencil.stride = sweeps[0].stride;
  for (const size_t axis : {0, 1}) {
    const Sweep& sweep = sweeps[axis];
    const int64_t begin = PlaceResult(map, sweep, axis, pool);
    const int64_t first = map.extents[axis].begin + sweep.first - sweep.stride * begin;
    for (Filter& filter : stencil.filters) {
      for (Tap& tap : filter.taps) tap.offset[axis] = static_cast<int16_t>(tap.offset[axis] + first);
    }
    stencil.needed[axis] = {begin, begin + sweep.count};
    result.extents[axis] = {begin / pool, sweep.count / pool};
  }
  KILN_ASSIGN_OR_RETURN(result.canvas, Apply(sequence, map.canvas, stencil));
  return result;
}

// Widens the canvas by a column for a wide kernel. A shifted copy then drops no pixel of the map, and so serves three
// columns of taps in place of two (see ChooseShifts in stencil.cc).
StatusOr<Map> ConvolveBesideSpareColumn(Sequence& sequence, Map map, const Stencil& stencil, const Sweeps& sweeps) {
  const int64_t width = map.canvas.size[1];
  KILN_ASSIGN_OR_RETURN(map, WithWidth(std::move(map), width + 1));
  KILN_ASSIGN_OR_RETURN(map, ConvolveOnCanvas(sequence, std::move(map), stencil, sweeps));
  KILN_ASSIGN_OR_RETURN(map, MovedTo(sequence, map, {map.extents[0].begin, 0}));
  return WithWidth(std::move(map), width);
}

// ---- Maximum

// Whether the windows are made of whole 2x2 tiles, which a cheaper pool can reduce first.
bool IsTiled(const Sweep& sweep) {
  return sweep.first == 0 && sweep.size > 2 && sweep.size % 2 == 0 && (sweep.stride % 2 == 0 || sweep.count == 1);
}

// A k x k max pool as k - 1 of the hardware's 2x2 pools, each of which extends the window by a pixel down and to the
// right. After a shift by one pixel, it extends it up or to the left instead. Those steps come last, when the row that
// a shift drops has already been pooled into its neighbour. With `halve`, the last pool has stride 2.
StatusOr<Map> WidenWindows(Sequence& sequence, Map map, const Sweeps& sweeps, bool halve) {
  const int64_t steps = sweeps[0].size - 1;
  for (int64_t step = 0; step < steps; ++step) {
    Position offset;
    for (const size_t axis : {0, 1}) offset[axis] = step >= steps + sweeps[axis].first ? -1 : 0;
    Stencil stencil = Stencil::Copying(map.channels(), 0, offset);
    stencil.pool = halve && step == steps - 1 ? PoolType::kMax2 : PoolType::kMax2Stride1;
    KILN_ASSIGN_OR_RETURN(map.canvas, Apply(sequence, map.canvas, stencil));
  }
  for (const size_t axis : {0, 1}) {
    const Extent& extent = map.extents[axis];
    map.extents[axis] = halve ? Extent{extent.begin / 2, sweeps[axis].count} : Extent{extent.begin, extent.size};
  }
  return map;
}

}  // namespace

Map WithHeight(Sequence& sequence, Map map, int64_t height) {
  const int64_t old_height = map.canvas.size[0];
  if (height == old_height) return map;
  const auto [least, most] = std::ranges::minmax(map.canvas.planes, {}, &Plane::channel);
  const int64_t first = least.channel - least.channel % map.canvas.Shape(1).channels_per_line();
  const int64_t channels = most.channel + 1 - first;
  Extent& extent = map.extents[0];
  const Rows rows{ChannelsOf(sequence, least.block, first, map.canvas.Shape(channels)),
                  std::clamp<int64_t>(old_height - height, 0, extent.begin), std::min(height, old_height)};
  extent.begin -= rows.first;
  extent.padded_after &= height < old_height;
  map.canvas.size[0] = height;
  const BlockId block = CopyRows(sequence, {&rows, 1}, map.canvas.Shape(channels));
  for (Plane& plane : map.canvas.planes) plane = {block, plane.channel - first};
  return map;
}

StatusOr<Map> Convolve(Sequence& sequence, Map map, const Stencil& stencil, const Sweeps& sweeps) {
  const auto with_room = [&](const Sweeps& room) -> StatusOr<Map> {
    KILN_ASSIGN_OR_RETURN(Map roomy, WithRoom(sequence, map, room));
    return ConvolveOnCanvas(sequence, std::move(roomy), stencil, sweeps);
  };
  const int64_t pool = PoolStride(stencil.pool);
  // The canvas need only hold the pooled result.
  Sweeps least = sweeps;
  for (Sweep& sweep : least) sweep = {.count = sweep.count / pool, .stride = sweep.stride * pool};
  std::vector<std::function<StatusOr<Map>()>> ways = {[&] { return with_room(least); }};

  // Space to depth drops the last row or column of an odd canvas, so a larger canvas is tried too.
  Sweeps paired = least;
  for (const size_t axis : {0, 1})
    paired[axis].count = std::max(least[axis].count, CeilDiv(map.extents[axis].end(), least[axis].stride));
  const auto is_unpaired = [&](size_t axis) {
    return sweeps[axis].stride > 1 && sweeps[axis].size > 1 && map.extents[axis].end() % 2 != 0 &&
           paired[axis].MinCanvas() > least[axis].MinCanvas();
  };
  if (is_unpaired(0) || is_unpaired(1)) ways.emplace_back([&] { return with_room(paired); });
  if (sweeps[1].size > 3 && least[1].stride == 1) {
    ways.emplace_back([&]() -> StatusOr<Map> {
      KILN_ASSIGN_OR_RETURN(Map roomy, WithRoom(sequence, map, least));
      return ConvolveBesideSpareColumn(sequence, std::move(roomy), stencil, sweeps);
    });
  }
  return sequence.Cheapest(ways);
}

StatusOr<Map> Pick(Sequence& sequence, Map map, const Sweeps& sweeps) {
  if (sweeps[0].stride > 1) return Convolve(sequence, map, Stencil::Copying(map.channels(), 0), sweeps);
  for (const size_t axis : {0, 1})
    map.extents[axis] = {map.extents[axis].begin + sweeps[axis].first, sweeps[axis].count};
  return map;
}

StatusOr<Map> MaxPool(Sequence& sequence, Map map, Sweeps sweeps) {
  while (std::ranges::all_of(sweeps, IsTiled)) {
    Sweeps tiles;
    for (const size_t axis : {0, 1}) {
      Sweep& sweep = sweeps[axis];
      tiles[axis] = {CeilDiv(std::min(sweep.end(), map.extents[axis].size), 2), 0, 2, 2};
      sweep = {sweep.count, 0, sweep.size / 2, CeilDiv(sweep.stride, 2)};
    }
    KILN_ASSIGN_OR_RETURN(map, MaxPool(sequence, std::move(map), tiles));
  }
  const bool halve = sweeps[0].stride == 2 && sweeps[0].size > 1;
  if (halve) {
    KILN_ASSIGN_OR_RETURN(map, WithRoom(sequence, std::move(map), sweeps));
  }
  // Level 0 is the identity of the maximum, so it serves as padding.
  KILN_ASSIGN_OR_RETURN(map, Padded(sequence, std::move(map), sweeps, 0));
  if (halve) {
    Position begin;
    for (const size_t axis : {0, 1}) {
      begin[axis] = std::min(map.extents[axis].begin, map.canvas.size[axis] - 2 * sweeps[axis].count) / 2 * 2;
    }
    KILN_ASSIGN_OR_RETURN(map, MovedTo(sequence, std::move(map), begin));
    return WidenWindows(sequence, std::move(map), sweeps, true);
  }
  KILN_ASSIGN_OR_RETURN(map, WidenWindows(sequence, std::move(map), sweeps, false));
  for (Sweep& sweep : sweeps) sweep = {.count = sweep.count, .stride = sweep.stride};
  return Pick(sequence, std::move(map), sweeps);
}

StatusOr<Map> Stack(Sequence& sequence, std::span<const Map> maps) {
  // The map with the most channels stays where it is.
  const Map& anchor = std::ranges::max(maps, {}, &Map::channels);
  Map stack{{.size = anchor.canvas.size}};
  for (const size_t axis : {0, 1}) stack.extents[axis] = {anchor.extents[axis].begin, anchor.extents[axis].size};
  for (Map map : maps) {
    KILN_ASSIGN_OR_RETURN(map, WithWidth(map, std::max(map.canvas.size[1], stack.canvas.size[1])));
    KILN_ASSIGN_OR_RETURN(map, MovedTo(sequence, WithHeight(sequence, map, stack.canvas.size[0]),
                                       {stack.extents[0].begin, stack.extents[1].begin}));
    KILN_ASSIGN_OR_RETURN(map, WithWidth(map, stack.canvas.size[1]));
    stack.canvas.planes.insert(stack.canvas.planes.end(), map.canvas.planes.begin(), map.canvas.planes.end());
  }
  return stack;
}

StatusOr<Map> Concatenate(Sequence& sequence, std::span<const Map> maps) {
  KILN_ASSIGN_OR_RETURN(Map map, Stack(sequence, maps));
  KILN_ASSIGN_OR_RETURN(map.canvas, InOneBlock(sequence, std::move(map.canvas)));
  return map;
}

}  // namespace kiln::k210::lowering

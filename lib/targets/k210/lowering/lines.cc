#include "targets/k210/lowering/lines.h"

#include <algorithm>
#include <set>

#include "targets/k210/lowering/blocks.h"

namespace kiln::k210::lowering {
namespace {

// The range of a block's channels that holds a canvas's planes, widened to whole lines.
struct ChannelSpan {
  BlockId block;
  int64_t first, channels;

  explicit ChannelSpan(const Canvas& canvas) : block(canvas.planes[0].block) {
    const auto [least, most] = std::ranges::minmax(canvas.planes, {}, &Plane::channel);
    const int64_t group = canvas.Shape(1).channels_per_line();
    first = least.channel / group * group;
    channels = RoundUp(most.channel + 1, group) - first;
  }
};

// Applies the stencil to a block's memory from channel `first` on, read as a map of `shape`. Filter i makes channel i
// of the result.
StatusOr<BlockId> ApplyToLines(Sequence& sequence, BlockId block, int64_t first, const MapShape& shape,
                               Stencil stencil) {
  stencil.in_order = true;
  const Canvas lines = Canvas::Of(sequence, ChannelsOf(sequence, block, first, shape));
  KILN_ASSIGN_OR_RETURN(const Canvas result, Apply(sequence, lines, stencil));
  return result.planes[0].block;
}

// ---- Mixing

// The shape with the fewest channels that covers exactly so many lines, within the sizes that the vendor's models have.
std::optional<MapShape> AsFewPlanes(int64_t lines) {
  constexpr int64_t kMostPlanes = 64, kMostLinesPerRow = 4;
  for (int64_t planes = 1; planes <= kMostPlanes; ++planes) {
    for (int64_t row = 1; row <= kMostLinesPerRow; ++row) {
      const int64_t height = lines / (planes * row);
      if (height * planes * row == lines && height >= kMinSide && height <= kMaxHeight)
        return MapShape{planes, height, row * kLineBytes};
    }
  }
  return std::nullopt;
}

// Repeats each filter `count` times. Copy i reads channel i of each operand, and operand k begins at channel firsts[k].
Stencil ForEachChannel(const Stencil& mix, int64_t count, std::span<const int64_t> firsts) {
  Stencil all = mix;
  all.filters.clear();
  for (const Filter& filter : mix.filters) {
    for (int64_t c = 0; c < count; ++c) {
      for (Tap& tap : all.filters.emplace_back(filter).taps) tap.channel = Narrow(firsts[tap.channel] + c);
    }
  }
  return all;
}

// Mix on raw lines. Each operand's channels must lie in the same pattern in memory.
StatusOr<Canvas> MixLines(Sequence& sequence, Map stack, int64_t operands, const Stencil& mix) {
  KILN_ASSIGN_OR_RETURN(stack.canvas, InOneBlock(sequence, std::move(stack.canvas)));
  const int64_t channels = stack.channels() / operands;
  const std::vector<Plane>& planes = stack.canvas.planes;
  const ChannelSpan all(stack.canvas), one(stack.Channels(0, channels).canvas);
  std::optional<MapShape> shape = AsFewPlanes(stack.canvas.Shape(one.channels).ram_bytes() / kLineBytes);
  if (!shape) return Unsupported("its lines do not make a few planes");

  std::vector<int64_t> firsts;
  for (int64_t i = 0; i < stack.channels(); i += channels) {
    const int64_t distance = planes[i].channel - planes[0].channel;
    bool is_aligned = distance % one.channels == 0;
    for (int64_t c = 0; c < channels; ++c) is_aligned &= planes[i + c].channel - planes[c].channel == distance;
    if (!is_aligned) return Unsupported("the operands' channels lie differently");
    firsts.push_back((one.first + distance - all.first) / one.channels * shape->channels);
  }
  if (std::set(firsts.begin(), firsts.end()).size() < firsts.size()) return Unsupported("an operand comes twice");
  const Stencil stencil = ForEachChannel(mix, shape->channels, firsts);
  shape->channels *= all.channels / one.channels;
  KILN_ASSIGN_OR_RETURN(BlockId block, ApplyToLines(sequence, all.block, all.first, *shape, stencil));

  block = Reshaped(sequence, block, stack.canvas.Shape(one.channels * std::ssize(mix.filters)));
  Canvas result{.size = stack.canvas.size};
  for (int64_t o = 0; o < std::ssize(mix.filters); ++o) {
    for (int64_t c = 0; c < channels; ++c)
      result.planes.push_back({block, o * one.channels + planes[c].channel - one.first});
  }
  return result;
}

// ---- Upsampling
//
// Upsampling is depth to space on four copies of the source. The KPU cannot interleave pixels, but its stride-2 pool
// gives the inverse, space to depth. On a square of 64 lines, that puts the even and odd rows and columns in four
// quarters, which can be read as such a square again. So it rotates the 6 bits of each row and column index right by
// one. Five rotations to the right are one to the left, which is depth to space.

constexpr int64_t kHalfLine = kLineBytes / 2;
constexpr int kRotations = 5;

// Upsamples 32x32 squares of the source, each the left (0) or right (1) half of 32 lines. `halves` lists those to take.
// With both, a row of the result is two lines long.
StatusOr<BlockId> DoubleSquares(Sequence& sequence, const ChannelSpan& source, int64_t squares,
                                std::span<const int64_t> halves) {
  const auto rotate = [&](BlockId block, int64_t first, const MapShape& shape, std::span<const Tap> taps) {
    Stencil stencil = Stencil::Copying(taps, 0);
    stencil.stride = 2;
    return ApplyToLines(sequence, block, first, shape, std::move(stencil));
  };
  // The first rotation also makes the copies. The indices are the square, the row's parity, the vertical copy, the
  // half, the column's parity and the horizontal copy.
  std::vector<Tap> taps;
  ForEachIndex({squares, 2, 2, std::ssize(halves), 2, 2},
               [&](const Shape& at) { taps.push_back(Tap::At(2 * at[0] + halves[at[3]], at[1], at[4])); });
  KILN_ASSIGN_OR_RETURN(BlockId block, rotate(source.block, source.first, {2 * squares, kHalfLine, kHalfLine}, taps));

  taps.clear();
  ForEachIndex({squares, 2, 2}, [&](const Shape& at) { taps.push_back(Tap::At(at[0], at[1], at[2])); });
  for (int i = 1; i < kRotations; ++i) {
    KILN_ASSIGN_OR_RETURN(block, rotate(block, 0, {squares, kLineBytes * std::ssize(halves), kLineBytes}, taps));
  }
  return block;
}

}  // namespace

StatusOr<Map> Mix(Sequence& sequence, Map stack, int64_t operands, const Stencil& mix) {
  const int64_t channels = stack.channels() / operands;
  std::vector<int64_t> firsts;
  for (int64_t i = 0; i < operands; ++i) firsts.push_back(i * channels);
  KILN_ASSIGN_OR_RETURN(
      Canvas canvas,
      sequence.Cheapest<Canvas>({[&] { return Apply(sequence, stack.canvas, ForEachChannel(mix, channels, firsts)); },
                                 [&] { return MixLines(sequence, stack, operands, mix); }}));
  const auto& [y, x] = stack.extents;
  return Map{std::move(canvas), {Extent{y.begin, y.size}, Extent{x.begin, x.size}}};
}

StatusOr<BlockId> TileRows(Sequence& sequence, BlockId block, int64_t height) {
  MapShape shape = sequence[block].shape;
  if (shape.height == height) return block;
  const MapShape lines = AsLines(shape);
  std::vector<Tap> taps;
  ForEachIndex({lines.channels, height / shape.height}, [&](const Shape& at) { taps.push_back(Tap::At(at[0])); });
  KILN_ASSIGN_OR_RETURN(const BlockId tiled, ApplyToLines(sequence, block, 0, lines, Stencil::Copying(taps, 0)));
  shape.height = height;
  return Reshaped(sequence, tiled, shape);
}

StatusOr<Map> Doubled(Sequence& sequence, const Map& map) {
  const MapShape from = map.canvas.Shape(1);
  if (from.lines_per_row() > 1) return Unsupported("its rows are longer than a line");
  const auto& [y, x] = map.extents;
  Map result{{.size = {2 * from.height, std::max(2 * x.end(), kMinSide)}},
             {Extent{2 * y.begin, 2 * y.size}, Extent{2 * x.begin, 2 * x.size}}};
  const MapShape to = result.canvas.Shape(1);

  // A line holds one channel or more. Each half of it becomes a line of its own.
  ChannelSpan source(map.canvas);
  const int64_t squares = CeilDiv(source.channels / from.channels_per_line() * from.height, kHalfLine);
  const int64_t groups = CeilDiv(squares * kHalfLine, from.height);
  if (const int64_t end = source.first + groups * from.channels_per_line();
      end > sequence[source.block].shape.channels) {
    source.block =
        JoinChannels(sequence, {sequence.CanJoin(source.block) ? source.block : CopyOf(sequence, source.block)}, end);
  }
  using Chains = std::vector<std::vector<int64_t>>;
  const Chains chains = to.lines_per_row() > 1         ? Chains{{0, 1}}
                        : from.channels_per_line() > 1 ? Chains{{0}, {1}}
                                                       : Chains{{0}};
  std::vector<BlockId> parts;
  for (const std::vector<int64_t>& halves : chains) {
    KILN_ASSIGN_OR_RETURN(const BlockId doubled, DoubleSquares(sequence, source, squares, halves));
    parts.push_back(Reshaped(sequence, doubled, result.canvas.Shape(groups * to.channels_per_line())));
  }
  const BlockId block = JoinChannels(sequence, std::move(parts));
  for (const Plane plane : map.canvas.planes) {
    const int64_t channel = plane.channel - source.first;
    const int64_t column = from.RowOffset(channel, 0) % kLineBytes;
    const int64_t group = column / kHalfLine * groups + channel / from.channels_per_line();
    result.canvas.planes.push_back(
        {block, (group * kHalfLine + column % kHalfLine) * to.channels_per_line() / kHalfLine});
  }
  return result;
}

}  // namespace kiln::k210::lowering

#include "targets/k210/lowering/tiles.h"

#include <algorithm>

namespace kiln::k210::lowering {
namespace {

constexpr std::string_view kTileReason =
    "the map is too large for the KPU, or needs more padding than its layout has room for";
// A download may need one more copy of the result, and the planner some slack.
constexpr int64_t kTileBytes = kKpuRamBytes / 8 * 7;

// Tile `index` of `tiles` along one axis: its windows, the first pixel of the operand that they read (halo included),
// where those pixels lie on the tile's canvas, and the size of that canvas.
struct TileAxis {
  Sweep sweep;
  int64_t first;
  Extent extent;
  int64_t canvas;

  TileAxis(const Sweep& all, int64_t size, int64_t index, int64_t tiles) : sweep(all) {
    const int64_t begin = all.count * index / tiles;
    sweep.count = all.count * (index + 1) / tiles - begin;
    sweep.first += begin * all.stride;
    first = std::clamp<int64_t>(sweep.first, 0, size - 1);
    const int64_t pixels = std::clamp(sweep.end(), first + 1, size) - first;
    sweep.first -= first;
    extent = {std::max<int64_t>(-sweep.first, 0), pixels, true, true};
    canvas = std::max(extent.begin + std::max(pixels, sweep.end()), sweep.MinCanvas());
  }
};

StatusOr<Map> UploadTile(Emitter& emitter, Value* value, const TileAxis& y, const TileAxis& x) {
  const Slice slice{{0, 0, y.first, x.first}, {1, 1, 1, 1}, {1, value->shape()[1], y.extent.size, x.extent.size}};
  KILN_ASSIGN_OR_RETURN(Value* tile, emitter.SliceOnCpu(value, slice, kTileReason));
  if (y.canvas != y.extent.size || x.canvas != x.extent.size) {
    const Pad pad{{0, 0, y.extent.begin, x.extent.begin}, {0, 0, y.canvas - y.extent.end(), x.canvas - x.extent.end()}};
    KILN_ASSIGN_OR_RETURN(tile, emitter.OnCpu(pad, {&tile, 1}, kTileReason));
  }
  KILN_ASSIGN_OR_RETURN(Map map, emitter.Upload(tile));
  map.extents = {y.extent, x.extent};
  map.pad_value = Encoding::Of(value).zero_point;
  return map;
}

// Tiles are numbered row by row.
StatusOr<Map> PlanTile(Emitter& emitter, const Operation& operation, std::span<Value* const> operands,
                       std::array<int64_t, 2> tiles, int64_t index) {
  Sequence& sequence = emitter.sequence();
  const Shape& shape = operands[0]->shape();
  const TileAxis y(operation.sweeps[0], shape[2], index / tiles[1], tiles[0]);
  const TileAxis x(operation.sweeps[1], shape[3], index % tiles[1], tiles[1]);
  const BlockId first = sequence.size();
  std::vector<Map> maps;
  for (Value* operand : operands) {
    KILN_ASSIGN_OR_RETURN(maps.emplace_back(), UploadTile(emitter, operand, y, x));
  }
  if (operation.gate != nullptr) {
    KILN_ASSIGN_OR_RETURN(Map spread, emitter.UploadSpread(operation.gate, maps[0]));
    maps.push_back(std::move(spread));
  }
  KILN_ASSIGN_OR_RETURN(Map result, operation.run(sequence, maps, {y.sweep, x.sweep}));
  const int64_t bytes = sequence.PeakBytes(first);
  if (bytes <= kTileBytes) return result;
  return TooLarge("even its smallest tile needs %d bytes of KPU RAM, of which %d can be used", bytes, kTileBytes);
}

Status TryTiles(Emitter& emitter, const Operation& operation, std::span<Value* const> operands,
                std::array<int64_t, 2> tiles) {
  const BlockId first = emitter.sequence().size();
  Status status;
  for (int64_t i = 0; i < tiles[0] * tiles[1] && status.ok(); ++i) {
    status = PlanTile(emitter, operation, operands, tiles, i).status();
    emitter.sequence().Truncate(first);
  }
  return status;
}

}  // namespace

StatusOr<Placed> RunInTiles(Emitter& emitter, const Operation& operation, std::span<Value* const> operands,
                            int64_t macs) {
  const Sweeps& sweeps = operation.sweeps;
  const auto largest = [&](size_t axis, int64_t tiles) {
    Sweep sweep = sweeps[axis];
    sweep.count = CeilDiv(sweep.count, tiles);
    return std::max(sweep.end() - sweep.first, sweep.MinCanvas());
  };
  std::array<int64_t, 2> tiles = {1, 1};
  for (const auto& [axis, limit] : {std::pair{0, kMaxHeight}, {1, kMaxWidth}}) {
    while (largest(axis, tiles[axis]) > limit && tiles[axis] < sweeps[axis].count) ++tiles[axis];
  }

  for (;;) {
    Status status = TryTiles(emitter, operation, operands, tiles);
    if (status.ok()) break;
    // Narrower tiles save memory only down to a line, so rows are cut first.
    const size_t axis = tiles[0] * kMinSide < sweeps[0].count ? 0 : 1;
    if (tiles[axis] * kMinSide >= sweeps[axis].count || !absl::IsResourceExhausted(status)) return status;
    tiles[axis] += CeilDiv(tiles[axis], 2);
  }

  std::vector<Value*> rows;
  for (int64_t y = 0; y < tiles[0]; ++y) {
    std::vector<Value*> row;
    for (int64_t x = 0; x < tiles[1]; ++x) {
      KILN_ASSIGN_OR_RETURN(Map result, PlanTile(emitter, operation, operands, tiles, y * tiles[1] + x));
      KILN_RETURN_IF_ERROR(emitter.Commit(std::exchange(macs, 0)));
      if (tiles[0] * tiles[1] == 1) return result;
      KILN_ASSIGN_OR_RETURN(row.emplace_back(), emitter.Download(std::move(result), operation.result->type()));
    }
    KILN_ASSIGN_OR_RETURN(rows.emplace_back(), emitter.JoinOnCpu(row, 3, kTileReason));
  }
  return emitter.JoinOnCpu(rows, 2, kTileReason);
}

}  // namespace kiln::k210::lowering

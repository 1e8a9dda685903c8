#include "targets/k210/lowering/tiles.h"

#include <algorithm>

namespace kiln::k210::lowering {
namespace {

constexpr std::string_view kReason =
    "the map is too large for the KPU, or needs more padding than its layout has room for";
// A download may need one more copy of the result, and the planner some slack.
constexpr int64_t kTileBytes = kKpuRamBytes / 8 * 7;

// Some of the windows along one axis, the pixels that they read, and where those lie on their canvas.
struct Cut {
  Sweep sweep;
  int64_t first;
  Extent extent;
  int64_t canvas;

  Cut(const Sweep& all, int64_t size, int64_t index, int64_t tiles) : sweep(all) {
    const int64_t begin = all.count * index / tiles;
    sweep.count = all.count * (index + 1) / tiles - begin;
    sweep.first += begin * all.stride;
    first = std::clamp<int64_t>(sweep.first, 0, size - 1);
    const int64_t pixels = std::clamp(sweep.end(), first + 1, size) - first;
    sweep.first -= first;
    extent = {std::max<int64_t>(-sweep.first, 0), pixels, true, true};
    canvas = std::max(extent.begin + std::max(pixels, sweep.end()), sweep.Room());
  }
};

StatusOr<Map> UploadTile(Emitter& emitter, Value* value, const Cut& y, const Cut& x) {
  const Slice slice{{0, 0, y.first, x.first}, {1, 1, 1, 1}, {1, value->shape()[1], y.extent.size, x.extent.size}};
  KILN_ASSIGN_OR_RETURN(Value* tile, emitter.SliceOnCpu(value, slice, kReason));
  if (y.canvas != y.extent.size || x.canvas != x.extent.size) {
    const Pad pad{{0, 0, y.extent.begin, x.extent.begin}, {0, 0, y.canvas - y.extent.end(), x.canvas - x.extent.end()}};
    KILN_ASSIGN_OR_RETURN(tile, emitter.OnCpu(pad, {&tile, 1}, kReason));
  }
  KILN_ASSIGN_OR_RETURN(Map map, emitter.Upload(tile));
  map.extents = {y.extent, x.extent};
  map.blank = Encoding::Of(value).zero_point;
  return map;
}

// The results, row by row.
StatusOr<std::vector<Map>> PlanTiles(Emitter& emitter, const Operation& operation, std::span<Value* const> operands,
                                     std::array<int64_t, 2> tiles) {
  Sequence& sequence = emitter.sequence();
  const Shape& shape = operands[0]->shape();
  std::vector<Map> results;
  for (int64_t i = 0; i < tiles[0] * tiles[1]; ++i) {
    const Cut y(operation.sweeps[0], shape[2], i / tiles[1], tiles[0]);
    const Cut x(operation.sweeps[1], shape[3], i % tiles[1], tiles[1]);
    const BlockId first = sequence.size();
    std::vector<Map> maps;
    for (Value* operand : operands) {
      KILN_ASSIGN_OR_RETURN(maps.emplace_back(), UploadTile(emitter, operand, y, x));
    }
    KILN_ASSIGN_OR_RETURN(results.emplace_back(), operation.run(sequence, maps, {y.sweep, x.sweep}));
    if (const int64_t bytes = sequence.PeakBytes(first); bytes > kTileBytes) {
      return TooLarge("even its smallest tile needs %d bytes of KPU RAM, of which %d can be used", bytes, kTileBytes);
    }
  }
  return results;
}

StatusOr<Value*> JoinTiles(Emitter& emitter, std::span<const Map> results, int64_t columns, const TensorType& type) {
  std::vector<Value*> rows;
  for (; !results.empty(); results = results.subspan(columns)) {
    std::vector<Value*> row;
    for (const Map& result : results.first(columns)) {
      KILN_ASSIGN_OR_RETURN(row.emplace_back(), emitter.Download(result, type));
    }
    KILN_ASSIGN_OR_RETURN(rows.emplace_back(), emitter.JoinOnCpu(row, 3, kReason));
  }
  return emitter.JoinOnCpu(rows, 2, kReason);
}

}  // namespace

StatusOr<Placed> RunInTiles(Emitter& emitter, const Operation& operation, std::span<Value* const> operands,
                            int64_t macs) {
  const Sweeps& sweeps = operation.sweeps;
  const auto largest = [&](size_t axis, int64_t tiles) {
    Sweep sweep = sweeps[axis];
    sweep.count = CeilDiv(sweep.count, tiles);
    return std::max(sweep.end() - sweep.first, sweep.Room());
  };
  std::array<int64_t, 2> tiles = {1, 1};
  for (const auto& [axis, limit] : {std::pair{0, kMaxHeight}, {1, kMaxWidth}}) {
    while (largest(axis, tiles[axis]) > limit && tiles[axis] < sweeps[axis].count) ++tiles[axis];
  }

  const BlockId first = emitter.sequence().size();
  StatusOr<std::vector<Map>> results = PlanTiles(emitter, operation, operands, tiles);
  while (!results.ok()) {
    emitter.sequence().Truncate(first);
    // Narrower tiles save memory only down to a line, so rows are cut first.
    const size_t axis = tiles[0] * kMinSide < sweeps[0].count ? 0 : 1;
    if (tiles[axis] * kMinSide >= sweeps[axis].count || !absl::IsResourceExhausted(results.status()))
      return results.status();
    tiles[axis] += CeilDiv(tiles[axis], 2);
    results = PlanTiles(emitter, operation, operands, tiles);
  }
  KILN_RETURN_IF_ERROR(emitter.Commit(macs));
  if (results->size() == 1) return results->front();
  return JoinTiles(emitter, *results, tiles[1], operation.result->type());
}

}  // namespace kiln::k210::lowering

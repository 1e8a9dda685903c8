#include "targets/k210/lowering/emitter.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/k210/timing.h"
#include "targets/k210/firmware.h"
#include "targets/k210/lowering/lines.h"
#include "targets/k210/lowering/ops.h"

namespace kiln::k210::lowering {
namespace {

constexpr std::string_view kCropReason = "the KPU's map has spare rows, columns or channels";
constexpr std::string_view kJoinReason = "the map leaves the KPU in parts";

// Neighbouring channels of one layer's result.
struct Run {
  BlockId layer;
  int64_t first, count;
};

// The layer that wrote a plane, and its channel there. A plane that was uploaded or pieced together has none.
std::optional<Plane> Origin(const Sequence& sequence, Plane plane, const MapShape& canvas) {
  const auto lies_alike = [&](const MapShape& shape) {
    return shape.height == canvas.height && shape.channels_per_line() == canvas.channels_per_line() &&
           shape.lines_per_row() == canvas.lines_per_row();
  };
  while (sequence[plane.block].is<Block::Join>() && lies_alike(sequence[plane.block].shape)) {
    const Block& join = sequence[plane.block];
    for (const BlockId part : join.inputs) {
      plane.block = part;
      const int64_t channels = RoundUp(sequence[part].shape.channels, join.shape.channels_per_line());
      if (plane.channel < channels) break;
      plane.channel -= channels;
    }
  }
  const Block& block = sequence[plane.block];
  return block.is<LayerPlan>() && lies_alike(block.shape) ? std::optional(plane) : std::nullopt;
}

bool IsLittleWaste(int64_t downloaded_channels, const Canvas& canvas) {
  return downloaded_channels <= RoundUp(std::ssize(canvas.planes) * 9 / 8, 4);
}

// Only a layer's whole result can be downloaded. This gives the layers that hold the canvas's channels, unless those
// are out of order or come with many don't-care channels.
std::optional<std::vector<Run>> AsWholeLayers(const Sequence& sequence, const Canvas& canvas) {
  std::vector<Run> runs;
  std::set<BlockId> layers;
  int64_t downloaded = 0;
  for (const Plane plane : canvas.planes) {
    const std::optional<Plane> origin = Origin(sequence, plane, canvas.Shape(1));
    if (!origin) return std::nullopt;
    if (runs.empty() || runs.back().layer != origin->block ||
        runs.back().first + runs.back().count != origin->channel) {
      runs.push_back({origin->block, origin->channel, 0});
      const MapShape& shape = sequence[origin->block].shape;
      if (!layers.insert(origin->block).second || shape.width != sequence[runs[0].layer].shape.width)
        return std::nullopt;
      downloaded += shape.channels;
    }
    ++runs.back().count;
  }
  return IsLittleWaste(downloaded, canvas) ? std::optional(runs) : std::nullopt;
}

// Whole layers that hold a canvas's channels in another order, and the Take that picks those from them.
struct Shuffled {
  std::vector<Run> runs;
  Take order{1, {}};
};

std::optional<Shuffled> AsShuffledLayers(const Sequence& sequence, const Canvas& canvas) {
  Shuffled shuffled;
  std::map<BlockId, int64_t> starts;
  int64_t downloaded = 0;
  for (const Plane plane : canvas.planes) {
    const std::optional<Plane> origin = Origin(sequence, plane, canvas.Shape(1));
    if (!origin) return std::nullopt;
    if (starts.try_emplace(origin->block, downloaded).second) {
      const MapShape& shape = sequence[origin->block].shape;
      shuffled.runs.push_back({origin->block, 0, shape.channels});
      if (shape.width != sequence[shuffled.runs[0].layer].shape.width) return std::nullopt;
      downloaded += shape.channels;
    }
    shuffled.order.indices.push_back(starts[origin->block] + origin->channel);
  }
  return IsLittleWaste(downloaded, canvas) ? std::optional(shuffled) : std::nullopt;
}

StatusOr<Canvas> CopyInOrder(Sequence& sequence, const Canvas& canvas) {
  Stencil copy = Stencil::Copying(std::ssize(canvas.planes), 0);
  copy.in_order = true;
  return Apply(sequence, canvas, copy);
}

// Whether the CPU should reorder the channels. A KPU layer that gathers them from far apart stores a zero weight for
// each channel in between.
bool IsCheaperToOrderOnCpu(Sequence& sequence, const Map& map) {
  constexpr int64_t kFileBytesOfAChannel = 16;
  const BlockId first = sequence.size();
  const bool kpu_can = CopyInOrder(sequence, map.canvas).ok();
  const double on_kpu = sequence.Cost(first);
  sequence.Truncate(first);
  const int64_t bytes = map.channels() * map.extents[0].size * map.extents[1].size;
  const int64_t ram_bytes = kFileBytesOfAChannel * map.channels() + bytes / kSharersOfWorkingMemory;
  return kpu_can && CpuMicroseconds(CpuWork::kCopy, 2 * bytes) +
                            sequence.tradeoff().microseconds_per_byte * static_cast<double>(ram_bytes) <
                        on_kpu;
}

bool IsSource(const Sequence& sequence, const Value* value) {
  for (BlockId id = 0; id < sequence.size(); ++id) {
    const auto* source = std::get_if<Block::Source>(&sequence[id].content);
    if (source != nullptr && source->value == value) return true;
  }
  return false;
}

}  // namespace

Emitter::Emitter(Graph& graph, const TargetSettings& settings)
    : graph_(graph),
      sequence_(settings.weight_bits / 8, Profile::Of(settings).value_or(Profile{}).tradeoff),
      writes_v3_for_maixpy_(WritesV3ForMaixPy(settings)) {}

StatusOr<Value*> Emitter::OnKpu(Op op, std::span<Value* const> inputs) {
  KILN_ASSIGN_OR_RETURN(Value* value, graph_.Add(std::move(op), inputs, name_));
  value->producer().device = kKpu.name;
  return value;
}

StatusOr<Value*> Emitter::OnCpu(Op op, std::span<Value* const> inputs, std::string_view reason) {
  KILN_ASSIGN_OR_RETURN(Value* value, graph_.Add(std::move(op), inputs, name_));
  value->producer().device = kCpu.name;
  value->producer().notes = {std::string(reason)};
  return value;
}

StatusOr<Value*> Emitter::SliceOnCpu(Value* value, Slice slice, std::string_view reason) {
  // A download's crop and a stride or tile after it merge into one slice.
  if (const NodeRef<Slice> crop = Producer<Slice>(value);
      crop && std::ranges::count(crop->step, 1) == 4 &&
      crop.input()->type().quantization == value->type().quantization) {
    for (size_t axis = 0; axis < 4; ++axis) slice.start[axis] += crop->start[axis];
    value = crop.input();
  }
  return slice == Slice::Whole(value->shape()) ? value : OnCpu(slice, {&value, 1}, reason);
}

StatusOr<Value*> Emitter::JoinOnCpu(std::span<Value* const> parts, int64_t axis, std::string_view reason) {
  return parts.size() == 1 ? parts[0] : OnCpu(Concat{axis}, parts, reason);
}

StatusOr<Value*> Emitter::Emit(const Block& block, int64_t macs) {
  if (const auto* source = std::get_if<Block::Source>(&block.content)) return source->value;
  std::vector<Value*> inputs;
  for (const BlockId input : block.inputs) inputs.push_back(values_[input]);
  if (const auto* plan = std::get_if<LayerPlan>(&block.content)) {
    KILN_ASSIGN_OR_RETURN(const KpuLayer layer, BuildLayer(*plan));
    KILN_ASSIGN_OR_RETURN(Value* value, AddLayerOp(graph_, layer, inputs[0], macs, name_));
    value->producer().device = kKpu.name;
    return value;
  }
  if (inputs.size() > 1) {
    KILN_ASSIGN_OR_RETURN(inputs[0], OnKpu(JoinOp{}, inputs));
  }
  const auto* view = std::get_if<Block::View>(&block.content);
  return OnKpu(ViewOp{view != nullptr ? view->first_line : 0, ToShape(block.shape)}, {inputs.data(), 1});
}

Status Emitter::Commit(int64_t macs) {
  BlockId last_layer = 0;
  for (BlockId id = values_.size(); id < sequence_.size(); ++id) {
    if (sequence_[id].is<LayerPlan>()) last_layer = id;
  }
  for (BlockId id = values_.size(); id < sequence_.size(); ++id) {
    KILN_ASSIGN_OR_RETURN(Value* value, Emit(sequence_[id], id == last_layer ? macs : 0));
    values_.push_back(value);
    sequence_.Release(id);
  }
  return OkStatus();
}

StatusOr<Map> Emitter::Upload(Value* value) {
  const MapShape shape = ToMapShape(value->shape());
  const MapShape canvas{shape.channels, std::max(shape.height, kMinSide), std::max(shape.width, kMinSide)};
  if (shape.width > kMaxWidth) return TooLarge("a map is %d wide, and the KPU takes %d", shape.width, kMaxWidth);
  // Firmware can put the model's input straight into KPU RAM, once.
  if (!value->producer().is<Input>() || canvas != shape || IsSource(sequence_, value)) {
    KILN_ASSIGN_OR_RETURN(value, OnKpu(UploadOp{ToShape(canvas)}, {&value, 1}));
  }
  return Map{Canvas::Of(sequence_, sequence_.Add({canvas, {}, Block::Source{value}})),
             {Extent{0, shape.height}, Extent{0, shape.width}}};
}

StatusOr<Map> Emitter::UploadSpread(Value* vector, const Map& like) {
  constexpr std::string_view kReason = "the KPU cannot broadcast a value along a row";
  const auto [height, width] = like.canvas.size;
  const int64_t group = like.canvas.Shape(1).channels_per_line();
  const auto [least, most] = std::ranges::minmax(like.canvas.planes, {}, &Plane::channel);
  const int64_t first = least.channel / group * group;
  // The vector is permuted to match the channels of `like` in memory, so that Mix can treat the two as raw lines.
  Take order{1, std::vector<int64_t>(most.channel + 1 - first, -1)};
  std::vector<int64_t> places;
  for (const Plane plane : like.canvas.planes) {
    const bool is_taken = order.indices[plane.channel - first] >= 0;  // The map lists a plane twice.
    places.push_back(is_taken ? std::ssize(order.indices) : plane.channel - first);
    (is_taken ? order.indices.emplace_back() : order.indices[places.back()]) = std::ssize(places) - 1;
  }
  std::ranges::replace(order.indices, -1, 0);
  if (std::ssize(order.indices) != like.channels() || !std::ranges::is_sorted(order.indices)) {
    KILN_ASSIGN_OR_RETURN(vector, OnCpu(order, {&vector, 1}, kReason));
  }

  // The CPU broadcasts only a few rows, which the KPU then repeats.
  int64_t rows = kMinSide;
  while (height % rows != 0) ++rows;
  for (const Take& repeat : {Take{2, std::vector<int64_t>(rows)}, Take{3, std::vector<int64_t>(width)}}) {
    KILN_ASSIGN_OR_RETURN(vector, OnCpu(repeat, {&vector, 1}, kReason));
  }
  KILN_ASSIGN_OR_RETURN(const Map band, Upload(vector));
  KILN_ASSIGN_OR_RETURN(const BlockId block, TileRows(sequence_, band.canvas.planes[0].block, height));
  const auto& [y, x] = like.extents;
  Map spread{{.size = like.canvas.size}, {Extent{y.begin, y.size}, Extent{x.begin, x.size}}};
  for (const int64_t place : places) spread.canvas.planes.push_back({block, place});
  return spread;
}

StatusOr<Value*> Emitter::DownloadInBands(const Map& map, const TensorType& type, int64_t most_rows) {
  std::vector<Value*> bands;
  for (int64_t top = 0; top < map.extents[0].size; top += most_rows) {
    const int64_t rows = std::min(most_rows, map.extents[0].size - top);
    KILN_ASSIGN_OR_RETURN(Map band, Pick(sequence_, map, {Sweep{rows, top}, Sweep{map.extents[1].size}}));
    KILN_ASSIGN_OR_RETURN(bands.emplace_back(),
                          Download(WithHeight(sequence_, std::move(band), std::max(rows, kMinSide)), type));
  }
  return JoinOnCpu(bands, 2, kJoinReason);
}

StatusOr<Value*> Emitter::DownloadInParts(const Map& map, const TensorType& type, int64_t channels) {
  std::vector<Value*> parts;
  for (int64_t first = 0; first < map.channels(); first += channels) {
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(),
                          Download(map.Channels(first, std::min(channels, map.channels() - first)), type));
  }
  return JoinOnCpu(parts, 1, kJoinReason);
}

StatusOr<Value*> Emitter::Download(Map map, const TensorType& type) {
  // MaixPy may lose the last byte of a download, so that byte must lie in a don't-care row.
  const auto [height, width] = map.canvas.size;
  const bool guards_end = writes_v3_for_maixpy_ && MaixPyDropsLastByte(width);
  const bool needs_row = guards_end && map.extents[0].begin + map.extents[0].size == height &&
                         map.extents[1].begin + map.extents[1].size == width;
  if (height + (needs_row ? 1 : 0) > kMaxHeight) return DownloadInBands(map, type, kMaxHeight - (guards_end ? 1 : 0));
  if (needs_row) map = WithHeight(sequence_, std::move(map), height + 1);

  std::optional<std::vector<Run>> runs = AsWholeLayers(sequence_, map.canvas);
  std::optional<Shuffled> shuffled = runs ? std::nullopt : AsShuffledLayers(sequence_, map.canvas);
  if (shuffled && !IsCheaperToOrderOnCpu(sequence_, map)) shuffled.reset();
  if (shuffled) runs = shuffled->runs;
  // A copy that reorders the channels is made and downloaded in parts, so that it stays within kDownloadBytes.
  const int64_t line_bytes = map.canvas.Shape(1).ram_bytes();
  const int64_t most = std::max<int64_t>(kDownloadBytes / line_bytes, 1) * map.canvas.Shape(1).channels_per_line();
  if (!runs && map.channels() > most) return DownloadInParts(map, type, most);
  if (!runs) {
    KILN_ASSIGN_OR_RETURN(map.canvas, CopyInOrder(sequence_, map.canvas));
    runs = AsWholeLayers(sequence_, map.canvas);
    if (!runs) return InternalError("a map's channels could not be put in order");
  }
  KILN_RETURN_IF_ERROR(Commit());

  std::vector<Value*> parts;
  for (const Run& run : *runs) {
    Value* bytes = values_[run.layer];
    KILN_ASSIGN_OR_RETURN(Value* part, OnCpu(Reinterpret{type.WithShape(bytes->shape())}, {&bytes, 1}, kCropReason));
    Slice channels = Slice::Whole(part->shape());
    channels.start[1] = run.first;
    channels.shape[1] = run.count;
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(), SliceOnCpu(part, channels, kCropReason));
  }
  KILN_ASSIGN_OR_RETURN(Value* whole, JoinOnCpu(parts, 1, kJoinReason));
  const auto& [y, x] = map.extents;
  const Slice crop{{0, 0, y.begin, x.begin}, {1, 1, 1, 1}, {1, whole->shape()[1], y.size, x.size}};
  KILN_ASSIGN_OR_RETURN(whole, SliceOnCpu(whole, crop, kCropReason));
  return shuffled ? OnCpu(shuffled->order, {&whole, 1}, "the KPU holds the channels in another order") : whole;
}

}  // namespace kiln::k210::lowering

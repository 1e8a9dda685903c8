// Lowers the quantised nodes that are placed on the KPU to its layers. It tracks which feature maps are resident in KPU
// RAM, and spills them to main memory when that is full.
#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "runtime/k210/timing.h"
#include "targets/k210/lowering/blocks.h"
#include "targets/k210/lowering/matchers.h"
#include "targets/k210/lowering/ops.h"
#include "targets/k210/lowering/passes.h"
#include "targets/k210/lowering/tiles.h"

namespace kiln::k210::lowering {
namespace {

constexpr int64_t kMaxStride = 16;

// Looks through reinterpretations, which keep the bytes. One of a layer's result is a download, so the walk stops
// there.
Value* Underlying(Value* value) {
  while (value->producer().is<Reinterpret>() && !Producer<LayerOp>(value->producer().input()))
    value = value->producer().input();
  return value;
}

// Conversions are added after devices are chosen. A requantisation moves to the KPU if its producer or all its readers
// are there.
Status MoveConversions(const Graph& graph) {
  const auto is_byte_map = [](const Value* value) { return IsMap(value) && value->type().dtype == DType::kUInt8; };
  for (Node* node : graph.order()) {
    if (!node->is<Convert>() || !is_byte_map(node->input()) || !is_byte_map(node->result())) continue;
    const auto is_read_on_kpu = [](Use use) { return IsOnKpu(*use.node); };
    if (IsOnKpu(Underlying(node->input())->producer()) || std::ranges::all_of(node->result()->uses(), is_read_on_kpu)) {
      node->device = kKpu.name;
    }
  }
  return OkStatus();
}

// Layers have one stride for both axes, a power of two. For any other, this sets the operation's stride to 1, and gives
// the slice that then subsamples its result.
std::optional<Slice> SplitOffStride(Operation& operation) {
  auto& [y, x] = operation.sweeps;
  if (y.count == 1) y.stride = x.count == 1 ? 1 : x.stride;
  if (x.count == 1) x.stride = y.stride;
  if (y.stride == x.stride && y.stride <= kMaxStride && std::has_single_bit(static_cast<uint64_t>(y.stride)))
    return std::nullopt;
  Slice slice{{0, 0, 0, 0}, {1, 1, y.stride, x.stride}, operation.result->shape()};
  for (Sweep& sweep : operation.sweeps) sweep = {(sweep.count - 1) * sweep.stride + 1, sweep.first, sweep.size};
  return slice;
}

// Whether the CPU fallback costs less, counting time, transfers and file bytes at the size level's price.
bool IsCheaperOnCpu(const Operation& operation, const Sequence& sequence) {
  constexpr int64_t kCopyingFileBytes = 1024;
  const SizeTradeoff& tradeoff = sequence.tradeoff();
  if (!operation.on_cpu || !tradeoff.leaves_kpu) return false;
  Value* operand = operation.operands[0];
  const MapShape shape = ToMapShape(operand->shape());
  Sequence trial(sequence.weight_bytes(), tradeoff);
  const BlockId source = trial.Add({{shape.channels, std::max(shape.height, kMinSide), std::max(shape.width, kMinSide)},
                                    {},
                                    Block::Source{operand}});
  const Map map{Canvas::Of(trial, source), {Extent{0, shape.height}, Extent{0, shape.width}}};
  if (!operation.run(trial, {&map, 1}, operation.sweeps).ok()) return true;

  const int64_t results = operation.result->type().element_count();
  const int64_t bytes =
      operation.on_cpu->file_bytes + kCopyingFileBytes + (shape.element_count() + results) / kSharersOfWorkingMemory;
  return operation.on_cpu->microseconds + CpuMicroseconds(CpuWork::kDownload, shape.element_count()) +
             CpuMicroseconds(CpuWork::kUpload, results) + tradeoff.microseconds_per_byte * static_cast<double>(bytes) <
         trial.Cost(0);
}

class Lowering {
 public:
  Lowering(Graph& graph, const TargetSettings& settings) : graph_(graph), emitter_(graph, settings) {}

  Status Run(std::span<Node* const> nodes) {
    for (const Node* node : nodes) {
      for (Value* input : node->inputs()) ++states_[Key(input)].reads_left;
    }
    std::set<const Node*> included;
    for (Node* node : nodes) {
      if (included.contains(node)) continue;
      emitter_.WorkOn(*node);
      const StatusOr<Value*> result = Lower(*node);
      if (!result.ok()) return WithContext(result.status(), Describe(*node));
      for (const Node* last = &(*result)->producer(); last != node; last = &last->input()->producer())
        included.insert(last);
    }
    graph_.EraseDeadNodes();
    return LeadWithWholeInput();
  }

 private:
  // Where a value of the original graph is: in KPU RAM, main memory or both. One that the KPU did not make is in main
  // memory as itself, and has no `in_main`.
  struct State {
    std::optional<Map> map;
    Value* in_main = nullptr;
    int64_t reads_left = 0;
  };
  // By the id of the producer, which keeps the order of spills the same from run to run.
  static size_t Key(Value* value) { return Underlying(value)->producer().id(); }

  StatusOr<Value*> Lower(Node& node) {
    KILN_ASSIGN_OR_RETURN(Operation operation, OperationOf(node, emitter_.sequence().tradeoff()));
    std::vector<Value*> reads = operation.operands;
    if (operation.gate != nullptr) {
      reads.push_back(operation.gate);
      KILN_ASSIGN_OR_RETURN(operation.gate, InMain(operation.gate));
    }
    std::optional<Slice> stride = SplitOffStride(operation);
    const bool leaves_kpu = IsCheaperOnCpu(operation, emitter_.sequence());
    if (leaves_kpu) stride.reset();
    KILN_ASSIGN_OR_RETURN(const Placed placed,
                          leaves_kpu ? RunOnCpu(operation, "on the KPU it would make the file too large")
                                     : Place(operation, node.op().Macs(node.input_types(), node.result()->type())));
    for (Value* operand : reads) {
      if (State& state = states_[Key(operand)]; --state.reads_left == 0) state.map.reset();
    }

    Value* result = operation.result;
    State& state = states_[Key(result)];
    if (const Map* map = std::get_if<Map>(&placed)) {
      state.map = *map;
    } else {
      state.in_main = std::get<Value*>(placed);
    }
    if (stride) {
      KILN_RETURN_IF_ERROR(Evict(result));
      KILN_ASSIGN_OR_RETURN(
          state.in_main,
          emitter_.SliceOnCpu(state.in_main, *stride, "the KPU has one stride for rows and columns: 1, 2, 4, 8 or 16"));
    }
    KILN_RETURN_IF_ERROR(ServeOtherDevices(result));
    if (state.reads_left == 0) state.map.reset();
    return result;
  }

  // Gives readers on other devices a download. A reinterpretation that only the KPU reads is left to dead-code
  // elimination.
  Status ServeOtherDevices(Value* value) {
    for (const Use use : value->CopyUses()) {
      if (IsOnKpu(*use.node)) continue;
      if (use.node->is<Reinterpret>() && IsMap(use.node->result())) {
        KILN_RETURN_IF_ERROR(ServeOtherDevices(use.node->result()));
        continue;
      }
      KILN_ASSIGN_OR_RETURN(Value* in_main, InMain(value));
      graph_.SetInput(use, in_main);
    }
    return OkStatus();
  }

  StatusOr<Value*> InMain(Value* value) {
    Value* bytes = Underlying(value);
    if (!IsOnKpu(bytes->producer())) return value;
    State& state = states_[Key(value)];
    if (state.in_main == nullptr && state.map) {
      KILN_ASSIGN_OR_RETURN(state.in_main, emitter_.Download(*state.map, bytes->type()));
    }
    if (state.in_main == nullptr) return InternalError("a map is in neither memory");
    return value == bytes ? state.in_main : emitter_.OnCpu(Reinterpret{value->type()}, {&state.in_main, 1}, "");
  }

  Status Evict(Value* value) {
    KILN_RETURN_IF_ERROR(InMain(Underlying(value)).status());
    states_[Key(value)].map.reset();
    return OkStatus();
  }

  // The value with the largest block in KPU RAM, other than these.
  Value* Largest(std::span<Value* const> except) {
    Value* largest = nullptr;
    int64_t most = 0;
    for (const auto& [key, state] : states_) {
      if (!state.map || std::ranges::count(except, key, Key) > 0) continue;
      const int64_t bytes = emitter_.sequence()[state.map->canvas.planes[0].block].shape.ram_bytes();
      if (bytes > most) std::tie(largest, most) = std::pair(graph_.node(key)->result(), bytes);
    }
    return largest;
  }

  int64_t LiveBytes() {
    std::set<BlockId> blocks;
    int64_t bytes = 0;
    for (const auto& [key, state] : states_) {
      if (!state.map) continue;
      const BlockId block = state.map->canvas.planes[0].block;
      if (blocks.insert(block).second) bytes += emitter_.sequence()[block].shape.ram_bytes();
    }
    return bytes;
  }

  // Plans the operation without tiling. It fails if that does not fit KPU RAM beside the resident maps.
  StatusOr<Map> PlanWhole(const Operation& operation) {
    Sequence& sequence = emitter_.sequence();
    const BlockId first = sequence.size();
    sequence.Reserve(LiveBytes());
    std::map<size_t, Map> uploads;
    std::vector<Map> maps;
    for (Value* operand : operation.operands) {
      const std::optional<Map>& resident = states_[Key(operand)].map;
      if (!resident && !uploads.contains(Key(operand))) {
        KILN_ASSIGN_OR_RETURN(Value* source, InMain(Underlying(operand)));
        KILN_ASSIGN_OR_RETURN(uploads[Key(operand)], emitter_.Upload(source));
      }
      maps.push_back(resident ? *resident : uploads[Key(operand)]);
    }
    if (operation.gate != nullptr) {
      KILN_ASSIGN_OR_RETURN(Map spread, emitter_.UploadSpread(operation.gate, maps[0]));
      maps.push_back(std::move(spread));
    }
    KILN_ASSIGN_OR_RETURN(Map result, operation.run(sequence, maps, operation.sweeps));
    if (sequence.PeakBytes(first) > kKpuRamBytes - kDownloadBytes) return TooLarge("it does not fit KPU RAM");
    for (auto& [key, map] : uploads) states_[key].map = std::move(map);
    return result;
  }

  StatusOr<Placed> RunOnCpu(const Operation& operation, std::string_view reason) {
    if (!operation.on_cpu) return InternalError("the CPU has no form of it");
    KILN_ASSIGN_OR_RETURN(Value* operand, InMain(operation.operands[0]));
    return operation.on_cpu->emit(emitter_, operand, reason);
  }

  // Spills other maps, the largest first, until the operation fits KPU RAM. If it never does, it is tiled.
  StatusOr<Placed> Place(const Operation& operation, int64_t macs) {
    for (;;) {
      const BlockId first = emitter_.sequence().size();
      const StatusOr<Map> result = PlanWhole(operation);
      if (result.ok()) {
        KILN_RETURN_IF_ERROR(emitter_.Commit(macs));
        return *result;
      }
      emitter_.sequence().Truncate(first);
      if (!operation.has_tiles) return RunOnCpu(operation, "the map is too large for the KPU");
      Value* other = Largest(operation.operands);
      const bool needs_room = absl::IsResourceExhausted(result.status()) || LiveBytes() > kKpuRamBytes / 4;
      if (other == nullptr || !needs_room) break;
      KILN_RETURN_IF_ERROR(Evict(other));
    }
    std::vector<Value*> operands;
    for (Value* operand : operation.operands) {
      KILN_RETURN_IF_ERROR(Evict(operand));
      KILN_ASSIGN_OR_RETURN(operands.emplace_back(), InMain(operand));
    }
    emitter_.sequence().Reserve(LiveBytes());
    return RunInTiles(emitter_, operation, operands, macs);
  }

  // In a kmodel v3, the first layer's registers define the model's input. If that layer reads only part of the input,
  // or a wider canvas, a copy goes first.
  Status LeadWithWholeInput() {
    Value* input = graph_.inputs()[0]->result();
    const std::vector<Use> uses = input->CopyUses();
    const auto reads_kpu_ram = [](Use use) { return IsOnKpu(*use.node) && !use.node->is<UploadOp>(); };
    if (graph_.inputs().size() + graph_.states().size() > 1 || uses.empty() ||
        !std::ranges::all_of(uses, reads_kpu_ram))
      return OkStatus();
    const Node* first = *std::ranges::find_if(graph_.order(), [](const Node* node) { return node->is<LayerOp>(); });
    const MapShape shape = ToMapShape(input->shape());
    if (first->input() == input || shape.height > kMaxHeight || shape.channels > kMaxChannels ||
        2 * shape.ram_bytes() > kKpuRamBytes) {
      return OkStatus();
    }
    emitter_.WorkOn(input->producer());
    const BlockId copy = CopyOf(emitter_.sequence(), emitter_.sequence().Add({shape, {}, Block::Source{input}}));
    KILN_RETURN_IF_ERROR(emitter_.Commit());
    for (const Use use : uses) graph_.SetInput(use, emitter_.ValueOf(copy));
    return OkStatus();
  }

  Graph& graph_;
  Emitter emitter_;
  std::map<size_t, State> states_;
};

}  // namespace

Pass TakeConversions() { return {"k210-take-conversions", MoveConversions}; }

Status LowerToKpu(Graph& graph, const Region& region, const TargetSettings& settings) {
  return Lowering(graph, settings).Run(region.nodes);
}

}  // namespace kiln::k210::lowering

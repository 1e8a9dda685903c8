// Steps that exist only for the firmware's sake. They move the inputs from where it can put them, or give MaixPy's YOLO
// decoder its grid size.
#include <ranges>

#include "targets/k210/writer.h"

namespace kiln::k210 {
namespace {

void Prepend(Plan& plan, Step step, StepInfo info) {
  plan.steps.insert(plan.steps.begin(), std::move(step));
  plan.info.steps.insert(plan.info.steps.begin(), std::move(info));
}

StepInfo Describe(const TensorInfo& input, std::string op, DeviceId device, std::string note) {
  return {input.name, std::move(op),    std::string(device.name), {input.type.shape}, {input.type.shape},
          0,          {std::move(note)}};
}

bool CanFeedFirstStep(const Plan& plan, const Firmware& firmware) {
  if (plan.steps.empty() || plan.steps[0].inputs[0] != plan.inputs[0]) return false;
  if (const auto* product = WorkOf<MatMulWork>(plan.steps[0]))
    return firmware.v3_takes_floats && product->each.rows == 1;
  const auto* layer = WorkOf<KpuWork>(plan.steps[0]);
  return layer != nullptr && layer->config.input == ToMapShape(plan.info.inputs[0].type.shape);
}

// Whether KPU RAM holds the map twice, and a layer can copy it.
bool IsCopyable(const MapShape& map) {
  return map.channels <= kMaxChannels && std::min(map.height, map.width) >= kMinSide && map.height <= kMaxHeight &&
         map.width <= kMaxWidth && 2 * map.ram_bytes() <= kKpuRamBytes;
}

// The input's own shape if the KPU takes it, or else the smallest map of exactly as many bytes.
std::optional<MapShape> MapOfBytes(int64_t bytes, const Shape& own, bool for_maixpy) {
  const auto is_legal = [&](const MapShape& map) {
    return map.element_count() == bytes && IsCopyable(map) && map.height * map.width <= kMaxDmaPixels &&
           !(for_maixpy && MaixPyDropsLastByte(map.width));
  };
  if (own.size() == 4 && is_legal(ToMapShape(own))) return ToMapShape(own);
  std::optional<MapShape> best;
  for (int64_t width = kMinSide; width <= 320; ++width) {
    for (int64_t height = kMinSide; height <= 240 && bytes % width == 0; ++height) {
      const MapShape map{bytes / width / height, height, width};
      if (is_legal(map) && (!best || map.ram_bytes() < best->ram_bytes())) best = map;
    }
  }
  return best;
}

KpuLayer IdentityLayer(const MapShape& map, int64_t weight_bytes) {
  KpuLayer layer{{.input = map,
                  .output_channels = map.channels,
                  .kernel = 3,
                  .depthwise = true,
                  .weight_bytes = weight_bytes,
                  .channels_per_load = map.channels},
                 std::vector(map.channels, BatchNormEntry{.multiplier = 1})};
  layer.activation[0].start = -(int64_t{1} << 35);
  layer.activation[1].multiplier = 1;
  for (int64_t i = 2; i < std::ssize(layer.activation); ++i) layer.activation[i] = {.start = 253 + i, .bias = 255};
  for (int64_t i = 0; i < 9 * map.channels; ++i) layer.weights.push_back(i % 9 == 4 ? 1 : 0);
  return layer;
}

// A layer that copies the map at the start of KPU RAM, for a time when nothing else is in there.
Step CopyOnKpu(Plan& plan, const MapShape& map) {
  const Buffer source{kKpuSpace, 0, map.ram_bytes()};
  const Layer layer = MakeKpuLayer(IdentityLayer(map, plan.info.bits == 16 ? 2 : 1), nullptr);
  int64_t& used = plan.info.memory[kKpuSpace].bytes;
  used = std::max(used, 2 * source.bytes);
  return {.inputs = {source}, .outputs = {Part(source, source.bytes, source.bytes)}, .command = layer.command};
}

// Starts the model with an identity layer on the KPU and a download. That keeps every byte, so it serves any input
// type.
void LeadInThroughKpu(Plan& plan, const MapShape& map, const std::string& note) {
  Step copy = CopyOnKpu(plan, map);
  const TensorInfo& input = plan.info.inputs[0];
  Prepend(plan, {.inputs = copy.outputs, .outputs = plan.inputs, .command = CommandFor(DownloadWork{map})},
          Describe(input, "copy", kKpu, note));
  plan.inputs = copy.inputs;
  Prepend(plan, std::move(copy), Describe(input, "conv2d", kKpu, note));
}

// Starts the model with a dense layer whose weights are the identity matrix.
void LeadInThroughDense(Plan& plan, int64_t size, const std::string& note) {
  std::vector<float> identity(size * size);
  for (int64_t i = 0; i < size; ++i) identity[i * size + i] = 1;
  PadTo(plan.constants, kBodyAlignment);
  const Buffer weights{Buffer::kConstants, std::ssize(plan.constants), std::ssize(AsBytes(identity))};
  AppendBytes(plan.constants, AsBytes(identity));

  const Buffer source = AddMainMemory(plan, plan.inputs[0].bytes);
  const MatMulWork work{{1, Narrow(size), Narrow(size), ToBounds({})}, Tensor(TensorType{.shape = {size}})};
  Prepend(plan,
          {.inputs = {source, weights},
           .outputs = plan.inputs,
           .command = CommandFor(work, DType::kFloat32, DType::kFloat32)},
          Describe(plan.info.inputs[0], "dense", kCpu, note));
  plan.inputs = {source};
}

}  // namespace

void StageInputs(Plan& plan) {
  int64_t end = 0;
  for (const TensorInfo& input : plan.info.inputs) end += input.type.byte_size();
  const Buffer staged = AddMainMemory(plan, end);
  for (size_t i = plan.inputs.size(); i-- > 0;) {
    const TensorInfo& input = plan.info.inputs[i];
    const int64_t bytes = input.type.byte_size();
    end -= bytes;
    const bool uploads = plan.inputs[i].space == kKpuSpace;
    const MapShape map = uploads ? ToMapShape(input.type.shape) : MapShape{};
    const Work work = uploads ? Work(UploadWork{map, map}) : ConcatWork{{1, 1, 1}, {Word(bytes)}};
    Prepend(plan, {.inputs = {Part(staged, end, bytes)}, .outputs = {plan.inputs[i]}, .command = CommandFor(work)},
            Describe(input, "copy", kCpu, "it moves an input from the buffer that firmware feeds"));
  }
  plan.inputs = {staged};
}

Status LeadInForV3(Plan& plan, const Profile& profile) {
  constexpr int64_t kLargestIdentityMatrix = 128;
  const std::string rule = "v3 can feed only a KPU layer or a dense one";
  const Firmware& firmware = *profile.firmware;
  if (CanFeedFirstStep(plan, firmware)) return OkStatus();
  if (profile.allows_v4) return Unsupported("%s", rule);

  if (plan.inputs[0].space == kKpuSpace) StageInputs(plan);
  const std::string note = "it passes the input on, since " + rule;
  const int64_t bytes = plan.inputs[0].bytes;
  const bool floats = std::ranges::all_of(plan.info.inputs,
                                          [](const TensorInfo& input) { return input.type.dtype == DType::kFloat32; });
  if (floats && firmware.v3_takes_floats && bytes / 4 <= kLargestIdentityMatrix) {
    LeadInThroughDense(plan, bytes / 4, note);
    return OkStatus();
  }
  const std::optional<MapShape> map = MapOfBytes(bytes, plan.info.inputs[0].type.shape, firmware.is_maixpy);
  if (!map) return Unsupported("%s, and no KPU map has the input's size of %d bytes", rule, bytes);
  LeadInThroughKpu(plan, *map, note);
  return OkStatus();
}

void ShowYoloGrid(Plan& plan) {
  const std::optional<MapShape> grid = YoloGrid(plan.info.outputs);
  const auto is_layer = [](const Step& step) { return WorkOf<KpuWork>(step) != nullptr; };
  const auto last = std::ranges::find_if(std::views::reverse(plan.steps), is_layer);
  if (!grid || !IsCopyable(*grid) || last == plan.steps.rend() || WorkOf<KpuWork>(*last)->config.output() == *grid)
    return;

  ptrdiff_t after = last.base() - plan.steps.begin();
  if (IsPartOfKpuLayer(plan, after)) ++after;
  Step copy = CopyOnKpu(plan, *grid);
  plan.steps.insert(plan.steps.begin() + after, std::move(copy));
  plan.info.steps.insert(
      plan.info.steps.begin() + after,
      Describe(plan.info.outputs[0], "conv2d", kKpu, "MaixPy's run_yolo2 takes its grid size from this layer"));
  if (after + 1 < std::ssize(plan.steps)) return;

  plan.steps.push_back({.inputs = {Part(plan.outputs[0], 0, 1)},
                        .outputs = {AddMainMemory(plan, 1)},
                        .command = CommandFor(ConcatWork{{1, 1, 1}, {1}})});
  plan.info.steps.push_back(
      Describe(plan.info.outputs[0], "copy", kCpu, "v3 cannot end with a KPU layer that sends no result"));
}

}  // namespace kiln::k210

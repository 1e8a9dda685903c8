#include "runtime/k210/kmodel.h"
#include "targets/k210/v4_layer.h"

namespace kiln::k210 {
namespace {

using v4::Opcode;

constexpr int64_t kBodyAlignment = 8;
constexpr int64_t kKpuTableAlignment = 256;
// What the standalone SDK leaves for the file and its working memory, of the 6 MiB.
constexpr int64_t kFirmwareBudget = int64_t{5} << 20;

uint32_t Word(int64_t value) { return static_cast<uint32_t>(value); }

// The target lists main memory first and KPU RAM second.
v4::MemoryRange ToRange(const Buffer& buffer, v4::Element element) {
  const Memory memory = buffer.space == Buffer::kConstants ? Memory::kConstants
                        : buffer.space == 0                ? Memory::kMain
                                                           : Memory::kKpuRam;
  return {memory, element, Word(buffer.offset), Word(buffer.bytes)};
}

// Axes beyond four are merged into the first.
v4::Shape4 InputShape(const Shape& shape) {
  const Shape full = WithRank(shape, 4);
  const std::span axes(full);
  return ToShape4({ElementCount(axes.first(axes.size() - 3)), full.end()[-3], full.end()[-2], full.back()});
}

// The KPU reads its tables straight from the file, which firmware loads at a multiple of 256.
Status AppendKpuBody(Bytes& file, const Step& step, const Step* download) {
  ByteReader arguments(step.arguments);
  KILN_ASSIGN_OR_RETURN(KpuConfig config, DecodeRegisters(arguments.Read<KpuRegisters>(), 1));
  config.source_line = step.inputs[0].offset / kLineBytes;
  config.destination_line = step.outputs[0].offset / kLineBytes;

  Append(file,
         v4::KpuConvArgs{download != nullptr ? ToRange(download->outputs[0], v4::Element::kUInt8) : v4::MemoryRange{}});
  const size_t registers_at = file.size();
  Append(file, KpuRegisters{});
  const auto append_table = [&](ByteView table) {
    const int64_t padding = RoundUp(std::ssize(file), kKpuTableAlignment) - std::ssize(file);
    PadTo(file, kKpuTableAlignment);
    AppendBytes(file, table);
    return padding;
  };
  config.batch_norm_address = append_table(arguments.Take(config.output_channels * kBatchNormEntryBytes));
  config.activation_address = append_table(arguments.Take(kActivationTableBytes));
  config.weights_address = append_table(arguments.rest());
  KILN_ASSIGN_OR_RETURN(const KpuRegisters registers, EncodeRegisters(config));
  std::memcpy(&file[registers_at], &registers, sizeof(registers));
  return OkStatus();
}

void AppendCpuBody(Bytes& file, Opcode opcode, const Step& step) {
  ByteReader arguments(step.arguments);
  const auto input_element = arguments.Read<v4::Element>();
  const v4::MemoryRange output = ToRange(step.outputs[0], arguments.Read<v4::Element>());
  if (opcode == Opcode::kConcat) Append(file, output, arguments.Read<v4::ConcatArgs>());
  for (const Buffer& input : step.inputs) Append(file, ToRange(input, input_element));
  if (opcode != Opcode::kConcat) Append(file, output);
  AppendBytes(file, arguments.rest());
}

Status AppendNodes(Bytes& file, std::span<const Step> steps, size_t node_count) {
  size_t entry_at = file.size();
  file.resize(file.size() + node_count * sizeof(TableEntry));
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    const std::optional<Opcode> opcode =
        step.kernel == kDownloadKernel ? std::nullopt : std::optional(Opcode(std::stoul(step.kernel)));
    if (!opcode) return InternalError("step %d, a %s, has no place in a kmodel v4", i, step.kernel);
    const int64_t start = std::ssize(file);
    if (opcode == Opcode::kKpuConv2D) {
      const bool downloads =
          i + 1 < steps.size() && steps[i + 1].kernel == kDownloadKernel && steps[i + 1].inputs == step.outputs;
      KILN_RETURN_IF_ERROR(AppendKpuBody(file, step, downloads ? &steps[++i] : nullptr));
    } else {
      AppendCpuBody(file, *opcode, step);
    }
    PadTo(file, kBodyAlignment);
    const TableEntry entry{static_cast<uint32_t>(*opcode), Word(std::ssize(file) - start)};
    std::memcpy(&file[std::exchange(entry_at, entry_at + sizeof(entry))], &entry, sizeof(entry));
  }
  return OkStatus();
}

}  // namespace

StatusOr<Bytes> WriteKmodelV4(const Plan& plan, const TargetSettings& settings) {
  const NetInfo& info = plan.info;
  const int64_t nodes = std::ssize(plan.steps) - std::ranges::count(plan.steps, kDownloadKernel, &Step::kernel);
  const int64_t main_bytes = info.memory[0].bytes;
  Bytes file = ToBytes(v4::Header{.constant_bytes = Word(RoundUp(std::ssize(plan.constants), kBodyAlignment)),
                                  .main_bytes = Word(main_bytes),
                                  .nodes = Word(nodes),
                                  .inputs = Word(std::ssize(plan.inputs)),
                                  .outputs = Word(std::ssize(plan.outputs))});
  for (size_t i = 0; i < plan.inputs.size(); ++i) Append(file, ToRange(plan.inputs[i], ElementOf(info.inputs[i].type)));
  for (const TensorInfo& input : info.inputs) Append(file, InputShape(input.type.shape));
  for (size_t i = 0; i < plan.outputs.size(); ++i)
    Append(file, ToRange(plan.outputs[i], ElementOf(info.outputs[i].type)));
  AppendBytes(file, plan.constants);
  PadTo(file, kBodyAlignment);
  KILN_RETURN_IF_ERROR(AppendNodes(file, plan.steps, nodes));

  if (!settings.options.contains("strip")) {
    const std::string json = ToJson(info);
    Append(file, Trailer{.json_bytes = Word(std::ssize(json))});
    AppendBytes(file, AsBytes(json));
  }
  if (std::ssize(file) + main_bytes > kFirmwareBudget) {
    return TooLarge(
        "the kmodel takes %d bytes and its working memory %d, but the standalone SDK leaves %d for both; use a "
        "smaller model or input",
        file.size(), main_bytes, kFirmwareBudget);
  }
  return file;
}

}  // namespace kiln::k210

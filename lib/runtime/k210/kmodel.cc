#include "runtime/k210/kmodel.h"

#include <algorithm>

#include "runtime/k210/kmodel_v3.h"
#include "runtime/k210/v4_opcodes.h"

namespace kiln::k210 {
namespace {

Status Damaged() { return Invalid("this kmodel is truncated or damaged; copy or compile it again"); }

// Reads the table and the bodies, which end the part of the file that firmware knows.
Status DecodeOperations(ByteReader& reader, uint32_t count, std::span<const OperationType> types,
                        Decoder::Context& context, Kmodel& model) {
  if (model.main_bytes > kMainRamBytes) {
    return TooLarge("it asks for %d bytes of main RAM, more than a K210 has", model.main_bytes);
  }
  const std::vector<TableEntry> table = reader.ReadArray<TableEntry>(count);
  std::vector<ByteView> bodies;
  for (const TableEntry& entry : table) {
    // The vendor's compilers may leave out the last body's final 4 bytes of padding.
    const bool lacks_padding = &entry == &table.back() && entry.body_bytes == reader.rest().size() + 4;
    bodies.push_back(reader.Take(lacks_padding ? reader.rest().size() : entry.body_bytes));
  }
  if (!reader.ok()) return Damaged();
  model.rest = reader.rest();
  context.file = context.file.first(context.file.size() - model.rest.size());

  for (size_t i = 0; i < table.size(); ++i) {
    const auto type = std::ranges::find(types, table[i].code, &OperationType::code);
    const bool known = type != types.end();
    Decoder decoder(context, bodies[i]);
    decoder.operation().code = table[i].code;
    decoder.operation().file_bytes = static_cast<int64_t>(sizeof(TableEntry) + bodies[i].size());
    decoder.operation().name = known ? std::string(type->name) : Formatted("0x%x", table[i].code);
    model.operations.push_back(decoder.operation());
    decoder.Expect(known, "no runtime executes it");
    decoder.Expect((bodies[i].data() - context.file.data()) % 4 == 0, "its body is not at a multiple of 4");
    Compute compute = known ? type->decode(decoder) : nullptr;
    KILN_ASSIGN_OR_RETURN(model.operations.back(),
                          WithContext(std::move(decoder).Finish(std::move(compute)), model.Describe(i)));
  }
  return OkStatus();
}

// ---- Version 3

// The file does not record an output's type, but the last layer to write there tells.
DType TypeOfOutput(const Kmodel& model, const v3::ByteRange& range) {
  DType dtype = DType::kFloat32;
  for (const Operation& operation : model.operations) {
    for (const Place& written : operation.outputs) {
      if (written.Overlaps({Memory::kMain, range.start, Levels({1})})) dtype = written.type.dtype;
    }
  }
  return range.size % 4 == 0 ? dtype : DType::kUInt8;
}

void CheckV3Sequence(Kmodel& model) {
  int64_t cpu_run = 0;
  for (Operation& layer : model.operations) {
    cpu_run = layer.kpu_layer ? 0 : cpu_run + 1;
    if (cpu_run == v3::kLongestCpuRun + 1)
      layer.hazards.emplace_back("so many CPU layers in a row may overflow the stack");
  }
  if (Operation& last = model.operations.back(); last.kpu_layer && last.outputs.size() == 1) {
    last.hazards.emplace_back("it is the last layer and sends no result, so the runtime would run on past the end");
  }
}

Status DecodeV3(ByteReader& reader, Decoder::Context& context, Kmodel& model) {
  const auto header = reader.Read<v3::Header>();
  const std::vector<v3::ByteRange> outputs = reader.ReadArray<v3::ByteRange>(header.outputs);
  if (!reader.ok() || header.layers == 0) return Damaged();
  context.main_bytes = model.main_bytes = header.main_bytes;
  context.weight_bytes = model.weight_bytes = (header.eight_bit_weights & 1) != 0 ? 1 : 2;
  KILN_RETURN_IF_ERROR(DecodeOperations(reader, header.layers, v3::LayerTypes(), context, model));

  const v3::LayerType first{model.operations[0].code};
  if (first != v3::LayerType::kKpuConv && first != v3::LayerType::kFullyConnected) {
    return Invalid("%s: the runtime can feed only a KPU or fully connected layer", model.Describe(0));
  }
  model.inputs = model.operations[0].inputs;
  for (const v3::ByteRange& range : outputs) {
    const DType dtype = TypeOfOutput(model, range);
    model.outputs.push_back({Memory::kMain, range.start, {dtype, {1, range.size / SizeOf(dtype)}}});
  }
  CheckV3Sequence(model);
  return OkStatus();
}

// ---- Version 4

Status DecodeV4(ByteReader& reader, Decoder::Context& context, Kmodel& model) {
  const auto header = reader.Read<v4::Header>();
  const std::vector<v4::MemoryRange> inputs = reader.ReadArray<v4::MemoryRange>(header.inputs);
  const std::vector<v4::Shape4> shapes = reader.ReadArray<v4::Shape4>(header.inputs);
  const std::vector<v4::MemoryRange> outputs = reader.ReadArray<v4::MemoryRange>(header.outputs);
  model.constants = reader.Take(header.constant_bytes);
  if (!reader.ok()) return Damaged();
  context.constant_bytes = header.constant_bytes;
  context.main_bytes = model.main_bytes = header.main_bytes;

  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].memory == Memory::kConstants) return Invalid("input %d lies among the constants", i);
    model.inputs.push_back(inputs[i].memory == Memory::kKpuRam
                               ? v4::MapAt(inputs[i], shapes[i])
                               : v4::At(inputs[i], {ToDType(inputs[i].element), v4::ToShape(shapes[i])}));
  }
  for (const v4::MemoryRange& range : outputs) {
    const DType dtype = ToDType(range.element);
    model.outputs.push_back(v4::At(range, {dtype, {1, range.size / SizeOf(dtype)}}));
  }
  std::vector<OperationType> types;
  for (const auto group : {v4::MovementOpcodes(), v4::ElementwiseOpcodes(), v4::LayerOpcodes()}) {
    types.insert(types.end(), group.begin(), group.end());
  }
  return DecodeOperations(reader, header.nodes, types, context, model);
}

Status ExplainVersion(uint32_t version) {
  if (version == 5) {
    return Unsupported(
        "this is a kmodel v5, from nncase 1.x. MaixPy and CanMV do not load it, and the standalone SDK does only if it "
        "is built with the runtime of the same nncase release. Kiln reads v3 and v4; compile the source model with "
        "Kiln to get one of those");
  }
  return Unsupported("this is a kmodel v%d, which no K210 firmware loads; Kiln reads v3 and v4", version);
}

}  // namespace

std::string Kmodel::Describe(size_t operation) const {
  return Formatted("%s %d (%s)", version == 3 ? "layer" : "node", operation, operations[operation].name);
}

int64_t Kmodel::heap_bytes() const {
  int64_t most = 0;
  for (const Operation& operation : operations) most = std::max(most, operation.heap_bytes);
  return most;
}

// Version 3 has no magic number, but neither an ONNX nor a TFLite file can start with a word of 3.
bool IsKmodel(ByteView file) {
  const auto [version, flags, architecture] = ByteReader(file).Read<std::array<uint32_t, 3>>();
  return AsText(file).starts_with(v4::kIdentifier) || (version == 3 && architecture == 0);
}

StatusOr<Kmodel> DecodeKmodel(ByteView file, const KpuPath& path) {
  ByteReader start(file);
  const auto [first, second] = start.Read<std::array<uint32_t, 2>>();
  if (!start.ok() || !IsKmodel(file)) return Damaged();
  if (first != 3 && second != 4) return ExplainVersion(second);

  Kmodel model{.version = first == 3 ? 3 : 4, .file_bytes = std::ssize(file)};
  Decoder::Context context{.file = file, .path = &path};
  ByteReader reader(file);
  KILN_RETURN_IF_ERROR(model.version == 3 ? DecodeV3(reader, context, model) : DecodeV4(reader, context, model));
  for (const Place& input : model.inputs) KILN_RETURN_IF_ERROR(WithContext(CheckPlace(input, context), "an input"));
  for (const Place& output : model.outputs) KILN_RETURN_IF_ERROR(WithContext(CheckPlace(output, context), "an output"));
  return model;
}

}  // namespace kiln::k210

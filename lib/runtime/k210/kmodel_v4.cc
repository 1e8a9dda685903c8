#include "runtime/k210/kmodel_v4.h"

#include <algorithm>

namespace kiln::k210::v4 {
namespace {

constexpr std::pair<Opcode, std::string_view> kOpcodeNames[] = {
    {Opcode::kBinary, "binary"},
    {Opcode::kConcat, "concat"},
    {Opcode::kConv2D, "conv2d"},
    {Opcode::kDequantize, "dequantize"},
    {Opcode::kMatMul, "matmul"},
    {Opcode::kPad, "pad"},
    {Opcode::kQuantize, "quantize"},
    {Opcode::kReduce, "reduce"},
    {Opcode::kReduceWindow2D, "reduce_window2d"},
    {Opcode::kMemoryCopy, "memory_copy"},
    {Opcode::kSoftmax, "softmax"},
    {Opcode::kTranspose, "transpose"},
    {Opcode::kStridedSlice, "strided_slice"},
    {Opcode::kUnary, "unary"},
    {Opcode::kQuantizedBinary, "quantized_binary"},
    {Opcode::kTableLookup, "table_lookup1d"},
    {Opcode::kKpuUpload, "kpu_upload"},
    {Opcode::kKpuConv2D, "kpu_conv2d"},
};

Status Damaged() { return Invalid("this kmodel is truncated or damaged"); }

// The file records no names and no output shapes.
StatusOr<NetInfo> DescribeBareModel(const Model& model) {
  NetInfo info{.target = "k210", .format = std::string(kFormatName), .memory = {{"main", model.header.main_bytes}}};
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const TensorType type{ToDType(model.inputs[i].element), ToShape(model.input_shapes[i])};
    KILN_RETURN_IF_ERROR(Validate(type));
    info.inputs.push_back({StrFormat("input_%d", i), type, Layout::kNchw});
  }
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    const DType dtype = ToDType(model.outputs[i].element);
    info.outputs.push_back({StrFormat("output_%d", i), {dtype, {1, model.outputs[i].size / SizeOf(dtype)}}});
    KILN_RETURN_IF_ERROR(Validate(info.outputs.back().type));
  }
  for (size_t i = 0; i < model.nodes.size(); ++i) {
    const Opcode opcode = model.nodes[i].opcode;
    const bool on_kpu = opcode == Opcode::kKpuConv2D || opcode == Opcode::kKpuUpload;
    const std::string op =
        Name(opcode).empty() ? StrFormat("opcode 0x%x", static_cast<uint32_t>(opcode)) : std::string(Name(opcode));
    info.steps.push_back({StrFormat("node_%d", i), op, on_kpu ? "kpu" : "cpu"});
    if (on_kpu) info.bits = 8;
  }
  return info;
}

// Anything else after the last body is passed over, as a board does: flashing tools pad files.
Status ReadTrailer(ByteReader& reader, NetInfo& info) {
  const auto trailer = reader.Read<Trailer>();
  if (!reader.ok() || trailer.magic != Trailer{}.magic || trailer.version > Trailer{}.version) return OkStatus();
  const ByteView json = reader.Take(trailer.json_bytes);
  if (!reader.ok()) return Damaged();
  KILN_ASSIGN_OR_RETURN(NetInfo stated, NetInfoFromJson(AsText(json)));

  const auto agree = [](const TensorInfo& a, const TensorInfo& b) {
    return a.type.dtype == b.type.dtype && a.type.element_count() == b.type.element_count();
  };
  if (!std::ranges::equal(stated.inputs, info.inputs, agree) ||
      !std::ranges::equal(stated.outputs, info.outputs, agree)) {
    return Damaged();
  }
  info = std::move(stated);
  return OkStatus();
}

}  // namespace

std::string_view Name(Opcode opcode) {
  const auto* found = std::ranges::find(kOpcodeNames, opcode, &std::pair<Opcode, std::string_view>::first);
  return found != std::end(kOpcodeNames) ? found->second : std::string_view();
}

std::optional<Opcode> OpcodeNamed(std::string_view name) {
  const auto* found = std::ranges::find(kOpcodeNames, name, &std::pair<Opcode, std::string_view>::second);
  return found != std::end(kOpcodeNames) ? std::optional(found->first) : std::nullopt;
}

StatusOr<Model> Parse(ByteView file) {
  ByteReader reader(file);
  Model model{reader.Read<Header>()};
  const Header& header = model.header;
  if (!reader.ok()) return Damaged();
  if (header.version != Header{}.version) return Unsupported("this is a kmodel v%d, and Kiln reads v4", header.version);
  if (header.main_bytes > kMainRamBytes)
    return TooLarge("it asks for %d bytes of main RAM, more than a K210 has", header.main_bytes);

  model.inputs = reader.ReadArray<MemoryRange>(header.inputs);
  model.input_shapes = reader.ReadArray<Shape4>(header.inputs);
  model.outputs = reader.ReadArray<MemoryRange>(header.outputs);
  model.constants = reader.Take(header.constant_bytes);
  const std::vector<NodeEntry> entries = reader.ReadArray<NodeEntry>(header.nodes);
  for (const NodeEntry& entry : entries) {
    // The vendor's compiler may leave out the last body's final 4 bytes of padding.
    const bool lacks_padding = &entry == &entries.back() && entry.body_bytes == reader.rest().size() + 4;
    model.nodes.push_back({entry.opcode, reader.Take(lacks_padding ? reader.rest().size() : entry.body_bytes)});
  }
  if (!reader.ok()) return Damaged();

  KILN_ASSIGN_OR_RETURN(model.info, DescribeBareModel(model));
  KILN_RETURN_IF_ERROR(ReadTrailer(reader, model.info));
  return model;
}

}  // namespace kiln::k210::v4

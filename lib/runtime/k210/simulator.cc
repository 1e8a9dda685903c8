#include "runtime/k210/simulator.h"

#include <algorithm>

#include "kiln/runtime/executor.h"
#include "runtime/k210/kpu_encoding.h"

namespace kiln::k210::v4 {
namespace {

Status CheckRange(const MemoryRange& range, size_t memory_bytes) {
  if (range.memory <= Memory::kKpu && uint64_t{range.start} + range.size <= memory_bytes) return OkStatus();
  return Invalid("%d bytes at %d lie outside memory %d", range.size, range.start, static_cast<uint32_t>(range.memory));
}

class Simulation final : public Session::Backend {
 public:
  explicit Simulation(const Model& model) : model_(model), board_(model) {}

  Status Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs) override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const MemoryRange& range = model_.inputs[i];
      KILN_RETURN_IF_ERROR(range.memory == Memory::kKpu ? board_.Upload(range, model_.input_shapes[i], inputs[i])
                                                        : board_.Write(range, inputs[i]));
    }
    for (size_t i = 0; i < model_.nodes.size(); ++i) {
      const Status status = Execute(model_.nodes[i], board_);
      if (!status.ok()) return WithContext(status, StrFormat("kmodel node %d", i));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      KILN_ASSIGN_OR_RETURN(const Tensor output, board_.Read(model_.outputs[i], model_.info.outputs[i].type));
      std::ranges::copy(output.bytes(), outputs[i].begin());
    }
    return OkStatus();
  }

 private:
  const Model& model_;
  Board board_;
};

struct Kmodel final : Program::Backend {
  const NetInfo& info() const override { return model.info; }
  std::unique_ptr<Session::Backend> CreateSession() const override { return std::make_unique<Simulation>(model); }

  Bytes file;
  Model model;
};

StatusOr<std::unique_ptr<Program::Backend>> Load(ByteView file, const LoadOptions&) {
  auto kmodel = std::make_unique<Kmodel>();
  AppendBytes(kmodel->file, file);
  KILN_ASSIGN_OR_RETURN(kmodel->model, Parse(kmodel->file));
  return kmodel;
}

KILN_REGISTER(ProgramLoader{[](ByteView file) { return AsText(file).starts_with(kIdentifier); }, Load});

Status Dispatch(Opcode opcode, ByteReader& body, Board& board) {
  constexpr std::pair<Opcode, Status (*)(ByteReader&, Board&)> kOpcodes[] = {
      {Opcode::kBinary, RunBinary},
      {Opcode::kConcat, RunConcat},
      {Opcode::kConv2D, RunConv2D},
      {Opcode::kDequantize, RunDequantize},
      {Opcode::kMatMul, RunMatMul},
      {Opcode::kPad, RunPad},
      {Opcode::kQuantize, RunQuantize},
      {Opcode::kReduce, RunReduce},
      {Opcode::kReduceWindow2D, RunReduceWindow2D},
      {Opcode::kMemoryCopy, RunMemoryCopy},
      {Opcode::kSoftmax, RunSoftmax},
      {Opcode::kTranspose, RunTranspose},
      {Opcode::kStridedSlice, RunStridedSlice},
      {Opcode::kUnary, RunUnary},
      {Opcode::kQuantizedBinary, RunQuantizedBinary},
      {Opcode::kTableLookup, RunTableLookup},
      {Opcode::kKpuUpload, RunKpuUpload},
      {Opcode::kKpuConv2D, RunKpuConv2D},
  };
  for (const auto& [known, run] : kOpcodes) {
    if (known == opcode) return run(body, board);
  }
  return Unsupported("the simulator does not run opcode 0x%x", static_cast<uint32_t>(opcode));
}

}  // namespace

StatusOr<Tensor> Board::Read(const MemoryRange& range, TensorType type) const {
  const ByteView memory = range.memory == Memory::kConstants ? constants_
                          : range.memory == Memory::kMain    ? ByteView(main_)
                                                             : kpu_;
  KILN_RETURN_IF_ERROR(CheckRange(range, memory.size()));
  return Tensor::FromBytes(std::move(type), memory.subspan(range.start, range.size));
}

Status Board::Write(const MemoryRange& range, ByteView bytes) {
  if (range.memory == Memory::kConstants) return Invalid("it writes to the constants");
  if (range.size != bytes.size()) return Invalid("%d bytes do not fit a range of %d", bytes.size(), range.size);
  Bytes& memory = range.memory == Memory::kMain ? main_ : kpu_;
  KILN_RETURN_IF_ERROR(CheckRange(range, memory.size()));
  std::ranges::copy(bytes, memory.begin() + range.start);
  return OkStatus();
}

Status Board::Upload(const MemoryRange& range, const Shape4& shape, ByteView dense) {
  KILN_RETURN_IF_ERROR(Validate(TensorType{DType::kUInt8, ToShape(shape)}));
  const MapShape map{shape[1], shape[2], shape[3]};
  if (range.memory != Memory::kKpu || range.start % kLineBytes != 0 ||
      range.start + shape[0] * map.ram_bytes() > kKpuRamBytes || dense.empty() ||
      std::ssize(dense) != shape[0] * map.element_count()) {
    return Invalid("a map of shape %s cannot be put at %d in KPU RAM", ToString(ToShape(shape)), range.start);
  }
  for (int64_t image = 0; image < shape[0]; ++image) {
    StoreMap(map, dense.subspan(image * map.element_count()), kpu_ram().subspan(range.start + image * map.ram_bytes()));
  }
  return OkStatus();
}

Status Execute(const Model::Node& node, Board& board) {
  ByteReader body(node.body);
  const Status status = Dispatch(node.opcode, body, board);
  return body.ok() ? status : Invalid("its body is too short");
}

StatusOr<Tensor> NewResult(const MemoryRange& range, TensorType type) {
  KILN_RETURN_IF_ERROR(Validate(type));
  if (type.byte_size() != range.size)
    return Invalid("its result is %s, but its range has %d bytes", ToString(type), range.size);
  KILN_RETURN_IF_ERROR(CheckRange(range, kMainRamBytes));
  return Tensor(std::move(type));
}

Status RunKpuUpload(ByteReader& body, Board& board) {
  const auto [in, out, shape] = body.Read<OneInput<Shape4>>();
  KILN_ASSIGN_OR_RETURN(const Tensor dense, board.Read(in, DType::kUInt8));
  return board.Upload(out, shape, dense.bytes());
}

Status RunKpuConv2D(ByteReader& body, Board& board) {
  const auto args = body.Read<KpuConvArgs>();
  KILN_ASSIGN_OR_RETURN(const KpuConfig config, DecodeRegisters(body.Read<KpuRegisters>(), 1));
  const auto table = [&](int64_t padding, int64_t size) {
    body.Take(padding);
    return body.Take(size);
  };
  const KpuTables tables{table(config.batch_norm_address, config.output_channels * kBatchNormEntryBytes),
                         table(config.activation_address, kActivationTableBytes),
                         table(config.weights_address, config.output_channels * config.filter_size())};
  KILN_ASSIGN_OR_RETURN(KpuLayer layer, DecodeLayer(config, tables));

  Bytes dense;
  for (uint32_t image = 0; image < args.batches; ++image) {
    KILN_RETURN_IF_ERROR(RunKpuLayer(layer, board.kpu_ram()));
    if (args.main_copy.size != 0) {
      AppendBytes(dense, LoadMap(config.output(), board.kpu_ram().subspan(layer.config.destination_line * kLineBytes)));
    }
    layer.config.source_line += config.input.ram_bytes() / kLineBytes;
    layer.config.destination_line += config.output().ram_bytes() / kLineBytes;
  }
  return args.main_copy.size != 0 ? board.Write(args.main_copy, dense) : OkStatus();
}

}  // namespace kiln::k210::v4

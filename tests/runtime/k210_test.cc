// The simulator against vectors that the vendor's code computed.
#include <set>
#include <sstream>

#include <zlib.h>

#include "kiln/base/file.h"
#include "runtime/k210/kpu_encoding.h"
#include "runtime/k210/simulator.h"
#include "support.h"

namespace kiln::test {
namespace {

using namespace k210;

// The first layer of the vendor's face detector: 3x240x320 to 16x120x160, 3x3 with a max pool.
constexpr KpuRegisters kVendorLayer = {0x0000000000000000, 0x00005b70000071f0, 0x000f000f00000002, 0x0001dc9f0003bd3f,
                                       0x00000000000f0411, 0x0000000000d80001, 0x0000000000000000, 0x00000000900504b0,
                                       0x0000000000130168, 0x00a78000000000f0, 0x0000000000000000, 0x0004afff4aff0000};

struct LayerVector {
  char magic[4];
  uint32_t version, weight_bits, batch_norm_bytes, weight_bytes, input_bytes, output_bytes, ram_crc;
  KpuRegisters registers;
};

uint32_t Crc(ByteView bytes) { return crc32_z(0, bytes.data(), bytes.size()); }

// Where a node leaves its result in main memory, if it does.
std::optional<v4::MemoryRange> ResultOf(const v4::Model::Node& node) {
  using enum v4::Opcode;
  const bool third = node.opcode == kBinary || node.opcode == kQuantizedBinary || node.opcode == kMatMul ||
                     node.opcode == kTableLookup;
  const size_t position = node.opcode == kConcat || node.opcode == kKpuConv2D ? 0 : third ? 2 : 1;
  const auto range = ByteReader(node.body.subspan(position * sizeof(v4::MemoryRange))).Read<v4::MemoryRange>();
  return range.memory == v4::Memory::kMain && range.size > 0 ? std::optional(range) : std::nullopt;
}

// A column of layers.tsv.
std::vector<std::string> Column(const std::string& path, size_t index) {
  std::istringstream file{std::string(AsText(Must(ReadFile(path))))};
  std::vector<std::string> column;
  std::string line;
  for (std::getline(file, line); std::getline(file, line);) {
    std::istringstream cells(line);
    std::string& cell = column.emplace_back();
    for (size_t i = 0; i <= index; ++i) std::getline(cells, cell, '\t');
  }
  return column;
}

}  // namespace

TEST_CASE("KPU registers decode and encode as the vendor's do") {
  const KpuConfig config = Must(DecodeRegisters(kVendorLayer, 1));
  CHECK(std::tuple(config.input.channels, config.input.height, config.input.width) == std::tuple(3, 240, 320));
  CHECK(std::tuple(config.output_channels, config.kernel, config.output().width) == std::tuple(16, 3, 160));
  CHECK(std::tuple(config.source_line, config.destination_line, config.arg_x) ==
        std::tuple(29168, 23408, -177 * 32768));
  CHECK(Must(EncodeRegisters(config)) == kVendorLayer);
}

TEST_CASE("registers that only silicon reads are checked too") {
  const auto with_flipped = [](size_t word, int bit) {
    KpuRegisters registers = kVendorLayer;
    registers[word] ^= uint64_t{1} << bit;
    return DecodeRegisters(registers, 1);
  };
  ExpectError(with_flipped(7, 16), {"row_switch_addr is 4, but must be 5"});
  ExpectError(with_flipped(7, 31), {"load_act"});
  ExpectError(with_flipped(4, 8), {"not known"});

  KpuConfig config = Must(DecodeRegisters(kVendorLayer, 1));
  config.output_channels = 65;
  config.channels_per_load = 1;
  ExpectError(EncodeRegisters(config), {"load_time cannot hold 64"});
}

TEST_CASE("a layer's maps must lie apart and inside KPU RAM") {
  Bytes ram(kKpuRamBytes);
  KpuLayer layer{Must(DecodeRegisters(kVendorLayer, 1))};
  layer.config.destination_line += 1;
  ExpectError(RunKpuLayer(layer, ram), {"overlap"});
  layer.config.source_line += 1;
  ExpectError(RunKpuLayer(layer, ram), {"past the end"});
}

TEST_CASE("the KPU matches all 64 of the vendor's layer vectors exactly", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const std::string folder = *data + "/k210/golden/layers/";
  const std::vector<std::string> names = Column(folder + "index.tsv", 0);
  REQUIRE(names.size() == 64);
  for (const std::string& name : names) {
    INFO(name);
    const Bytes file = Must(ReadFile(folder + name));
    ByteReader reader(file);
    const auto header = reader.Read<LayerVector>();
    const KpuConfig config = Must(DecodeRegisters(header.registers, header.weight_bits / 8));
    const ByteView activation = reader.Take(kActivationTableBytes);
    const KpuTables tables{reader.Take(header.batch_norm_bytes), activation, reader.Take(header.weight_bytes)};
    const KpuLayer layer = Must(DecodeLayer(config, tables));
    CHECK(std::ranges::equal(EncodeBatchNorm(layer.batch_norm), tables.batch_norm));
    CHECK(std::ranges::equal(EncodeActivation(layer.activation), tables.activation));

    Bytes ram(kKpuRamBytes);
    StoreMap(config.input, reader.Take(header.input_bytes), std::span(ram).subspan(config.source_line * kLineBytes));
    Must(RunKpuLayer(layer, ram));
    CHECK(std::ranges::equal(LoadMap(config.output(), ByteView(ram).subspan(config.destination_line * kLineBytes)),
                             reader.rest()));
    CHECK(Crc(ram) == header.ram_crc);
  }
}

TEST_CASE("each opcode that the simulator has gives the vendor's bytes", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const std::string folder = *data + "/k210/golden/ops/v4/";
  const Bytes file = Must(ReadFile(folder + "model.kmodel"));
  const Bytes expected = Must(ReadFile(folder + "outputs_random.bin"));
  const v4::Model model = Must(v4::Parse(file));

  // Every result in main memory is an output of this model. Each node is given the vendor's results before it, so one
  // opcode that is missing does not hide the others.
  std::map<uint32_t, ByteView> vendor_results;
  ByteReader outputs(expected);
  v4::Board board(model);
  for (const v4::MemoryRange& range : model.outputs)
    Must(board.Write(range, vendor_results[range.start] = outputs.Take(range.size)));
  Must(board.Write(model.inputs[0], Must(ReadFile(folder + "input_random.bin"))));
  std::set<v4::Opcode> checked;
  for (const v4::Model::Node& node : model.nodes) {
    if (Name(node.opcode).empty()) {
      ExpectError(Execute(node, board), {"does not run opcode"});
      continue;
    }
    INFO(Name(node.opcode) << ", node " << &node - model.nodes.data());
    const std::optional<v4::MemoryRange> range = ResultOf(node);
    if (range) Must(board.Write(*range, Bytes(range->size, 0xFF)));
    Must(Execute(node, board));
    checked.insert(node.opcode);
    if (range) {
      const Tensor result = Must(board.Read(*range, ToDType(range->element)));
      const bool uses_libm = node.opcode == v4::Opcode::kUnary || node.opcode == v4::Opcode::kSoftmax;
      ExpectClose(result, Must(Tensor::FromBytes(result.type(), vendor_results.at(range->start))),
                  uses_libm ? 1e-5 : 0);
      Must(board.Write(*range, vendor_results.at(range->start)));
    }
  }
  CHECK(checked.size() == 18);
}

TEST_CASE("the vendor's v4 models give the vendor's outputs", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const std::string folder = *data + "/k210/golden/" + GENERATE("v4-rfb320/", "v4-face-landmark/", "v4-iris/");
  INFO(folder);
  const Bytes file = Must(ReadFile(folder + "model.kmodel"));
  const TensorType input = Must(Program::Load(file)).info().inputs.at(0).type;
  const std::vector<Tensor> outputs =
      RunFile(file, std::vector{Must(Tensor::FromBytes(input, Must(ReadFile(folder + "input_natural.bin"))))});
  REQUIRE_FALSE(outputs.empty());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Bytes expected = Must(ReadFile(StrFormat("%soutput_natural_%d.bin", folder, i)));
    ExpectClose(outputs[i], Must(Tensor::FromBytes(outputs[i].type(), expected)), 1e-5);
  }
}

TEST_CASE("a damaged kmodel gives an error or a result, never a crash") {
  TestGraph g;
  Value* conv = g.Conv(g.In({1, 1, 4, 4}), 2, Same(3));
  Value* moved = g.Add(Pad{{0, 0, 1, 0}, {0, 0, 0, 1}}, {g.Add(Concat{2}, {conv, g.Sum(conv, conv)})});
  Value* pooled =
      g.Add(Pool2D{Pool2D::Kind::kMax, Same(3, 2).window}, {g.Add(Slice::Reversing(moved->shape(), 3), {moved})});
  g.Out(g.Add(Softmax{3}, {g.Add(Reduce{Reduce::Kind::kSum, {1}}, {g.Conv(pooled, 2, Same(1))})}));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Bytes file =
      Must(Compile(std::move(g.graph), {.target = "k210", .target_options = {{"strip", ""}}}, CalibrateOn({inputs})))
          .bytes;

  int refused = 0;
  for (size_t i = 0; i < file.size(); ++i) {
    if (i + 4 < file.size()) REQUIRE_FALSE(Program::Load(ByteView(file).first(i)).ok());
    Bytes damaged = file;
    damaged[i] ^= 1 << RandomInt(0, 7);
    const StatusOr<Program> program = Program::Load(damaged);
    refused += program.ok() && Must(program->CreateSession()).Run(inputs).ok() ? 0 : 1;
  }
  CHECK(refused > 500);
}

}  // namespace kiln::test

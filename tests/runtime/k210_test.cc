// The simulator against vectors that the vendor's code computed.
#include <set>

#include <absl/strings/str_split.h>
#include <zlib.h>

#include "kiln/base/file.h"
#include "runtime/k210/inspect.h"
#include "runtime/k210/prepared_layer.h"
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

// A column of a .tsv file.
std::vector<std::string> Column(const std::string& path, const std::string& title) {
  const std::string text(AsText(Must(ReadFile(path))));
  std::vector<std::string> column;
  size_t index = std::string::npos;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const std::vector<std::string> cells = absl::StrSplit(line, '\t');
    if (index == std::string::npos) {
      index = std::ranges::find(cells, title) - cells.begin();
    } else {
      column.push_back(cells.at(index));
    }
  }
  return column;
}

// The last digits of these depend on the maths library.
bool UsesLibm(const Operation& operation) {
  return std::set<std::string>{"unary", "nnil_unary_method", "softmax", "SOFTMAX", "LOGISTIC"}.contains(operation.name);
}

// Runs a model of the vendor's one layer at a time, and gives the board and the codes that it used. A float result that
// has passed through the maths library has no exact hash, and is checked with the outputs.
std::set<uint32_t> CheckLayers(const Kmodel& model, const std::string& folder, const std::string& input, Board& board) {
  const std::vector<std::string> hashes = Column(folder + "layers.tsv", input + "_crc32");
  REQUIRE(hashes.size() == model.operations.size());
  board.Write(model.inputs.at(0), Must(ReadFile(folder + "input_" + input + ".bin")));
  std::set<uint32_t> codes;
  std::vector<Place> inexact;
  for (size_t i = 0; i < hashes.size(); ++i) {
    const Operation& operation = model.operations[i];
    INFO(model.Describe(i));
    operation.Run(board);
    codes.insert(operation.code);

    Place result = operation.outputs.at(0);
    if (result.map)
      result.type.shape = {result.type.shape[0], result.map->channels, result.map->height, result.map->width};
    const bool inherits = std::ranges::any_of(operation.inputs, [&](const Place& read) {
      return std::ranges::any_of(inexact, [&](const Place& place) { return place.Overlaps(read); });
    });
    std::erase_if(inexact, [&](const Place& place) { return place.Overlaps(result); });
    if (Formatted("%08x", Crc(board.Read(result).bytes())) == hashes[i]) continue;
    REQUIRE((result.type.dtype == DType::kFloat32 && (inherits || UsesLibm(operation))));
    inexact.push_back(result);
  }
  return codes;
}

void CheckOutputs(const Kmodel& model, const Board& board, ByteView expected) {
  ByteReader reader(expected);
  for (const Place& output : model.outputs) {
    ExpectClose(board.Read(output), Must(Tensor::FromBytes(output.type, reader.Take(output.type.byte_size()))), 1e-5);
  }
  CHECK(reader.rest().empty());
}

// Any values that the fields can hold, with a gain that keeps most results off the ends of the table.
KpuLayer RandomLayer() {
  KpuLayer layer;
  KpuConfig& config = layer.config;
  config = {.input = {RandomInt(1, 11), RandomInt(4, 13), RandomInt(4, 70)},
            .output_channels = RandomInt(1, 9),
            .kernel = 2 * RandomInt(0, 1) + 1,
            .depthwise = RandomInt(0, 3) == 0,
            .pool = static_cast<PoolType>(RandomInt(0, 9)),
            .weight_bytes = RandomInt(1, 2),
            .pad_value = RandomInt(0, 255),
            .shift_x = RandomInt(0, 6),
            .arg_w = -RandomInt(0, 2000),
            .shift_w = 3};
  if (config.depthwise) config.output_channels = config.input.channels;
  const int64_t levels = int64_t{1} << (8 * config.weight_bytes);
  const int64_t zero_point = levels / 2 + RandomInt(-50, 50);
  config.arg_x = -(zero_point << config.shift_x) + (RandomInt(0, 1) == 0 ? 0 : RandomInt(-9, 9));
  config.arg_add = -config.arg_w * zero_point * config.kernel * config.kernel >> config.shift_w;
  const int64_t sparsity = RandomInt(0, 1) * RandomInt(0, 40);
  for (int64_t i = 0; i < config.output_channels * config.filter_size(); ++i) {
    layer.weights.push_back(RandomInt(0, sparsity) == 0 ? RandomInt(0, levels - 1) : zero_point);
  }
  for (int64_t o = 0; o < config.output_channels; ++o) {
    layer.batch_norm.push_back({RandomInt(-40, 40), 8 * config.weight_bytes - 1, RandomInt(-999, 999)});
  }
  for (ActivationSegment& segment : layer.activation) {
    segment = {RandomInt(-9000, 9000), RandomInt(0, 1) * RandomInt(-9, 20), RandomInt(0, 9), RandomInt(0, 255)};
  }
  if (RandomInt(0, 3) > 0) std::ranges::sort(layer.activation, {}, &ActivationSegment::start);
  if (RandomInt(0, 2) == 0) {  // A ramp, whose top may or may not meet the flat part after it.
    const ActivationSegment ramp{RandomInt(-5000, 0), RandomInt(1, 20), 9, RandomInt(0, 100)};
    const int64_t rise = RandomInt(1, 150);
    layer.activation.fill(
        {ramp.start + (rise << ramp.shift) / ramp.multiplier, 0, 0, ramp.bias + rise + RandomInt(-2, 2) / 2});
    layer.activation[0] = {.start = -(int64_t{1} << 35), .bias = ramp.bias};
    layer.activation[1] = ramp;
  }
  return layer;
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
  const std::vector<std::string> names = Column(folder + "index.tsv", "file");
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
    CHECK(std::ranges::equal(EncodeWeights(layer), tables.weights));

    const ByteView input = reader.Take(header.input_bytes);
    for (const KpuPath* path : UsableKpuPaths()) {
      INFO(path->name);
      Bytes result(header.output_bytes);
      PreparedLayer(layer, *path).Run(input, result);
      CHECK(std::ranges::equal(result, reader.rest()));
    }
    Bytes ram(kKpuRamBytes);
    StoreMap(config.input, input, std::span(ram).subspan(config.source_line * kLineBytes));
    StoreMap(config.output(), reader.rest(), std::span(ram).subspan(config.destination_line * kLineBytes));
    CHECK(Crc(ram) == header.ram_crc);
  }
}

TEST_CASE("every instruction set simulates the KPU to the same bytes") {
  for (int trial = 0; trial < 400; ++trial) {
    const KpuLayer layer = RandomLayer();
    const Tensor input = Random({DType::kUInt8, {layer.config.input.element_count()}});
    Bytes expected(layer.config.output().element_count());
    const PreparedLayer portable(layer, kPortableKpu);
    REQUIRE_FALSE(portable.may_overflow());
    portable.Run(input.bytes(), expected);
    for (const KpuPath* path : UsableKpuPaths()) {
      INFO(path->name << ", trial " << trial);
      Bytes result(expected.size());
      PreparedLayer(layer, *path).Run(input.bytes(), result);
      REQUIRE((result == expected));
    }
  }
}

TEST_CASE("every v3 layer type and v4 opcode gives the vendor's bytes", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const auto [version, codes] = GENERATE(table<std::string, size_t>({{"v3", 22}, {"v4", 28}}));
  const std::string folder = *data + "/k210/golden/ops/" + version + "/";
  const Bytes file = Must(ReadFile(folder + "model.kmodel"));
  const Kmodel model = Must(DecodeKmodel(file));
  Board board(model.constants, model.main_bytes);
  CHECK(CheckLayers(model, folder, "random", board).size() == codes);
  CheckOutputs(model, board, Must(ReadFile(folder + "outputs_random.bin")));
}

TEST_CASE("the vendor's models match layer by layer, and break no rule of the board's", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const std::string name =
      GENERATE("v3-face-detect", "v3-face-mask", "v3-iris", "v3-yolo20", "v4-face-landmark", "v4-iris", "v4-rfb320");
  const std::string folder = *data + "/k210/golden/" + name + "/";
  INFO(folder);
  const Bytes file = Must(ReadFile(folder + "model.kmodel"));
  const Kmodel model = Must(DecodeKmodel(file));
  CHECK(Must(Inspect(model)).notes.empty());
  for (const std::string input : {"natural", "random"}) {
    Board board(model.constants, model.main_bytes);
    CheckLayers(model, folder, input, board);
    Bytes expected;
    for (size_t i = 0; i < model.outputs.size(); ++i) {
      AppendBytes(expected, Must(ReadFile(Formatted("%soutput_%s_%d.bin", folder, input, i))));
    }
    CheckOutputs(model, board, expected);
  }
}

TEST_CASE("kmodels that nncase wrote give what nncase gave", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const std::string folder = *data + "/k210/golden-ncc/" + GENERATE("float-ops/", "kpu-pad-nnil/", "quant-ops/");
  INFO(folder);
  const Bytes file = Must(ReadFile(folder + "model.kmodel"));
  const TensorType input = Must(Program::Load(file)).info().inputs.at(0).type;
  const Tensor output =
      RunFile(file, std::vector{Must(Tensor::FromBytes(input, Must(ReadFile(folder + "input.bin"))))}).at(0);
  ExpectClose(output, Must(Tensor::FromBytes(output.type(), Must(ReadFile(folder + "output.bin")))), 1e-5);
}

TEST_CASE("the vendor's RFB-320 is estimated at the yardstick's 122 ms", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  const Bytes file = Must(ReadFile(*data + "/k210/golden/v4-rfb320/model.kmodel"));
  const Kmodel model = Must(DecodeKmodel(file));
  double total = 0;
  for (const StepInfo& step : Must(Inspect(model)).steps) total += step.estimated_us.value_or(0);
  CHECK(total / 1000 == Approx(122).margin(0.5));
}

}  // namespace kiln::test

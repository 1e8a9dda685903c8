#include "runtime/k210/operation.h"

#include <algorithm>
#include <memory>

#include "runtime/k210/prepared_layer.h"

namespace kiln::k210 {
namespace {

Place MapPlace(const MapShape& map, int64_t line, int64_t batches) {
  return {Memory::kKpuRam, line * kLineBytes, {DType::kUInt8, {batches, map.channels, map.height, map.width}}, map};
}

// The limits that every vendor compiler keeps, beyond what the register fields can hold.
void CheckLimits(const KpuConfig& config, Decoder& decoder) {
  const MapShape& input = config.input;
  const MapShape output = config.output();
  decoder.Expect(std::min({input.height, input.width, output.height, output.width}) >= 4, "a map is under 4x4");
  decoder.Expect(input.height <= 256 && input.width <= 512, "a map has over 256 rows or 512 columns");
  decoder.Expect(!config.depthwise || config.pool == PoolType::kNone, "it is depthwise and pools");

  // In the weight buffer, a 1x1 filter takes 9 bytes for every 8.
  const int64_t filter_bytes = config.filter_size() * config.weight_bytes;
  const int64_t buffered = config.kernel == 1 ? 9 * CeilDiv(filter_bytes, 8) : filter_bytes;
  decoder.Expect(config.channels_per_load * buffered <= 73728, "one load of weights overflows the KPU's buffer");
}

}  // namespace

void Operation::Run(Board& board) const {
  std::vector<Tensor> operands;
  operands.reserve(inputs.size());
  for (const Place& input : inputs) operands.push_back(board.Read(input));
  Tensor result(outputs[0].type);
  if (result.size() > 0) compute(operands, result);
  for (const Place& output : outputs) board.Write(output, result.bytes());
}

Status CheckPlace(const Place& place, const Decoder::Context& context) {
  KILN_RETURN_IF_ERROR(Validate(place.type));
  if (place.memory > Memory::kKpuRam) return Invalid("there is no memory %d", static_cast<uint32_t>(place.memory));
  const auto index = static_cast<size_t>(place.memory);
  const int64_t capacity = std::array{context.constant_bytes, context.main_bytes, kKpuRamBytes}[index];
  const int64_t bytes = place.map ? place.extent() : place.type.byte_size();
  if (place.start + bytes > capacity) {
    return Invalid("%d bytes at %d run past the end of %s", bytes, place.start,
                   std::array{"the constants", "the main buffer", "KPU RAM"}[index]);
  }
  if (place.map && (place.memory != Memory::kKpuRam || place.start % kLineBytes != 0)) {
    return Invalid("a map does not start on a line of KPU RAM");
  }
  return OkStatus();
}

Tensor Decoder::ReadTensor(TensorType type) {
  status_.Update(Validate(type));
  const ByteView bytes = body_.Take(status_.ok() ? type.byte_size() : 0);
  return Tensor::FromBytes(std::move(type), bytes).value_or(Tensor());
}

bool Decoder::Check(const Place& place) {
  status_.Update(CheckPlace(place, context_));
  if (!status_.ok()) return false;
  if (place.type.dtype == DType::kFloat32) {
    Expect(place.start % 4 == 0, "floats lie at an address that is not a multiple of 4");
    Expect(place.memory != Memory::kKpuRam, "floats lie in KPU RAM, where they misbehave");
  }
  return true;
}

int64_t Decoder::Input(Place place) {
  return Check(place) ? operation_.inputs.emplace_back(std::move(place)).type.element_count() : 0;
}

int64_t Decoder::Output(Place place) {
  if (!Require(place.memory != Memory::kConstants, "it writes to the constants") || !Check(place)) return 0;
  if (place.memory == Memory::kMain) {
    Expect(place.start + place.extent() <= context_.main_bytes, "it writes up to 7 bytes past the main buffer");
  }
  for (const Place& input : operation_.inputs) {
    const bool in_place = operation_.works_in_place && input.start == place.start && input.type == place.type;
    Expect(in_place || !input.Overlaps(place), "its result overlaps an operand");
  }
  return operation_.outputs.emplace_back(std::move(place)).type.element_count();
}

bool Decoder::Require(bool condition, std::string_view fault) {
  if (!condition) status_.Update(Invalid("%s", fault));
  return status_.ok() && body_.ok();
}

void Decoder::Expect(bool condition, std::string_view hazard) {
  if (!condition && std::ranges::count(operation_.hazards, hazard) == 0) operation_.hazards.emplace_back(hazard);
}

void Decoder::Cost(CpuWork work, int64_t count) {
  operation_.cpu_microseconds += CpuMicroseconds(work, count);
  if (work == CpuWork::kMultiplyAdd) operation_.macs = count;
}

Compute Decoder::UseKpu(const KpuRegisters& registers, const KpuTables& tables, int64_t batches) {
  const StatusOr<KpuConfig> config = ReadRegisters(registers, context_.weight_bytes);
  StatusOr<KpuLayer> layer = config.ok() ? DecodeLayer(*config, tables) : config.status();
  status_.Update(layer.status());
  if (!status_.ok()) return nullptr;

  const Status fields = DecodeRegisters(registers, context_.weight_bytes).status();
  Expect(fields.ok(), Message(fields));
  CheckLimits(*config, *this);
  const auto offset = [&](ByteView table) { return table.data() - context_.file.data(); };
  Expect(offset(tables.activation) % 256 == 0, "its activation table is not at a multiple of 256");
  Expect(offset(tables.weights) % 128 == 0, "its weights are not at a multiple of 128");
  Expect(offset(tables.batch_norm) % 128 == 0, "its batch-norm table is not at a multiple of 128");

  Input(MapPlace(config->input, config->source_line, batches));
  Place destination = MapPlace(config->output(), config->destination_line, batches);
  destination.clobbers_padding = true;
  if (!Require(Output(destination) > 0, "its result is empty")) return nullptr;
  operation_.kpu_microseconds = KpuMicroseconds(*config) * static_cast<double>(batches);
  operation_.macs =
      batches * config->output_channels * config->filter_size() * config->input.height * config->input.width;

  auto prepared = std::make_shared<const PreparedLayer>(*layer, *context_.path);
  Expect(!prepared->may_overflow(), "some input can take a sum past the KPU's 36 bits");
  operation_.kpu_layer = std::make_shared<const KpuLayer>(*std::move(layer));
  return [prepared = std::move(prepared), batches](std::span<const Tensor> inputs, Tensor& result) {
    const int64_t in = inputs[0].size() / batches;
    const int64_t out = result.size() / batches;
    for (int64_t image = 0; image < batches; ++image) {
      prepared->Run(inputs[0].bytes().subspan(image * in, in), result.mutable_bytes().subspan(image * out, out));
    }
  };
}

StatusOr<Operation> Decoder::Finish(Compute compute) && {
  if (!body_.ok()) return Invalid("its body is too short");
  KILN_RETURN_IF_ERROR(status_);
  operation_.compute = std::move(compute);
  return std::move(operation_);
}

}  // namespace kiln::k210

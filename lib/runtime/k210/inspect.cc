#include "runtime/k210/inspect.h"

#include <algorithm>
#include <random>

#include "kiln/base/text.h"
#include "runtime/k210/firmware.h"
#include "runtime/k210/kmodel_v3.h"
#include "runtime/k210/kmodel_v4.h"
#include "runtime/k210/trailer.h"

namespace kiln::k210 {
namespace {

// ---- Reads of uninitialised memory

std::span<uint8_t> ClobberedBytes(const Place& place, Board& board) {
  return board.bytes(place.memory).subspan(place.start, place.clobbers_padding ? place.extent() : 0);
}

// Replays the writes in shadow memory, where 1 marks an initialised byte. Gives the first reader of any other byte.
std::optional<std::string> FirstReaderOfUnwrittenBytes(const Kmodel& model) {
  Board marks(model.constants, model.main_bytes);
  const auto mark = [&](const Place& place) {
    std::ranges::fill(ClobberedBytes(place, marks), 0);
    marks.Write(place, Bytes(place.type.byte_size(), 1));
  };
  const auto is_unwritten = [&](const Place& place) {
    return place.memory != Memory::kConstants && AsText(marks.Read(place).bytes()).find('\0') != std::string::npos;
  };
  std::ranges::for_each(model.inputs, mark);
  for (size_t i = 0; i < model.operations.size(); ++i) {
    if (std::ranges::any_of(model.operations[i].inputs, is_unwritten)) return model.Describe(i);
    std::ranges::for_each(model.operations[i].outputs, mark);
  }
  return std::ranges::any_of(model.outputs, is_unwritten) ? std::optional<std::string>("the caller") : std::nullopt;
}

// Knuth's MMIX generator. KPU RAM is filled several times for each file, so speed counts for more than quality.
using Noise = std::linear_congruential_engine<uint64_t, 6364136223846793005, 1442695040888963407, 0>;

void FillWithNoise(std::span<uint8_t> bytes, Noise& random) {
  size_t i = 0;
  for (; i + sizeof(uint64_t) <= bytes.size(); i += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[i], &word, sizeof(word));
  }
  for (; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(random() >> 56);
}

// Runs the model on a fixed input, with either zeros or noise in every byte that a board leaves undefined.
std::vector<Tensor> TrialRun(const Kmodel& model, std::span<const TensorInfo> inputs, bool noisy) {
  Noise random;  // NOLINT(bugprone-random-generator-seed): a verdict must repeat.
  std::vector<Tensor> samples;
  std::vector<ByteView> views;
  for (const TensorInfo& input : inputs) {
    Tensor& sample = samples.emplace_back(input.type);
    FillWithNoise(sample.mutable_bytes(), random);
    if (sample.dtype() == DType::kFloat32) {
      for (float& x : sample.mutable_values<float>()) x = static_cast<float>(std::bit_cast<int32_t>(x)) * 0x1p-31F;
    }
    views.push_back(sample.bytes());
  }

  Board board(model.constants, model.main_bytes);
  if (noisy) {
    for (const Memory memory : {Memory::kMain, Memory::kKpuRam}) FillWithNoise(board.bytes(memory), random);
  }
  Feed(model, views, board);
  for (const Operation& operation : model.operations) {
    operation.Run(board);
    for (const Place& place : operation.outputs) {
      if (!noisy || !place.clobbers_padding) continue;
      const Tensor result = board.Read(place);
      FillWithNoise(ClobberedBytes(place, board), random);
      board.Write(place, result.bytes());
    }
  }
  std::vector<Tensor> outputs;
  for (const Place& output : model.outputs) outputs.push_back(board.Read(output));
  return outputs;
}

// Reading don't-care bytes is normal, since a zero weight or a crop drops them again. It is a hazard only if they
// change the outputs.
std::optional<std::string> FindUnwrittenBytes(const Kmodel& model, std::span<const TensorInfo> inputs) {
  if (!std::ranges::all_of(model.operations, [](const Operation& operation) { return !!operation.compute; })) {
    return std::nullopt;
  }
  const std::optional<std::string> reader = FirstReaderOfUnwrittenBytes(model);
  if (!reader || TrialRun(model, inputs, false) == TrialRun(model, inputs, true)) return std::nullopt;
  return Formatted("the outputs depend on bytes that nothing wrote; the first to read any is %s", *reader);
}

// ---- Description

int64_t KpuRamInUse(const Kmodel& model) {
  int64_t low = kKpuRamBytes, high = 0;
  for (const Operation& operation : model.operations) {
    for (const std::vector<Place>* places : {&operation.inputs, &operation.outputs}) {
      for (const Place& place : *places) {
        if (place.memory != Memory::kKpuRam) continue;
        low = std::min(low, place.start);
        high = std::max(high, place.start + place.extent());
      }
    }
  }
  return std::max<int64_t>(high - low, 0);
}

StepInfo DescribeOperation(const Operation& operation, std::string name) {
  const bool on_kpu = operation.kpu_layer != nullptr;
  StepInfo step{.name = std::move(name),
                .op = operation.name,
                .device = on_kpu ? "kpu" : "cpu",
                .macs = operation.macs,
                .estimated_us = operation.kpu_microseconds + operation.cpu_microseconds,
                .file_bytes = operation.file_bytes};
  // A v3 concat can have thousands of ranges.
  for (const Place& input : std::span(operation.inputs).first(std::min<size_t>(operation.inputs.size(), 8))) {
    if (input.memory != Memory::kConstants) step.input_shapes.push_back(input.type.shape);
  }
  if (!operation.outputs.empty()) step.output_shapes = {operation.outputs[0].type.shape};
  if (on_kpu && operation.cpu_microseconds > 0) step.notes = {"the time includes copying the result out of KPU RAM"};
  return step;
}

// The file records no names and no output shapes.
NetInfo DescribeBareModel(const Kmodel& model) {
  NetInfo info{.target = "k210",
               .format = std::string(model.version == 3 ? v3::kFormatName : v4::kFormatName),
               .memory = {{"main", model.main_bytes}, {"kpu", KpuRamInUse(model)}}};
  for (const Place& input : model.inputs) {
    info.inputs.push_back({Formatted("input_%d", info.inputs.size()), input.type,
                           input.type.rank() == 4 ? Layout::kNchw : Layout::kNone});
  }
  for (const Place& output : model.outputs) {
    info.outputs.push_back({Formatted("output_%d", info.outputs.size()), output.type});
  }
  for (const Operation& operation : model.operations) {
    info.steps.push_back(
        DescribeOperation(operation, Formatted("%s_%d", model.version == 3 ? "layer" : "node", info.steps.size())));
    if (operation.kpu_layer) info.bits = static_cast<int>(8 * model.weight_bytes);
  }
  return info;
}

Status CheckDescribes(const NetInfo& stated, const Kmodel& model) {
  int64_t input_bytes = 0;
  for (const TensorInfo& input : stated.inputs) input_bytes += input.type.byte_size();
  const auto same_size = [](const TensorInfo& a, const Place& b) { return a.type.byte_size() == b.type.byte_size(); };
  if (model.inputs.size() != 1 || input_bytes != model.inputs[0].type.byte_size() ||
      !std::ranges::equal(stated.outputs, model.outputs, same_size)) {
    return Invalid("this kmodel is damaged: its inputs or outputs are not those that its description gives");
  }
  return OkStatus();
}

}  // namespace

std::vector<std::string> FindHazards(const Kmodel& model, std::span<const TensorInfo> inputs) {
  std::vector<std::string> hazards;
  for (size_t i = 0; i < model.operations.size(); ++i) {
    for (const std::string& hazard : model.operations[i].hazards) hazards.push_back(model.Describe(i) + ": " + hazard);
  }
  if (std::optional<std::string> unwritten = FindUnwrittenBytes(model, inputs))
    hazards.push_back(*std::move(unwritten));
  return hazards;
}

StatusOr<NetInfo> Inspect(const Kmodel& model) {
  KILN_ASSIGN_OR_RETURN(const std::optional<NetInfo> stated, ReadTrailer(model.rest));
  if (stated) KILN_RETURN_IF_ERROR(CheckDescribes(*stated, model));
  NetInfo info = stated ? *stated : DescribeBareModel(model);
  const std::vector<std::string> hazards = FindHazards(model, info.inputs);
  if (stated && !hazards.empty()) return Invalid("this kmodel would fail on a board: %s", Join(hazards, "; "));
  for (const std::string& hazard : hazards) info.warnings.push_back("may fail on a board: " + hazard);

  info.firmware = SuitableFirmware(model, info);
  return info;
}

std::vector<std::string> SuitableFirmware(const Kmodel& model, const NetInfo& info) {
  std::vector<std::string> names;
  for (const Firmware& firmware : AllFirmware()) {
    if (!firmware.Objection(model, info) && model.ram_bytes() <= firmware.budget) names.emplace_back(firmware.name);
  }
  return names;
}

void Feed(const Kmodel& model, std::span<const ByteView> inputs, Board& board) {
  if (inputs.size() == model.inputs.size()) {
    for (size_t i = 0; i < inputs.size(); ++i) board.Write(model.inputs[i], inputs[i]);
    return;
  }
  Bytes packed;
  for (const ByteView input : inputs) AppendBytes(packed, input);
  board.Write(model.inputs[0], packed);
}

}  // namespace kiln::k210

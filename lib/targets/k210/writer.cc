#include "targets/k210/writer.h"

#include <set>

#include "kiln/base/diagnostic.h"
#include "kiln/base/text.h"
#include "runtime/k210/inspect.h"
#include "runtime/k210/kmodel_v3.h"
#include "runtime/k210/trailer.h"

namespace kiln::k210 {
namespace {

// The estimates come from the file's bytes, as they do for anybody's kmodel.
void Estimate(const Kmodel& model, std::span<const size_t> owners, std::vector<StepInfo>& steps) {
  std::vector<double> times(steps.size() + 1);
  for (size_t i = 0; i < owners.size(); ++i) {
    const Operation& operation = model.operations[i];
    times[owners[i]] += operation.kpu_microseconds;
    times[owners[i] + (operation.kpu_layer ? 1 : 0)] += operation.cpu_microseconds;  // A download is the next step.
  }
  for (size_t i = 0; i < steps.size(); ++i) steps[i].estimated_us = times[i];
}

// A constant counts for the first step that reads it.
void CountFileBytes(const Kmodel& model, std::span<const size_t> owners, std::vector<StepInfo>& steps) {
  std::vector<int64_t> bytes(steps.size());
  std::set<int64_t> constants;
  for (size_t i = 0; i < owners.size(); ++i) {
    bytes[owners[i]] += model.operations[i].file_bytes;
    for (const Place& input : model.operations[i].inputs) {
      if (input.memory == Memory::kConstants && constants.insert(input.start).second)
        bytes[owners[i]] += input.extent();
    }
  }
  for (size_t i = 0; i < steps.size(); ++i) steps[i].file_bytes = bytes[i];
}

std::string DescribeLargest(const NetInfo& info) {
  const auto layers = FileBytesByLayer(info);
  const TensorInfo& output = std::ranges::max(info.outputs, {}, [](const auto& one) { return one.type.byte_size(); });
  if (layers.empty() || output.type.byte_size() > layers[0].second) return DescribeOutputSize(output.name, output.type);
  return Formatted("%d for layer %s", layers[0].second, Quoted(layers[0].first));
}

// Reads the file back as the simulator will, so that nothing is written that the firmware or a board would fail on.
StatusOr<Bytes> Finish(Written written, NetInfo& info, const Profile& profile, bool strip) {
  KILN_ASSIGN_OR_RETURN(Kmodel model, DecodeKmodel(written.file));
  for (const Firmware& reader : profile.readers) {
    const std::optional<std::string> fault = reader.V3Fault(model, info);
    if (fault && profile.allows_v4) return Unsupported("firmware %s %s", reader.name, *fault);
  }
  if (const std::optional<std::string> objection = profile.firmware->Objection(model, info)) {
    return Unsupported("firmware %s %s; choose another --firmware", profile.firmware->name, *objection);
  }
  if (const std::vector<std::string> hazards = FindHazards(model, info.inputs); !hazards.empty()) {
    return InternalError("the kmodel would fail on a board: %s", Join(hazards, "; "));
  }
  info.format = model.version == 3 ? v3::kFormatName : v4::kFormatName;
  info.memory[kMainSpace].bytes = model.main_bytes;
  Estimate(model, written.steps, info.steps);
  CountFileBytes(model, written.steps, info.steps);
  if (model.heap_bytes() > 0) {
    info.notes.push_back(Formatted("the runtime also allocates %d bytes on each run, to copy a dense layer's weights",
                                   model.heap_bytes()));
  }

  KILN_ASSIGN_OR_RETURN(const Bytes trailer, strip ? Bytes() : WriteTrailer(info));
  model.file_bytes += std::ssize(trailer);
  if (model.ram_bytes() > profile.budget) {
    const bool fits_stripped = model.ram_bytes() - std::ssize(trailer) <= profile.budget;
    return profile.OverBudget(
        Formatted("a file of %d and working memory of %d (%s)", model.file_bytes, model.ram_bytes() - model.file_bytes,
                  fits_stripped ? "it would fit with --strip" : "the largest part is " + DescribeLargest(info)),
        model.ram_bytes());
  }
  info.firmware = SuitableFirmware(model, info);
  AppendBytes(written.file, trailer);
  return std::move(written.file);
}

// A writer may add steps and memory, so it works on a copy that is kept only if it succeeds.
StatusOr<Bytes> TryV3(Plan& plan, const Profile& profile, bool strip) {
  Plan trial = plan;
  if (profile.allows_v4)
    trial.info.notes.emplace_back("written as kmodel v3, whose output DMA is the faster way out of KPU RAM");
  KILN_ASSIGN_OR_RETURN(Written written, WriteV3(trial, profile));
  KILN_ASSIGN_OR_RETURN(Bytes file, Finish(std::move(written), trial.info, profile, strip));
  plan = std::move(trial);
  return file;
}

}  // namespace

StatusOr<Bytes> WriteKmodel(Plan& plan, const TargetSettings& settings) {
  KILN_ASSIGN_OR_RETURN(const Profile profile, Profile::Of(settings));
  const bool strip = Options::Of(settings).strip;
  if (plan.inputs.size() > 1) {
    StageInputs(plan);
    plan.info.notes.emplace_back("firmware feeds one buffer: give it the inputs end to end, in order, with no gaps");
  }
  Status v3_error;
  if (profile.allows_v3) {
    StatusOr<Bytes> v3 = TryV3(plan, profile, strip);
    const bool too_large = absl::IsResourceExhausted(v3.status());
    if (!absl::IsUnimplemented(v3.status()) && !(too_large && profile.allows_v4)) return v3;
    if (!profile.allows_v4) return Unsupported("%s; %s", Message(v3.status()), profile.way_to_v4);
    v3_error = v3.status();
    plan.info.notes.push_back("written as kmodel v4, because " +
                              (too_large ? "v3 would not fit the budget" : Message(v3.status())));
  }
  KILN_ASSIGN_OR_RETURN(Written written, WriteV4(plan));
  StatusOr<Bytes> v4 = Finish(std::move(written), plan.info, profile, strip);
  if (absl::IsResourceExhausted(v4.status()) && BytesNeeded(v3_error) < BytesNeeded(v4.status())) return v3_error;
  return v4;
}

StatusOr<Written> AppendBodies(Bytes file, std::span<const Body> bodies,
                               const std::function<Status(const Body&, Bytes&)>& append_kpu) {
  const size_t table_at = file.size();
  file.resize(table_at + bodies.size() * sizeof(TableEntry));
  std::vector<size_t> steps;
  std::vector<TableEntry> table;
  for (const Body& body : bodies) {
    const int64_t start = std::ssize(file);
    AppendBytes(file, body.bytes);
    if (body.kpu) KILN_RETURN_IF_ERROR(append_kpu(body, file));
    PadTo(file, kBodyAlignment);
    table.push_back({body.code, Word(std::ssize(file) - start)});
    steps.push_back(body.step);
  }
  std::ranges::copy(AsBytes(table), file.begin() + static_cast<int64_t>(table_at));
  return Written{std::move(file), std::move(steps)};
}

bool IsPartOfKpuLayer(const Plan& plan, size_t step) {
  if (step == 0 || step >= plan.steps.size()) return false;
  const Step& before = plan.steps[step - 1];
  const auto* download = WorkOf<DownloadWork>(plan.steps[step]);
  const auto* layer = WorkOf<KpuWork>(before);
  return download != nullptr && layer != nullptr && layer->config.output() == download->map &&
         before.outputs[0].offset == plan.steps[step].inputs[0].offset;
}

Body KpuBody(const Plan& plan, size_t step, const KpuWork& work, uint32_t code) {
  KpuStep layer{work.config, {work.batch_norm, work.activation, work.weights}};
  layer.config.source_line = plan.steps[step].inputs[0].offset / kLineBytes;
  layer.config.destination_line = plan.steps[step].outputs[0].offset / kLineBytes;
  Body body{.step = step, .code = code, .kpu = layer};
  if (IsPartOfKpuLayer(plan, step + 1)) body.copy = plan.steps[step + 1].outputs[0];
  return body;
}

std::vector<Upload> SplitUpload(const Step& step, const UploadWork& work) {
  const auto& [source, map] = work;
  if (source.lines_per_channel() == map.lines_per_channel()) return {{step.inputs[0], step.outputs[0], source}};
  // Rows that are shorter than the map's by whole lines go one at a time.
  const int64_t rows = source.lines_per_row() == map.lines_per_row() ? source.height : 1;
  std::vector<Upload> uploads;
  for (int64_t c = 0; c < source.channels; c += map.channels_per_line()) {
    for (int64_t y = 0; y < source.height; y += rows) {
      const MapShape shape{std::min(map.channels_per_line(), source.channels - c), rows, source.width};
      uploads.push_back({Part(step.inputs[0], (c * source.height + y) * source.width, shape.element_count()),
                         Part(step.outputs[0], map.RowOffset(c, y), shape.ram_bytes()), shape});
    }
  }
  return uploads;
}

std::vector<Buffer> TakenRanges(const Buffer& input, const TakeWork& work) {
  const auto& [split, indices] = work;
  std::vector<Buffer> ranges;
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (const int64_t index : indices) {
      const Buffer next = Part(input, (outer * split.size + index) * split.inner, split.inner);
      if (!ranges.empty() && ranges.back().offset + ranges.back().bytes == next.offset) {
        ranges.back().bytes += next.bytes;
      } else {
        ranges.push_back(next);
      }
    }
  }
  return ranges;
}

Buffer AddMainMemory(Plan& plan, int64_t bytes) {
  int64_t& size = plan.info.memory[kMainSpace].bytes;
  const Buffer added{kMainSpace, RoundUp(size, kBodyAlignment), bytes};
  size = added.offset + bytes;
  return added;
}

}  // namespace kiln::k210

#include "summary.h"

#include <algorithm>
#include <map>

#include <absl/strings/str_join.h>

#include "commands.h"
#include "console.h"
#include "kiln/base/text.h"
#include "kiln/driver/report.h"
#include "kiln/pipeline/info.h"

namespace kiln::cli {
namespace {

std::string ListShapes(const std::vector<Shape>& shapes) {
  std::vector<std::string> texts(shapes.size());
  std::ranges::transform(shapes, texts.begin(), [](const Shape& shape) { return ToString(shape); });
  return Join(texts, ", ");
}

std::string FormatTime(double microseconds) { return Formatted("%.3f ms", microseconds / 1000); }

// Copies between memories are counted apart from the device that they serve.
std::string DescribeTime(const std::vector<StepInfo>& steps) {
  std::map<std::string, double> shares;
  double total = 0;
  for (const StepInfo& step : steps) {
    shares[step.op == "copy" ? "copies" : Printable(step.device)] += step.estimated_us.value_or(0);
    total += step.estimated_us.value_or(0);
  }
  std::vector<std::string> parts;
  for (const auto& [name, time] : shares) parts.push_back(Formatted("%s %s", name, FormatTime(time)));
  return Formatted("%s (%s)", FormatTime(total), Join(parts, ", "));
}

bool HasEstimates(const std::vector<StepInfo>& steps) {
  return std::ranges::any_of(steps, [](const StepInfo& step) { return step.estimated_us.has_value(); });
}

// Which steps from a picture to this input are in the file, and which are left to the caller.
void AddPreprocessing(const TensorInfo& input, const PipelineInfo& pipeline, std::vector<Row>& rows) {
  if (!pipeline.steps.empty()) return;  // AddPipeline prints those.
  const auto& [mean, deviation, bgr] = input.normalization;
  std::vector<std::string> inside;
  if (bgr) inside.emplace_back("RGB to BGR");
  if (!mean.empty()) {
    inside.push_back(Formatted("(pixel - %s) / %s", absl::StrJoin(mean, ","), absl::StrJoin(deviation, ",")));
  }
  if (!inside.empty()) rows.push_back({"", "compiled in", Join(inside, ", then ")});
  if (input.layout == Layout::kNone || (inside.empty() && input.fit == Fit{})) return;
  rows.push_back({"", "left to the caller",
                  Formatted("fit the picture to %d wide by %d high (%s), as %s", input.width(), input.height(),
                            ToString(input.fit),
                            input.channels() == 1           ? "grey"
                            : input.layout == Layout::kNchw ? "planes of R, G and B"
                                                            : "RGB pixels")});
}

std::string DescribeTensor(const TensorInfo& tensor) {
  std::string text = ToString(tensor.type);
  for (const std::string_view word : {Name(tensor.layout), std::string_view(tensor.pixel_coding)}) {
    if (!word.empty()) text += " " + Printable(word);
  }
  if (const std::optional<Quantization>& encoding = tensor.type.quantization; encoding && encoding->per_axis())
    text += ", whose scales --json lists";
  if (!tensor.count.empty())
    text += Formatted(", with axis %d counted by %s", tensor.counted_axis, Printable(tensor.count));
  if (tensor.default_value)
    text += ", by default " + absl::StrJoin(CastTo(*tensor.default_value, DType::kFloat32).values<float>(), ",");
  return text;
}

void AddPipeline(const PipelineInfo& pipeline, std::vector<Row>& rows) {
  for (const auto& [op, where, detail] : pipeline.steps) {
    using enum PipelineInfo::Site;
    const char* site = where == kCaller ? "the caller's job" : where == kFolded ? "folded in" : "compiled in";
    rows.push_back(
        {"pipeline", Printable(op), Formatted("%s%s%s", site, detail.empty() ? "" : ": ", Printable(detail))});
  }
  if (!pipeline.detector) return;
  const PipelineInfo::Detector& detector = *pipeline.detector;
  rows.push_back({"detector", Formatted("%d class%s", detector.classes, detector.classes == 1 ? "" : "es"),
                  Formatted("scores from %g, overlap up to %g, room for %d", detector.score_threshold,
                            detector.iou_threshold, detector.capacity)});
  for (size_t i = 0; i < detector.heads.size(); ++i) {
    const PipelineInfo::Head& head = detector.heads[i];
    const std::string scores = head.bits == 32 ? "float"
                                               : Formatted("%d bits, scale %g zero %d, threshold %d", head.bits,
                                                           head.scale, head.zero_point, head.threshold);
    rows.push_back({"", Formatted("head %d", i), Formatted("%d cells, %s", head.cells, scores)});
  }
}

void PrintSteps(const std::vector<StepInfo>& steps) {
  std::vector<Row> rows = {{"step", "device", "op", "in", "out", "MACs", "name"}};
  const bool has_kernels = std::ranges::any_of(steps, [](const StepInfo& step) { return !step.kernel.empty(); });
  const auto add_details = [&, has_times = HasEstimates(steps)](std::string kernel, std::string time,
                                                                std::string bytes) {
    Row& row = rows.back();
    if (has_kernels) row.insert(row.end() - 1, std::move(kernel));
    if (has_times) row.insert(row.end() - 1, std::move(time));
    if (!steps.empty() && steps[0].file_bytes) row.insert(row.end() - 1, std::move(bytes));
  };
  add_details("kernel", "estimate", "file");
  std::vector<std::string> notes;  // In order of first appearance.
  std::map<std::string, std::vector<std::string>> steps_by_note;
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepInfo& step = steps[i];
    rows.push_back({std::to_string(i), Printable(step.device), Printable(step.op), ListShapes(step.input_shapes),
                    ListShapes(step.output_shapes), step.macs > 0 ? std::to_string(step.macs) : "",
                    ShortName(step.name)});
    add_details(Printable(step.kernel), step.estimated_us ? FormatTime(*step.estimated_us) : "",
                std::to_string(step.file_bytes.value_or(0)));
    for (const std::string& note : step.notes) {
      if (!steps_by_note.contains(note)) notes.push_back(note);
      steps_by_note[note].push_back(std::to_string(i));
    }
  }
  PrintTable(rows);
  if (!steps_by_note.empty()) absl::PrintF("\n");
  for (const std::string& note : notes) {
    const std::vector<std::string>& numbers = steps_by_note[note];
    absl::PrintF("step%s %s: %s\n", numbers.size() > 1 ? "s" : "", Join(numbers, ", "), Printable(note));
  }
}

// A layer of the model can become many steps.
void PrintFileShares(const NetInfo& info) {
  const auto layers = FileBytesByLayer(info);
  if (layers.empty() || layers.size() == info.steps.size()) return;
  std::vector<Row> rows = {{""}, {"file", "steps", "layer of the model"}};
  for (const auto& [name, bytes] : layers)
    rows.push_back(
        {FormatBytes(bytes), std::to_string(std::ranges::count(info.steps, name, &StepInfo::name)), ShortName(name)});
  PrintTable(rows);
}

void PrintLoss(const QuantizationLoss& lost, const NetInfo& info) {
  const std::string coverage =
      lost.pixel_coverage ? Formatted(", which span %.0f%% of the pixels' range", 100 * *lost.pixel_coverage) : "";
  absl::PrintF("\nquantised with %d samples%s. Against the float network, on %d %s%s:\n", lost.calibration_samples,
               coverage, lost.samples, lost.held_out ? "more" : "of those", IsSimulated(info) ? " (simulated)" : "");
  std::vector<Row> rows;
  for (const auto& [name, cosine, error, loss, agreement] : lost.outputs) {
    const std::string top = agreement ? Formatted("agreement %.1f%%, ", 100 * *agreement) : "";
    rows.push_back(
        {"output", Printable(name), Formatted("loss %.4f, %scosine %.4f, error %.4f", loss, top, cosine, error)});
  }
  if (const auto& boxes = lost.boxes) {
    rows.push_back({"boxes", Formatted("%d confident", boxes->expected),
                    Formatted("%d lost, %d invented", boxes->lost, boxes->invented)});
  }
  for (const std::string& name : lost.float_layers) rows.push_back({"in float", Printable(name)});
  PrintTable(rows);
  if (lost.held_out_loss)
    absl::PrintF("a trial calibration had a loss of %.3g on held-out samples\n", *lost.held_out_loss);
  if (lost.float_layers.empty()) return;
  int64_t macs = 0;
  for (const StepInfo& step : info.steps) macs += step.macs;
  absl::PrintF("the float layers have %d of the %d multiply-accumulates\n", FloatMacs(lost, info), macs);
}

}  // namespace

void PrintNetInfo(const NetInfo& info) {
  PrintSteps(info.steps);
  PrintFileShares(info);
  const PipelineInfo pipeline = PipelineInfo::Of(info).value_or(PipelineInfo());
  const std::string kind = info.stage == Name(Stage::kGenerated) ? info.format : info.stage + " graph";
  std::vector<Row> rows = {
      {""},
      {"target", info.target.empty() ? "any" : Printable(info.target),
       Formatted("%s, %d-bit weights, %d-bit activations", Printable(kind), info.bits, info.activation_bits)}};
  for (const TensorInfo& input : info.inputs) {
    rows.push_back({"input", Printable(input.name), DescribeTensor(input)});
    AddPreprocessing(input, pipeline, rows);
  }
  if (info.accelerator_input) rows.push_back({"accelerator", "first takes", ToString(*info.accelerator_input)});
  for (const TensorInfo& output : info.outputs) {
    rows.push_back({output.kept ? "kept" : "output", Printable(output.name), DescribeTensor(output)});
  }
  for (const Dimension& dimension : info.dimensions) {
    const std::string sizes = dimension.sizes.empty() ? "any size" : absl::StrJoin(dimension.sizes, ", ");
    rows.push_back({"dimension", Printable(dimension.name), Formatted("%s; shown here at %d", sizes, dimension.size)});
  }
  for (const StateInfo& state : info.state) rows.push_back({"state", Printable(state.name), ToString(state.type)});
  if (info.passes_state)
    rows.push_back(
        {"", "the caller's job", "the file takes the state after its inputs, and gives it after its outputs"});
  AddPipeline(pipeline, rows);
  for (const MemoryUse& memory : info.memory) {
    const std::string bound =
        memory.lower_bound ? Formatted(" (lower bound %s)", FormatBytes(*memory.lower_bound)) : "";
    rows.push_back({"memory", Printable(memory.space), FormatBytes(memory.bytes) + bound});
  }
  if (const std::optional<Footprint>& needs = info.footprint) {
    rows.push_back({"flash", Printable(needs->cpu),
                    Formatted("%s: %s of weights, and an estimated %s of code", FormatBytes(needs->flash()),
                              FormatBytes(needs->weights), FormatBytes(needs->code))});
    rows.push_back({"ram", "arena", FormatBytes(needs->arena)});
    rows.push_back({"ram", "stack", "at most " + FormatBytes(needs->stack)});
  }
  if (HasEstimates(info.steps)) rows.push_back({"time", "estimated", DescribeTime(info.steps)});
  if (info.format == "kmodel-v3")
    rows.push_back({"time", "assumes", "output DMA, which MaixPy uses only if a script passes dma=1"});
  if (!info.firmware.empty()) rows.push_back({"firmware", "runs on and fits", Printable(Join(info.firmware, ", "))});
  for (const Tag& tag : info.tags) rows.push_back({"tag", Printable(tag.name), Printable(tag.consequence)});
  PrintTable(rows);
  if (!info.notes.empty() || !info.warnings.empty()) absl::PrintF("\n");
  for (const std::string& note : info.notes) absl::PrintF("%s\n", Printable(note));
  for (const std::string& warning : info.warnings) absl::PrintF("warning: %s\n", Printable(warning));
  if (info.quantization) PrintLoss(*info.quantization, info);
}

}  // namespace kiln::cli

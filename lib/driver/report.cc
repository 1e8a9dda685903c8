#include "kiln/driver/report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <absl/strings/str_replace.h>

#include "driver/dataflow.h"
#include "driver/internal.h"
#include "driver/report_json.h"
#include "driver/stage_file.h"
#include "kiln/base/text.h"

namespace kiln {

// The files of driver/report, which the build embeds.
std::map<std::string_view, std::string_view> ReportFiles();

namespace {

// Sound 8-bit networks have a cosine above the first, and layers above the second.
constexpr double kPoorCosine = 0.95;
constexpr double kPoorDecibels = 15;

Dataflow DataflowOf(const Artifact& artifact) {
  if (artifact.plan) return TraceDataflow(*artifact.plan);
  const StatusOr<Checkpoint> checkpoint = ReadStageFile(artifact.bytes);
  return checkpoint.ok() ? TraceDataflow(checkpoint->graph) : Dataflow{};
}

void AddSources(const std::vector<Dataflow::Sources>& sources, Json& readers) {
  for (size_t i = 0; i < std::min(sources.size(), readers.size()); ++i) {
    readers[i]["from_inputs"] = sources[i].inputs;
    readers[i]["from_steps"] = sources[i].steps;
  }
}

// In order of preference. A parsed graph has none.
std::vector<std::string_view> DevicesOf(const NetInfo& info) {
  std::vector<std::string_view> names;
  const StatusOr<const Target*> target = FindTarget(info.target);
  if (!target.ok() || info.stage == Name(Stage::kParsed)) return names;
  if (const StatusOr<Machine> machine = Machine::For(**target); machine.ok()) {
    for (const Device& device : machine->devices()) names.push_back(device.name);
  }
  return names;
}

Json Report(const Artifact& artifact, std::span<const double> step_us) {
  const NetInfo& info = artifact.info;
  Json json = info;
  json["file_bytes"] = artifact.bytes.size();
  json["devices"] = DevicesOf(info);
  for (size_t i = 0; i < std::min(step_us.size(), info.steps.size()); ++i) json["steps"][i]["measured_us"] = step_us[i];

  const Dataflow flow = DataflowOf(artifact);
  AddSources(flow.steps, json["steps"]);
  AddSources(flow.outputs, json["outputs"]);
  Json& buffers = json["buffers"] = Json::array();
  for (const auto& [buffer, first_step, last_step, kind] : flow.blocks) {
    buffers.push_back({{"space", info.memory[buffer.space].space},
                       {"offset", buffer.offset},
                       {"bytes", buffer.bytes},
                       {"first_step", first_step},
                       {"last_step", last_step},
                       {"kind", kind}});
  }
  if (artifact.quantization) {
    json["quantization"] = *artifact.quantization;
    json["quantization"]["float_macs"] = FloatMacs(*artifact.quantization, info);
  }
  return json;
}

// Nothing but a "<" can end a script element or open a comment in one.
std::string ForScript(const Json& json) { return absl::StrReplaceAll(Dump(json), {{"<", "\\u003c"}}); }

}  // namespace

void to_json(Json& json, const QuantizationReport& report) {
  json = {{"samples", report.samples},
          {"ranges", Name(report.ranges)},
          {"outputs", Json::array()},
          {"layers", Json::array()},
          {"float_layers", report.float_layers}};
  for (const auto& [name, cosine, error] : report.outputs)
    json["outputs"].push_back({{"name", name}, {"cosine", cosine}, {"error", error}});
  for (const auto& [name, op, snr_db] : report.layers)
    json["layers"].push_back({{"name", name}, {"op", op}, {"snr_db", snr_db}});
}

void from_json(const Json& json, QuantizationReport& report) {
  using enum RangeMethod;
  report = {json.at("samples"), ParseEnum({kAuto, kMinMax, kPercentile, kKl, kMse}, json.at("ranges"))};
  const auto number = [](const Json& value) { return value.is_null() ? NAN : value.get<double>(); };
  for (const Json& output : json.at("outputs"))
    report.outputs.push_back({output.at("name"), number(output.at("cosine")), number(output.at("error"))});
  for (const Json& layer : json.at("layers"))
    report.layers.push_back({layer.at("name"), layer.at("op"), number(layer.at("snr_db"))});
  json.at("float_layers").get_to(report.float_layers);
}

int64_t FloatMacs(const QuantizationReport& report, const NetInfo& info) {
  int64_t macs = 0;
  for (const StepInfo& step : info.steps)
    macs += std::ranges::count(report.float_layers, step.name) > 0 ? step.macs : 0;
  return macs;
}

std::string ReportJson(const Artifact& artifact, std::span<const double> step_us) {
  return Dump(Report(artifact, step_us), 1) + "\n";
}

std::string ReportHtml(const Artifact& artifact, std::span<const double> step_us, const std::string& title) {
  const auto file = [files = ReportFiles()](std::string_view name) { return std::string(files.at(name)); };
  return absl::StrReplaceAll(file("page.html"), {{"{{style}}", file("page.css")},
                                                 {"{{script}}", file("page.js")},
                                                 {"{{title}}", ForScript(title)},
                                                 {"{{data}}", ForScript(Report(artifact, step_us))}});
}

std::optional<Diagnostic> PoorResultWarning(const QuantizationReport& report) {
  const auto output = std::ranges::min_element(report.outputs, {}, &QuantizationReport::Output::cosine);
  if (output == report.outputs.end() || output->cosine >= kPoorCosine) return std::nullopt;
  std::string text = Formatted("quantisation lost much: output %s has a cosine of %.3f with the float network. ",
                               Quoted(output->name), output->cosine);
  auto layer = std::ranges::find_if(report.layers, [](const auto& one) { return one.snr_db < kPoorDecibels; });
  const bool is_bad = layer != report.layers.end();
  if (!is_bad) layer = std::ranges::min_element(report.layers, {}, &QuantizationReport::Layer::snr_db);
  if (layer != report.layers.end()) {
    text += Formatted("The %s layer is %s (%s), with a signal-to-noise ratio of %.1f dB. ",
                      is_bad ? "first bad" : "worst", Quoted(layer->name), Printable(layer->op), layer->snr_db);
  }
  text += "Check the samples and their normalisation, or keep layers in float with --max-error or --float-layer";
  return Diagnostic{Diagnostic::Severity::kWarning, text, layer != report.layers.end() ? layer->name : ""};
}

}  // namespace kiln

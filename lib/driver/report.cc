#include "kiln/driver/report.h"

#include <algorithm>
#include <map>

#include <absl/strings/str_replace.h>

#include "driver/dataflow.h"
#include "driver/report_json.h"
#include "driver/stage_file.h"

namespace kiln {

// The files of driver/report, which the build embeds.
std::map<std::string_view, std::string_view> ReportFiles();

namespace {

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
  for (const auto& [name, bytes] : FileBytesByLayer(info))
    json["layers_in_file"].push_back({{"name", name}, {"bytes", bytes}});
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
  to_json(json, static_cast<const QuantizationLoss&>(report));
  json["ranges"] = Name(report.ranges);
  json["layers"] = Json::array();
  for (const auto& [name, op, snr_db] : report.layers)
    json["layers"].push_back({{"name", name}, {"op", op}, {"snr_db", snr_db}});
}

void from_json(const Json& json, QuantizationReport& report) {
  using enum RangeMethod;
  from_json(json, static_cast<QuantizationLoss&>(report));
  report.ranges = ParseEnum({kAuto, kMinMax, kPercentile, kKl, kMse}, json.at("ranges"));
  for (const Json& layer : json.at("layers"))
    report.layers.push_back({layer.at("name"), layer.at("op"), layer.at("snr_db")});
}

int64_t FloatMacs(const QuantizationLoss& report, const NetInfo& info) {
  int64_t macs = 0;
  for (const StepInfo& step : info.steps)
    macs += std::ranges::count(report.float_layers, step.name) > 0 ? step.macs : 0;
  return macs;
}

std::string ReportJson(const Artifact& artifact, std::span<const double> step_us) {
  return Dump(Report(artifact, step_us), 1) + "\n";
}

std::string ReportHtml(const Artifact& artifact, std::span<const double> step_us, const std::string& title) {
  const auto file = [files = ReportFiles()](std::string_view name) {
    return std::string(files.at("report/" + std::string(name)));
  };
  return absl::StrReplaceAll(file("page.html"), {{"{{style}}", file("page.css")},
                                                 {"{{script}}", file("page.js")},
                                                 {"{{title}}", ForScript(title)},
                                                 {"{{data}}", ForScript(Report(artifact, step_us))}});
}

}  // namespace kiln

#include "kiln/driver/report.h"

#include <algorithm>
#include <cmath>

#include "driver/internal.h"
#include "driver/report_json.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

// Sound 8-bit networks have a cosine above the first, and layers above the second.
constexpr double kPoorCosine = 0.95;
constexpr double kPoorDecibels = 15;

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

std::string ReportJson(const Artifact& artifact) {
  Json json = artifact.info;
  if (artifact.quantization) {
    json["quantization"] = *artifact.quantization;
    json["quantization"]["float_macs"] = FloatMacs(*artifact.quantization, artifact.info);
  }
  return Dump(json, 1) + "\n";
}

std::optional<Diagnostic> PoorResultWarning(const QuantizationReport& report) {
  const auto output = std::ranges::min_element(report.outputs, {}, &QuantizationReport::Output::cosine);
  if (output == report.outputs.end() || output->cosine >= kPoorCosine) return std::nullopt;
  std::string text = StrFormat("quantisation lost much: output %s has a cosine of %.3f with the float network. ",
                               Quoted(output->name), output->cosine);
  auto layer = std::ranges::find_if(report.layers, [](const auto& one) { return one.snr_db < kPoorDecibels; });
  const bool is_bad = layer != report.layers.end();
  if (!is_bad) layer = std::ranges::min_element(report.layers, {}, &QuantizationReport::Layer::snr_db);
  if (layer != report.layers.end()) {
    text += StrFormat("The %s layer is %s (%s), with a signal-to-noise ratio of %.1f dB. ",
                      is_bad ? "first bad" : "worst", Quoted(layer->name), Printable(layer->op), layer->snr_db);
  }
  text += "Check the samples and their normalisation, or keep layers in float with --max-error or --float-layer";
  return Diagnostic{Diagnostic::Severity::kWarning, text, layer != report.layers.end() ? layer->name : ""};
}

}  // namespace kiln

#include <algorithm>

#include <nlohmann/json.hpp>

#include "driver/internal.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;

// Sound 8-bit networks have a cosine above the first, and layers above the second.
constexpr double kPoorCosine = 0.95;
constexpr double kPoorDecibels = 15;

Json ToJson(const QuantizationReport& report, const NetInfo& info) {
  Json json = {
      {"samples", report.samples}, {"ranges", Name(report.ranges)},       {"outputs", Json::array()},
      {"layers", Json::array()},   {"float_layers", report.float_layers}, {"float_macs", FloatMacs(report, info)}};
  for (const auto& [name, cosine, error] : report.outputs)
    json["outputs"].push_back({{"name", name}, {"cosine", cosine}, {"error", error}});
  for (const auto& [name, op, snr_db] : report.layers)
    json["layers"].push_back({{"name", name}, {"op", op}, {"snr_db", snr_db}});
  return json;
}

}  // namespace

int64_t FloatMacs(const QuantizationReport& report, const NetInfo& info) {
  int64_t macs = 0;
  for (const StepInfo& step : info.steps)
    macs += std::ranges::count(report.float_layers, step.name) > 0 ? step.macs : 0;
  return macs;
}

std::string ReportJson(const Artifact& artifact) {
  Json json = Json::parse(ToJson(artifact.info));
  if (artifact.quantization) json["quantization"] = ToJson(*artifact.quantization, artifact.info);
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::optional<std::string> PoorResultWarning(const QuantizationReport& report) {
  const auto output = std::ranges::min_element(report.outputs, {}, &QuantizationReport::Output::cosine);
  if (output == report.outputs.end() || output->cosine >= kPoorCosine) return std::nullopt;
  std::string text = StrFormat("quantisation lost much: output %s has a cosine of %.3f with the float network. ",
                               Quoted(output->name), output->cosine);
  auto layer = std::ranges::find_if(report.layers, [](const auto& one) { return one.snr_db < kPoorDecibels; });
  const bool is_bad = layer != report.layers.end();
  if (!is_bad) layer = std::ranges::min_element(report.layers, {}, &QuantizationReport::Layer::snr_db);
  if (layer != report.layers.end()) {
    text += StrFormat("The %s layer is %s (%s), with a signal-to-noise ratio of %.1f dB. ",
                      is_bad ? "first bad" : "worst", Quoted(layer->name), layer->op, layer->snr_db);
  }
  return text + "Check the samples and their normalisation, or keep layers in float with --max-error or --float-layer";
}

}  // namespace kiln

// The JSON that only the C ABI gives.
#include <nlohmann/json.hpp>

#include "boundary.h"
#include "callbacks.h"
#include "kiln/import/import.h"

namespace kiln::capi {
namespace {

using Json = nlohmann::ordered_json;

std::string Text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json OpsOf(const Target& target, const Device& device) {
  Json json = Json::object();
  for (const auto& [op, limits] : LimitsOf(target, device)) json[std::string(op)] = limits;
  return json;
}

Json Describe(const Target& target) {
  Json json = {
      {"name", target.name}, {"summary", target.summary}, {"formats", Json::array()}, {"devices", Json::array()}};
  if (!target.fallback.empty()) json["fallback"] = target.fallback;
  for (const Format& format : target.formats)
    json["formats"].push_back({{"name", format.name}, {"suffix", format.suffix}});
  for (const Device& device : target.devices)
    json["devices"].push_back({{"name", device.name}, {"ops", OpsOf(target, device)}});
  return json;
}

Json Describe(const std::vector<SourceOperator>& operators) {
  Json json = Json::array();
  for (const auto& [name, limits] : operators) json.push_back({{"name", name}, {"limits", limits}});
  return json;
}

StatusOr<std::string> DescribeCompiler() {
  Json targets = Json::array();
  for (const Target* target : Targets()) targets.push_back(Describe(*target));
  return Text({{"targets", targets},
               {"operators",
                {{"onnx", Describe(OnnxOperators())},
                 {"tflite", Describe(TfliteOperators())},
                 {"caffe", Describe(CaffeOperators())}}}});
}

}  // namespace

std::string ToJson(const Diagnostic& diagnostic) {
  return Text({{"severity", Name(diagnostic.severity)}, {"message", diagnostic.message}, {"node", diagnostic.node}});
}

}  // namespace kiln::capi

kiln_error* kiln_describe_options(char** out_json) {
  return kiln::capi::Create(out_json, []() -> kiln::StatusOr<std::string> { return kiln::ConfigSchema(); });
}

kiln_error* kiln_describe_compiler(char** out_json) {
  return kiln::capi::Create(out_json, kiln::capi::DescribeCompiler);
}

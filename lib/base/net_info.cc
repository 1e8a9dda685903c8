#include "kiln/base/net_info.h"

#include <cmath>
#include <stdexcept>

#include <absl/strings/numbers.h>
#include <nlohmann/json.hpp>

#include "kiln/base/text.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;

template <class Enum, size_t N>
Enum ParseEnum(const Enum (&choices)[N], const std::string& name) {
  for (const Enum choice : choices) {
    if (Name(choice) == name) return choice;
  }
  throw std::invalid_argument("unknown name " + name);
}

}  // namespace

std::string ToString(const Fit& fit) {
  if (fit.kind == Fit::Kind::kStretch) return "stretch";
  return StrFormat("%s:%.15g", fit.kind == Fit::Kind::kCrop ? "crop" : "letterbox", fit.amount);
}

std::optional<Fit> ParseFit(std::string_view text) {
  if (text == "stretch") return Fit{};
  const std::string_view kind = text.substr(0, text.find(':'));
  double amount = kind == "crop" ? 1 : 0;
  if (kind != text && !absl::SimpleAtod(std::string(text.substr(kind.size() + 1)), &amount)) return std::nullopt;
  if (kind == "crop" && amount > 0 && amount <= 1) return Fit{Fit::Kind::kCrop, amount};
  if (kind == "letterbox" && amount >= 0 && amount <= 255 && amount == std::floor(amount)) {
    return Fit{Fit::Kind::kLetterbox, amount};
  }
  return std::nullopt;
}

// The JSON library finds these by argument-dependent lookup, so they stand in the types' own namespace.

static void to_json(Json& json, const TensorInfo& tensor) {
  json = {{"name", tensor.name}, {"shape", tensor.type.shape}, {"dtype", Name(tensor.type.dtype)}};
  if (tensor.layout != Layout::kNone) json["layout"] = Name(tensor.layout);
  if (tensor.fit != Fit{}) json["fit"] = ToString(tensor.fit);
  if (!tensor.normalization.mean.empty()) {
    json["mean"] = tensor.normalization.mean;
    json["std"] = tensor.normalization.deviation;
  }
  if (tensor.normalization.bgr) json["bgr"] = true;
  if (const std::optional<Quantization>& quantization = tensor.type.quantization) {
    json["scale"] = quantization->per_axis() ? Json(quantization->scales) : Json(quantization->scale());
    json["zero_point"] = quantization->per_axis() ? Json(quantization->zero_points) : Json(quantization->zero_point());
    if (quantization->per_axis()) json["axis"] = quantization->axis;
  }
}

static void from_json(const Json& json, TensorInfo& tensor) {
  json.at("name").get_to(tensor.name);
  json.at("shape").get_to(tensor.type.shape);
  tensor.type.dtype = ParseEnum(kAllDTypes, json.at("dtype"));
  tensor.layout = ParseEnum({Layout::kNone, Layout::kNchw, Layout::kNhwc}, json.value("layout", ""));
  const std::optional<Fit> fit = ParseFit(json.value("fit", "stretch"));
  if (!fit) throw std::invalid_argument("unknown fit");
  tensor.fit = *fit;
  tensor.normalization = {json.value("mean", std::vector<float>()), json.value("std", std::vector<float>()),
                          json.value("bgr", false)};
  if (json.contains("axis")) {
    tensor.type.quantization = Quantization{json.at("scale"), json.at("zero_point"), json.at("axis")};
  } else if (json.contains("scale")) {
    tensor.type.quantization = Quantization::PerTensor(json.at("scale"), json.at("zero_point"));
  }
  if (const Status valid = Validate(tensor.type); !valid.ok()) throw std::invalid_argument(Message(valid));
  if (tensor.layout != Layout::kNone && tensor.type.rank() != 4) throw std::invalid_argument("a layout needs rank 4");
}

static void to_json(Json& json, const MemoryUse& memory) {
  json = {{"space", memory.space}, {"bytes", memory.bytes}};
  if (memory.lower_bound) json["lower_bound"] = *memory.lower_bound;
}

static void from_json(const Json& json, MemoryUse& memory) {
  json.at("space").get_to(memory.space);
  json.at("bytes").get_to(memory.bytes);
  if (json.contains("lower_bound")) memory.lower_bound = json.at("lower_bound").get<int64_t>();
}

static void to_json(Json& json, const StepInfo& step) {
  json = {{"name", step.name},
          {"op", step.op},
          {"device", step.device},
          {"macs", step.macs},
          {"input_shapes", step.input_shapes},
          {"output_shapes", step.output_shapes}};
  if (!step.notes.empty()) json["notes"] = step.notes;
  if (step.estimated_us) json["estimated_us"] = *step.estimated_us;
}

static void from_json(const Json& json, StepInfo& step) {
  json.at("name").get_to(step.name);
  json.at("op").get_to(step.op);
  json.at("device").get_to(step.device);
  json.at("macs").get_to(step.macs);
  json.at("input_shapes").get_to(step.input_shapes);
  json.at("output_shapes").get_to(step.output_shapes);
  if (json.contains("notes")) json.at("notes").get_to(step.notes);
  if (json.contains("estimated_us")) step.estimated_us = json.at("estimated_us").get<double>();
}

std::string ToJson(const NetInfo& info) {
  Json json = {{"target", info.target}, {"format", info.format},   {"stage", info.stage},   {"bits", info.bits},
               {"inputs", info.inputs}, {"outputs", info.outputs}, {"memory", info.memory}, {"steps", info.steps}};
  if (!info.firmware.empty()) json["firmware"] = info.firmware;
  if (!info.notes.empty()) json["notes"] = info.notes;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

StatusOr<NetInfo> NetInfoFromJson(std::string_view text) {
  try {
    const Json json = Json::parse(text);
    NetInfo info;
    json.at("target").get_to(info.target);
    json.at("format").get_to(info.format);
    json.at("stage").get_to(info.stage);
    json.at("bits").get_to(info.bits);
    json.at("inputs").get_to(info.inputs);
    json.at("outputs").get_to(info.outputs);
    json.at("memory").get_to(info.memory);
    json.at("steps").get_to(info.steps);
    if (json.contains("firmware")) json.at("firmware").get_to(info.firmware);
    if (json.contains("notes")) json.at("notes").get_to(info.notes);
    return info;
  } catch (const std::exception& error) {
    return Invalid("the network description is damaged: %s", Printable(error.what()));
  }
}

}  // namespace kiln

// A NetInfo as JSON: the form in `kiln info --json`, in .kiln files and in the kmodel trailer.
#include <stdexcept>

#include <absl/strings/escaping.h>

#include "base/json.h"
#include "kiln/base/net_info.h"
#include "kiln/base/text.h"

namespace kiln {

// The JSON library finds these by argument-dependent lookup, so they stand in the types' own namespace.

void to_json(Json& json, const TensorType& type) {
  json["shape"] = type.shape;
  json["dtype"] = Name(type.dtype);
  if (const std::optional<Quantization>& quantization = type.quantization) {
    json["scale"] = quantization->per_axis() ? Json(quantization->scales) : Json(quantization->scale());
    json["zero_point"] = quantization->per_axis() ? Json(quantization->zero_points) : Json(quantization->zero_point());
    if (quantization->per_axis() || quantization->axis != 0) json["axis"] = quantization->axis;
  }
}

void from_json(const Json& json, TensorType& type) {
  type = {ParseEnum(kAllDTypes, json.at("dtype")), json.at("shape")};
  if (json.contains("scale")) {
    const Json &scale = json.at("scale"), &zero_point = json.at("zero_point");
    type.quantization = scale.is_array() ? Quantization{scale, zero_point} : Quantization::PerTensor(scale, zero_point);
    type.quantization->axis = json.value("axis", int64_t{0});
  }
  if (const Status valid = Validate(type); !valid.ok()) throw std::invalid_argument(Message(valid));
}

void to_json(Json& json, const TensorInfo& tensor) {
  json = {{"name", tensor.name}};
  to_json(json, tensor.type);
  if (tensor.layout != Layout::kNone) {
    json["layout"] = Name(tensor.layout);
    json["height"] = tensor.height();
    json["width"] = tensor.width();
    json["channels"] = tensor.channels();
  }
  if (tensor.fit != Fit{}) json["fit"] = ToString(tensor.fit);
  if (!tensor.normalization.mean.empty()) {
    json["mean"] = tensor.normalization.mean;
    json["std"] = tensor.normalization.deviation;
  }
  if (tensor.normalization.bgr) json["bgr"] = true;
  if (!tensor.pixel_coding.empty()) json["pixel_coding"] = tensor.pixel_coding;
  if (const std::optional<Tensor>& value = tensor.default_value) {
    json["default"] = value->dtype() == DType::kInt32 ? Json(value->values<int32_t>()) : Json(value->values<float>());
  }
  if (tensor.kept) json["kept"] = true;
  if (!tensor.count.empty()) {
    json["count"] = tensor.count;
    json["counted_axis"] = tensor.counted_axis;
  }
}

void from_json(const Json& json, TensorInfo& tensor) {
  json.at("name").get_to(tensor.name);
  json.get_to(tensor.type);
  tensor.layout = ParseEnum({Layout::kNone, Layout::kNchw, Layout::kNhwc}, json.value("layout", ""));
  const std::optional<Fit> fit = ParseFit(json.value("fit", "stretch"));
  if (!fit) throw std::invalid_argument("unknown fit");
  tensor.fit = *fit;
  tensor.normalization = {json.value("mean", std::vector<float>()), json.value("std", std::vector<float>()),
                          json.value("bgr", false)};
  GetIfPresent(json, "pixel_coding", tensor.pixel_coding);
  if (const auto values = json.find("default"); values != json.end()) {
    const Shape& shape = tensor.type.shape;
    if (std::ssize(*values) != ElementCount(shape)) throw std::invalid_argument("a default has the wrong size");
    tensor.default_value =
        tensor.type.dtype == DType::kInt32 ? Tensor::Of<int32_t>(shape, *values) : Tensor::Of<float>(shape, *values);
    if (tensor.default_value->type() != tensor.type) throw std::invalid_argument("a default has the wrong type");
  }
  tensor.kept = json.value("kept", false);
  GetIfPresent(json, "count", tensor.count);
  if (!tensor.count.empty()) tensor.counted_axis = ToInteger(json.at("counted_axis"), 0, tensor.type.rank() - 1);
  if (tensor.layout != Layout::kNone && tensor.type.rank() != 4) throw std::invalid_argument("a layout needs rank 4");
}

static void to_json(Json& json, const StateInfo& state) {
  json = {{"name", state.name}};
  to_json(json, state.type);
  if (!state.initial.empty()) json["initial"] = absl::Base64Escape(std::string(AsText(state.initial)));
}

static void from_json(const Json& json, StateInfo& state) {
  json.at("name").get_to(state.name);
  json.get_to(state.type);
  AppendBytes(state.initial, AsBytes(FromBase64(json.value("initial", Json("")))));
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
  for (const TensorType& type : step.output_types) json["output_types"].emplace_back(type).erase("shape");
  if (!step.kernel.empty()) json["kernel"] = step.kernel;
  if (!step.notes.empty()) json["notes"] = step.notes;
  if (step.estimated_us) json["estimated_us"] = *step.estimated_us;
  if (step.file_bytes) json["file_bytes"] = *step.file_bytes;
}

static void from_json(const Json& json, StepInfo& step) {
  json.at("name").get_to(step.name);
  json.at("op").get_to(step.op);
  json.at("device").get_to(step.device);
  json.at("macs").get_to(step.macs);
  json.at("input_shapes").get_to(step.input_shapes);
  json.at("output_shapes").get_to(step.output_shapes);
  for (Json type : json.value("output_types", Json::array())) {
    type["shape"] = step.output_shapes.at(step.output_types.size());
    step.output_types.push_back(type);
  }
  GetIfPresent(json, "kernel", step.kernel);
  GetIfPresent(json, "notes", step.notes);
  if (json.contains("estimated_us")) step.estimated_us = json.at("estimated_us").get<double>();
  if (json.contains("file_bytes")) step.file_bytes = ToInteger(json.at("file_bytes"), 0, INT32_MAX);
}

static void to_json(Json& json, const Tag& tag) { json = {{"name", tag.name}, {"consequence", tag.consequence}}; }

static void from_json(const Json& json, Tag& tag) { tag = {json.at("name"), json.at("consequence")}; }

static void to_json(Json& json, const Footprint& needs) {
  json = {{"cpu", needs.cpu},   {"flash", needs.flash()}, {"weights", needs.weights},
          {"code", needs.code}, {"arena", needs.arena},   {"stack", needs.stack}};
}

static void from_json(const Json& json, Footprint& needs) {
  const auto bytes = [&](const char* key) { return ToInteger(json.at(key), 0, INT64_MAX / 2); };
  needs = {json.at("cpu"), bytes("weights"), bytes("code"), bytes("arena"), bytes("stack")};
}

static void to_json(Json& json, const QuantizationLoss::Output& output) {
  json = {{"name", output.name}, {"cosine", output.cosine}, {"error", output.error}, {"loss", output.loss}};
  if (output.agreement) json["agreement"] = *output.agreement;
}

// A stage file of format version 1 may have only the error.
static void from_json(const Json& json, QuantizationLoss::Output& output) {
  output = {json.at("name"), json.at("cosine"), json.at("error"), json.at(json.contains("loss") ? "loss" : "error")};
  if (json.contains("agreement")) output.agreement = json.at("agreement").get<double>();
}

void to_json(Json& json, const QuantizationLoss& loss) {
  json = {{"samples", loss.samples},
          {"calibration_samples", loss.calibration_samples},
          {"held_out", loss.held_out},
          {"outputs", loss.outputs},
          {"float_layers", loss.float_layers}};
  if (loss.held_out_loss) json["held_out_loss"] = *loss.held_out_loss;
  if (loss.pixel_coverage) json["pixel_coverage"] = *loss.pixel_coverage;
  if (const auto& boxes = loss.boxes) {
    json["boxes"] = {{"expected", boxes->expected}, {"lost", boxes->lost}, {"invented", boxes->invented}};
  }
}

void from_json(const Json& json, QuantizationLoss& loss) {
  json.at("samples").get_to(loss.samples);
  loss.calibration_samples = json.value("calibration_samples", loss.samples);
  loss.held_out = json.value("held_out", false);
  if (json.contains("held_out_loss")) loss.held_out_loss = json.at("held_out_loss").get<double>();
  json.at("outputs").get_to(loss.outputs);
  json.at("float_layers").get_to(loss.float_layers);
  if (json.contains("pixel_coverage")) loss.pixel_coverage = json.at("pixel_coverage").get<double>();
  if (const auto boxes = json.find("boxes"); boxes != json.end()) {
    loss.boxes = QuantizationLoss::Boxes{boxes->at("expected"), boxes->at("lost"), boxes->at("invented")};
  }
}

namespace {

Json DimensionToJson(const Dimension& dimension) {
  Json json = {{"name", dimension.name}, {"size", dimension.size}, {"axes", Json::array()}};
  if (!dimension.sizes.empty()) json["sizes"] = dimension.sizes;
  for (const auto& [input, axis] : dimension.axes) json["axes"].push_back({{"input", input}, {"axis", axis}});
  return json;
}

Dimension DimensionFromJson(const Json& json) {
  const auto count = [](const Json& number) { return ToInteger(number, 0, INT32_MAX); };
  Dimension dimension{json.at("name").get<std::string>(), count(json.at("size"))};
  for (const Json& size : json.value("sizes", Json::array())) dimension.sizes.push_back(count(size));
  for (const Json& place : json.at("axes"))
    dimension.axes.push_back(
        {static_cast<size_t>(count(place.at("input"))), static_cast<size_t>(count(place.at("axis")))});
  return dimension;
}

Status CheckDimensions(const NetInfo& info) {
  for (const Dimension& dimension : info.dimensions) {
    for (const auto& [input, axis] : dimension.axes) {
      if (input >= info.inputs.size() || axis >= info.inputs[input].type.shape.size())
        return Invalid("dimension %s is on an axis that no input has", Quoted(dimension.name));
    }
  }
  return OkStatus();
}

}  // namespace

void to_json(Json& json, const NetInfo& info) {
  json = {{"target", info.target},
          {"format", info.format},
          {"stage", info.stage},
          {"bits", info.bits},
          {"activation_bits", info.activation_bits},
          {"inputs", info.inputs},
          {"outputs", info.outputs},
          {"memory", info.memory},
          {"tags", info.tags},
          {"steps", info.steps}};
  if (!info.state.empty()) json["state"] = info.state;
  if (info.passes_state) json["passes_state"] = true;
  for (const auto& [key, text] : info.sections) json[key] = ParseJson(text).value_or(Json());
  if (info.accelerator_input) json["accelerator_input"] = *info.accelerator_input;
  if (info.footprint) json["footprint"] = *info.footprint;
  for (const Dimension& dimension : info.dimensions) json["dimensions"].push_back(DimensionToJson(dimension));
  if (!info.firmware.empty()) json["firmware"] = info.firmware;
  if (!info.notes.empty()) json["notes"] = info.notes;
  for (const std::string& warning : info.warnings) json["notes"].push_back("warning: " + warning);
  if (info.quantization) json["quantization"] = *info.quantization;
}

std::string ToJson(const NetInfo& info) { return Dump(info); }

static StatusOr<NetInfo> ReadNetInfo(const Json& json) {
  NetInfo info;
  json.at("target").get_to(info.target);
  json.at("format").get_to(info.format);
  json.at("stage").get_to(info.stage);
  json.at("bits").get_to(info.bits);
  json.at("inputs").get_to(info.inputs);
  json.at("outputs").get_to(info.outputs);
  json.at("memory").get_to(info.memory);
  json.at("steps").get_to(info.steps);
  GetIfPresent(json, "activation_bits", info.activation_bits);
  for (const auto& [key, value] : json.items()) {
    if (value.is_object() && key != "quantization") info.sections[key] = Dump(value);
  }
  GetIfPresent(json, "state", info.state);
  GetIfPresent(json, "passes_state", info.passes_state);
  GetIfPresent(json, "tags", info.tags);
  GetIfPresent(json, "firmware", info.firmware);
  GetIfPresent(json, "notes", info.notes);
  if (json.contains("footprint")) info.footprint = json.at("footprint").get<Footprint>();
  for (const Json& dimension : json.value("dimensions", Json::array()))
    info.dimensions.push_back(DimensionFromJson(dimension));
  KILN_RETURN_IF_ERROR(CheckDimensions(info));
  if (json.contains("accelerator_input")) info.accelerator_input = json.at("accelerator_input").get<Shape>();
  if (json.contains("quantization")) info.quantization = json.at("quantization").get<QuantizationLoss>();
  return info;
}

StatusOr<NetInfo> NetInfoFromJson(std::string_view text) {
  constexpr std::string_view kContext = "the network description is damaged";
  KILN_ASSIGN_OR_RETURN(const Json json, WithContext(ParseJson(text), kContext));
  return WithContext(ReadingJson([&] { return ReadNetInfo(json); }), kContext);
}

}  // namespace kiln

// kiln run.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "console.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/data/image_file.h"
#include "kiln/driver/caller_steps.h"
#include "kiln/pipeline/detections.h"
#include "kiln/pipeline/info.h"
#include "open.h"
#include "result_folder.h"
#include "sample_runner.h"

namespace kiln::cli {
namespace {

using Labels = std::vector<std::string>;

// A classifier may have one more score, for a background that comes first.
bool HasScoresFor(const Labels& labels, const TensorType& type) {
  const int64_t unnamed = type.element_count() - std::ssize(labels);
  return !labels.empty() && IsVector(type.shape) && !HoldsIndices(type) && (unnamed == 0 || unnamed == 1);
}

std::string LabelOf(const Labels& labels, const TensorType& type, int64_t index) {
  if (HoldsIndices(type)) return index >= 0 && index < std::ssize(labels) ? labels[index] : "";
  if (!HasScoresFor(labels, type)) return "";
  index -= type.element_count() - std::ssize(labels);
  return index < 0 ? "background" : labels[index];
}

// From --labels, or else those that were compiled in.
StatusOr<Labels> ChooseLabels(const Arguments& arguments, const NetInfo& info) {
  KILN_ASSIGN_OR_RETURN(const PipelineInfo pipeline, PipelineInfo::Of(info));
  if (arguments.labels.empty()) return pipeline.labels;
  KILN_ASSIGN_OR_RETURN(Labels labels, ReadClassFile(arguments.labels));
  const auto is_named = [&](const TensorInfo& output) {
    return HasScoresFor(labels, output.type) || HoldsIndices(output.type);
  };
  if (pipeline.detector ? pipeline.detector->classes == std::ssize(labels)
                        : std::ranges::any_of(info.outputs, is_named))
    return labels;
  return Invalid("%s names %d classes, but the network has %s; put one name on each line, with no header",
                 Printable(arguments.labels), labels.size(),
                 pipeline.detector ? std::to_string(pipeline.detector->classes) : "no vector of so many scores");
}

void PrintSummary(const TensorInfo& info, const Tensor& output, const Labels& labels) {
  const Tensor real = AsFloats(output);
  const std::span<const float> values = real.values<float>();
  absl::PrintF("%s %s", Printable(info.name), ToString(info.type.WithShape(output.shape())));
  if (values.empty()) {
    absl::PrintF("\n");
  } else if (IsVector(output.shape()) && HoldsIndices(info.type)) {
    constexpr int64_t kMostShown = 8;
    const Tensor indices = CastTo(output, DType::kInt64);
    absl::PrintF("%s:\n", output.size() > kMostShown ? ", first" : "");
    for (const int64_t index : indices.values<int64_t>().first(std::min(output.size(), kMostShown))) {
      const std::string label = LabelOf(labels, info.type, index);
      absl::PrintF("  %5d%s\n", index, label.empty() ? "" : "  " + Printable(label));
    }
  } else if (IsVector(output.shape())) {
    absl::PrintF(", largest:\n");
    for (const int64_t index : TopIndices(values, 5)) {
      const std::string label = LabelOf(labels, info.type, index);
      absl::PrintF("  %5d  %g%s\n", index, values[index], label.empty() ? "" : "  " + Printable(label));
    }
  } else {
    const auto [min, max] = std::ranges::minmax(values);
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    absl::PrintF(": min %g, max %g, mean %g\n", min, max, mean);
  }
}

// NAME=V[,V...]. One value serves for every element.
Status ApplySetting(const std::string& setting, std::vector<TensorInfo>& inputs) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(setting, absl::MaxSplits('=', 1));
  std::vector<std::string> names;
  for (TensorInfo& input : inputs) {
    if (!input.default_value) continue;
    names.push_back(Printable(input.name));
    if (input.name != parts.first) continue;
    std::vector<double> values;
    bool are_numbers = true;
    for (const auto text : absl::StrSplit(parts.second, ','))
      are_numbers &= absl::SimpleAtod(text, &values.emplace_back());
    const int64_t count = ElementCount(input.type.shape);
    if (values.size() == 1) values.resize(count, values[0]);
    if (!are_numbers || std::ssize(values) != count) {
      return BadUsage("--set %s: the input takes %d number%s", Printable(setting), count, count == 1 ? "" : "s");
    }
    input.default_value = CastTo(Tensor::Of(input.type.shape, values), input.type.dtype);
    return OkStatus();
  }
  return BadUsage("--set %s: %s", Printable(setting),
                  names.empty() ? "no input has a default" : "the inputs with defaults are " + Join(names, ", "));
}

void PrintDetections(const Detections& detections) {
  if (detections.found.empty()) absl::PrintF("nothing found\n");
  for (const Detection& one : detections.found) {
    absl::PrintF("%-16s %.3f  left %.1f, top %.1f, right %.1f, bottom %.1f\n", Printable(one.label), one.score,
                 one.box[0], one.box[1], one.box[2], one.box[3]);
  }
}

nlohmann::ordered_json ToJson(const Detections& detections) {
  auto found = nlohmann::ordered_json::array();
  for (const Detection& one : detections.found) {
    found.push_back({{"label", one.label}, {"class", one.class_index}, {"score", one.score}, {"box", one.box}});
    if (!one.keypoints.empty()) found.back()["keypoints"] = one.keypoints;
  }
  return {{"detections", found}, {"overflow", detections.overflow}};
}

nlohmann::ordered_json ToJson(const std::vector<TensorInfo>& infos, const std::vector<Tensor>& outputs,
                              const Labels& labels) {
  auto list = nlohmann::ordered_json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor real = AsFloats(outputs[i]);
    const Tensor& exact = outputs[i].type().quantization ? real : outputs[i];
    list.push_back({{"name", infos[i].name}, {"shape", real.shape()}});
    VisitDType(exact.dtype(), [&]<class T>(T) { list.back()["values"] = exact.values<T>(); });
    if (HasScoresFor(labels, outputs[i].type()))
      list.back()["label"] = LabelOf(labels, infos[i].type, TopIndices(real.values<float>(), 1)[0]);
  }
  return {{"outputs", list}};
}

// `file` is empty unless the sample is one of a folder's.
void PrintLine(const std::string& file, const nlohmann::ordered_json& results) {
  auto json = nlohmann::ordered_json::object();
  if (!file.empty()) json["file"] = file;
  json.update(results);
  absl::PrintF("%s\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

Status ShowDetections(const Arguments& arguments, const NetInfo& info, const std::string& path, const std::string& name,
                      const Tensor& input, const std::vector<Tensor>& outputs, const Labels& labels) {
  KILN_ASSIGN_OR_RETURN(Detections detections, Detections::Of(info, outputs));
  for (Detection& one : detections.found) {
    if (!labels.empty()) one.label = labels[one.class_index];
  }
  const StatusOr<Image> picture = PictureOf(path, info.inputs[0], input);
  if (picture.ok()) detections.MapToPicture(info.inputs[0], picture->width, picture->height);
  if (detections.overflow) {
    absl::FPrintF(stderr, "warning: more cells passed the threshold than --capacity allows; the best were kept\n");
  }
  if (arguments.json) {
    PrintLine(name, ToJson(detections));
  } else {
    PrintDetections(detections);
  }
  if (arguments.draw.empty()) return OkStatus();
  KILN_RETURN_IF_ERROR(picture.status());
  KILN_ASSIGN_OR_RETURN(const Bytes png, EncodePng(detections.DrawnOn(*picture)));
  return WriteFile(arguments.draw, png);
}

}  // namespace

StatusOr<Image> PictureOf(const std::string& path, const TensorInfo& input, const Tensor& given) {
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(path));
  if (!path.ends_with(".bin")) {
    if (StatusOr<Image> picture = DecodeImage(file); picture.ok()) return picture;
  }
  const std::optional<Frame> frame = Frame::Of(input);
  if (!frame || given.dtype() != DType::kUInt8) return Invalid("%s is not a picture", Printable(path));
  return frame->Unpack(given.bytes());
}

std::vector<int64_t> TopIndices(std::span<const float> scores, size_t count) {
  std::vector<int64_t> indices(scores.size());
  std::iota(indices.begin(), indices.end(), 0);
  const auto rank = [&](int64_t i) {
    return std::tuple(std::isnan(scores[i]), std::isnan(scores[i]) ? 0 : -scores[i], i);
  };
  const auto kept = static_cast<int64_t>(std::min(count, indices.size()));
  std::ranges::partial_sort(indices, indices.begin() + kept, {}, rank);
  indices.resize(kept);
  return indices;
}

Status RunCommand(const Arguments& arguments) {
  std::vector<std::string> sources;
  KILN_ASSIGN_OR_RETURN(const Program network, OpenProgram(arguments, &sources));
  KILN_ASSIGN_OR_RETURN(const Program program, WithCallerSteps(network));
  std::vector<TensorInfo> wanted = program.info().inputs;
  for (const std::string& setting : arguments.settings) KILN_RETURN_IF_ERROR(ApplySetting(setting, wanted));
  using enum SampleRunner::WholeBatch;
  KILN_ASSIGN_OR_RETURN(SampleRunner runner,
                        SampleRunner::Open(arguments.file, program, wanted, arguments.inputs,
                                           Detections::AreGivenBy(program.info()) ? kPictures : kOneSample));
  const NetInfo& info = runner.info();
  const Dataset& dataset = runner.dataset();
  NoteSkipped(dataset.skipped());
  KILN_ASSIGN_OR_RETURN(const Labels labels, ChooseLabels(arguments, info));
  if (!arguments.labels.empty()) sources.push_back(arguments.labels);
  std::ranges::copy(dataset.Files(), std::back_inserter(sources));
  KILN_RETURN_IF_ERROR(CheckNotAnInput(arguments.draw, sources));
  const size_t samples = dataset.size();
  const bool detects = runner.GivesBoxesOfOnePicture();
  if (!arguments.draw.empty() && (!detects || samples > 1)) {
    return BadUsage("--draw needs one picture, and a network that was compiled with --detect and a box decoding");
  }

  ResultFolder results(static_cast<int64_t>(samples));
  for (size_t sample = 0; sample < samples; ++sample) {
    KILN_ASSIGN_OR_RETURN(const SampleRunner::Sample ran, runner.Run(sample));
    const std::vector<Tensor> outputs = UsedParts(info.outputs, ran.outputs);
    const std::string name = dataset.is_folder() ? dataset.FileOf(sample, 0) : "";
    if (!arguments.output.empty()) {
      results.Add(name, samples == 1 ? outputs : ran.outputs);  // A stack needs one shape.
      if (arguments.draw.empty() && !arguments.json) continue;
    }
    if ((samples > 1 || !name.empty()) && !arguments.json) {
      absl::PrintF("sample %d%s\n", sample, name.empty() ? "" : ": " + Printable(name));
    }
    if (detects) {
      KILN_RETURN_IF_ERROR(
          ShowDetections(arguments, info, dataset.FileOf(sample, 0), name, ran.inputs[0], outputs, labels));
    } else if (arguments.json) {
      PrintLine(name, ToJson(info.outputs, outputs, labels));
    } else {
      for (size_t i = 0; i < outputs.size(); ++i) PrintSummary(info.outputs[i], outputs[i], labels);
    }
  }
  return arguments.output.empty() ? OkStatus() : results.Write(arguments.output, sources);
}

}  // namespace kiln::cli

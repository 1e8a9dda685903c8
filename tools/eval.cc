// kiln eval.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "console.h"
#include "eval_detector.h"
#include "kiln/base/similarity.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/driver/caller_steps.h"
#include "open.h"
#include "sample_runner.h"

namespace kiln::cli {
namespace {

StatusOr<std::vector<Tensor>> RealOutputs(SampleRunner& runner, size_t sample) {
  KILN_ASSIGN_OR_RETURN(SampleRunner::Sample ran, runner.Run(sample));
  std::ranges::transform(ran.outputs, ran.outputs.begin(), AsFloats);
  return ran.outputs;
}

StatusOr<SampleRunner> OpenReference(const Arguments& arguments, const SampleRunner& subject) {
  KILN_ASSIGN_OR_RETURN(Program program, OpenProgram(ArgumentsOfReference(arguments, subject.info())));
  KILN_ASSIGN_OR_RETURN(program, WithTail(program));
  const auto sizes = [](const std::vector<TensorInfo>& tensors) {
    std::vector<std::string> counts;
    for (const TensorInfo& tensor : tensors) counts.push_back(Formatted("%d", tensor.type.element_count()));
    return Join(counts, ", ");
  };
  const auto contract = [&](const NetInfo& info) {
    return Formatted("takes [%s] values and gives [%s]", sizes(info.inputs), sizes(info.outputs));
  };
  std::vector<TensorInfo> inputs = program.info().inputs;
  for (size_t i = 0; i < std::min(inputs.size(), subject.info().inputs.size()); ++i)
    inputs[i].fit = subject.info().inputs[i].fit;
  StatusOr<SampleRunner> reference = SampleRunner::Open(arguments.reference, program, inputs, arguments.data_sets);
  const NetInfo& its = reference.ok() ? reference->info() : program.info();
  if (contract(its) == contract(subject.info())) return reference;
  return Invalid(
      "%s %s, but the reference, %s, %s; give the same --input-shape, --output, --state and --constant as when "
      "compiling",
      Printable(subject.file()), contract(subject.info()), Printable(arguments.reference), contract(its));
}

StatusOr<SampleRunner> OpenSubject(const Arguments& arguments, const Program& program) {
  std::vector<TensorInfo> inputs = program.info().inputs;
  for (TensorInfo& input : inputs) input.fit = arguments.options.fit != Fit{} ? arguments.options.fit : input.fit;
  return SampleRunner::Open(arguments.file, program, inputs, arguments.data_sets);
}

// Empty if there are no labels, and a reference to compare with instead.
StatusOr<std::vector<int64_t>> ReadLabels(const Arguments& arguments, const SampleRunner& subject) {
  const bool optional = !arguments.reference.empty() && arguments.labels.empty();
  const std::vector<TensorInfo>& outputs = subject.info().outputs;
  // scikit-learn's models give the class, and then its probabilities.
  const bool starts_with_class =
      !outputs.empty() && HoldsIndices(outputs[0].type) && outputs[0].type.element_count() == 1;
  const bool classifier = (outputs.size() == 1 || starts_with_class) && IsVector(outputs[0].type.shape);
  const bool gives_classes = classifier && HoldsIndices(outputs[0].type);
  if (!classifier && optional) return std::vector<int64_t>();
  if (!classifier) {
    return Unsupported(
        "%s is not a classifier, whose one output is a vector of scores or of classes; choose that with --output when "
        "compiling, or give --reference and no labels",
        Printable(subject.file()));
  }
  StatusOr<std::vector<int64_t>> labels =
      gives_classes ? subject.dataset().Labels(arguments.labels)
                    : subject.dataset().Labels(arguments.labels,
                                               ClassScores{outputs[0].type.element_count(), arguments.label_offset});
  return labels.ok() || !optional ? labels : std::vector<int64_t>();
}

// The likeliest five at most, in order.
std::vector<int64_t> TopClasses(const TensorType& type, std::span<const float> values) {
  if (!HoldsIndices(type)) return TopIndices(values, 5);
  return {values.begin(), values.begin() + std::min<int64_t>(5, std::ssize(values))};
}

double Agreement(const TensorType& type, std::span<const float> a, std::span<const float> b) {
  if (a.empty() || (!HoldsIndices(type) && type.dtype != DType::kBool))
    return TopIndices(a, 1) == TopIndices(b, 1) ? 1 : 0;
  const double equal = std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::equal_to());
  return equal / static_cast<double>(a.size());
}

// Lists of varying length are compared as far as the longer one goes. Beyond that both are zeros, which would agree.
void CutToLongerLists(const std::vector<TensorInfo>& infos, std::vector<Tensor>& actual, std::vector<Tensor>& wanted) {
  const std::vector<Tensor> used = UsedParts(infos, actual), wanted_used = UsedParts(infos, wanted);
  for (size_t i = 0; i < infos.size(); ++i) {
    if (infos[i].count.empty()) continue;
    const Shape longer = std::max(used[i].shape(), wanted_used[i].shape()), strides = Strides(infos[i].type.shape);
    for (Tensor* list : {&actual[i], &wanted[i]}) *list = ReadStrided(*list, longer, strides);
  }
}

// Means over the samples.
struct Scores {
  struct Output {
    double agreement = 0, cosine = 0;
    Similarity sums;

    double error() const { return std::pow(10, -sums.snr_db() / 20); }
  };
  std::optional<double> top1, top5;
  std::vector<Output> outputs;
  DetectorScores detector;
};

StatusOr<Scores> Measure(const Arguments& arguments, SampleRunner& subject, std::optional<SampleRunner>& reference,
                         std::span<const int64_t> labels) {
  Scores scores{.outputs = std::vector<Scores::Output>(reference ? subject.info().outputs.size() : 0)};
  double first = 0;
  double among_five = 0;
  for (size_t sample = 0; sample < subject.dataset().size(); ++sample) {
    KILN_ASSIGN_OR_RETURN(std::vector<Tensor> outputs, RealOutputs(subject, sample));
    if (!labels.empty()) {
      const std::vector<int64_t> top = TopClasses(subject.info().outputs[0].type, outputs[0].values<float>());
      const auto hit =
          std::ranges::find(top, labels[sample], [&](int64_t i) { return i - arguments.label_offset.value_or(0); });
      among_five += hit != top.end() ? 1 : 0;
      first += hit != top.end() && hit == top.begin() ? 1 : 0;
    }
    if (!reference) continue;
    KILN_ASSIGN_OR_RETURN(std::vector<Tensor> wanted, RealOutputs(*reference, sample));
    for (size_t i = 0; i < outputs.size(); ++i) {
      wanted[i] = ChangeLayout(wanted[i], reference->info().outputs[i].layout, subject.info().outputs[i].layout)
                      .ViewAs(outputs[i].type());
    }
    CutToLongerLists(subject.info().outputs, outputs, wanted);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::span<const float> actual = outputs[i].values<float>();
      const Similarity similarity = Similarity::Of(actual, wanted[i].values<float>());
      scores.outputs[i].sums += similarity;
      scores.outputs[i].cosine += similarity.cosine();
      scores.outputs[i].agreement += Agreement(subject.info().outputs[i].type, actual, wanted[i].values<float>());
    }
  }
  const auto count = static_cast<double>(subject.dataset().size());
  if (!labels.empty()) std::tie(scores.top1, scores.top5) = std::pair(first / count, among_five / count);
  if (!labels.empty() && HoldsIndices(subject.info().outputs[0].type) &&
      subject.info().outputs[0].type.element_count() < 5)
    scores.top5.reset();
  for (Scores::Output& output : scores.outputs) output = {output.agreement / count, output.cosine / count, output.sums};
  return scores;
}

void PrintJson(const SampleRunner& subject, const Scores& scores) {
  nlohmann::ordered_json json = {{"samples", subject.dataset().size()}};
  if (scores.top1) json["top1"] = *scores.top1;
  if (scores.top5) json["top5"] = *scores.top5;
  if (!scores.outputs.empty()) {
    json["agreement"] = std::ranges::min(scores.outputs, {}, &Scores::Output::agreement).agreement;
    json["cosine"] = std::ranges::min(scores.outputs, {}, &Scores::Output::cosine).cosine;
  }
  for (size_t i = 0; i < scores.outputs.size(); ++i) {
    json["outputs"].push_back({{"name", subject.info().outputs[i].name},
                               {"agreement", scores.outputs[i].agreement},
                               {"cosine", scores.outputs[i].cosine},
                               {"error", scores.outputs[i].error()}});
  }
  if (scores.detector.map)
    json.update({{"map50", scores.detector.map->first}, {"map50_95", scores.detector.map->second}});
  if (const std::optional<BoxAgreement>& boxes = scores.detector.boxes) {
    json["agreement"] = boxes->agreement();
    json["boxes"] = {{"expected", boxes->expected},   {"found", boxes->found},
                     {"matched", boxes->matched},     {"mean_iou", boxes->mean_overlap()},
                     {"best_lost", boxes->best_lost}, {"best_invented", boxes->best_invented}};
  }
  json["simulated"] = IsSimulated(subject.info());
  absl::PrintF("%s\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void PrintText(const SampleRunner& subject, const Scores& scores) {
  const std::string basis =
      Formatted("on %d samples%s", subject.dataset().size(), IsSimulated(subject.info()) ? " (simulated)" : "");
  if (scores.top1) {
    absl::PrintF("top-1 %.1f%%%s %s\n", 100 * *scores.top1,
                 scores.top5 ? Formatted(", top-5 %.1f%%", 100 * *scores.top5) : "", basis);
  }
  for (size_t i = 0; i < scores.outputs.size(); ++i) {
    absl::PrintF("%s: agreement %.1f%%, cosine %.4f, error %.3g %s\n", Printable(subject.info().outputs[i].name),
                 100 * scores.outputs[i].agreement, scores.outputs[i].cosine, scores.outputs[i].error(), basis);
  }
  if (scores.detector.map)
    absl::PrintF("mAP50 %.1f%%, mAP50-95 %.1f%% %s\n", 100 * scores.detector.map->first,
                 100 * scores.detector.map->second, basis);
  if (const std::optional<BoxAgreement>& boxes = scores.detector.boxes) {
    absl::PrintF("boxes: agreement %.1f%%, mean IoU %.3f %s\n", 100 * boxes->agreement(), boxes->mean_overlap(), basis);
    absl::PrintF(
        "of the reference's %d, %d are lost (the best scores %.2f); %d more are found (the best scores %.2f)\n",
        boxes->expected, boxes->expected - boxes->matched, boxes->best_lost, boxes->found - boxes->matched,
        boxes->best_invented);
  }
}

}  // namespace

Status EvalCommand(const Arguments& arguments) {
  // Options for compiling go to the reference alone if FILE is compiled already.
  Arguments own = arguments;
  own.has_options &= arguments.reference.empty();
  KILN_ASSIGN_OR_RETURN(const Program file, OpenProgram(own));
  KILN_ASSIGN_OR_RETURN(const Program whole, WithCallerSteps(file));
  const bool detects = Detections::AreGivenBy(whole.info());
  KILN_ASSIGN_OR_RETURN(const Program network, WithTail(file));
  KILN_ASSIGN_OR_RETURN(SampleRunner subject, OpenSubject(arguments, network));
  NoteSkipped(subject.dataset().skipped());

  std::optional<SampleRunner> reference;
  if (!arguments.reference.empty() && !Detections::AreGivenBy(file.info())) {
    StatusOr<SampleRunner> opened = OpenReference(arguments, subject);
    if (!detects) KILN_RETURN_IF_ERROR(opened.status());  // A detector's raw outputs are compared only if they can be.
    if (opened.ok()) reference = *std::move(opened);
  }
  Scores scores;
  if (reference || !detects) {
    KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> labels,
                          detects ? std::vector<int64_t>() : ReadLabels(arguments, subject));
    KILN_ASSIGN_OR_RETURN(scores, Measure(arguments, subject, reference, labels));
  }
  if (detects) {
    KILN_ASSIGN_OR_RETURN(scores.detector, MeasureBoxes(arguments, whole, subject.dataset()));
  }
  (arguments.json ? PrintJson : PrintText)(subject, scores);
  return OkStatus();
}

}  // namespace kiln::cli

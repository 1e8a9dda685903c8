// kiln eval.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "console.h"
#include "kiln/base/similarity.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"

namespace kiln::cli {
namespace {

// A program, and the samples as its own inputs take them.
struct Subject {
  static StatusOr<Subject> Open(const std::string& file, const Program& program, const std::vector<TensorInfo>& inputs,
                                const std::vector<std::string>& paths) {
    KILN_ASSIGN_OR_RETURN(Dataset dataset, Dataset::Open(paths, inputs));
    KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
    return Subject{file, program.info(), std::move(dataset), std::move(session)};
  }

  StatusOr<std::vector<Tensor>> Run(size_t sample) {
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs, dataset.Get(sample));
    KILN_ASSIGN_OR_RETURN(std::vector<Tensor> outputs, WithContext(session.Run(inputs), Printable(file)));
    std::ranges::transform(outputs, outputs.begin(), AsFloats);
    return outputs;
  }

  std::string file;
  NetInfo info;
  Dataset dataset;
  Session session;
};

// A source model is compiled for the CPU without calibration, to take the pictures that `subject` takes.
StatusOr<Program> OpenReferenceProgram(const Arguments& arguments, const NetInfo& subject) {
  const CompileOptions& given = arguments.options;
  Arguments reference{.file = arguments.reference,
                      .options = {.input_shapes = given.input_shapes,
                                  .outputs = given.outputs,
                                  .layouts = given.layouts,
                                  .mean = given.mean,
                                  .deviation = given.deviation,
                                  .normalize = given.normalize,
                                  .input_normalizations = given.input_normalizations,
                                  .bgr = given.bgr,
                                  .constants = given.constants,
                                  .states = given.states}};
  AdoptPreprocessing(subject, reference.options);
  return OpenProgram(reference);
}

StatusOr<Subject> OpenReference(const Arguments& arguments, const Subject& subject) {
  KILN_ASSIGN_OR_RETURN(const Program program, OpenReferenceProgram(arguments, subject.info));
  const auto sizes = [](const std::vector<TensorInfo>& tensors) {
    std::vector<std::string> counts;
    for (const TensorInfo& tensor : tensors) counts.push_back(Formatted("%d", tensor.type.element_count()));
    return Join(counts, ", ");
  };
  const auto contract = [&](const NetInfo& info) {
    return Formatted("takes [%s] values and gives [%s]", sizes(info.inputs), sizes(info.outputs));
  };
  if (contract(program.info()) != contract(subject.info)) {
    return Invalid(
        "%s %s, but the reference, %s, %s; give the same --input-shape, --output, --state and --constant as when "
        "compiling",
        Printable(subject.file), contract(subject.info), Printable(arguments.reference), contract(program.info()));
  }
  std::vector<TensorInfo> inputs = program.info().inputs;
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i].fit = subject.info.inputs[i].fit;
  return Subject::Open(arguments.reference, program, inputs, arguments.data_sets);
}

// Options for compiling go to the reference alone if FILE is compiled already.
StatusOr<Subject> OpenSubject(Arguments arguments) {
  if (!arguments.reference.empty()) arguments.has_options = false;
  KILN_ASSIGN_OR_RETURN(const Program program, OpenProgram(arguments));
  std::vector<TensorInfo> inputs = program.info().inputs;
  for (TensorInfo& input : inputs) input.fit = arguments.options.fit != Fit{} ? arguments.options.fit : input.fit;
  KILN_ASSIGN_OR_RETURN(Subject subject, Subject::Open(arguments.file, program, inputs, arguments.data_sets));
  subject.info.inputs = inputs;
  return subject;
}

// Empty if there are none and a reference will do.
StatusOr<std::vector<int64_t>> ReadLabels(const Arguments& arguments, const Subject& subject) {
  const bool optional = !arguments.reference.empty() && arguments.labels.empty();
  const std::vector<TensorInfo>& outputs = subject.info.outputs;
  const bool classifier = outputs.size() == 1 && IsVector(outputs[0].type.shape);
  if (!classifier && optional) return std::vector<int64_t>();
  if (!classifier) {
    return Unsupported(
        "%s is not a classifier, whose one output is a vector of scores; give --reference, and no labels",
        Printable(subject.file));
  }
  StatusOr<std::vector<int64_t>> labels =
      subject.dataset.Labels(arguments.labels, ClassScores{outputs[0].type.element_count(), arguments.label_offset});
  return labels.ok() || !optional ? labels : std::vector<int64_t>();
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
};

StatusOr<Scores> Measure(const Arguments& arguments, Subject& subject, std::optional<Subject>& reference) {
  KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> labels, ReadLabels(arguments, subject));
  Scores scores{.outputs = std::vector<Scores::Output>(reference ? subject.info.outputs.size() : 0)};
  double first = 0;
  double among_five = 0;
  for (size_t sample = 0; sample < subject.dataset.size(); ++sample) {
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, subject.Run(sample));
    if (!labels.empty()) {
      const std::vector<int64_t> top = TopIndices(outputs[0].values<float>(), 5);
      const auto hit =
          std::ranges::find(top, labels[sample], [&](int64_t i) { return i - arguments.label_offset.value_or(0); });
      among_five += hit != top.end() ? 1 : 0;
      first += hit != top.end() && hit == top.begin() ? 1 : 0;
    }
    if (!reference) continue;
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> wanted, reference->Run(sample));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor turned = ChangeLayout(wanted[i], reference->info.outputs[i].layout, subject.info.outputs[i].layout);
      const std::span<const float> actual = outputs[i].values<float>();
      const Similarity similarity = Similarity::Of(actual, turned.values<float>());
      scores.outputs[i].sums += similarity;
      scores.outputs[i].cosine += similarity.cosine();
      scores.outputs[i].agreement += TopIndices(actual, 1) == TopIndices(turned.values<float>(), 1) ? 1 : 0;
    }
  }
  const auto count = static_cast<double>(subject.dataset.size());
  if (!labels.empty()) std::tie(scores.top1, scores.top5) = std::pair(first / count, among_five / count);
  for (Scores::Output& output : scores.outputs) output = {output.agreement / count, output.cosine / count, output.sums};
  return scores;
}

void PrintJson(const Subject& subject, const Scores& scores) {
  nlohmann::ordered_json json = {{"samples", subject.dataset.size()}};
  if (scores.top1 && scores.top5) json.update({{"top1", *scores.top1}, {"top5", *scores.top5}});
  if (!scores.outputs.empty()) {
    json["agreement"] = std::ranges::min(scores.outputs, {}, &Scores::Output::agreement).agreement;
    json["cosine"] = std::ranges::min(scores.outputs, {}, &Scores::Output::cosine).cosine;
  }
  for (size_t i = 0; i < scores.outputs.size(); ++i) {
    json["outputs"].push_back({{"name", subject.info.outputs[i].name},
                               {"agreement", scores.outputs[i].agreement},
                               {"cosine", scores.outputs[i].cosine},
                               {"error", scores.outputs[i].error()}});
  }
  json["simulated"] = IsSimulated(subject.info);
  absl::PrintF("%s\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void PrintText(const Subject& subject, const Scores& scores) {
  const std::string basis =
      Formatted("on %d samples%s", subject.dataset.size(), IsSimulated(subject.info) ? " (simulated)" : "");
  if (scores.top1 && scores.top5) {
    absl::PrintF("top-1 %.1f%%, top-5 %.1f%% %s\n", 100 * *scores.top1, 100 * *scores.top5, basis);
  }
  for (size_t i = 0; i < scores.outputs.size(); ++i) {
    absl::PrintF("%s: agreement %.1f%%, cosine %.4f, error %.3g %s\n", Printable(subject.info.outputs[i].name),
                 100 * scores.outputs[i].agreement, scores.outputs[i].cosine, scores.outputs[i].error(), basis);
  }
}

}  // namespace

Status EvalCommand(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(Subject subject, OpenSubject(arguments));
  NoteSkipped(subject.dataset.skipped());
  std::optional<Subject> reference;
  if (!arguments.reference.empty()) {
    KILN_ASSIGN_OR_RETURN(reference, OpenReference(arguments, subject));
  }
  KILN_ASSIGN_OR_RETURN(const Scores scores, Measure(arguments, subject, reference));
  (arguments.json ? PrintJson : PrintText)(subject, scores);
  return OkStatus();
}

}  // namespace kiln::cli

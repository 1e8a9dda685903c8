#include "eval_detector.h"

#include <algorithm>

#include "kiln/base/text.h"
#include "kiln/driver/caller_steps.h"
#include "kiln/pipeline/info.h"
#include "open.h"
#include "sample_runner.h"

namespace kiln::cli {
namespace {

// Positions are fractions of each picture, and lie within it.
StatusOr<std::vector<Boxes>> FindBoxes(const std::string& file, const Program& program,
                                       const std::vector<std::string>& paths, float threshold) {
  std::vector<TensorInfo> inputs = program.info().inputs;
  for (TensorInfo& input : inputs) {
    if (input.default_value && input.name == "score_threshold")
      input.default_value = Tensor::Of<float>({1}, {threshold});
  }
  KILN_ASSIGN_OR_RETURN(SampleRunner subject, SampleRunner::Open(file, program, inputs, paths));
  if (!subject.GivesBoxesOfOnePicture())
    return Invalid("boxes are scored picture by picture; give pictures, and not whole batches");
  std::vector<Boxes> pictures;
  for (size_t sample = 0; sample < subject.dataset().size(); ++sample) {
    KILN_ASSIGN_OR_RETURN(const SampleRunner::Sample ran, subject.Run(sample));
    const auto& [given, outputs] = ran;
    KILN_ASSIGN_OR_RETURN(Detections detections, Detections::Of(subject.info(), outputs));
    const StatusOr<Image> picture = PictureOf(subject.dataset().FileOf(sample, 0), subject.info().inputs[0], given[0]);
    const std::array size = picture.ok() ? std::array<int64_t, 2>{picture->width, picture->height}
                                         : std::array{inputs[0].width(), inputs[0].height()};
    if (picture.ok()) detections.MapToPicture(inputs[0], size[0], size[1]);
    for (Detection& one : detections.found) {
      for (size_t i = 0; i < one.box.size(); ++i)
        one.box[i] = std::clamp(one.box[i] / static_cast<float>(size[i % 2]), 0.0F, 1.0F);
    }
    pictures.push_back(std::move(detections.found));
  }
  return pictures;
}

// A source model is given the subject's decoding, or if it is another export, its own.
StatusOr<Program> OpenReferenceDetector(const Arguments& arguments, const NetInfo& subject,
                                        const PipelineInfo& pipeline) {
  Arguments reference = ArgumentsOfReference(arguments, subject);
  reference.options.pipeline =
      arguments.options.pipeline.contains("detect") ? arguments.options.pipeline : pipeline.options;
  StatusOr<Program> program = OpenProgram(reference);
  if (!program.ok()) {
    reference.options.outputs.clear();
    reference.options.pipeline = {{"detect", "auto"}};
    if (StatusOr<Program> other = OpenProgram(reference); other.ok()) program = std::move(other);
  }
  if (program.ok()) program = WithCallerSteps(*program);
  if (!program.ok() || Detections::AreGivenBy(program->info())) return program;
  return Invalid("the reference, %s, gives no boxes; compile it with --detect", Printable(arguments.reference));
}

}  // namespace

StatusOr<DetectorScores> MeasureBoxes(const Arguments& arguments, const Program& program, const Dataset& dataset) {
  KILN_ASSIGN_OR_RETURN(const PipelineInfo pipeline, PipelineInfo::Of(program.info()));
  const PipelineInfo::Detector detector = pipeline.detector.value_or(PipelineInfo::Detector{});
  KILN_ASSIGN_OR_RETURN(const auto objects, dataset.Boxes(arguments.labels, detector.classes, detector.keypoints));
  if (objects.empty() && (arguments.reference.empty() || !arguments.labels.empty())) {
    return Invalid(
        "no picture has a text file of its objects %s; give --labels with their folder, or --reference",
        arguments.labels.empty() ? "beside it or in a folder 'labels'" : "in " + Printable(arguments.labels));
  }
  constexpr float kThresholdOfMap = 0.001F;  // Low enough to trace the whole precision-recall curve.
  const float threshold = detector.score_threshold;
  KILN_ASSIGN_OR_RETURN(std::vector<Boxes> actual,
                        FindBoxes(arguments.file, program, arguments.data_sets,
                                  objects.empty() ? threshold : std::min(threshold, kThresholdOfMap)));
  DetectorScores scores;
  if (!objects.empty()) {
    double mean = 0;
    for (int i = 0; i < 10; ++i) mean += MeanAveragePrecision(actual, objects, 0.5 + 0.05 * i) / 10;
    scores.map = {MeanAveragePrecision(actual, objects, 0.5), mean};
  }
  if (arguments.reference.empty()) return scores;
  KILN_ASSIGN_OR_RETURN(const Program reference, OpenReferenceDetector(arguments, program.info(), pipeline));
  KILN_ASSIGN_OR_RETURN(const std::vector<Boxes> wanted,
                        FindBoxes(arguments.reference, reference, arguments.data_sets, threshold));
  BoxAgreement& agreement = scores.boxes.emplace();
  for (size_t i = 0; i < std::min(actual.size(), wanted.size()); ++i) {
    std::erase_if(actual[i], [&](const Detection& one) { return one.score < threshold; });
    agreement.Add(actual[i], wanted[i]);
  }
  return scores;
}

}  // namespace kiln::cli

#include "driver/sample_review.h"

#include <algorithm>
#include <cmath>

#include "kiln/base/similarity.h"
#include "kiln/base/text.h"
#include "kiln/ir/ops.h"
#include "quantize/observe.h"

namespace kiln {
namespace {

// Sensor noise, in 8-bit levels: its range within one blank picture, and its RMS between two pictures of one scene.
constexpr float kBlankLevels = 16;
constexpr double kAlikeLevels = 3;

bool HasExtent(const TensorInfo& input) { return input.layout != Layout::kNone && input.height() * input.width() > 1; }
bool TakesPixels(const TensorInfo& input) {
  return HasExtent(input) && input.type.dtype == DType::kUInt8 && !input.normalization.mean.empty();
}

// What the samples so far have shown of one input.
struct InputSurvey {
  void Add(const TensorInfo& input, const Tensor& sample) {
    const Tensor values = AsFloats(sample);
    if (!first) first = values;
    const double noise = Similarity::Of(values.values<float>(), first->values<float>()).noise;
    varies |= !(noise <= (TakesPixels(input) ? kAlikeLevels * kAlikeLevels * static_cast<double>(values.size()) : 0));
    if (!HasExtent(input)) return;

    const AxisSplit split = SplitAtAxis(values.shape(), ChannelAxis(input.layout));
    std::vector<Range> channels(split.size, {Range{}.max, Range{}.min});
    for (int64_t run = 0; run < split.outer * split.size; ++run) {
      Widen(channels[run % split.size], values.values<float>().subspan(run * split.inner, split.inner));
    }
    for (const Range channel : channels) {
      has_contrast |= !(channel.max - channel.min <= (TakesPixels(input) ? kBlankLevels : 0));
      range = Union(range, channel);
    }
  }

  bool IsSettled(const TensorInfo& input) const {
    return varies && (has_contrast || !HasExtent(input)) && (!TakesPixels(input) || range == Range{0, 255});
  }

  std::optional<Tensor> first;
  bool varies = false, has_contrast = false;
  Range range = {Range{}.max, Range{}.min};
};

Tensor Mirrored(const Tensor& picture, int64_t axis) {
  const Slice reversal = Slice::Reversing(picture.shape(), axis);
  Tensor mirrored(picture.type());
  reversal.Evaluate({&picture, 1}, mirrored);
  return mirrored.ViewAs(picture.type());
}

}  // namespace

StatusOr<SampleSurvey> SurveySamples(const Samples& samples, std::span<const TensorInfo> inputs) {
  constexpr std::string_view kWayOut = "give a hundred or so of what the network will meet in use";
  std::vector<InputSurvey> seen(inputs.size());
  bool is_settled = false;
  for (size_t position = 0; position < samples.size() && !is_settled; ++position) {
    KILN_ASSIGN_OR_RETURN(const std::vector<std::vector<Tensor>> sample, samples.Read(position, 1, 1));
    is_settled = true;
    for (size_t i = 0; i < inputs.size(); ++i) {
      seen[i].Add(inputs[i], sample[0][i]);
      is_settled &= seen[i].IsSettled(inputs[i]);
    }
  }

  SampleSurvey survey;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (TakesPixels(inputs[i])) {
      survey.pixel_coverage =
          std::min(survey.pixel_coverage.value_or(1), (seen[i].range.max - seen[i].range.min) / 255.0);
    }
    // Among several inputs, a map that is not a picture may well be constant.
    if (seen[i].has_contrast || !(TakesPixels(inputs[i]) || (HasExtent(inputs[i]) && inputs.size() == 1))) continue;
    survey.usable.Update(
        Invalid("every calibration sample of input %s is blank, of one colour somewhere from %g to %g; %s",
                Quoted(inputs[i].name), seen[i].range.min, seen[i].range.max, kWayOut));
  }
  if (samples.given() > 1 && std::ranges::none_of(seen, &InputSurvey::varies)) {
    survey.usable.Update(Invalid("the %d calibration samples are all alike; %s", samples.given(), kWayOut));
  }
  if (samples.given() == 1 && std::ranges::none_of(inputs, HasExtent)) {
    survey.usable.Update(Invalid("one calibration sample cannot both set the scales and check them; %s", kWayOut));
  }
  return survey;
}

StatusOr<size_t> HoldOutSamples(Samples& samples, std::span<const TensorInfo> inputs) {
  // A feature map tests each layer at every pixel, so fewer such samples are needed.
  const bool has_maps = std::ranges::any_of(inputs, HasExtent);
  const size_t count = samples.size(), share = has_maps ? std::min(count / 5, 5 + count / 20) : count / 5;
  if (count > 1) return count < 4 ? 1 : std::clamp<size_t>(share, 2, 64);
  if (!has_maps || samples.is_sequence()) return 0;
  KILN_ASSIGN_OR_RETURN(const std::vector<std::vector<Tensor>> only, samples.Read(0, 1, 1));
  for (const int64_t axis : {0, 1}) {
    std::vector<Tensor> variation = only[0];
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (HasExtent(inputs[i]))
        variation[i] = Mirrored(variation[i], (inputs[i].layout == Layout::kNhwc ? 1 : 2) + axis);
    }
    samples.Prepend(std::move(variation));
  }
  return 2;
}

}  // namespace kiln

// A detector's decoding as MicroPython, for firmware that runs scripts.
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "kiln/base/text.h"
#include "pipeline/heads.h"
#include "pipeline/ops/formula.h"
#include "pipeline/pipeline.h"

namespace kiln::pipeline {
namespace {

constexpr std::string_view kPythonDetector = R"(
# For each output that is bytes: how many in a row share a scale, the scales, and the zero points.
ENCODINGS = (
$ENCODINGS)
# For each head: its grid's width and height, its stride, its anchor's width and height, and where its box, keypoints,
# objectness and classes lie, each as (output, first value, step to the next cell, step to the next value).
HEADS = (
$HEADS)
BINS, KEYPOINT_VALUES, KEYPOINT_SIZE, FIRST_CLASS, CLASS_VALUES = $SIZES
CAPACITY = $CAPACITY


def exp(x):
    return math.exp(min(x, 80))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def tanh(x):
    return 2 * sigmoid(2 * x) - 1


def read(outputs, place, cell, count):
    output, first, cell_step, step = place
    data, encoding = outputs[output], ENCODINGS[output]
    at = [first + cell * cell_step + i * step for i in range(count)]
    if encoding is None:
        return [data[i] for i in at]
    run, scales, zeros = encoding
    return [scales[i // run % len(scales)] * (data[i] - zeros[i // run % len(scales)]) for i in at]


# The cells in which one of these values is at least `least`. A plane of bytes is compared as it is stored.
def passing(outputs, place, cells, values, least):
    output, first, cell_step, step = place
    encoding = ENCODINGS[output]
    found = set()
    for value in values:
        start = first + value * step
        if encoding and cell_step == 1 and (len(encoding[1]) == 1 or encoding[0] == cells):
            run, scales, zeros = encoding
            channel = start // run % len(scales)
            level = int(least / scales[channel] + zeros[channel])
            plane = memoryview(outputs[output])[start : start + cells]
            if max(plane) >= level:
                found.update([cell for cell in range(cells) if plane[cell] >= level])
        else:
            one = (output, start, cell_step, 0)
            found.update([cell for cell in range(cells) if read(outputs, one, cell, 1)[0] >= least])
    return sorted(found)


def mean_bin(bins):
    if len(bins) == 1:
        return bins[0]
    top = max(bins)
    weights = [exp(x - top) for x in bins]
    return sum([i * w for i, w in enumerate(weights)]) / sum(weights)


def decode(outputs, head, index):
    values = read(outputs, head[5], index, 4 * BINS)
    pairs = [mean_bin(values[i * BINS : (i + 1) * BINS]) for i in range(4)]
    points = read(outputs, head[6], index, KEYPOINT_VALUES)
    keypoints = [[$FURTHER for t in points[i : i + KEYPOINT_SIZE]] for i in range(0, KEYPOINT_VALUES, KEYPOINT_SIZE)]
    box = [0, 0, 0, 0]
    for axis in (0, 1):
        cell = index // head[0] if axis else index % head[0]
        grid, stride, anchor, input = head[axis], head[2], head[3 + axis], (WIDTH, HEIGHT)[axis]
        place = $PLACE
        t = pairs[place]
        a = $FIRST
        t = pairs[2 + place]
        b = $SECOND
        box[axis], box[2 + axis] = $EDGES
        for i, keypoint in enumerate(keypoints):
            t = points[i * KEYPOINT_SIZE + place]
            keypoint[axis] = $KEYPOINT
    return box, keypoints


def overlap(a, b):
    both = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return both and both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both)


# Gives (left, top, right, bottom, score, class, keypoints) for each object, the best first.
def detect(outputs, threshold):
    gate = min(max(threshold, 1e-6), 1 - 1e-6) ** $ROOT
    least = $LEAST - 1e-4
    candidates = []
    for number, head in enumerate(HEADS):
        for cell in $PASSING:
            score, chosen = 1, 0
$SCORING            if score >= threshold:
                candidates.append((-score, number, cell, chosen))
    candidates.sort()
    found = []
    for score, number, cell, chosen in candidates[:CAPACITY]:
        box, keypoints = decode(outputs, HEADS[number], cell)
        if not any([$SUPPRESSES for other in found]):
            found.append((box[0], box[1], box[2], box[3], -score, chosen, keypoints))
    return found
)";

std::string PythonFormula(const Formula& formula) {
  using enum Formula::Code;
  std::vector<std::string> stack;
  for (const auto [code, number] : formula.terms) {
    if (code <= kNumber) {
      stack.push_back(code == kNumber ? Formatted("%.9g", number) : std::string(Name(code)));
    } else if (code < kAdd) {
      stack.back() = code == kNegate ? Formatted("(-%s)", stack.back()) : Formatted("%s(%s)", Name(code), stack.back());
    } else {
      const std::string right = std::move(stack.back());
      stack.pop_back();
      stack.back() = Formatted("(%s %s %s)", stack.back(), code == kPower ? "**" : Name(code), right);
    }
  }
  return stack.back();
}

std::string PythonFactor(const DetPost& post, const ScoreFactor& factor, std::string value) {
  if (factor.function == ScoreFunction::kSigmoid) value = Formatted("sigmoid(%s)", value);
  if (factor.function == ScoreFunction::kSoftmax) value = "1 / sum([exp(x - best) for x in classes])";
  if (factor.function == ScoreFunction::kNone && (post.has_two_factors() || factor.power != 1))
    value = Formatted("min(max(%s, 0), 1)", value);
  return factor.power == 1 ? value : Formatted("(%s) ** %.9g", value, factor.power);
}

std::string PythonScoring(const DetPost& post) {
  std::vector<std::string> lines;
  if (post.sizes[DetPost::kObjectness] > 0)
    lines.push_back("score *= " + PythonFactor(post, post.objectness, "read(outputs, head[7], cell, 1)[0]"));
  if (post.sizes[DetPost::kClasses] > 0) {
    lines.insert(lines.end(), {"classes = read(outputs, head[8], cell, CLASS_VALUES)",
                               "best = max(classes[FIRST_CLASS:])", "chosen = classes[FIRST_CLASS:].index(best)",
                               "score *= " + PythonFactor(post, post.classes, "best")});
  }
  std::string text;
  for (const std::string& line : lines) text += std::string(12, ' ') + line + "\n";
  return text;
}

std::string PythonEncodings(std::span<const TensorInfo> outputs) {
  std::string text;
  for (const TensorInfo& output : outputs) {
    const std::optional<Quantization>& encoding = output.type.quantization;
    if (!encoding) {
      text += "    None,\n";
      continue;
    }
    const auto exactly = [](std::string* out, float scale) { *out += Formatted("%.9g", scale); };
    text += Formatted("    (%d, (%s,), (%s,)),\n",
                      encoding->per_axis() ? SplitAtAxis(output.type.shape, encoding->axis).inner : 1,
                      absl::StrJoin(encoding->scales, ", ", exactly), absl::StrJoin(encoding->zero_points, ", "));
  }
  return text;
}

std::string PythonHeads(const Heads& heads) {
  std::string text;
  for (size_t head = 0; head < heads.post.cells.size(); ++head) {
    text += "    (" +
            absl::StrJoin(
                std::span(heads.geometry).subspan(head * DecodeBoxes::kHeadNumbers, DecodeBoxes::kHeadNumbers), ", ");
    for (const DetPost::Part part : {DetPost::kBox, DetPost::kKeypoints, DetPost::kObjectness, DetPost::kClasses}) {
      const auto [operand, first, cell_stride, value_stride] = heads.post.view(head, part);
      text += Formatted(", (%d, %d, %d, %d)", heads.outputs[operand - DetPost::kFirstTensor], first, cell_stride,
                        value_stride);
    }
    text += "),\n";
  }
  return text;
}

}  // namespace

StatusOr<std::string> WritePythonDetector(const NetInfo& info) {
  KILN_ASSIGN_OR_RETURN(const Settings settings, SettingsOf(info));
  if (!settings.decodes()) return "";
  KILN_ASSIGN_OR_RETURN(const Extent image, ImageSize(info.inputs));
  KILN_ASSIGN_OR_RETURN(const Heads heads, FindHeads(settings, image, info.outputs));
  const DetPost& post = heads.post;
  const DecodeBoxes& decode = settings.decode;
  std::vector<std::string> formulas;
  for (const std::string& text : {decode.first, decode.second, decode.keypoint}) {
    KILN_ASSIGN_OR_RETURN(const Formula formula, Formula::Parse(text));
    formulas.push_back(PythonFormula(formula));
  }
  const bool by_objectness = post.gate_part() == DetPost::kObjectness;
  const ScoreFactor& gate = by_objectness ? post.objectness : post.classes;
  const std::string passing =
      gate.function == ScoreFunction::kSoftmax ? "range(head[0] * head[1])"
      : by_objectness                          ? "passing(outputs, head[7], head[0] * head[1], (0,), least)"
                      : "passing(outputs, head[8], head[0] * head[1], range(FIRST_CLASS, CLASS_VALUES), least)";
  const std::string overlaps = Formatted(
      "%soverlap(box, other) > %g", settings.nms().per_class ? "other[5] == chosen and " : "", settings.iou_threshold);
  return absl::StrReplaceAll(
      std::string(kPythonDetector),
      {{"$ENCODINGS", PythonEncodings(info.outputs)},
       {"$HEADS", PythonHeads(heads)},
       {"$SIZES", Formatted("%d, %d, %d, %d, %d", decode.bins, post.sizes[DetPost::kKeypoints], decode.keypoint_size,
                            post.first_class(), post.sizes[DetPost::kClasses])},
       {"$CAPACITY", std::to_string(post.capacity)},
       {"$FURTHER", decode.keypoint_logits ? "sigmoid(t)" : "t"},
       {"$PLACE", decode.y_first ? "1 - axis" : "axis"},
       {"$FIRST", formulas[0]},
       {"$SECOND", formulas[1]},
       {"$KEYPOINT", formulas[2]},
       {"$EDGES", decode.corners ? "a, b" : "a - b / 2, a + b / 2"},
       {"$ROOT", Formatted("%.9g", 1 / gate.power)},
       {"$LEAST", gate.function == ScoreFunction::kSigmoid    ? "math.log(gate / (1 - gate + 1e-7))"
                  : post.has_two_factors() || gate.power != 1 ? "gate"
                                                              : "threshold"},
       {"$PASSING", passing},
       {"$SCORING", PythonScoring(post)},
       {"$SUPPRESSES", settings.suppresses() ? overlaps : "False"}});
}

}  // namespace kiln::pipeline

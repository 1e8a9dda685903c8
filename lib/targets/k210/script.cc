#include "targets/k210/script.h"

#include <cmath>

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "kiln/base/text.h"
#include "kiln/pipeline/info.h"
#include "runtime/k210/kmodel_v4.h"

namespace kiln::k210 {
namespace {

constexpr std::string_view kScriptSignature = "# Runs a kmodel on a K210 board. Written by Kiln";

constexpr std::string_view kScriptHead = R"(, for $FIRMWARE.
# Copy the kmodel to the SD card, and run this file or save it as main.py.
import math
import uctypes

MODEL = $MODEL
LABELS = ($LABELS)
# For each output: its shape, whether it is floats, and how many bytes after the first output it lies.
OUTPUTS = (
$OUTPUTS)


# The values where the firmware left them, which the next run overwrites.
def values_at(address, shape, is_float):
    count = 1
    for size in shape:
        count *= size
    if is_float:
        return uctypes.struct(address, {"values": (uctypes.ARRAY, uctypes.FLOAT32 | count)}).values
    return uctypes.bytearray_at(address, count)
)";

// ---- The firmware's calls

constexpr std::string_view kMaixPyCalls = R"(

import KPU as kpu


def load():
    task = kpu.load(MODEL)
$SETUP    return task


# `given` is an image, or a list of floats. A feature map's own type can be wrong, so only its address is used.
def run(task, given):
    kpu.forward(task, given, dma=1)
    return [values_at(uctypes.addressof(kpu.get_output(task, i)), o[0], o[1]) for i, o in enumerate(OUTPUTS)]
)";

constexpr std::string_view kMaixPyYolo = R"(

# The firmware has room for 10 objects. It gives a box that starts outside the picture the position 0.
def find(task, picture):
    objects = kpu.run_yolo2(task, picture) or []
    return [(o.x(), o.y(), o.x() + o.w(), o.y() + o.h(), o.value(), o.classid(), []) for o in objects]
)";

constexpr std::string_view kCanMvCalls = R"(

import struct
from maix import KPU


def load():
    task = KPU()
    task.load_kmodel(MODEL)
$SETUP    return task


def word(address):
    return struct.unpack("<Q", uctypes.bytes_at(address, 8))[0]


# `given` is an image, or a list of floats, which the firmware takes only from a file. It hands out only the first
# output, as floats. So this finds that output's address and size in the KPU object, and the others from there.
def run(task, given):
    if isinstance(given, list):
        with open(MODEL + ".in", "wb") as file:
            for value in given:
                file.write(struct.pack("<f", value))
        given = MODEL + ".in"
    task.run_with_output(given)
    fields = id(task)
    if word(fields + 56) & 0xFFFFFFFF != len(OUTPUTS) or word(word(fields + 72)) != $FIRST_BYTES:
        raise OSError("this firmware keeps its outputs elsewhere, or the kmodel is not this script's")
    first = word(word(fields + 64))
    return [values_at(first + offset, shape, is_float) for shape, is_float, offset in OUTPUTS]
)";

constexpr std::string_view kCanMvYolo = R"(

def find(task, picture):
    task.run_with_output(picture)
    return [(x, y, x + w, y + h, score, chosen, []) for x, y, w, h, chosen, score in task.regionlayer_yolo2()]
)";

// ---- What is done with the outputs

constexpr std::string_view kFindInOutputs = R"(

def find(task, picture):
    return detect(run(task, picture), THRESHOLD)
)";

constexpr std::string_view kShowObjects = R"(

def show(task, picture, frame):
    x, y = frame.width() / WIDTH, frame.height() / HEIGHT
    for left, top, right, bottom, score, chosen, keypoints in find(task, picture):
        text = "%s %.2f" % (LABELS[chosen] if LABELS else "class %d" % chosen, score)
        print(text, left, top, right, bottom)
        left, top = max(left, 0), max(top, 0)
        right, bottom = min(right, WIDTH), min(bottom, HEIGHT)
        frame.draw_rectangle(int(left * x), int(top * y), int((right - left) * x), int((bottom - top) * y))
        frame.draw_string(int(left * x), int(top * y), text)
        for point in keypoints:
            frame.draw_circle(int(point[0] * x), int(point[1] * y), 2)
)";

constexpr std::string_view kDescribeClass = R"(

# A score beyond the labels' number is for a background, which comes first.
def describe(outputs):
    count, best = $COUNT, 0
    for i in range(count):
        if outputs[0][i] > outputs[0][best]:
            best = i
    index = best - (count - len(LABELS))
    return "%s %.2f" % (LABELS[index] if LABELS and index >= 0 else "class %d" % best, $SCORE)
)";

constexpr std::string_view kDescribeValues = R"(

# Put your own use of the outputs here. Maps have their channels first, and bytes have the scales of `kiln info`.
def describe(outputs):
    return " ".join(["%g" % values[0] for values in outputs])
)";

constexpr std::string_view kShowText = R"(

def show(task, picture, frame):
    text = describe(run(task, picture))
    print(text)
    frame.draw_string(2, 2, text)
)";

constexpr std::string_view kCameraLoop = R"(

def main():
    import lcd
    import sensor

    lcd.init()
    sensor.reset()
    sensor.set_pixformat(sensor.$PIXELS)
    sensor.set_framesize(sensor.QVGA)
    sensor.set_windowing(($WINDOW))
    sensor.run(1)
    task = load()
    while True:
        frame = sensor.snapshot()
$PICTURE        show(task, picture, frame)
        lcd.display(frame)
)";

constexpr std::string_view kListLoop = R"(

# The inputs go in one list, end to end. Any state follows them, and is among the outputs too.
state = $STATE


def step(task, values):
    global state
    outputs = run(task, values + state)
    state = []
    for output, size in zip(outputs[$OWN:], ($STATE_SIZES)):
        state += [output[i] for i in range(size)]
    return outputs[:$OWN]


def main():
    task = load()
    print(describe(step(task, [0.0] * $VALUES)))  # Put your own values here.
)";

std::string PythonString(const std::string& text) { return "\"" + absl::Utf8SafeCEscape(text) + "\""; }

std::string PythonState(const NetInfo& info) {
  std::vector<std::string> parts;
  for (const StateInfo& state : info.state) {
    const Bytes pattern = state.initial.empty() ? Bytes(sizeof(float)) : state.initial;
    const auto values = ByteReader(pattern).ReadArray<float>(pattern.size() / sizeof(float));
    const auto literal = [](std::string* text, float value) {
      *text += std::isfinite(value) ? Formatted("%.9g", value) : Formatted(R"(float("%g"))", value);
    };
    parts.push_back(
        Formatted("[%s] * %d", absl::StrJoin(values, ", ", literal), state.type.element_count() / std::ssize(values)));
  }
  return parts.empty() ? "[]" : Join(parts, " + ");
}

class ScriptWriter {
 public:
  ScriptWriter(const Plan& plan, const Firmware& firmware, PipelineInfo pipeline)
      : plan_(plan), info_(WithoutPassedState(plan.info)), firmware_(firmware), pipeline_(std::move(pipeline)) {}

  StatusOr<std::string> Run(const std::string& name) {
    const bool takes_pictures = info_.inputs[0].type.dtype == DType::kUInt8;
    std::optional<pipeline::YoloV2Head> yolo = pipeline::YoloV2Head::Of(pipeline_.options, info_.inputs, info_.outputs);
    if (yolo && !(takes_pictures && info_.outputs[0].type.dtype == DType::kFloat32 && DecodesItself(firmware_, *yolo)))
      yolo.reset();
    KILN_ASSIGN_OR_RETURN(const std::string detector, pipeline::WritePythonDetector(info_));

    AddHead(name);
    if (takes_pictures)
      text_ += Formatted("\n\nWIDTH, HEIGHT = %d, %d\n", info_.inputs[0].type.shape[3], info_.inputs[0].type.shape[2]);
    if (pipeline_.detector) text_ += Formatted("THRESHOLD = %g\n", pipeline_.detector->score_threshold);
    Add(firmware_.is_maixpy ? kMaixPyCalls : kCanMvCalls,
        {{"$SETUP", yolo ? YoloSetup(*yolo) : ""}, {"$FIRST_BYTES", std::to_string(plan_.outputs[0].bytes)}});
    if (takes_pictures && !detector.empty()) {
      text_ += yolo ? std::string(firmware_.is_maixpy ? kMaixPyYolo : kCanMvYolo)
                    : "\n" + detector + std::string(kFindInOutputs);
      text_ += kShowObjects;
    } else {
      AddDescription();
      if (takes_pictures) text_ += kShowText;
    }
    takes_pictures ? AddCameraLoop() : AddListLoop();
    return text_ + "\n\nif __name__ == \"__main__\":\n    main()\n";
  }

 private:
  void Add(std::string_view part, const std::vector<std::pair<std::string, std::string>>& values) {
    text_ += absl::StrReplaceAll(std::string(part), values);
  }

  void AddHead(const std::string& name) {
    std::string labels, outputs;
    for (const std::string& label : pipeline_.detector ? pipeline_.detector->labels : pipeline_.labels)
      labels += PythonString(label) + ", ";
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const TensorType& type = plan_.info.outputs[i].type;
      outputs += Formatted("    ((%s,), %s, %d),\n", type.shape.empty() ? "1" : absl::StrJoin(type.shape, ", "),
                           type.dtype == DType::kFloat32 ? "True" : "False",
                           plan_.outputs[i].offset - plan_.outputs[0].offset);
    }
    text_ = kScriptSignature;
    Add(kScriptHead, {{"$FIRMWARE", firmware_.is_maixpy ? "MaixPy" : "CanMV"},
                      {"$MODEL", PythonString("/sd/" + name + ".kmodel")},
                      {"$LABELS", labels},
                      {"$OUTPUTS", outputs}});
  }

  std::string YoloSetup(const pipeline::YoloV2Head& head) const {
    const size_t count = head.anchors.size() / 2;
    const std::string anchors = absl::StrJoin(head.anchors, ", ");
    const float overlap = pipeline_.detector.value_or(PipelineInfo::Detector{}).iou_threshold;
    if (firmware_.is_canmv) {
      return Formatted(
          "    task.init_yolo2((%s), anchor_num=%d, img_w=WIDTH, img_h=HEIGHT, net_w=WIDTH, net_h=HEIGHT,\n"
          "                    layer_w=%d, layer_h=%d, threshold=THRESHOLD, nms_value=%g, classes=%d)\n",
          anchors, count, head.width, head.height, overlap, head.classes);
    }
    const std::string shape = Formatted("    kpu.set_outputs(task, 0, %d, %d, %d)\n", head.width, head.height,
                                        info_.outputs[0].type.shape[1]);
    return Formatted("%s    kpu.init_yolo2(task, THRESHOLD, %g, %d, (%s), dma=1)\n",
                     info_.format == v4::kFormatName ? shape : "", overlap, count, anchors);
  }

  void AddDescription() {
    const TensorType& first = info_.outputs[0].type;
    const int64_t count = first.element_count();
    const bool is_vector = count > 1 && std::ranges::max(first.shape) == count;
    if (!pipeline_.tail.empty()) {
      text_ +=
          "\n\n# The model's last steps are not in this script: `kiln info` lists them as the caller's job.\n"
          "# These outputs are what goes into them.";
    }
    if (!pipeline_.tail.empty() || info_.outputs.size() > 1 || !is_vector ||
        (first.quantization && !first.has_one_scale())) {
      text_ += kDescribeValues;
      return;
    }
    const std::string score =
        first.quantization
            ? Formatted("%g * (outputs[0][best] - %d)", first.quantization->scale(), first.quantization->zero_point())
            : "outputs[0][best]";
    Add(kDescribeClass, {{"$COUNT", std::to_string(count)}, {"$SCORE", score}});
  }

  // The camera's window is the largest with the input's aspect ratio, and is then resized. If the input is nearly that
  // large, the window is the input itself.
  void AddCameraLoop() {
    constexpr int64_t kWidth = 320, kHeight = 240, kColumns = 8;
    const Shape& shape = info_.inputs[0].type.shape;
    const int64_t width = std::max(std::min(kWidth, shape[3] * kHeight / shape[2]) / kColumns, int64_t{1}) * kColumns;
    const int64_t height = std::clamp<int64_t>(width * shape[2] / shape[3], 1, kHeight);
    const bool is_direct = shape[1] == 3 && shape[3] % kColumns == 0 && shape[3] <= width && 8 * shape[3] >= 7 * width;
    Add(kCameraLoop,
        {{"$PIXELS", shape[1] == 3 ? "RGB565" : "GRAYSCALE"},
         {"$WINDOW", is_direct ? "WIDTH, HEIGHT" : Formatted("%d, %d", width, height)},
         {"$PICTURE", is_direct ? "        picture = frame\n"
                                : "        picture = frame.resize(WIDTH, HEIGHT)\n        picture.pix_to_ai()\n"}});
  }

  void AddListLoop() {
    int64_t values = 0;
    for (const TensorInfo& input : info_.inputs) values += input.type.element_count();
    std::string sizes;
    for (const StateInfo& state : info_.state) sizes += Formatted("%d, ", state.type.element_count());
    Add(kListLoop, {{"$STATE_SIZES", sizes},
                    {"$STATE", PythonState(info_)},
                    {"$OWN", std::to_string(info_.outputs.size())},
                    {"$VALUES", std::to_string(values)}});
  }

  const Plan& plan_;
  NetInfo info_;
  const Firmware& firmware_;
  PipelineInfo pipeline_;
  std::string text_;
};

// A script can feed one image, or floats. CanMV's script finds the outputs by their offsets in working memory, so none
// may be a constant.
bool CanBeScripted(const Plan& plan) {
  const std::vector<TensorInfo>& inputs = plan.info.inputs;
  const bool is_picture = inputs.size() == 1 && IsImage(inputs[0].type.shape);
  const auto is_float = [](const TensorInfo& input) { return input.type.dtype == DType::kFloat32; };
  return (is_picture || std::ranges::all_of(inputs, is_float)) && !WithoutPassedState(plan.info).outputs.empty() &&
         std::ranges::count(plan.outputs, Buffer::kConstants, &Buffer::space) == 0;
}

}  // namespace

// MaixPy's decoder assumes five anchors.
bool DecodesItself(const Firmware& firmware, const pipeline::YoloV2Head& head) {
  return firmware.is_canmv || (firmware.is_maixpy && head.anchors.size() / 2 == 5);
}

StatusOr<std::vector<Companion>> WriteCompanions(const Plan& plan, const TargetSettings& settings) {
  KILN_ASSIGN_OR_RETURN(std::vector<Companion> files, pipeline::WriteCallerSource(plan, settings));
  const Firmware* firmware = Options::Of(settings).firmware;
  if (firmware == nullptr || !(firmware->is_maixpy || firmware->is_canmv) || !CanBeScripted(plan)) return files;
  KILN_ASSIGN_OR_RETURN(PipelineInfo described, PipelineInfo::Of(plan.info));
  KILN_ASSIGN_OR_RETURN(const std::string script,
                        ScriptWriter(plan, *firmware, std::move(described)).Run(settings.name));
  files.push_back({".py", {}, kScriptSignature.size()});
  AppendBytes(files.back().bytes, AsBytes(script));
  return files;
}

}  // namespace kiln::k210

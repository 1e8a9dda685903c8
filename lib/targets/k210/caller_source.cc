// Writes the steps that a kmodel cannot hold as C99, from the same ops that the CPU would run.
#include "targets/k210/caller_source.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "base/source_text.h"
#include "kiln/base/text.h"
#include "kiln/ir/formula.h"
#include "kiln/ir/ops/picture.h"
#include "pipeline/pipeline.h"
#include "targets/k210/caller_templates.h"

namespace kiln::k210 {
namespace {

using pipeline::Find;

std::string Fill(std::string_view text, const std::vector<std::pair<std::string, std::string>>& blanks) {
  return absl::StrReplaceAll(std::string(text), blanks);
}

std::string FloatPair(const float* numbers) { return FloatLiteral(numbers[0]) + ", " + FloatLiteral(numbers[1]); }

StatusOr<std::string> Expression(const std::string& text) {
  using enum Formula::Code;
  constexpr std::string_view kVariables[] = {
      "t", "cell[axis]", "at.head->stride", "at.head->anchor[axis]", "at.head->grid[axis]", "input[axis]"};
  constexpr std::string_view kFunctions[] = {"-", "SIGMOID", "tanhf", "expf"};
  KILN_ASSIGN_OR_RETURN(const Formula formula, Formula::Parse(text));
  std::vector<std::string> stack;
  for (const auto [code, number] : formula.terms) {
    const auto index = static_cast<size_t>(code);
    if (code <= kNumber) {
      stack.push_back(code == kNumber ? FloatLiteral(number) : std::string(kVariables[index]));
    } else if (code < kAdd) {
      stack.back() = Formatted("%s(%s)", kFunctions[index - static_cast<size_t>(kNegate)], stack.back());
    } else {
      const std::string right = stack.back();
      stack.pop_back();
      stack.back() = code == kPower ? Formatted("powf(%s, %s)", stack.back(), right)
                                    : Formatted("(%s %s %s)", stack.back(), Name(code), right);
    }
  }
  return stack.back();
}

std::string FactorOf(const DetPost& post, const ScoreFactor& factor, std::string x) {
  if (factor.function == ScoreFunction::kSigmoid) x = Formatted("SIGMOID(%s)", x);
  if (post.has_two_factors() || factor.power != 1) x = Formatted("UNIT(%s)", x);
  return factor.power == 1 ? x : Formatted("powf(%s, %s)", x, FloatLiteral(factor.power));
}

std::string_view PixelReader(PixelFormat format) {
  switch (format) {
    case PixelFormat::kRgb888:
      return "r = frame[3 * i], g = frame[3 * i + 1], b = frame[3 * i + 2]";
    case PixelFormat::kBgr888:
      return "b = frame[3 * i], g = frame[3 * i + 1], r = frame[3 * i + 2]";
    case PixelFormat::kRgb888Planar:
      return "plane = NET_FRAME_WIDTH * NET_FRAME_HEIGHT;\n"
             "  const uint32_t r = frame[i], g = frame[plane + i], b = frame[2 * plane + i]";
    case PixelFormat::kRgb565:
      return "word = (uint32_t)frame[2 * i + 1] << 8 | frame[2 * i]";
    case PixelFormat::kRgb565BigEndian:
      return "word = (uint32_t)frame[2 * i] << 8 | frame[2 * i + 1]";
    case PixelFormat::kGrey:
      break;
  }
  return "r = frame[i], g = r, b = r";
}

class Writer {
 public:
  Writer(const NetInfo& info, const pipeline::Ends& ends) : info_(info), ends_(ends) {}

  StatusOr<std::vector<Companion>> Run(const std::string& stem) {
    if (Find<WarpAffine>(ends_.front) || Find<SuppressBoxes>(ends_.back)) source_ += c::kIsFinite;
    WriteFront();
    if (const NodeRef<DetPost> post = Find<DetPost>(ends_.back); post) KILN_RETURN_IF_ERROR(WriteBack(post));

    std::string name = stem;
    std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
    if (name.empty() || !absl::ascii_isalpha(name[0])) name = "net_" + name;
    const auto named = [&](const std::string& text) {
      return Fill(text, {{"net_", name + "_"}, {"NET_", absl::AsciiStrToUpper(name) + "_"}});
    };
    const std::string header = named(
        "/* The steps around the kmodel that the firmware has to do. Written by Kiln. */\n"
        "#ifndef NET_PIPELINE_H\n#define NET_PIPELINE_H\n\n#include <stdint.h>\n\n"
        "#ifdef __cplusplus\nextern \"C\" {\n#endif\n" +
        header_ + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
    // An include has no escapes, so under a name that would need them the header's text stands in its place.
    const bool is_plain = Printable(stem) == stem && stem.find_first_of("\"'\\?") == std::string::npos;
    const std::string source = (is_plain ? Formatted("#include \"%s_pipeline.h\"\n", stem) : header) +
                               named("\n#include <math.h>\n#include <string.h>\n" + source_) + Labels(name);
    std::vector<Companion> files = {{"_pipeline.h", {}, header.find('\n')},
                                    {"_pipeline.c", {}, is_plain ? source.find("<string.h>") : header.find('\n')}};
    AppendBytes(files[0].bytes, AsBytes(header));
    AppendBytes(files[1].bytes, AsBytes(source));
    return files;
  }

 private:
  static void Define(std::string& text, std::initializer_list<std::pair<std::string_view, int64_t>> macros) {
    text += "\n";
    for (const auto& [name, number] : macros) text += Formatted("#define %s %d\n", name, number);
  }

  void WriteTaps(std::string_view name, const Taps& taps) {
    source_ += Formatted("static const uint32_t %s[][%d] = {\n", name, 1 + taps.count);
    for (auto entry = taps.table.begin(); entry != taps.table.end(); entry += 1 + taps.count)
      source_ += Formatted("    {%s},\n", absl::StrJoin(entry, entry + 1 + taps.count, ", "));
    source_ += "};\n";
  }

  void WriteFrameReader(const Node& node, const ImageMake& source) {
    const Frame frame = source.FrameOf(node.input()->shape());
    const Shape& pixels = node.result()->shape();
    Define(header_, {{"NET_FRAME_WIDTH", frame.width},
                     {"NET_FRAME_HEIGHT", frame.height},
                     {"NET_FRAME_BYTES", ElementCount(frame.shape())},
                     {"NET_INPUT_BYTES", ElementCount(pixels)}});
    header_ += Formatted("\n/* From a frame of %s to the planes that the kmodel takes.", Name(frame.format));
    header_ += node.is<WarpAffine>() ? "\n * The 2x3 matrix takes a pixel of the frame to its place in the input. */\n"
               : node.is<Resize>()   ? " It has static buffers, so one core at a time may call it. */\n"
                                     : " */\n";
    header_ += Formatted("void net_make_input(const uint8_t* frame, %suint8_t* input);\n",
                         node.is<WarpAffine>() ? "const float matrix[6], " : "");

    Define(source_, {{"WIDTH", pixels[2]}, {"HEIGHT", pixels[1]}, {"CHANNELS", pixels[3]}});
    std::string read = Formatted("  const uint32_t %s;", PixelReader(frame.format));
    if (frame.format == PixelFormat::kRgb565 || frame.format == PixelFormat::kRgb565BigEndian)
      read +=
          "\n  const uint32_t r = (word >> 11) * 33 >> 2, g = (word >> 5 & 63) * 65 >> 4, b = (word & 31) * 33 >> 2;";
    source_ += Fill(c::kReadPixel,
                    {{"$READ", read},
                     {"$STORE", source.channels == 1
                                    ? "  pixel[0] = (uint8_t)((299 * r + 587 * g + 114 * b + 500) / 1000);"
                                    : "  pixel[0] = (uint8_t)r;\n  pixel[1] = (uint8_t)g;\n  pixel[2] = (uint8_t)b;"}});
  }

  void WriteFront() {
    if (const NodeRef<ImageMake> make = Find<ImageMake>(ends_.front); make) {
      WriteFrameReader(make, *make);
      source_ += c::kImageMake;
    } else if (const NodeRef<WarpAffine> warp = Find<WarpAffine>(ends_.front); warp) {
      WriteFrameReader(warp, warp->source);
      source_ += c::kWarp;
    } else if (const NodeRef<Resize> resize = Find<Resize>(ends_.front); resize) {
      WriteFrameReader(resize, resize->source);
      const Taps columns = resize->column_taps();
      const Taps rows = resize->row_taps();
      Define(source_, {{"LEFT", resize->left},
                       {"TOP", resize->top},
                       {"KEPT_WIDTH", resize->kept_width},
                       {"NEW_WIDTH", resize->new_width},
                       {"NEW_HEIGHT", resize->new_height},
                       {"FILL", resize->fill},
                       {"COLUMN_TAPS", columns.count},
                       {"ROW_TAPS", rows.count}});
      source_ += "\n/* For each result: its first source sample, and then weights with 22 binary places. */\n";
      WriteTaps("columns", columns);
      WriteTaps("rows", rows);
      source_ += c::kResize;
    }
  }

  void WriteHeads(NodeRef<DetPost> post, NodeRef<DecodeBoxes> decode) {
    source_ += c::kHeadTypes;
    source_ += "\nstatic const head heads[HEADS] = {\n";
    for (size_t head = 0; head < post->cells.size(); ++head) {
      source_ += Formatted("    {%d", post->cells[head]);
      for (const DetPost::Part part : {DetPost::kBox, DetPost::kKeypoints, DetPost::kObjectness, DetPost::kClasses}) {
        const DetPost::View view = post->view(head, part);
        const std::span<Node* const> outputs = ends_.back.inputs();
        source_ += Formatted(", {%d, %d, %d, %d}",
                             std::ranges::find(outputs, &post.input(view.operand)->producer()) - outputs.begin(),
                             view.first, view.cell_stride, view.value_stride);
      }
      constexpr float kNoGeometry[DecodeBoxes::kHeadNumbers] = {};
      const float* numbers = decode ? &decode->heads[head * DecodeBoxes::kHeadNumbers] : kNoGeometry;
      source_ +=
          Formatted(", {%s}, %s, {%s}},\n", FloatPair(numbers), FloatLiteral(numbers[2]), FloatPair(numbers + 3));
    }
    source_ += "};\n";
  }

  // Gives the members of a detection that it fills.
  std::string WriteRecord(const DetPost& post) {
    std::string members = "  int head, cell;\n";
    std::string copies;
    for (const auto& [part, name] : {std::pair(DetPost::kBox, "box"), {DetPost::kKeypoints, "keypoints"}}) {
      if (post.sizes[part] == 0) continue;
      members += Formatted("  float %s[%d]; /* As the model gives them. */\n", name, post.sizes[part]);
      copies += Formatted("  for (int i = 0; i < %d; ++i) out->%s[i] = value(at, at.head->%s, i);\n", post.sizes[part],
                          name, name);
    }
    source_ += Fill(c::kRecord, {{"$VALUES", copies}});
    return members;
  }

  // Likewise.
  StatusOr<std::string> WriteDecoder(const DetPost& post, const DecodeBoxes& decode) {
    KILN_ASSIGN_OR_RETURN(const std::string first, Expression(decode.first));
    KILN_ASSIGN_OR_RETURN(const std::string second, Expression(decode.second));
    KILN_ASSIGN_OR_RETURN(const std::string keypoint, Expression(decode.keypoint));
    std::string members = Formatted("  float box[4]; /* Left, top, right and bottom, in pixels of the %s. */\n",
                                    Find<Resize>(ends_.front) ? "frame" : "kmodel's input");
    const int64_t keypoints = post.sizes[DetPost::kKeypoints] / decode.keypoint_size;
    if (keypoints > 0) {
      Define(header_, {{"NET_KEYPOINTS", keypoints}});
      Define(source_, {{"KEYPOINT_SIZE", decode.keypoint_size}});
      members +=
          Formatted("  float keypoints[NET_KEYPOINTS][%d]; /* Each starts with x and y. */\n", decode.keypoint_size);
    }
    if (decode.bins > 1) Define(source_, {{"BINS", decode.bins}});
    source_ += decode.bins > 1 ? c::kBinnedBoxValue : c::kPlainBoxValue;
    source_ +=
        Fill(c::kDecode, {{"$INPUT", FloatPair(decode.input.data())},
                          {"$SCALE", FloatPair(decode.scale.data())},
                          {"$OFFSET", FloatPair(decode.offset.data())},
                          {"$PLACE", decode.y_first ? "1 - axis" : "axis"},
                          {"$FIRST", first},
                          {"$SECOND", second},
                          {"$LEAST", decode.corners ? "a" : "(a - b / 2)"},
                          {"$GREATEST", decode.corners ? "b" : "(a + b / 2)"},
                          {"$KEYPOINTS", keypoints > 0 ? Fill(c::kDecodeKeypoints, {{"$KEYPOINT", keypoint}}) : ""}});
    return members;
  }

  // Gives the statements that compute `score`. No score is above its objectness, so that is tested first.
  std::string WriteScore(const DetPost& post) {
    const std::string objectness = FactorOf(post, post.objectness, "value(at, at.head->objectness, 0)");
    if (post.sizes[DetPost::kClasses] == 0) return Formatted("      const float score = %s;", objectness);
    Define(source_, {{"FIRST_CLASS", post.first_class()}, {"CLASS_VALUES", post.sizes[DetPost::kClasses]}});
    source_ += Fill(c::kBestClass,
                    {{"$SOFTMAX", std::string(post.classes.function == ScoreFunction::kSoftmax ? c::kSoftmax : "")},
                     {"$FACTOR", FactorOf(post, post.classes, "x")}});
    if (!post.has_two_factors()) return "      const float score = class_factor(at, &chosen);";
    return Formatted(
        "      float score = %s;\n      if (score < threshold) continue;\n      score *= class_factor(at, &chosen);",
        objectness);
  }

  Status WriteBack(NodeRef<DetPost> post) {
    const PipelineInfo::Detector detector = info_.pipeline.detector.value_or(PipelineInfo::Detector{});
    const NodeRef<DecodeBoxes> decode = Find<DecodeBoxes>(ends_.back);
    const NodeRef<SuppressBoxes> nms = Find<SuppressBoxes>(ends_.back);
    Define(header_, {{"NET_OUTPUTS", std::ssize(info_.outputs)},
                     {"NET_CLASSES", detector.classes},
                     {"NET_CAPACITY", post->capacity}});
    header_ += Formatted("#define NET_SCORE_THRESHOLD (%s)\n", FloatLiteral(detector.score_threshold));
    Define(source_, {{"HEADS", std::ssize(post->cells)}});
    WriteHeads(post, decode);
    const std::string score = WriteScore(*post);
    KILN_ASSIGN_OR_RETURN(const std::string members, decode ? WriteDecoder(*post, *decode) : WriteRecord(*post));
    if (nms) {
      Define(source_, {{"PER_CLASS", nms->per_class}});
      source_ += Formatted("#define IOU_THRESHOLD %s\n%s", FloatLiteral(nms->iou_threshold), c::kSuppress);
    }
    source_ += Fill(c::kDetect, {{"$SCORE", score}, {"$COUNT", nms ? "suppress(list, count)" : "count"}});

    header_ += Formatted("\ntypedef struct {\n  float score;\n  int class_index;\n%s} net_detection;\n", members);
    header_ += R"(
/* Takes what kpu_get_output gives for each output. Fills the list, the best first, and returns the count. `overflow`
 * may be null; it is set to whether more cells passed the threshold than the list holds. */
int net_detect(const float* const outputs[NET_OUTPUTS], float threshold, net_detection list[NET_CAPACITY],
    int* overflow);
)";
    if (!detector.labels.empty()) header_ += "\nextern const char* const net_labels[NET_CLASSES];\n";
    return OkStatus();
  }

  std::string Labels(const std::string& name) const {
    if (!info_.pipeline.detector || info_.pipeline.detector->labels.empty()) return "";
    std::string text = Formatted("\nconst char* const %s_labels[] = {\n", name);
    for (const std::string& label : info_.pipeline.detector->labels)
      text += Formatted("    %s,\n", StringLiteral(label));
    return text + "};\n";
  }

  const NetInfo& info_;
  const pipeline::Ends& ends_;
  std::string header_, source_;
};

}  // namespace

StatusOr<std::vector<Companion>> WriteCallerSource(const Plan& plan, const TargetSettings& settings) {
  const NetInfo& info = plan.info;
  if (!pipeline::LeavesStepsToCaller(info)) return std::vector<Companion>();
  KILN_ASSIGN_OR_RETURN(const pipeline::Settings steps, pipeline::SettingsOf(info));
  KILN_ASSIGN_OR_RETURN(const pipeline::Ends ends, pipeline::Ends::For(steps, info.inputs, info.outputs));
  return Writer(info, ends).Run(settings.name);
}

}  // namespace kiln::k210

// Writes the steps that a file cannot hold as C99: the CPU's own kernels, their parameters, and functions that call
// them or carry the state. In the text here, `net_` and `NET_` stand for the model's name.
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include "kiln/base/text.h"
#include "kiln/pipeline/for_targets.h"
#include "pipeline/op_kernels.h"
#include "pipeline/pipeline.h"
#include "source/kernel_text.h"
#include "source/literals.h"

namespace kiln::pipeline {
namespace {

constexpr std::string_view kDetectDeclaration = R"(
/* `outputs` is an array of the NET_OUTPUTS pointers that kpu_get_output gives, of any type. Fills the list, the best
 * first, and returns the count. `overflow` may be null; it is set to whether more cells passed the threshold than the
 * list holds. */
int net_detect(const void* outputs, float threshold, net_detection list[NET_CAPACITY], int* overflow);
)";

constexpr std::string_view kDetectDefinition = R"(
static void WriteDetection(const HeadReader* reader, PickedCell pick, void* item) {
  net_detection* out = (net_detection*)item;
  float record[$RECORD];
  WriteRecord(reader, pick, record);
  out->score = pick.score;
  out->class_index = (int)pick.class_index;
$MEMBERS}

int net_detect(const void* outputs, float threshold, net_detection list[NET_CAPACITY], int* overflow) {
  const void* given[NET_OUTPUTS];
  memcpy(given, outputs, sizeof(given));
  const void* const tensors[] = {$TENSORS};
  RankedList ranked = {(uint8_t*)list, sizeof(*list), WriteDetection, 0, false};
  for (int32_t head = 0; head < kPicking.heads; ++head) {
    const HeadReader reader = {&kPicking, kHeads[head], kEncodings, tensors};
    PickCells(&reader, head, threshold, kNoLevel, &ranked);
  }
  if (overflow) *overflow = ranked.overflowed;
$SUPPRESSION  return (int)ranked.count;
}
)";

constexpr std::string_view kSuppression =
    R"(  const BoxLayout layout = {sizeof(*list), offsetof(net_detection, box), offsetof(net_detection, class_index)};
  ranked.count = SuppressOverlaps(&kSuppressing, layout, ranked.items, ranked.count, ranked.items);
)";

constexpr std::string_view kStateDeclarations = R"(
/* The firmware keeps nothing between runs. `feed` is the buffer of NET_FEED_BYTES that kpu_run_kmodel is given: the
 * inputs, and from NET_STATE_OFFSET on the state. Reset it before the first run. */
void net_reset_state(uint8_t* feed);
/* Call it after each run, with what kpu_get_output gives for the outputs from NET_FIRST_STATE_OUTPUT on. */
void net_carry_state(uint8_t* feed, const float* const next[NET_STATES]);
)";

constexpr std::string_view kStateDefinitions = R"(
void net_reset_state(uint8_t* feed) {
  memset(feed + NET_STATE_OFFSET, 0, NET_STATE_BYTES);
$RESETTING}

void net_carry_state(uint8_t* feed, const float* const next[NET_STATES]) {
$CARRYING}
)";

template <class T>
std::string Designated(const T& value, size_t indent) {
  std::vector<std::string> assignments = Assignments(kernels::FieldsOf<T>(), &value);
  for (std::string& assignment : assignments) assignment.insert(0, ".");
  return assignments.empty() ? "{0}" : "{\n" + WrapList(assignments, indent) + "}";
}

class CallerWriter {
 public:
  CallerWriter(PipelineInfo::Detector detector, const NetInfo& info, const Ends& ends)
      : detector_(std::move(detector)), info_(info), ends_(ends) {}

  StatusOr<std::vector<Companion>> Run(const std::string& stem) {
    WriteFront();
    if (const NodeRef<DetPost> post = Find<DetPost>(ends_.back); post) KILN_RETURN_IF_ERROR(WriteBack(post));
    if (!info_.state.empty()) WriteState();

    std::string name = stem;
    std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
    if (name.empty() || !absl::ascii_isalpha(name[0])) name = "net_" + name;
    const auto named = [&](const std::string& text) {
      return absl::StrReplaceAll(text, {{"net_", name + "_"}, {"NET_", absl::AsciiStrToUpper(name) + "_"}});
    };
    const std::string header = named(
        "/* The steps around the kmodel that the firmware has to do. Written by Kiln. */\n"
        "#ifndef NET_PIPELINE_H\n#define NET_PIPELINE_H\n\n#include <stdint.h>\n\n"
        "#ifdef __cplusplus\nextern \"C\" {\n#endif\n" +
        header_ + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
    // An #include has no escape sequences. So if the name would need them, the header's text is pasted in instead.
    const bool is_plain = Printable(stem) == stem && stem.find_first_of("\"'\\?") == std::string::npos;
    const std::string source = (is_plain ? Formatted("#include \"%s_pipeline.h\"\n", stem) : header) +
                               "\n#include <math.h>\n#include <string.h>\n\n"
                               "#ifdef __GNUC__\n#pragma GCC diagnostic ignored \"-Wunused-function\"\n#endif\n\n" +
                               kernels_.text() + named(source_) + Labels(name);
    std::vector<Companion> files = {{"_pipeline.h", {}, header.find('\n')},
                                    {"_pipeline.c", {}, is_plain ? source.find("<string.h>") : header.find('\n')}};
    AppendBytes(files[0].bytes, AsBytes(header));
    AppendBytes(files[1].bytes, AsBytes(source));
    return files;
  }

 private:
  void Define(std::initializer_list<std::pair<std::string_view, int64_t>> macros) {
    header_ += "\n";
    for (const auto& [name, number] : macros) header_ += Formatted("#define %s %d\n", name, number);
  }

  template <class T>
  void WriteConstant(std::string_view declaration, const T& value) {
    source_ += Formatted("static const %s = %s;\n", declaration, Designated(value, 4));
  }

  template <class T>
  void WriteTable(std::string_view declaration, const std::vector<T>& rows) {
    std::vector<std::string> items;
    for (const T& row : rows) {
      if constexpr (std::is_integral_v<T>) {
        items.push_back(std::to_string(row));
      } else {
        items.push_back(Designated(row, 8));
      }
    }
    source_ += Formatted("static const %s[] = {\n%s};\n", declaration, WrapList(items, 4));
  }

  // `body` is the C statement that turns `frame` into the planar `input`, whose channels lie `plane` bytes apart.
  void WriteMakeInput(const Node& node, const ImageMake& source, std::string_view body) {
    const Frame frame = source.FrameOf(node.input()->shape());
    const Shape& pixels = node.result()->shape();
    Define({{"NET_FRAME_WIDTH", frame.width},
            {"NET_FRAME_HEIGHT", frame.height},
            {"NET_FRAME_BYTES", ElementCount(frame.shape())},
            {"NET_INPUT_BYTES", ElementCount(pixels)}});
    header_ += Formatted("\n/* From a frame of %s to the planes that the kmodel takes.", Name(frame.format));
    header_ += node.is<WarpAffine>() ? "\n * The 2x3 matrix takes a pixel of the frame to its place in the input. */\n"
               : node.is<Resize>()   ? " It has static buffers, so one core at a time may call it. */\n"
                                     : " */\n";
    const std::string signature = Formatted("void net_make_input(const uint8_t* frame, %suint8_t* input)",
                                            node.is<WarpAffine>() ? "const float matrix[6], " : "");
    header_ += signature + ";\n";
    kernels_.Include("c/picture.h");
    source_ += Formatted("\n%s {\n  const ptrdiff_t plane = %d;\n  %s;\n}\n\n", signature, pixels[1] * pixels[2], body);
  }

  void WriteFront() {
    if (const NodeRef<ImageMake> make = Find<ImageMake>(ends_.front); make) {
      WriteConstant("FrameParams kFrame", KernelFor(make).frame);
      WriteMakeInput(make, *make, "MakeImage(&kFrame, frame, plane, input)");
    } else if (const NodeRef<WarpAffine> warp = Find<WarpAffine>(ends_.front); warp) {
      WriteConstant<kernels::WarpParams>("WarpParams kWarping", KernelFor(warp));
      WriteMakeInput(warp, warp->source, "WarpFrame(&kWarping, frame, matrix, plane, input)");
    } else if (const NodeRef<Resize> resize = Find<Resize>(ends_.front); resize) {
      const auto [kernel, columns, rows] = KernelFor(resize);
      WriteConstant<kernels::ResizeParams>("ResizeParams kResizing", kernel);
      WriteTable("uint32_t kColumns", columns);
      WriteTable("uint32_t kRows", rows);
      source_ += Formatted("static uint32_t scratch[%d];\n", CeilDiv(ResizeScratchBytes(&kernel), 4));
      WriteMakeInput(resize, resize->source, "ResizeFrame(&kResizing, frame, kColumns, kRows, plane, input, scratch)");
    }
  }

  // The members of a detection after its score and class, and the statements that fill them from a record.
  struct Members {
    std::string declarations, statements;

    void Add(const std::string& name, const std::string& size, std::string_view meaning, const std::string& from) {
      declarations += Formatted("  float %s%s; /* %s */\n", name, size, meaning);
      statements += Formatted("  memcpy(out->%s, %s, sizeof(out->%s));\n", name, from, name);
    }
  };

  static Members RawMembers(const kernels::DetPost& picking) {
    constexpr std::string_view kMeaning = "As the model gives them.";
    Members members{"  int head, cell;\n", "  out->head = (int)pick.head;\n  out->cell = (int)pick.cell;\n"};
    if (picking.box_values > 0)
      members.Add("box", Formatted("[%d]", picking.box_values), kMeaning, "record + kRecordHeader");
    if (picking.keypoint_values > 0) {
      members.Add("keypoints", Formatted("[%d]", picking.keypoint_values), kMeaning,
                  "record + kRecordHeader + kPicking.box_values");
    }
    return members;
  }

  StatusOr<Members> WriteDecoder(NodeRef<DecodeBoxes> decode) {
    KILN_ASSIGN_OR_RETURN(const DecodeKernel made, KernelFor(decode));
    kernels_.Include("c/boxes.h");
    WriteConstant<kernels::DecodeParams>("DecodeParams kDecoding", made.kernel);
    WriteTable("HeadGeometry kGeometry", made.heads);
    WriteTable("FormulaTerm kTerms", made.terms);
    Members members{.statements = Formatted(
                        "  float row[%d];\n  DecodeRecord(&kDecoding, &kGeometry[pick.head], kTerms, record, row);\n",
                        decode.result()->shape()[1])};
    members.Add("box", "[4]",
                Formatted("Left, top, right and bottom, in pixels of the %s.",
                          Find<Resize>(ends_.front) ? "frame" : "kmodel's input"),
                "row");
    if (made.kernel.keypoints == 0) return members;
    Define({{"NET_KEYPOINTS", made.kernel.keypoints}});
    members.Add("keypoints", Formatted("[NET_KEYPOINTS][%d]", made.kernel.keypoint_size), "Each starts with x and y.",
                "row + kBoxHeader");
    return members;
  }

  Status WriteBack(NodeRef<DetPost> post) {
    Define({{"NET_OUTPUTS", std::ssize(info_.outputs)},
            {"NET_CLASSES", detector_.classes},
            {"NET_CAPACITY", post->capacity}});
    header_ += Formatted("#define NET_SCORE_THRESHOLD (%s)\n", FloatLiteral(detector_.score_threshold));

    const auto [picking, heads, encodings] = KernelFor(post);
    kernels_.Include("c/detection.h");
    WriteConstant<kernels::DetPostParams>("DetPostParams kPicking", picking);
    WriteTable("HeadTable kHeads", heads);
    WriteTable("ByteEncoding kEncodings", encodings);
    const NodeRef<DecodeBoxes> decode = Find<DecodeBoxes>(ends_.back);
    KILN_ASSIGN_OR_RETURN(const Members members, decode ? WriteDecoder(decode) : RawMembers(picking));
    const NodeRef<SuppressBoxes> nms = Find<SuppressBoxes>(ends_.back);
    if (nms) WriteConstant<kernels::SuppressParams>("SuppressParams kSuppressing", KernelFor(nms));

    std::vector<std::string> tensors;
    for (const Value* tensor : post.node().inputs().subspan(DetPost::kFirstTensor)) {
      const std::span<Node* const> outputs = ends_.back.inputs();
      tensors.push_back(Formatted("given[%d]", std::ranges::find(outputs, &tensor->producer()) - outputs.begin()));
    }
    source_ +=
        absl::StrReplaceAll(std::string(kDetectDefinition), {{"$RECORD", std::to_string(post.result()->shape()[1])},
                                                             {"$MEMBERS", members.statements},
                                                             {"$TENSORS", Join(tensors, ", ")},
                                                             {"$SUPPRESSION", std::string(nms ? kSuppression : "")}});
    header_ += Formatted("\ntypedef struct {\n  float score;\n  int class_index;\n%s} net_detection;\n%s",
                         members.declarations, kDetectDeclaration);
    if (!detector_.labels.empty()) header_ += "\nextern const char* const net_labels[NET_CLASSES];\n";
    return OkStatus();
  }

  void WriteState() {
    int64_t offset = 0;
    for (const TensorInfo& input : info_.inputs) offset += input.type.byte_size();
    Define({{"NET_FEED_BYTES", offset + info_.state_bytes()},
            {"NET_STATE_OFFSET", offset},
            {"NET_STATE_BYTES", info_.state_bytes()},
            {"NET_STATES", std::ssize(info_.state)},
            {"NET_FIRST_STATE_OUTPUT", std::ssize(info_.outputs)}});
    header_ += kStateDeclarations;
    std::string resetting, carrying;
    for (size_t i = 0; i < info_.state.size(); ++i) {
      const auto& [name, type, initial] = info_.state[i];
      carrying += Formatted("  memcpy(feed + %d, next[%d], %d);\n", offset, i, type.byte_size());
      if (!initial.empty()) {
        const std::string array = Formatted("kInitial%d", i);
        WriteTable("uint8_t " + array, std::vector<int>(initial.begin(), initial.end()));
        resetting += Formatted("  for (size_t i = 0; i < %d; ++i) feed[%d + i] = %s[i %% sizeof(%s)];\n",
                               type.byte_size(), offset, array, array);
      }
      offset += type.byte_size();
    }
    source_ +=
        absl::StrReplaceAll(std::string(kStateDefinitions), {{"$RESETTING", resetting}, {"$CARRYING", carrying}});
  }

  std::string Labels(const std::string& name) const {
    if (detector_.labels.empty()) return "";
    std::string text = Formatted("\nconst char* const %s_labels[] = {\n", name);
    for (const std::string& label : detector_.labels) text += Formatted("    %s,\n", StringLiteral(label));
    return text + "};\n";
  }

  PipelineInfo::Detector detector_;
  const NetInfo& info_;
  const Ends& ends_;
  KernelText kernels_;
  std::string header_, source_;
};

}  // namespace

StatusOr<std::vector<Companion>> WriteCallerSource(const Plan& plan, const TargetSettings& settings) {
  const NetInfo info = WithoutPassedState(plan.info);
  KILN_ASSIGN_OR_RETURN(const PipelineInfo described, PipelineInfo::Of(info));
  KILN_ASSIGN_OR_RETURN(const Settings steps, SettingsOf(info));
  if (!steps.takes_frames() && !steps.detects() && info.state.empty()) return std::vector<Companion>();
  KILN_ASSIGN_OR_RETURN(const Ends ends, Ends::For(steps, info.inputs, info.outputs));
  return CallerWriter(described.detector.value_or(PipelineInfo::Detector{}), info, ends).Run(settings.name);
}

}  // namespace kiln::pipeline

#include "pipeline/settings.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "kiln/base/text.h"
#include "pipeline/ops/formula.h"
#include "pipeline/ops/picture.h"

namespace kiln::pipeline {
namespace {

using Text = const std::string&;

constexpr int64_t kMaxCount = 1 << 16;

std::vector<std::string> Split(Text text, char separator) {
  std::vector<std::string> parts = absl::StrSplit(text, separator);
  for (std::string& part : parts) absl::StripAsciiWhitespace(&part);
  return parts;
}

std::pair<std::string, std::string> SplitOnce(Text text, char separator) {
  return absl::StrSplit(text, absl::MaxSplits(separator, 1));
}

bool ParseInteger(Text text, int64_t least, int64_t most, int64_t& value) {
  return absl::SimpleAtoi(text, &value) && value >= least && value <= most;
}

bool ParseIntegers(Text text, int64_t least, int64_t most, std::vector<int64_t>& numbers) {
  return std::ranges::all_of(Split(text, ','),
                             [&](Text part) { return ParseInteger(part, least, most, numbers.emplace_back()); });
}

bool ParsePositive(Text text, float& value) {
  return absl::SimpleAtof(text, &value) && value > 0 && std::isfinite(value);
}

template <class Enum>
Status SetEnum(Text text, Enum& value) {
  for (value = Enum{}; Name(value) != text; value = static_cast<Enum>(static_cast<int>(value) + 1)) {
    if (value == Last(value)) return WellFormed(false);
  }
  return OkStatus();
}

Status SetFrame(Settings& s, Text text) {
  const auto [width, height] = SplitOnce(absl::AsciiStrToLower(text), 'x');
  Extent& frame = s.frame.emplace();
  return WellFormed(ParseInteger(width, 1, kMaxFrameSide, frame.width) &&
                    ParseInteger(height, 1, kMaxFrameSide, frame.height));
}

StatusOr<Run> ParseRun(Settings& s, Text text) {
  const auto [name, amount] = SplitOnce(text, ':');
  const auto [count_text, size_text] = SplitOnce(amount, 'x');
  int64_t count = 0;
  const bool counted = ParseInteger(name == "keypoints" ? count_text : amount, 1, kMaxCount, count);
  if (name == "objectness" && amount.empty()) return Run{DetPost::kObjectness, 1};
  if (name == "classes" && (counted || amount.empty())) return Run{DetPost::kClasses, count};
  if (name == "skip" && counted) return Run{DetPost::kParts, count};
  if ((name == "box" || name == "box-yx") && (counted || amount.empty())) {
    s.decode.y_first = name == "box-yx";
    s.decode.bins = counted ? count : 1;
    return Run{DetPost::kBox, 4 * s.decode.bins};
  }
  if (name == "keypoints" && counted && (size_text.empty() || ParseInteger(size_text, 2, 8, s.decode.keypoint_size))) {
    return Run{DetPost::kKeypoints, count * s.decode.keypoint_size};
  }
  return Invalid(
      "%s is not one of box[:BINS], box-yx[:BINS], keypoints:N[xSIZE], objectness, classes[:N], background just before "
      "classes, and skip:N",
      Quoted(text));
}

Status SetDetect(Settings& s, Text text) {
  if (text == kAutomatic) return OkStatus();
  std::array<int, DetPost::kParts + 1> seen{};
  for (Text tensor : Split(text, '/')) {
    std::vector<Run>& runs = s.tensors.emplace_back();
    const std::vector<std::string> words = Split(tensor, ',');
    for (size_t i = 0; i < words.size(); ++i) {
      const bool background = words[i] == "background" && i + 1 < words.size() && words[i + 1].starts_with("classes");
      KILN_ASSIGN_OR_RETURN(Run run, ParseRun(s, words[background ? ++i : i]));
      if (run.part != DetPost::kParts && seen[run.part]++ > 0) return Invalid("%s comes twice", Quoted(words[i]));
      if (background && run.values > 0) ++run.values;
      s.post.background |= background;
      runs.push_back(run);
    }
  }
  const bool has_score = seen[DetPost::kObjectness] + seen[DetPost::kClasses] > 0;
  return has_score ? OkStatus() : Invalid("a cell needs objectness or classes, for its score");
}

Status SetAnchors(Settings& s, Text text) {
  for (Text level : Split(text, '/')) {
    std::vector<AnchorSize>& sizes = s.anchors.emplace_back();
    if (int64_t count = 0; ParseInteger(level, 1, 256, count)) {
      sizes.resize(count);
      continue;
    }
    for (Text size : Split(level, ',')) {
      const auto [width, height] = SplitOnce(size, 'x');
      AnchorSize& anchor = sizes.emplace_back();
      KILN_RETURN_IF_ERROR(WellFormed(ParsePositive(width, anchor.width) && ParsePositive(height, anchor.height)));
    }
  }
  return OkStatus();
}

// Gives how often the product names the objectness, and the class.
StatusOr<std::array<int, 2>> ParseScore(Settings& s, Text text) {
  std::array<int, 2> named{};
  for (Text term : Split(absl::StrReplaceAll(text, {{" ", ""}, {"**", "^"}}), '*')) {
    auto [name, power] = SplitOnce(term, '^');
    ScoreFactor factor;
    bool sound = name == term || ParsePositive(power, factor.power);
    if (const auto [function, rest] = SplitOnce(name, '('); rest.ends_with(')')) {
      sound &= SetEnum(function, factor.function).ok();
      name = rest.substr(0, rest.size() - 1);
    }
    const bool is_class = name == "class" || name == "classes";
    if (!sound || !(is_class || (name == "objectness" && factor.function != ScoreFunction::kSoftmax))) {
      return Invalid("%s is not a factor such as objectness, sigmoid(objectness), softmax(class) or class^0.5",
                     Quoted(term));
    }
    (is_class ? s.post.classes : s.post.objectness) = factor;
    ++named[is_class ? 1 : 0];
  }
  return named;
}

template <std::string DecodeBoxes::* kMember>
Status SetFormula(Settings& s, Text text) {
  s.decode.*kMember = text;
  return Formula::Parse(text).status();
}

// Names that came from a file are lines, and may have commas.
Status SetClassNames(Settings& s, Text text) {
  s.labels = Split(text, text.find('\n') != std::string::npos ? '\n' : ',');
  std::erase(s.labels, "");
  return WellFormed(!s.labels.empty());
}

// A value with a syntax of its own, which may set several members.
ValueType<Settings> Syntax(std::string name, Status (*parse)(Settings&, Text)) {
  return {ValueForm::kAny, std::move(name), [parse](Text text, Settings& s) { return parse(s, text); }};
}

template <class Enum>
ValueType<Enum> Enumerator() {
  std::vector<std::pair<std::string, Enum>> choices;
  for (int i = 0; i <= static_cast<int>(Last(Enum{})); ++i)
    choices.emplace_back(Name(static_cast<Enum>(i)), static_cast<Enum>(i));
  return option_values::OneOf(choices);
}

Status SetChannelOrder(Settings& s, Text text) {
  return WellFormed(ParseIntegers(text, 0, kMaxCount, s.channel_order) && IsPermutation(s.channel_order));
}

Status SetStrides(Settings& s, Text text) { return WellFormed(ParseIntegers(text, 1, kMaxFrameSide, s.strides)); }
Status SetScore(Settings& s, Text text) { return ParseScore(s, text).status(); }

ValueType<float> Overlap() {
  ValueType<float> type = option_values::Number("FRACTION");
  type.parse = [any = type.parse](Text text, float& iou) {
    return WellFormed(any(text, iou).ok() && iou >= 0 && iou <= 1);
  };
  return type;
}

const std::vector<Option<Settings>>& FrameOptions() {
  static const std::vector<Option<Settings>> kOptions = {
      {"frame", Syntax("WIDTHxHEIGHT", SetFrame), std::identity(),
       "The network takes a camera's frame of this size, and resizes it as --fit says"},
      {"frame-format", option_values::Optional(Enumerator<PixelFormat>()), &Settings::format,
       "How the camera stores a frame; by default rgb888, or grey for a model with one channel"},
      {"resize", Enumerator<ResizeFilter>(), &Settings::filter,
       "How a frame is resized: bilinear as in OpenCV, or by default antialiased, which is Pillow's bilinear"},
      {"warp", option_values::Flag(), &Settings::warp,
       "Aligns the frame by a 2x3 matrix, the input warp_matrix, in place of resizing it"},
      {"channel-order", Syntax("C,C,C", SetChannelOrder), std::identity(),
       "Which of the picture's channels each of the model's is; --bgr is 2,1,0"},
  };
  return kOptions;
}

// Apart from the names of classes, these mean nothing without --detect.
const std::vector<Option<Settings>>& DetectorOptions() {
  using enum Settings::Suppression;
  constexpr std::identity kAll;
  static const std::vector<Option<Settings>> kOptions = {
      {"detect", Syntax("auto|PART,...[/PART,...]", SetDetect), kAll,
       "Gives detections in place of a detector's outputs. It lists the values of a cell, such as "
       "box,objectness,classes, with / between tensors. auto reads all that from a YOLO export"},
      {"strides", Syntax("N[,N...]", SetStrides), kAll, "The stride of each of a detector's grids, in input pixels"},
      {"anchors", Syntax("WxH,...[/WxH,...]", SetAnchors), kAll,
       "The anchors or priors of a cell, or just their number, with / between grids; by default one"},
      {"anchor-order", option_values::OneOf<bool>({{"inner", false}, {"outer", true}}), &Settings::anchors_outermost,
       "In a flat list of cells, whether a cell's anchors are together (the default), or each anchor's cells"},
      {"score", Syntax("PRODUCT", SetScore), kAll,
       "A cell's score, such as sigmoid(objectness) * softmax(class); by default the plain product"},
      {"box-centre", Syntax("FORMULA", SetFormula<&DecodeBoxes::first>), kAll,
       "A box's centre in input pixels from its first two values, such as (cell + t) * stride"},
      {"box-size", Syntax("FORMULA", SetFormula<&DecodeBoxes::second>), kAll,
       "Its width and height from the other two, such as anchor * exp(t)"},
      {"box-min", Syntax("FORMULA", SetFormula<&DecodeBoxes::first>), kAll,
       "In place of those: its left and top from its first two values, such as t * input"},
      {"box-max", Syntax("FORMULA", SetFormula<&DecodeBoxes::second>), kAll, "Its right and bottom from the other two"},
      {"keypoint", Syntax("FORMULA", SetFormula<&DecodeBoxes::keypoint>), kAll,
       "A keypoint's position; by default as --box-centre or --box-min"},
      {"keypoint-logits", option_values::Flag(), [](auto& s) -> auto& { return s.decode.keypoint_logits; },
       "A keypoint's values after its position, such as its visibility, go through a sigmoid"},
      {"score-threshold", option_values::Number("SCORE"), &Settings::score_threshold,
       "The least score of a detection, unless a run gives another; by default 0.5"},
      {"iou-threshold", Overlap(), &Settings::iou_threshold,
       "The most that two detections may overlap; by default 0.45"},
      {"nms",
       option_values::OneOf<Settings::Suppression>(
           {{"per-class", kPerClass}, {"across-classes", kAcrossClasses}, {"none", kNone}}),
       &Settings::suppression, "Which overlapping boxes suppress each other; by default per-class"},
      {"capacity", option_values::Integer("N", 1, DetPost::kMaxCapacity),
       [](auto& s) -> auto& { return s.post.capacity; },
       "The most cells that are kept, the best first; by default 256"},
      {"class-names", Syntax("NAME[,NAME...]", SetClassNames), kAll,
       "The label of each of a detector's or classifier's classes"},
      {"class-file", option_values::Path("FILE"), &Settings::class_file, "The same from a text file, one to a line"},
  };
  return kOptions;
}

bool Has(const Settings& s, DetPost::Part part) {
  return std::ranges::any_of(s.tensors,
                             [&](const auto& runs) { return std::ranges::count(runs, part, &Run::part) > 0; });
}

Status CompleteGrids(Settings& s) {
  if (s.strides.empty() && !s.anchors.empty()) return BadUsage("--anchors needs --strides");
  if (s.anchors.empty()) s.anchors = {{AnchorSize{}}};
  if (s.anchors.size() == 1) s.anchors.resize(std::max<size_t>(s.strides.size(), 1), std::vector(s.anchors[0]));
  if (s.strides.empty() || s.anchors.size() == s.strides.size()) return OkStatus();
  return BadUsage("--anchors has %d groups, but --strides has %d grids; put / between the groups", s.anchors.size(),
                  s.strides.size());
}

Status CompleteDecoding(Settings& s, const OptionValues& given) {
  const size_t centred = given.count("box-centre") + given.count("box-size");
  const size_t cornered = given.count("box-min") + given.count("box-max");
  if (centred + cornered == 0) {
    for (const char* key : {"keypoint", "keypoint-logits", "iou-threshold", "nms"}) {
      if (given.contains(key))
        return BadUsage("--%s needs --box-centre and --box-size, or --box-min and --box-max", key);
    }
    return OkStatus();
  }
  if (centred + cornered != 2 || centred == 1) {
    return BadUsage("give either --box-centre and --box-size, or --box-min and --box-max");
  }
  if (!Has(s, DetPost::kBox)) return BadUsage("--detect lists no box to decode");
  s.decode.corners = cornered == 2;
  if (s.decode.keypoint.empty()) s.decode.keypoint = s.decode.first;

  using enum Formula::Code;
  const bool sized = std::ranges::all_of(s.anchors, [](const auto& sizes) { return sizes[0].width > 0; });
  for (Text text : {s.decode.first, s.decode.second, s.decode.keypoint}) {
    KILN_ASSIGN_OR_RETURN(const Formula formula, Formula::Parse(text));
    if (s.strides.empty() && (formula.Uses(kCell) || formula.Uses(kStride) || formula.Uses(kGrid))) {
      return BadUsage("the formula %s needs --strides", Quoted(text));
    }
    if (!sized && formula.Uses(kAnchor)) return BadUsage("the formula %s needs --anchors with sizes", Quoted(text));
  }
  return OkStatus();
}

}  // namespace

StatusOr<Settings> Settings::Of(const OptionValues& given, const Fit& fit) {
  KILN_ASSIGN_OR_RETURN(Settings s, ReadOptions(FrameOptions(), given, Settings{.fit = fit}));
  KILN_ASSIGN_OR_RETURN(s, ReadOptions(DetectorOptions(), given, std::move(s)));
  for (const auto& entry : given) {
    const std::string& key = entry.first;
    const auto has_key = [&](const auto& options) { return std::ranges::count(options, key, &OptionInfo::key) > 0; };
    if (has_key(FrameOptions())) continue;
    if (!has_key(DetectorOptions())) return BadUsage("there is no option %s", Quoted(key));
    if (key == "detect" && !s.detects()) return BadUsage("--detect auto needs the source model");
    if (!given.contains("detect") && !key.starts_with("class-")) return BadUsage("--%s needs --detect", key);
  }
  if (given.contains("resize") && s.warp) return BadUsage("--warp is always bilinear; leave out --resize");
  if (given.contains("resize") && !s.frame) return BadUsage("--resize needs --frame");
  if (!s.detects()) return s;

  if (const auto score = given.find("score"); score != given.end()) {
    const std::array<int, 2> listed = {Has(s, DetPost::kObjectness), Has(s, DetPost::kClasses)};
    if (ParseScore(s, score->second).value_or(listed) != listed) {
      return BadUsage(
          "--score must have one factor for each of objectness and classes that --detect lists, and no other");
    }
  }
  KILN_RETURN_IF_ERROR(CompleteGrids(s));
  KILN_RETURN_IF_ERROR(CompleteDecoding(s, given));
  return s;
}

std::vector<OptionInfo> Options() {
  std::vector<OptionInfo> all = InfoOf(FrameOptions());
  std::ranges::move(InfoOf(DetectorOptions()), std::back_inserter(all));
  return all;
}

}  // namespace kiln::pipeline

#include "pipeline/settings.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "kiln/base/text.h"
#include "kiln/ir/formula.h"
#include "kiln/ir/ops/picture.h"

namespace kiln::pipeline {
namespace {

using Text = const std::string&;

constexpr int64_t kMaxCount = 1 << 16;

// Each setter gives this for a value that is not of the form that the help shows.
Status WellFormed(bool holds) { return holds ? OkStatus() : Invalid(""); }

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

bool ParseIntegers(Text text, int64_t least, int64_t most, std::vector<int64_t>& values) {
  return std::ranges::all_of(Split(text, ','),
                             [&](Text part) { return ParseInteger(part, least, most, values.emplace_back()); });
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

struct Option {
  OptionInfo info;
  Status (*set)(Settings&, Text);
  /// Whether it means nothing without --detect.
  bool for_detectors = true;
};

constexpr Option kOptions[] = {
    {{"frame", "WIDTHxHEIGHT", "The network takes a camera's frame of this size, and resizes it as --fit says"},
     SetFrame,
     false},
    {{"frame-format", "rgb888|rgb888-planar|bgr888|rgb565|rgb565-be|grey",
      "How the camera stores a frame; by default rgb888, or grey for a model with one channel"},
     [](Settings& s, Text text) { return SetEnum(text, s.format.emplace()); },
     false},
    {{"resize", "nearest|bilinear|antialiased",
      "How a frame is resized: bilinear as in OpenCV, or by default antialiased, which is Pillow's bilinear"},
     [](Settings& s, Text text) { return SetEnum(text, s.filter); },
     false},
    {{"warp", "", "Aligns the frame by a 2x3 matrix, the input warp_matrix, in place of resizing it"},
     [](Settings& s, Text) { return WellFormed(s.warp = true); },
     false},
    {{"channel-order", "C,C,C", "Which of the picture's channels each of the model's is; --bgr is 2,1,0"},
     [](Settings& s, Text text) {
       return WellFormed(ParseIntegers(text, 0, kMaxCount, s.channel_order) && IsPermutation(s.channel_order));
     },
     false},
    {{"detect", "PART,...[/PART,...]",
      "Gives detections in place of a detector's outputs. It lists the values of a cell, such as "
      "box,objectness,classes, with / between tensors"},
     SetDetect},
    {{"strides", "N[,N...]", "The stride of each of a detector's grids, in input pixels"},
     [](Settings& s, Text text) { return WellFormed(ParseIntegers(text, 1, kMaxFrameSide, s.strides)); }},
    {{"anchors", "WxH,...[/WxH,...]",
      "The anchors or priors of a cell, or just their number, with / between grids; by default one"},
     SetAnchors},
    {{"anchor-order", "inner|outer",
      "In a flat list of cells, whether a cell's anchors are together (the default), or each anchor's cells"},
     [](Settings& s, Text text) {
       s.anchors_outermost = text == "outer";
       return WellFormed(text == "inner" || text == "outer");
     }},
    {{"score", "PRODUCT", "A cell's score, such as sigmoid(objectness) * softmax(class); by default the plain product"},
     [](Settings& s, Text text) { return ParseScore(s, text).status(); }},
    {{"box-centre", "FORMULA", "A box's centre in input pixels from its first two values, such as (cell + t) * stride"},
     SetFormula<&DecodeBoxes::first>},
    {{"box-size", "FORMULA", "Its width and height from the other two, such as anchor * exp(t)"},
     SetFormula<&DecodeBoxes::second>},
    {{"box-min", "FORMULA", "In place of those: its left and top from its first two values, such as t * input"},
     SetFormula<&DecodeBoxes::first>},
    {{"box-max", "FORMULA", "Its right and bottom from the other two"}, SetFormula<&DecodeBoxes::second>},
    {{"keypoint", "FORMULA", "A keypoint's position; by default as --box-centre or --box-min"},
     SetFormula<&DecodeBoxes::keypoint>},
    {{"score-threshold", "SCORE", "The least score of a detection, unless a run gives another; by default 0.5"},
     [](Settings& s, Text text) {
       return WellFormed(absl::SimpleAtof(text, &s.score_threshold) && std::isfinite(s.score_threshold));
     }},
    {{"iou-threshold", "FRACTION", "The most that two detections may overlap; by default 0.45"},
     [](Settings& s, Text text) {
       float& iou = s.nms.iou_threshold;
       return WellFormed(absl::SimpleAtof(text, &iou) && iou >= 0 && iou <= 1);
     }},
    {{"nms", "per-class|across-classes|none", "Which overlapping boxes suppress each other; by default per-class"},
     [](Settings& s, Text text) {
       s.nms.per_class = text == "per-class";
       s.suppresses = text != "none";
       return WellFormed(s.nms.per_class || !s.suppresses || text == "across-classes");
     }},
    {{"capacity", "N", "The most cells that are kept, the best first; by default 256"},
     [](Settings& s, Text text) {
       return ParseInteger(text, 1, DetPost::kMaxCapacity, s.post.capacity)
                  ? OkStatus()
                  : Invalid("it must be from 1 to %d", DetPost::kMaxCapacity);
     }},
    {{"class-names", "NAME[,NAME...]", "The label of each of a detector's classes"}, SetClassNames},
    // The driver reads it into class-names.
    {{"class-file", "FILE", "The same from a text file, one to a line"},
     [](Settings&, Text text) { return WellFormed(!text.empty()); }},
};

StatusOr<const Option*> Set(Settings& settings, std::string_view key, Text value) {
  const Option* option = std::ranges::find(kOptions, key, [](const Option& one) { return one.info.key; });
  if (option == std::end(kOptions)) return BadUsage("there is no option %s", Quoted(key));
  const Status status = option->set(settings, value);
  if (status.ok()) return option;
  if (status.message().empty()) return BadUsage("--%s takes %s, not %s", key, option->info.value_name, Quoted(value));
  return BadUsage("--%s %s: %s", key, Quoted(value), Message(status));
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

Status CompleteDecoding(Settings& s, const OptionValues& values) {
  const size_t centred = values.count("box-centre") + values.count("box-size");
  const size_t cornered = values.count("box-min") + values.count("box-max");
  if (centred + cornered == 0) {
    for (const char* key : {"keypoint", "iou-threshold", "nms"}) {
      if (values.contains(key))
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

StatusOr<Settings> Settings::Of(const OptionValues& values, const Fit& fit) {
  Settings s{.fit = fit};
  for (const auto& [key, value] : values) {
    KILN_ASSIGN_OR_RETURN(const Option* option, Set(s, key, value));
    if (option->for_detectors && !values.contains("detect")) return BadUsage("--%s needs --detect", key);
  }
  if (values.contains("resize") && s.warp) return BadUsage("--warp is always bilinear; leave out --resize");
  if (values.contains("resize") && !s.frame) return BadUsage("--resize needs --frame");
  if (!s.detects()) return s;

  if (const auto score = values.find("score"); score != values.end()) {
    const std::array<int, 2> listed = {Has(s, DetPost::kObjectness), Has(s, DetPost::kClasses)};
    if (ParseScore(s, score->second).value_or(listed) != listed) {
      return BadUsage("--score must name once each of objectness and class that --detect lists, and no other");
    }
  }
  KILN_RETURN_IF_ERROR(CompleteGrids(s));
  KILN_RETURN_IF_ERROR(CompleteDecoding(s, values));
  return s;
}

std::span<const OptionInfo> OptionTable() {
  static constexpr auto kInfos = [] {
    std::array<OptionInfo, std::size(kOptions)> infos;
    std::ranges::transform(kOptions, infos.begin(), &Option::info);
    return infos;
  }();
  return kInfos;
}

Status CheckOption(std::string_view key, std::string_view value) {
  Settings unused;
  return Set(unused, key, std::string(value)).status();
}

}  // namespace kiln::pipeline

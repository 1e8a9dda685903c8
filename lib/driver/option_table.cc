#include "driver/option_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "driver/internal.h"
#include "kiln/base/text.h"
#include "pipeline/settings.h"

namespace kiln {
namespace {

using Form = Option::Form;
using Values = Option::Values;
using enum Stage;

// ---- Each type of member from text, and back

bool Parse(const std::string& text, bool& flag) { return absl::SimpleAtob(text, &flag); }
bool Parse(const std::string& text, std::string& value) { return !(value = text).empty(); }
bool Parse(const std::string& text, Values& list) { return Parse(text, list.emplace_back()); }

bool Parse(const std::string& text, std::vector<float>& numbers) {
  numbers.clear();
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    if (!absl::SimpleAtof(part, &numbers.emplace_back()) || !std::isfinite(numbers.back())) return false;
  }
  return true;
}

bool Parse(const std::string& text, Fit& fit) {
  const std::optional<Fit> parsed = ParseFit(text);
  fit = parsed.value_or(Fit{});
  return parsed.has_value();
}

// "[NAME=]VALUE". A name may hold an equals sign, and no value does.
std::pair<std::string, std::string> SplitName(const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos) return {"", text};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

bool Parse(const std::string& text, Shape& shape) {
  shape.clear();
  for (const absl::string_view part : absl::StrSplit(text, absl::ByAnyChar("x,"))) {
    if (!absl::SimpleAtoi(part, &shape.emplace_back()) || shape.back() < 1) return false;
  }
  return true;
}

bool Parse(const std::string& text, Layout& layout) {
  const std::string name = absl::AsciiStrToUpper(text);
  layout = name == "NCHW" ? Layout::kNchw : name == "NHWC" ? Layout::kNhwc : Layout::kNone;
  return layout != Layout::kNone || name == "NONE";
}

template <class T>
bool Parse(const std::string& text, std::map<std::string, T>& by_name) {
  const auto [name, value] = SplitName(text);
  return Parse(value, by_name[name]);
}

// The fewest digits that read back as the same number.
template <class Number>
std::string Digits(Number number) {
  char text[32];
  return {text, std::to_chars(std::begin(text), std::end(text), number).ptr};
}

Values Show(bool flag) { return {flag ? "true" : "false"}; }
Values Show(const std::string& text) { return text.empty() ? Values() : Values{text}; }
Values Show(const Values& list) { return list; }
Values Show(const Fit& fit) { return {ToString(fit)}; }

Values Show(const std::vector<float>& numbers) {
  Values parts(numbers.size());
  std::ranges::transform(numbers, parts.begin(), Digits<float>);
  return Show(Join(parts, ","));
}

Values Show(const Shape& shape) { return {ToString(shape)}; }
Values Show(Layout layout) { return {layout == Layout::kNone ? "none" : std::string(Name(layout))}; }

template <class T>
Values Show(const std::map<std::string, T>& by_name) {
  Values values;
  for (const auto& [name, value] : by_name) values.push_back((name.empty() ? "" : name + "=") + Show(value).front());
  return values;
}

template <class Number>
Values Show(const std::optional<Number>& number) {
  return number ? Values{Digits(*number)} : Values();
}

// ---- Kinds of option

template <class T>
Option Member(const OptionInfo& info, Form form, T CompileOptions::* member) {
  return {info, form, [=](CompileOptions& options, const std::string& text) { return Parse(text, options.*member); },
          [=](const CompileOptions& options) { return Show(options.*member); }};
}

// A part of the normalisation, for the model's picture or for an input by name.
template <class T>
Option OfPictures(const OptionInfo& info, Form form, T CompileOptions::* general, T InputNormalization::* named) {
  return {info, form,
          [=](CompileOptions& options, const std::string& text) {
            const auto [name, value] = SplitName(text);
            if constexpr (std::is_same_v<T, std::string>) {
              if (!ChooseNormalization({.normalize = value}, false).ok()) return false;
            }
            return Parse(value, name.empty() ? options.*general : options.input_normalizations[name].*named);
          },
          [=](const CompileOptions& options) {
            Values values = Show(options.*general);
            for (const auto& [name, normalization] : options.input_normalizations) {
              for (const std::string& value : Show(normalization.*named))
                values.push_back(Formatted("%s=%s", name, value));
            }
            return values;
          }};
}

// The value name lists the words in the order of the member's values, from 0.
template <class Reach>
Option Choice(const OptionInfo& info, Reach member) {
  const Values words = Option{info}.Choices();
  return {info, Form::kText,
          [=](CompileOptions& options, const std::string& text) {
            auto& value = member(options);
            value =
                static_cast<std::remove_reference_t<decltype(value)>>(std::ranges::find(words, text) - words.begin());
            return true;
          },
          [=](const CompileOptions& options) { return Values{words.at(static_cast<size_t>(member(options)))}; }};
}

Option OfOneCall(Option option) {
  option.travels = false;
  return option;
}

// One that a target or the pipeline declares, and reads as text.
template <class Map>
Option Declared(const OptionInfo& info, Map CompileOptions::* map) {
  const bool is_flag = info.value_name.empty();
  const bool is_path = info.value_name == "PATH" || info.value_name == "FILE" || info.value_name == "DIR";
  const std::string key(info.key);
  return {info,
          is_flag   ? Form::kFlag
          : is_path ? Form::kPath
                    : Form::kAny,
          [=](CompileOptions& options, const std::string& text) {
            bool on = true;
            if (is_flag && !Parse(text, on)) return false;
            (options.*map)[key] = is_flag ? "true" : text;
            if (!on) (options.*map).erase(key);
            return true;
          },
          [=](const CompileOptions& options) {
            return (options.*map).contains(key) ? Values{(options.*map).at(key)} : Values();
          }};
}

// ---- Options with a syntax of their own

bool SetWeightBits(CompileOptions& options, const std::string& text) {
  return absl::SimpleAtoi(text, &options.quantization.weight_bits);
}

bool SetMaxError(CompileOptions& options, const std::string& text) {
  double& bound = options.quantization.max_error.emplace();
  return absl::SimpleAtod(text, &bound) && bound > 0 && std::isfinite(bound);
}

constexpr std::pair<std::string_view, bool QuantizationOptions::*> kMethods[] = {
    {"equalization", &QuantizationOptions::equalize},
    {"rounding", &QuantizationOptions::compensate_rounding},
    {"bias-correction", &QuantizationOptions::correct_bias},
    {"output-ranges", &QuantizationOptions::output_channel_ranges},
    {"check", &QuantizationOptions::check}};

bool SkipMethod(CompileOptions& options, const std::string& text) {
  for (const auto& [name, is_on] : kMethods) options.quantization.*is_on &= name != text;
  return true;
}

Values SkippedMethods(const CompileOptions& options) {
  Values names;
  for (const auto& [name, is_on] : kMethods) {
    if (!(options.quantization.*is_on)) names.emplace_back(name);
  }
  return names;
}

// "460800", "450K", "450 KiB" or "0.5MB". A K is 1024 however it is written.
bool SetMemoryLimit(CompileOptions& options, const std::string& text) {
  const size_t end = std::min(text.find_first_not_of("0123456789. "), text.size());
  const std::string unit = absl::AsciiStrToUpper(text.substr(end));
  constexpr std::string_view kUnits[] = {"", "B", "B", "K", "KB", "KIB", "M", "MB", "MIB", "G", "GB", "GIB"};
  const std::string_view* found = std::ranges::find(kUnits, unit);
  double bytes = 0;
  if (found == std::end(kUnits) || !absl::SimpleAtod(text.substr(0, end), &bytes)) return false;
  bytes = std::ldexp(bytes, 10 * static_cast<int>((found - kUnits) / 3));
  if (bytes < 1 || bytes > 0x1p50) return false;
  options.memory_limit = static_cast<int64_t>(bytes);
  return true;
}

bool SetJobs(CompileOptions& options, const std::string& text) {
  return absl::SimpleAtoi(text, &options.jobs) && options.jobs >= 1 && options.jobs <= 1024;
}

// ---- The table

std::vector<Option> OptionsOfTheModel() {
  using O = CompileOptions;
  return {
      Member({"target", "NAME", "The machine to compile for; by default the output's suffix decides"}, Form::kText,
             &O::target),
      Member({"format", "NAME", "The kind of file to write; by default the output's suffix decides", false, kGenerated},
             Form::kText, &O::format),
      Member({"input-shape", "[NAME=]1x3x224x224",
              "Sets an input's shape, in the model's own layout; repeat it for several. Without it an open batch "
              "becomes 1",
              true, kParsed},
             Form::kShape, &O::input_shapes),
      Member({"output", "NAME", "Ends the model at this tensor, leaving out what follows; repeat it for several", true,
              kParsed},
             Form::kText, &O::outputs),
      Member({"keep", "NAME",
              "Keeps this tensor of the model readable after a run, as a further output; repeat it for several", true,
              kParsed},
             Form::kText, &O::keep),
      Member({"layout", "[NAME=]NCHW|NHWC|none",
              "The layout of an input or output of rank 4, where the graph does not tell; repeat it for several", true,
              kParsed},
             Form::kText, &O::layouts),
      OfPictures({"mean", "[NAME=]M[,M,M]",
                  "real = (pixel - mean) / std with pixels in 0..255; compiled in, so the picture becomes uint8. Among "
                  "several pictures, name the input",
                  true, kParsed},
                 Form::kNumbers, &O::mean, &InputNormalization::mean),
      OfPictures({"std", "[NAME=]S[,S,S]",
                  "See --mean. Both are in the model's order of channels, and by default 0 and 1", true, kParsed},
                 Form::kNumbers, &O::deviation, &InputNormalization::deviation),
      OfPictures({"normalize", "[NAME=]0to1|n1to1|imagenet", "A usual choice of mean and std", true, kParsed},
                 Form::kText, &O::normalize, &InputNormalization::normalize),
      Member({"bgr", "", "The model wants BGR; the compiled network takes RGB and swaps the channels itself", false,
              kParsed},
             Form::kFlag, &O::bgr),
      Member({"fit", "stretch|crop:FRACTION|letterbox:VALUE",
              "How a picture is brought to the input's size; remembered for run and eval", false, kParsed},
             Form::kText, &O::fit),
  };
}

std::vector<Option> OptionsOfQuantization() {
  return {
      Member({"calibration", "PATH",
              "A folder tree of images, .npy or .bin files, or one .npy of stacked samples; turns quantisation on. "
              "Repeat it "
              "for several inputs",
              true, kQuantized},
             Form::kPath, &CompileOptions::calibration),
      {{"weights-bits", "8|16", "The width of quantised weights; 16 is for a target that has them"},
       Form::kInteger,
       SetWeightBits,
       [](const CompileOptions& options) { return Values{Digits(options.quantization.weight_bits)}; }},
      Choice({"ranges", "auto|minmax|percentile|kl|mse",
              "How activations' ranges are chosen; auto measures each and keeps the best", false, kQuantized},
             [](auto& options) -> auto& { return options.quantization.ranges; }),
      {{"float-layer", "NAME", "Keeps this layer in float, on the CPU; repeat it for several", true},
       Form::kText,
       [](CompileOptions& options, const std::string& text) { return Parse(text, options.quantization.float_layers); },
       [](const CompileOptions& options) { return options.quantization.float_layers; }},
      {{"max-error", "FRACTION",
        "The acceptable loss: each output's error over its spread between samples. Layers stay in float until it is "
        "met"},
       Form::kNumber,
       SetMaxError,
       [](const CompileOptions& options) { return Show(options.quantization.max_error); }},
      {{"skip-method", "equalization|rounding|bias-correction|output-ranges|check",
        "Quantises without one method, to find a fault; repeat it for several", true, kQuantized},
       Form::kText,
       SkipMethod,
       SkippedMethods},
  };
}

std::vector<Option> OptionsOfTheProgram() {
  return {
      Choice({"optimize", "speed|memory", "With memory, gives up some speed for less main memory", false, kGenerated},
             [](auto& options) -> auto& { return options.least_memory; }),
      {{"memory-limit", "BYTES", "The fastest plan whose main memory is within this, such as 450K or 2M", false,
        kGenerated},
       Form::kInteger,
       SetMemoryLimit,
       [](const CompileOptions& options) { return Show(options.memory_limit); }},
      Member(
          {"no-fusion", "", "For debugging: each node of the optimized graph stays a step of its own", false, kAdapted},
          Form::kFlag, &CompileOptions::no_fusion),
      Member(
          {"no-memory-sharing", "", "For debugging: no tensor's bytes are used again for another", false, kGenerated},
          Form::kFlag, &CompileOptions::no_memory_sharing),
  };
}

std::vector<Option> OptionsOfTheCall() {
  return {
      Choice({"stop-after", "parsed|optimized|quantized|adapted|generated",
              "Writes the graph of this stage as a stage file, whose name ends in .json", false, kGenerated},
             [](auto& options) -> auto& { return options.stop_after; }),
      {{"jobs", "N", "Threads for calibration; by default one for each core. The result does not depend on it", false,
        kGenerated},
       Form::kInteger,
       SetJobs,
       [](const CompileOptions& options) { return Values{Digits(options.jobs)}; }},
      Member({"dump-ir", "DIR", "Writes the graph after each pass, as text and as Graphviz", false, kGenerated},
             Form::kPath, &CompileOptions::dump_directory),
      Member({"output-name", "NAME",
              "For the C ABI, what -o is to the command: its suffix chooses the format, and its stem names generated "
              "source",
              false, kGenerated},
             Form::kText, &CompileOptions::output_name),
      // CompileOptions::Set reads the file.
      {{"config", "FILE", "Reads options from a JSON file; those given beside it win", false, kGenerated},
       Form::kPath,
       nullptr,
       [](const CompileOptions&) { return Values(); }},
  };
}

}  // namespace

Values Option::Choices() const {
  const bool is_list =
      value_name.find('|') != std::string_view::npos && std::ranges::none_of(value_name, absl::ascii_isupper);
  return is_list ? Values(absl::StrSplit(std::string(value_name), '|')) : Values();
}

Values Option::Changed(const CompileOptions& options) const {
  Values values = get(options);
  return values == get(CompileOptions{}) ? Values() : values;
}

Values Option::Portable(const CompileOptions& options) const {
  Values values = Changed(options);
  for (std::string& value : values) {
    std::error_code error;
    const std::string absolute =
        form == Form::kPath ? std::filesystem::weakly_canonical(std::filesystem::absolute(value, error), error).string()
                            : "";
    if (!absolute.empty()) value = absolute;
  }
  return values;
}

std::vector<Option> OptionTable() {
  std::vector<Option> table = OptionsOfTheModel();
  for (const OptionInfo& info : pipeline::OptionTable()) {
    table.push_back(Declared(info, &CompileOptions::pipeline));
    table.back().stage = kParsed;
  }
  std::ranges::move(OptionsOfQuantization(), std::back_inserter(table));
  std::ranges::move(OptionsOfTheProgram(), std::back_inserter(table));
  for (const Target* target : Targets()) {
    for (const OptionInfo& info : target->options) {
      if (std::ranges::count(table, info.key, &Option::key) > 0) continue;
      table.push_back(Declared(info, &CompileOptions::target_options));
    }
  }
  std::ranges::transform(OptionsOfTheCall(), std::back_inserter(table), OfOneCall);
  return table;
}

}  // namespace kiln

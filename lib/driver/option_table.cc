#include "driver/option_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "driver/internal.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "pipeline/settings.h"

namespace kiln {
namespace {

using Options = CompileOptions;
using enum Stage;
using option_values::Flag;
using option_values::OneOf;
using option_values::Optional;
using option_values::Path;
using option_values::Text;

// ---- Types of value

// The fewest digits that read back as the same number.
template <class Number>
std::string Digits(Number number) {
  char text[32];
  return {text, std::to_chars(std::begin(text), std::end(text), number).ptr};
}

// "[NAME=]VALUE". A name may hold an equals sign, and no value does.
std::pair<std::string, std::string> SplitName(const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos) return {"", text};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

ValueType<Texts> Repeated(const ValueType<std::string>& one) {
  ValueType<Texts> type = one.For<Texts>(
      [parse = one.parse](const std::string& text, Texts& list) { return parse(text, list.emplace_back()); },
      [](const Texts& list) { return list; });
  type.repeatable = true;
  return type;
}

// "[NAME=]VALUE", repeatable. `reach` gives the slot for a name, and `names` lists the names that are set.
template <class Whole, class T, class Reach, class Names>
ValueType<Whole> Named(const ValueType<T>& one, Reach reach, Names names) {
  const auto parse = [=](const std::string& text, Whole& whole) {
    const auto [name, value] = SplitName(text);
    return one.parse(value, reach(whole, name));
  };
  const auto show = [=](Whole whole) {
    Texts texts;
    for (const std::string& name : names(whole)) {
      for (const std::string& value : one.show(reach(whole, name)))
        texts.push_back(name.empty() ? value : Formatted("%s=%s", name, value));
    }
    return texts;
  };
  return {one.form, "[NAME=]" + one.name, parse, show, {}, true, true};
}

template <class Map>
Texts KeysOf(const Map& map) {
  Texts keys;
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

template <class T, class Map = std::map<std::string, T>>
ValueType<Map> ByName(const ValueType<T>& one) {
  return Named<Map>(one, [](Map& map, const std::string& name) -> T& { return map[name]; }, KeysOf<Map>);
}

// A part of the normalisation, for the model's picture or for an input by name.
template <class T>
ValueType<Options> OfPictures(const ValueType<T>& one, T Options::* general, T InputNormalization::* named) {
  return Named<Options>(
      one,
      [=](Options& options, const std::string& name) -> T& {
        return name.empty() ? options.*general : options.input_normalizations[name].*named;
      },
      [](const Options& options) {
        Texts names = KeysOf(options.input_normalizations);
        names.emplace(names.begin());
        return names;
      });
}

template <class Number>
Texts ShowNumbers(const std::vector<Number>& numbers) {
  Texts parts(numbers.size());
  std::ranges::transform(numbers, parts.begin(), Digits<Number>);
  return parts.empty() ? parts : Texts{Join(parts, ",")};
}

ValueType<std::vector<float>> Numbers(std::string name) {
  const auto parse = [](const std::string& text, std::vector<float>& numbers) {
    numbers.clear();
    for (const std::string& part : Texts(absl::StrSplit(text, ',')))
      KILN_RETURN_IF_ERROR(option_values::Number("").parse(part, numbers.emplace_back()));
    return OkStatus();
  };
  return {ValueForm::kNumbers, std::move(name), parse, ShowNumbers<float>};
}

ValueType<std::vector<double>> ConstantValue() {
  const auto parse = [](const std::string& text, std::vector<double>& numbers) {
    numbers.clear();
    for (const absl::string_view part : absl::StrSplit(text, ',')) {
      numbers.push_back(part == "true" ? 1 : 0);
      KILN_RETURN_IF_ERROR(WellFormed(part == "true" || part == "false" || absl::SimpleAtod(part, &numbers.back())));
    }
    return OkStatus();
  };
  return {ValueForm::kNumbers, "V[,V...]", parse, ShowNumbers<double>};
}

// `name` spells both sides of the equals sign.
template <class T>
ValueType<std::map<std::string, T>> AlwaysByName(const ValueType<T>& one, std::string name) {
  ValueType<std::map<std::string, T>> type = ByName(one);
  type.name = std::move(name);
  type.parse = [named = type.parse](const std::string& text, std::map<std::string, T>& map) {
    return SplitName(text).first.empty() ? WellFormed(false) : named(text, map);
  };
  return type;
}

ValueType<std::vector<int64_t>> SizesValue() {
  const auto parse = [](const std::string& text, std::vector<int64_t>& sizes) {
    sizes.clear();
    if (text == "any") return OkStatus();
    for (const absl::string_view part : absl::StrSplit(text, ','))
      KILN_RETURN_IF_ERROR(
          WellFormed(absl::SimpleAtoi(part, &sizes.emplace_back()) && sizes.back() >= 0 && sizes.back() <= INT32_MAX));
    std::ranges::sort(sizes);
    sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
    return OkStatus();
  };
  const auto show = [](const std::vector<int64_t>& sizes) { return sizes.empty() ? Texts{"any"} : ShowNumbers(sizes); };
  return {ValueForm::kNumbers, "N[,N...]|any", parse, show};
}

ValueType<Shape> ShapeValue() {
  const auto parse = [](const std::string& text, Shape& shape) {
    shape.clear();
    for (const absl::string_view part : absl::StrSplit(text, absl::ByAnyChar("x,")))
      KILN_RETURN_IF_ERROR(WellFormed(absl::SimpleAtoi(part, &shape.emplace_back()) && shape.back() >= 1));
    return OkStatus();
  };
  return {ValueForm::kShape, "1x3x224x224", parse, [](const Shape& shape) { return Texts{ToString(shape)}; }};
}

ValueType<Layout> LayoutValue() {
  ValueType<Layout> type = OneOf<Layout>({{"NCHW", Layout::kNchw}, {"NHWC", Layout::kNhwc}, {"none", Layout::kNone}});
  type.parse = [exact = type.parse](const std::string& text, Layout& layout) {
    const std::string upper = absl::AsciiStrToUpper(text);
    return exact(upper == "NONE" ? "none" : upper, layout);
  };
  return type;
}

ValueType<std::string> NormalizationName() {
  ValueType<std::string> type = Text("0to1|n1to1|imagenet");
  type.parse = [](const std::string& text, std::string& name) {
    name = text;
    return WellFormed(!text.empty() && ChooseNormalization({.normalize = text}, false).ok());
  };
  return type;
}

ValueType<Fit> FitValue() {
  const auto parse = [](const std::string& text, Fit& fit) {
    const std::optional<Fit> parsed = ParseFit(text);
    fit = parsed.value_or(Fit{});
    return WellFormed(parsed.has_value());
  };
  return {ValueForm::kText, "stretch|crop:FRACTION|letterbox:VALUE", parse,
          [](const Fit& fit) { return Texts{ToString(fit)}; }};
}

ValueType<int> WeightBits() {
  ValueType<int> type = OneOf<int>({{"8", 8}, {"16", 16}});
  type.form = ValueForm::kInteger;
  return type;
}

ValueType<double> PositiveFraction() {
  const auto parse = [](const std::string& text, double& value) {
    return WellFormed(absl::SimpleAtod(text, &value) && value > 0 && std::isfinite(value));
  };
  return {ValueForm::kNumber, "FRACTION", parse, [](double value) { return Texts{Digits(value)}; }};
}

ValueType<size_t> ThreadCount() {
  const auto parse = [](const std::string& text, size_t& count) {
    return WellFormed(absl::SimpleAtoi(text, &count) && count >= 1 && count <= 1024);
  };
  return {ValueForm::kInteger, "N", parse, [](size_t count) { return Texts{Digits(count)}; }};
}

ValueType<QuantizationOptions> SkippedMethods() {
  using Method = bool QuantizationOptions::*;
  const std::vector<std::pair<std::string, Method>> methods = {
      {"equalization", &QuantizationOptions::equalize},
      {"rounding", &QuantizationOptions::compensate_rounding},
      {"bias-correction", &QuantizationOptions::correct_bias},
      {"output-ranges", &QuantizationOptions::output_channel_ranges},
      {"check", &QuantizationOptions::check}};
  ValueType<Method> one = OneOf(methods);
  one.repeatable = true;
  return one.For<QuantizationOptions>(
      [one](const std::string& text, QuantizationOptions& options) {
        Method method = nullptr;
        KILN_RETURN_IF_ERROR(one.parse(text, method));
        options.*method = false;
        return OkStatus();
      },
      [methods](const QuantizationOptions& options) {
        Texts skipped;
        for (const auto& [name, is_on] : methods) {
          if (!(options.*is_on)) skipped.push_back(name);
        }
        return skipped;
      });
}

template <class Enum>
ValueType<Enum> ByTheirNames(std::initializer_list<Enum> enumerators) {
  std::vector<std::pair<std::string, Enum>> choices;
  for (const Enum one : enumerators) choices.emplace_back(Name(one), one);
  return OneOf(choices);
}

template <auto kMember>
constexpr auto kInQuantization = [](auto& options) -> auto& { return options.quantization.*kMember; };

// ---- The table

std::vector<TableOption> OptionsOfTheModel() {
  return {
      {"target", Text("NAME"), &Options::target, "The machine to compile for; by default the output's suffix decides"},
      {"format", Text("NAME"), &Options::format, "The kind of file to write; by default the output's suffix decides",
       kGenerated},
      {"prototxt", Path("FILE"), &Options::prototxt,
       "The network of a .caffemodel; by default the .prototxt of its name, or else the one inside it", kParsed},
      {"signature", Text("KEY"), &Options::signature,
       "The signature of a TFLite model to compile, whose names the inputs and outputs then take", kParsed},
      {"input-shape", ByName(ShapeValue()), &Options::input_shapes,
       "Sets an input's shape, in the model's own layout; repeat it for several. Without it an open batch becomes 1",
       kParsed},
      {"dim", AlwaysByName(SizesValue(), "NAME=N[,N...]|any"), &Options::dimensions,
       "Sets a named dimension in all inputs: to one size, to several in one .kiln, or to any that a run gives",
       kParsed},
      {"constant", AlwaysByName(ConstantValue(), "NAME=V[,V...]"), &Options::constants,
       "Makes an input a constant, such as a sample rate: one value for all its elements, or one for each", kParsed},
      {"state", AlwaysByName(Text("OUT"), "IN=OUT"), &Options::states,
       "Makes an input and an output state that a session keeps, which starts as zeros; repeat it for several",
       kParsed},
      {"output", Repeated(Text("NAME")), &Options::outputs,
       "Ends the model at this tensor, leaving out what follows; repeat it for several", kParsed},
      {"keep", Repeated(Text("NAME")), &Options::keep,
       "Keeps this tensor of the model readable after a run, as a further output; repeat it for several", kParsed},
      {"layout", ByName(LayoutValue()), &Options::layouts,
       "The layout of an input or output of rank 4, where the graph does not tell; repeat it for several", kParsed},
      {"mean", OfPictures(Numbers("M[,M,M]"), &Options::mean, &InputNormalization::mean), std::identity(),
       "real = (pixel - mean) / std with pixels in 0..255; compiled in, so the picture becomes uint8. Among several "
       "pictures, name the input",
       kParsed},
      {"std", OfPictures(Numbers("S[,S,S]"), &Options::deviation, &InputNormalization::deviation), std::identity(),
       "See --mean. Both are in the model's order of channels, and by default 0 and 1", kParsed},
      {"normalize", OfPictures(NormalizationName(), &Options::normalize, &InputNormalization::normalize),
       std::identity(), "A usual choice of mean and std", kParsed},
      {"bgr", Flag(), &Options::bgr,
       "The model wants BGR; the compiled network takes RGB and swaps the channels itself", kParsed},
      {"fit", FitValue(), &Options::fit, "How a picture is brought to the input's size; remembered for run and eval",
       kParsed},
  };
}

std::vector<TableOption> OptionsOfTheProgram() {
  using Quantizing = QuantizationOptions;
  using enum RangeMethod;
  return {
      {"calibration", Repeated(Path("PATH")), &Options::calibration,
       "A folder tree of images, .npy or .bin files, or one .npy of stacked samples; turns quantisation on. Repeat it "
       "for several inputs",
       kQuantized},
      {"weights-bits", WeightBits(), kInQuantization<&Quantizing::weight_bits>,
       "The width of quantised weights; 16 is for a target that has them"},
      {"ranges", ByTheirNames({kAuto, kMinMax, kPercentile, kKl, kMse}), kInQuantization<&Quantizing::ranges>,
       "How activations' ranges are chosen; auto measures each and keeps the best", kQuantized},
      {"float-layer", Repeated(Text("NAME")), kInQuantization<&Quantizing::float_layers>,
       "Keeps this layer in float, on the CPU; repeat it for several"},
      {"max-error", Optional(PositiveFraction()), kInQuantization<&Quantizing::max_error>,
       "The acceptable loss: each output's error over its spread between samples. Layers stay in float until it is "
       "met"},
      {"skip-method", SkippedMethods(), &Options::quantization,
       "Quantises without one method, to find a fault; repeat it for several", kQuantized},
      {"optimize", OneOf<bool>({{"speed", false}, {"memory", true}}), &Options::least_memory,
       "With memory, gives up some speed for less main memory", kGenerated},
      {"memory-limit", Optional(option_values::ByteCount("BYTES")), &Options::memory_limit,
       "The fastest plan whose main memory is within this, such as 450K or 2M", kGenerated},
      {"no-fusion", Flag(), &Options::no_fusion,
       "For debugging: each node of the optimized graph stays a step of its own", kAdapted},
      {"no-memory-sharing", Flag(), &Options::no_memory_sharing,
       "For debugging: no tensor's bytes are used again for another", kGenerated},
  };
}

std::vector<TableOption> OptionsOfTheCall() {
  return {
      {"stop-after", ByTheirNames({kParsed, kOptimized, kQuantized, kAdapted, kGenerated}), &Options::stop_after,
       "Writes the graph of this stage as a stage file, whose name ends in .json", kGenerated},
      {"jobs", ThreadCount(), &Options::jobs,
       "Threads for calibration; by default one for each core. The result does not depend on it", kGenerated},
      {"dump-ir", Path("DIR"), &Options::dump_directory, "Writes the graph after each pass, as text and as Graphviz",
       kGenerated},
      {"output-name", Text("NAME"), &Options::output_name,
       "For the C ABI, what -o is to the command: its suffix chooses the format, and its stem names generated source",
       kGenerated},
      // CompileOptions::Set reads the file.
      {"config", Path("FILE").For<Options>(nullptr, [](const Options&) { return Texts(); }), std::identity(),
       "Reads options from a JSON file; those given beside it win", kGenerated},
  };
}

// An option that a target or the pipeline declares. Its value stays text until its owner parses it.
TableOption Declared(const OptionInfo& info, OptionValues Options::* member) {
  const std::string key(info.key);
  const auto parse = [key, is_flag = info.form == ValueForm::kFlag](const std::string& text, OptionValues& given) {
    bool on = true;
    if (is_flag) KILN_RETURN_IF_ERROR(Flag().parse(text, on));
    given[key] = is_flag ? "true" : text;
    if (!on) given.erase(key);
    return OkStatus();
  };
  const auto show = [key](const OptionValues& given) { return given.contains(key) ? Texts{given.at(key)} : Texts(); };
  TableOption option(info.key, ValueType<OptionValues>{.parse = parse, .show = show}, member, info.help);
  static_cast<OptionInfo&>(option) = info;
  return option;
}

std::vector<TableOption> MakeTable() {
  std::vector<TableOption> table = OptionsOfTheModel();
  for (const OptionInfo& info : pipeline::Options())
    table.emplace_back(Declared(info, &Options::pipeline)).stage = kParsed;
  std::ranges::move(OptionsOfTheProgram(), std::back_inserter(table));
  for (const Target* target : Targets()) {
    for (const OptionInfo& info : target->options) {
      if (std::ranges::count(table, info.key, &OptionInfo::key) == 0)
        table.push_back(Declared(info, &Options::target_options));
    }
  }
  for (const TableOption& option : OptionsOfTheCall()) table.emplace_back(option).is_in_stage_files = false;
  return table;
}

}  // namespace

Texts TableOption::Changed(const CompileOptions& options) const {
  Texts values = get(options);
  return values == get(CompileOptions{}) ? Texts() : values;
}

Texts TableOption::Portable(const CompileOptions& options) const {
  Texts values = Changed(options);
  for (std::string& value : values) {
    std::error_code error;
    const std::string absolute =
        form == ValueForm::kPath
            ? Utf8(std::filesystem::weakly_canonical(std::filesystem::absolute(NativePath(value), error), error))
            : "";
    if (!absolute.empty()) value = absolute;
  }
  return values;
}

const std::vector<TableOption>& OptionTable() {
  static const std::vector<TableOption> kTable = MakeTable();
  return kTable;
}

}  // namespace kiln

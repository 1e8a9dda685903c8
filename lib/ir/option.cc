#include "kiln/ir/option.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include "kiln/base/text.h"

namespace kiln {

std::string_view Name(Stage stage) {
  constexpr std::string_view kNames[] = {"parsed", "optimized", "quantized", "adapted", "generated"};
  return kNames[static_cast<size_t>(stage)];
}

Status WellFormed(bool holds) { return holds ? OkStatus() : Invalid(""); }

Status OptionInfo::Explain(const Status& parsed, const std::string& text) const {
  if (parsed.ok()) return parsed;
  if (!parsed.message().empty()) return BadUsage("--%s %s: %s", key, Quoted(text), Message(parsed));
  return BadUsage("--%s takes %s, not %s", key, form == ValueForm::kFlag ? "true or false" : value_name, Quoted(text));
}

namespace option_values {

ValueType<bool> Flag() {
  return {ValueForm::kFlag, "",
          [](const std::string& text, bool& on) { return WellFormed(absl::SimpleAtob(text, &on)); },
          [](bool on) { return Texts{on ? "true" : "false"}; }};
}

ValueType<std::string> Text(std::string name) {
  return {ValueForm::kText, std::move(name),
          [](const std::string& text, std::string& value) { return WellFormed(!(value = text).empty()); },
          [](const std::string& value) { return value.empty() ? Texts() : Texts{value}; }};
}

ValueType<std::string> Path(std::string name) {
  ValueType<std::string> type = Text(std::move(name));
  type.form = ValueForm::kPath;
  return type;
}

ValueType<int64_t> Integer(std::string name, int64_t least, int64_t most) {
  const auto parse = [=](const std::string& text, int64_t& value) {
    KILN_RETURN_IF_ERROR(WellFormed(absl::SimpleAtoi(text, &value)));
    return value >= least && value <= most ? OkStatus() : Invalid("it must be from %d to %d", least, most);
  };
  return {ValueForm::kInteger, std::move(name), parse, [](int64_t value) { return Texts{std::to_string(value)}; }};
}

ValueType<float> Number(std::string name) {
  return {ValueForm::kNumber, std::move(name), [](const std::string& text, float& value) {
            return WellFormed(absl::SimpleAtof(text, &value) && std::isfinite(value));
          }};
}

ValueType<int64_t> ByteCount(std::string name, int64_t most) {
  ValueType<int64_t> type = Integer(std::move(name), 1, most);
  type.parse = [most](const std::string& text, int64_t& value) {
    constexpr std::string_view kUnits[] = {"", "B", "B", "K", "KB", "KIB", "M", "MB", "MIB", "G", "GB", "GIB"};
    const size_t end = std::min(text.find_first_not_of("0123456789. "), text.size());
    const std::string_view* unit = std::ranges::find(kUnits, absl::AsciiStrToUpper(text.substr(end)));
    double bytes = 0;
    KILN_RETURN_IF_ERROR(WellFormed(unit != std::end(kUnits) && absl::SimpleAtod(text.substr(0, end), &bytes)));
    bytes = std::ldexp(bytes, 10 * static_cast<int>((unit - kUnits) / 3));
    if (bytes < 1 || bytes > static_cast<double>(most)) return Invalid("it must be from 1 byte to %dM", most >> 20);
    value = static_cast<int64_t>(bytes);
    return OkStatus();
  };
  return type;
}

ValueType<size_t> WordOf(Texts words) {
  const auto parse = [words](const std::string& text, size_t& index) {
    index = std::ranges::find(words, text) - words.begin();
    return WellFormed(index < words.size());
  };
  std::string name = Join(words, "|");
  return {ValueForm::kText, std::move(name), parse, nullptr, std::move(words)};
}

}  // namespace option_values
}  // namespace kiln

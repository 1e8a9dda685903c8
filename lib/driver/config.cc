// Config files, and their schema.
#include <algorithm>

#include <absl/strings/numbers.h>

#include "base/json.h"
#include "base/text_file.h"
#include "driver/option_table.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

// Config files do not nest, and do not choose the output's name.
bool BelongsInConfig(std::string_view key) { return key != "config" && key != "output-name"; }

std::string_view Expected(const TableOption& option) {
  switch (option.form) {
    case ValueForm::kFlag:
      return "true or false";
    case ValueForm::kInteger:
    case ValueForm::kNumber:
      return "a number";
    case ValueForm::kNumbers:
      return "a number or a list of numbers";
    case ValueForm::kShape:
      return R"(a shape, as "1x3x224x224", [1, 3, 224, 224] or {"name": [1, 3, 224, 224]})";
    case ValueForm::kAny:
      return "a string, a number or a list of those";
    case ValueForm::kText:
    case ValueForm::kPath:
      break;
  }
  return option.repeatable ? "a string or a list of strings" : "a string";
}

// The value as the command line would have it. Nothing if the option cannot take that kind of JSON.
std::optional<std::string> ToText(const Json& value, ValueForm form) {
  if (value.is_string()) return value.get<std::string>();
  if (form == ValueForm::kFlag) return value.is_boolean() ? std::optional(Dump(value)) : std::nullopt;
  if (form == ValueForm::kText || form == ValueForm::kPath) return std::nullopt;
  if (value.is_number()) {
    const std::string digits = Dump(value);
    return digits.ends_with(".0") ? digits.substr(0, digits.size() - 2) : digits;
  }
  if (!value.is_array() || form == ValueForm::kInteger || form == ValueForm::kNumber) return std::nullopt;
  std::vector<std::string> parts;
  for (const Json& element : value) {
    const std::optional<std::string> part = ToText(element, ValueForm::kNumber);
    if (!part || part->find('\n') != std::string::npos) return std::nullopt;
    parts.push_back(*part);
  }
  // Class names may hold commas, and then go one to a line.
  const bool has_commas = Join(parts, "").find(',') != std::string::npos;
  return has_commas ? Join(parts, "\n") + "\n" : Join(parts, ",");
}

// A list may be the parts of one value, or the values of an option that is repeated.
bool IsOneValue(const Json& list, ValueForm form) {
  const auto has_name = [](const Json& one) { return Dump(one).find('=') != std::string::npos; };
  if (form == ValueForm::kNumbers) return std::ranges::none_of(list, has_name);
  const auto is_size = [](const Json& one) { return Dump(one).find_first_of("=x,[") == std::string::npos; };
  return form == ValueForm::kShape && !list.empty() && is_size(list.front());
}

Status SetOption(const TableOption& option, const Json& value, const std::filesystem::path& directory,
                 CompileOptions& options) {
  const auto set = [&](const Json& one, const std::string& prefix) {
    std::optional<std::string> text = ToText(one, option.form);
    if (!text) return BadUsage("%s takes %s, not %s", Quoted(option.key), Expected(option), Printable(Dump(one)));
    if (option.form == ValueForm::kPath && !text->empty()) text = Utf8(directory / NativePath(*text));
    return options.Set(option.key, prefix + *text);
  };
  if (option.takes_names && value.is_object()) {
    for (const auto& [name, shape] : value.items()) KILN_RETURN_IF_ERROR(set(shape, name + "="));
    return OkStatus();
  }
  if (!option.repeatable || !value.is_array() || IsOneValue(value, option.form)) return set(value, "");
  options.explicit_keys.emplace(option.key);  // Even if the list is empty.
  for (const Json& one : value) KILN_RETURN_IF_ERROR(set(one, ""));
  return OkStatus();
}

Json SchemaOf(const TableOption& option) {
  const auto list_of = [](const Json& item) { return Json{{"type", "array"}, {"items", item}}; };
  const auto any_of = [](std::initializer_list<Json> forms) { return Json{{"anyOf", std::vector(forms)}}; };
  const auto type = [](const char* name) { return Json{{"type", name}}; };

  Json one = type("string");
  if (const Texts& words = option.choices; !words.empty()) {
    one = {{"enum", words}};
    for (const std::string& word : words) {
      if (int number = 0; absl::SimpleAtoi(word, &number)) one["enum"].push_back(number);
    }
  } else if (option.form == ValueForm::kFlag) {
    one = type("boolean");
  } else if (option.form == ValueForm::kInteger || option.form == ValueForm::kNumber) {
    one = any_of({type(option.form == ValueForm::kInteger ? "integer" : "number"), one});
  } else if (option.form == ValueForm::kNumbers) {
    one = any_of({type("number"), list_of(type("number")), one});
  } else if (option.form == ValueForm::kAny) {
    one = any_of({one, type("number"), list_of(any_of({one, type("number")}))});
  } else if (option.form == ValueForm::kShape) {
    one = any_of({one, list_of({{"type", "integer"}, {"minimum", 1}})});
  }
  if (option.takes_names)
    return any_of({one, list_of(type("string")), {{"type", "object"}, {"additionalProperties", one}}});
  return option.repeatable ? any_of({one, list_of(one)}) : one;
}

}  // namespace

Status CompileOptions::SetFromJson(std::string_view text, const std::string& directory) {
  return Guarded([&]() -> Status {
    const StatusOr<Json> json = ParseJson(text);
    if (!json.ok()) return BadUsage("the options are not valid JSON: %s", json.status().message());
    if (!json->is_object()) return BadUsage(R"(the options must be a JSON object, such as {"normalize": "0to1"})");
    if (json->contains("kiln_stage_file")) return BadUsage("this is a stage file; give it in place of the model");

    CompileOptions given;
    for (const auto& [key, value] : json->items()) {
      if (key == "$schema") continue;
      KILN_ASSIGN_OR_RETURN(const TableOption option, FindOption(key));
      if (!BelongsInConfig(key)) return BadUsage("%s cannot be set in a config file", Quoted(key));
      KILN_RETURN_IF_ERROR(SetOption(option, value, NativePath(directory), given));
    }
    KILN_ASSIGN_OR_RETURN(*this, Override(*this, given));
    return OkStatus();
  });
}

StatusOr<CompileOptions> ReadConfig(const std::string& path) {
  KILN_ASSIGN_OR_RETURN(std::string text, ReadText(path));
  CompileOptions options;
  KILN_RETURN_IF_ERROR(WithContext(options.SetFromJson(text, Utf8(NativePath(path).parent_path())), Printable(path)));
  return options;
}

std::string ConfigSchema() {
  std::vector<std::string> lines = {R"(    "$schema": {"type": "string"})"};
  for (const TableOption& option : OptionTable()) {
    if (!BelongsInConfig(option.key)) continue;
    Json property = {{"description", option.help}};
    property.update(SchemaOf(option));
    lines.push_back(Formatted(R"(    "%s": %s)", option.key, Dump(property)));
  }
  return Formatted(R"({
  "$schema": "http://json-schema.org/draft-07/schema#",
  "title": "Kiln's options for compiling",
  "allowComments": true,
  "type": "object",
  "additionalProperties": false,
  "properties": {
%s
  }
}
)",
                   Join(lines, ",\n"));
}

}  // namespace kiln

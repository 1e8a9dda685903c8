// An option is one row of its owner's table, which binds a key and a type of value to a member of the owner's struct:
//
//   struct NpuOptions { int64_t cache = 1 << 20; };
//   const std::vector<Option<NpuOptions>> kOptions = {
//       {"cache", option_values::ByteCount("SIZE"), &NpuOptions::cache, "The size of the NPU's cache"}};
//
// The command line, its help, config files, their schema, stage files and the C ABI all follow from that. A target
// lists InfoOf(kOptions), and gets its struct from ReadOptions(kOptions, settings.options). All targets share one set
// of keys, so a vendor's should start with its name.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/base/status.h"

namespace kiln {

/// How far a graph has come. docs/architecture.md says what happens on the way to each.
enum class Stage : uint8_t { kParsed, kOptimized, kQuantized, kAdapted, kGenerated };
std::string_view Name(Stage stage);

using Texts = std::vector<std::string>;
/// By key. A flag is present only if it is on.
using OptionValues = std::map<std::string, std::string, std::less<>>;

/// What a config file may have for a value. Text is always accepted.
enum class ValueForm : uint8_t { kAny, kText, kFlag, kPath, kInteger, kNumber, kNumbers, kShape };

/// An option without its C++ type.
struct OptionInfo {
  std::string_view key;
  /// What stands for the value in the help text. Empty for a flag.
  std::string value_name;
  std::string_view help;
  bool repeatable = false;
  /// The first stage that depends on it. A stage file from before that one can still be given another value.
  Stage stage = Stage::kOptimized;
  ValueForm form = value_name.empty() ? ValueForm::kFlag : ValueForm::kAny;
  /// Empty unless the value is one of these words.
  Texts choices;
  /// Whether a value may start with the name of a tensor and an equals sign.
  bool takes_names = false;
  /// Optional. Refuses a value that the option cannot take.
  std::function<Status(const std::string&)> check;

  /// Turns the result of a ValueType's `parse` on `text` into a message that names the option.
  Status Explain(const Status& parsed, const std::string& text) const;
};

/// The result of a `parse` that has no message of its own. On failure the user is shown the form from the help.
Status WellFormed(bool holds);

template <class T>
struct ValueType {
  ValueForm form;
  std::string name;
  std::function<Status(const std::string&, T&)> parse;
  /// The texts that, parsed in order, restore a value exactly. Only the options of CompileOptions need it.
  std::function<Texts(const T&)> show;
  Texts choices;
  bool repeatable = false, takes_names = false;

  /// The same syntax, for a value of another type.
  template <class U>
  ValueType<U> For(decltype(ValueType<U>::parse) new_parse, decltype(ValueType<U>::show) new_show) const {
    return {form, name, std::move(new_parse), std::move(new_show), choices, repeatable, takes_names};
  }
};

template <class Owner>
struct Option : OptionInfo {
  /// `member` points to a member of Owner, or is a function that gives a reference into one.
  template <class T, class Member>
  Option(std::string_view its_key, const ValueType<T>& type, Member member, std::string_view its_help,
         Stage its_stage = Stage::kOptimized)
      : OptionInfo{its_key, type.name, its_help, type.repeatable, its_stage, type.form, type.choices, type.takes_names},
        parse([member, read = type.parse](Owner& owner, const std::string& text) {
          return read(text, std::invoke(member, owner));
        }),
        get([member, show = type.show](const Owner& owner) { return show(std::invoke(member, owner)); }) {}

  Status Set(Owner& owner, const std::string& text) const { return Explain(parse(owner, text), text); }

  std::function<Status(Owner&, const std::string&)> parse;
  std::function<Texts(const Owner&)> get;
};

template <class Owner>
std::vector<OptionInfo> InfoOf(const std::vector<Option<Owner>>& options) {
  std::vector<OptionInfo> list;
  for (const Option<Owner>& option : options) {
    list.emplace_back(option).check = [option](const std::string& text) {
      Owner unused{};
      return option.Set(unused, text);
    };
  }
  return list;
}

/// Values with other keys are ignored. It cannot fail on a TargetSettings' options, which have been checked.
template <class Owner>
StatusOr<Owner> ReadOptions(const std::vector<Option<Owner>>& options, const OptionValues& given, Owner owner = {}) {
  for (const Option<Owner>& option : options) {
    if (const auto value = given.find(option.key); value != given.end())
      KILN_RETURN_IF_ERROR(option.Set(owner, value->second));
  }
  return owner;
}

namespace option_values {

ValueType<bool> Flag();
/// These two refuse an empty value. A path in a config file is relative to that file.
ValueType<std::string> Text(std::string name);
ValueType<std::string> Path(std::string name);
ValueType<int64_t> Integer(std::string name, int64_t least, int64_t most);
/// Refuses infinity and NaN.
ValueType<float> Number(std::string name);
/// "460800", "450K", "450 KiB" or "0.5MB". A K is 1024 however it is written.
ValueType<int64_t> ByteCount(std::string name, int64_t most = int64_t{1} << 50);
/// One of `words`, as its index.
ValueType<size_t> WordOf(Texts words);

template <class T>
ValueType<T> OneOf(const std::vector<std::pair<std::string, T>>& choices) {
  Texts words;
  for (const auto& [word, value] : choices) words.push_back(word);
  const ValueType<size_t> place = WordOf(std::move(words));
  return place.For<T>(
      [choices, parse = place.parse](const std::string& text, T& value) {
        size_t index = 0;
        Status status = parse(text, index);
        if (status.ok()) value = choices[index].second;
        return status;
      },
      [choices](const T& value) {
        for (const auto& [word, choice] : choices) {
          if (choice == value) return Texts{word};
        }
        return Texts();
      });
}

template <class T>
ValueType<std::optional<T>> Optional(const ValueType<T>& type) {
  return type.template For<std::optional<T>>(
      [parse = type.parse](const std::string& text, std::optional<T>& value) { return parse(text, value.emplace()); },
      [show = type.show](const std::optional<T>& value) { return value ? show(*value) : Texts(); });
}

}  // namespace option_values
}  // namespace kiln

#include "base/json.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include <absl/strings/escaping.h>

#include "kiln/base/text.h"

namespace kiln {
namespace {

// Copying a document recurses on its depth, and adding a key searches those before it.
constexpr size_t kMaxDepth = 32;
constexpr size_t kMaxKeys = 1024;

// A SAX handler that checks the limits before a document is built.
class Checker {
 public:
  const Status& status() const { return status_; }

  static bool null() { return true; }
  static bool boolean(bool) { return true; }
  static bool number_integer(int64_t) { return true; }
  static bool number_unsigned(uint64_t) { return true; }
  static bool number_float(double, const std::string&) { return true; }
  static bool string(const std::string&) { return true; }
  static bool binary(const Json::binary_t&) { return true; }

  bool start_array(size_t) {
    keys_.emplace_back();
    return keys_.size() <= kMaxDepth || Fail(Invalid("it is nested more than %d deep", kMaxDepth));
  }
  bool end_array() {
    keys_.pop_back();
    return true;
  }
  bool start_object(size_t size) { return start_array(size); }
  bool end_object() { return end_array(); }

  bool key(const std::string& name) {
    std::vector<std::string>& keys = keys_.back();
    if (std::ranges::count(keys, name) > 0) return Fail(Invalid("the key %s is there twice", Quoted(name)));
    keys.push_back(name);
    return keys.size() <= kMaxKeys || Fail(Invalid("an object has more than %d keys", kMaxKeys));
  }

  bool parse_error(size_t, const std::string&, const std::exception& error) { return Fail(JsonError(error)); }

 private:
  bool Fail(Status status) {
    status_ = std::move(status);
    return false;
  }

  std::vector<std::vector<std::string>> keys_;  // Of each object or array that is open.
  Status status_;
};

}  // namespace

StatusOr<Json> ParseJson(std::string_view text) {
  if (Checker checker; !Json::sax_parse(text, &checker, Json::input_format_t::json, true, true))
    return checker.status();
  return Json::parse(text, nullptr, true, true);
}

std::string Dump(const Json& json, int indent) { return json.dump(indent, ' ', false, Json::error_handler_t::replace); }

int64_t ToInteger(const Json& json, int64_t least, int64_t most) {
  std::optional<int64_t> whole;
  if (json.is_number_unsigned()) {
    if (const auto value = json.get_ref<const uint64_t&>(); value <= INT64_MAX) whole = value;
  } else if (json.is_number_integer()) {
    whole = json.get_ref<const int64_t&>();
  } else if (json.is_number_float()) {
    // Beyond 2^53 a double may not be the number that was written.
    if (const auto value = json.get<double>(); std::abs(value) <= 0x1p53 && value == std::trunc(value)) whole = value;
  }
  if (whole && *whole >= least && *whole <= most) return *whole;
  throw std::invalid_argument(whole ? Formatted("%d is not from %d to %d", *whole, least, most)
                                    : "an integer of up to 64 bits is expected, not " + Dump(json));
}

std::string FromBase64(const Json& json) {
  std::string bytes;
  if (!absl::Base64Unescape(json.get_ref<const std::string&>(), &bytes)) throw std::invalid_argument("bad base64");
  return bytes;
}

Status JsonError(const std::exception& error) {
  constexpr size_t kLongest = 300;  // A syntax error quotes the token, which may be megabytes of weights.
  std::string_view text = error.what();
  if (text.starts_with("[json.")) text.remove_prefix(text.find("] ") + 2);
  return Invalid("%s%s", Printable(text.substr(0, kLongest)), text.size() > kLongest ? "..." : "");
}

}  // namespace kiln

template <>
void kiln::Json::json_value::destroy(value_t t) {
  if (t == value_t::object) delete object;
  if (t == value_t::array) delete array;
  if (t == value_t::string) delete string;
  if (t == value_t::binary) delete binary;
}

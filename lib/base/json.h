// JSON from outside, and the JSON forms of the basic types. This header is slow to compile, so few files include it.
#pragma once

#include <concepts>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>

// After a failed allocation a value may be an object or array without storage, which the library would abort on.
#undef JSON_ASSERT
#define JSON_ASSERT(condition) static_cast<void>(0)
#include <nlohmann/json.hpp>

#include "kiln/base/bytes.h"
#include "kiln/base/net_info.h"

namespace kiln {

template <class T, class = void>
struct JsonSerializer : nlohmann::adl_serializer<T> {};

/// The library casts any number to any integer type, which wraps, drops a fraction, or is undefined.
template <std::integral T>
  requires(!std::same_as<T, bool>)
struct JsonSerializer<T> : nlohmann::adl_serializer<T> {
  static void from_json(const auto& json, T& value) {
    using Limits = std::numeric_limits<T>;
    value = static_cast<T>(ToInteger(json, Limits::min(), std::min<uint64_t>(Limits::max(), INT64_MAX)));
  }
};

/// Being a type of Kiln's own, it also keeps the specialisation below from reaching a host's nlohmann::ordered_json.
using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t, uint64_t, double,
                                  std::allocator, JsonSerializer>;

}  // namespace kiln

/// The library's own allocates in a destructor, which ends the process when memory is short. This one recurses instead.
template <>
void kiln::Json::json_value::destroy(value_t t);

namespace kiln {

/// Takes comments and a byte-order mark. It refuses a repeated key, and nesting deep enough to overflow the stack.
StatusOr<Json> ParseJson(std::string_view text);

/// One line, unless there is an indent. Bytes that are not UTF-8 become U+FFFD.
std::string Dump(const Json& json, int indent = -1);

/// Throws unless the value is a whole number from `least` to `most`.
int64_t ToInteger(const Json& json, int64_t least = INT64_MIN, int64_t most = INT64_MAX);

/// Throws unless the value is a string in base64.
std::string FromBase64(const Json& json);

/// The library's own message for a fault, as an error of the input.
Status JsonError(const std::exception& error);

/// Calls `body`, which reads a document without checking its keys and types, and gives an error if they are wrong.
template <class Body>
auto ReadingJson(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const Json::exception& error) {
    return JsonError(error);
  } catch (const std::logic_error& error) {
    return JsonError(error);
  }
}

template <class T>
void GetIfPresent(const Json& json, const char* key, T& value) {
  if (const auto found = json.find(key); found != json.end()) found->get_to(value);
}

template <class Enum, size_t N>
Enum ParseEnum(const Enum (&choices)[N], const std::string& name) {
  for (const Enum choice : choices) {
    if (Name(choice) == name) return choice;
  }
  throw std::invalid_argument("unknown name " + name);
}

void to_json(Json& json, const TensorType& type);
void from_json(const Json& json, TensorType& type);
void to_json(Json& json, const TensorInfo& tensor);
void from_json(const Json& json, TensorInfo& tensor);
void to_json(Json& json, const QuantizationLoss& loss);
void from_json(const Json& json, QuantizationLoss& loss);
void to_json(Json& json, const NetInfo& info);

}  // namespace kiln

// A protobuf message of Caffe's, which is the same whether it was read from a .caffemodel or a .prototxt.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "import/caffe/schema.h"
#include "kiln/base/bytes.h"
#include "kiln/base/status.h"

namespace kiln::caffe_import {

/// Both readers refuse a file with more values than this, its weights apart.
inline constexpr int64_t kMostEntries = 1 << 20;

struct Message {
  /// One value of a field. An enumerator is text.
  struct Entry {
    /// An integer is within 2^32 either way.
    double number = 0;
    std::string text;
    ByteView weights;
    std::shared_ptr<const Message> message;
  };

  std::span<const Entry> All(std::string_view field) const;
  bool Has(std::string_view field) const { return !All(field).empty(); }
  /// These give the last value, as protobuf does.
  double Real(std::string_view field, double fallback) const {
    return Has(field) ? All(field).back().number : fallback;
  }
  int64_t Int(std::string_view field, int64_t fallback) const {
    return Has(field) ? static_cast<int64_t>(Real(field, 0)) : fallback;
  }
  bool Flag(std::string_view field, bool fallback = false) const { return Has(field) ? Real(field, 0) != 0 : fallback; }
  std::string Text(std::string_view field, const std::string& fallback = "") const {
    return Has(field) ? All(field).back().text : fallback;
  }
  /// Empty if it is absent.
  const Message& Nested(std::string_view field) const;

  template <class T>
  std::vector<T> Numbers(std::string_view field) const {
    std::vector<T> numbers;
    for (const Entry& entry : All(field)) numbers.push_back(static_cast<T>(entry.number));
    return numbers;
  }
  std::vector<std::string> Texts(std::string_view field) const;

  std::map<std::string_view, std::vector<Entry>> fields;
  /// The name or number of a field that the schema lacks, if there is one.
  std::string unknown;
};

/// The message refers to `bytes` for its weights.
StatusOr<Message> ParseBinary(ByteView bytes, MessageSchema schema);

/// Whether it starts as such a message does in protobuf's text format.
bool StartsAsText(std::string_view text, MessageSchema schema);
/// Errors give the line.
StatusOr<Message> ParseText(std::string_view text, MessageSchema schema);

}  // namespace kiln::caffe_import

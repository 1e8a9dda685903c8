// Protobuf's wire format. The schema has no cycle, so it bounds the recursion.
#include <algorithm>
#include <bit>

#include <absl/strings/str_split.h>
#include <google/protobuf/io/coded_stream.h>

#include "import/caffe/message.h"
#include "kiln/base/cancellation.h"

namespace kiln::caffe_import {
namespace {

using google::protobuf::io::CodedInputStream;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct WireValue {
  uint32_t type;
  uint64_t number = 0;
  ByteView bytes;
};

Status Damaged() { return Invalid("this Caffe model is truncated or damaged; download it again"); }

StatusOr<WireValue> ReadWire(CodedInputStream& stream, ByteView all, uint32_t type) {
  WireValue value{type};
  uint32_t word = 0;
  if (type == kFixed32 && stream.ReadLittleEndian32(&word)) return WireValue{type, word};
  if (type == kFixed64 && stream.ReadLittleEndian64(&value.number)) return value;
  if ((type != kVarint && type != kDelimited) || !stream.ReadVarint64(&value.number)) return Damaged();
  if (type == kVarint) return value;
  const size_t start = stream.CurrentPosition();
  if (value.number > all.size() - start || !stream.Skip(static_cast<int>(value.number))) return Damaged();
  value.bytes = all.subspan(start, value.number);
  return value;
}

class BinaryReader {
 public:
  StatusOr<Message> Read(ByteView bytes, MessageSchema schema) {
    Message message;
    CodedInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
    while (stream.CurrentPosition() < std::ssize(bytes)) {
      const uint32_t tag = stream.ReadTag();
      if (tag / 8 == 0) return Damaged();
      KILN_ASSIGN_OR_RETURN(const WireValue value, ReadWire(stream, bytes, tag % 8));
      const auto field = std::ranges::find(schema, tag / 8, &FieldSchema::number);
      KILN_ASSIGN_OR_RETURN(const bool is_known, field != schema.end() ? Add(*field, value, message) : false);
      if (!is_known && message.unknown.empty()) message.unknown = Formatted("number %d", tag / 8);
    }
    return message;
  }

 private:
  // False if the value is not of the field's kind, as where a fork has another field of that number.
  StatusOr<bool> Add(const FieldSchema& field, const WireValue& value, Message& message) {
    using enum FieldSchema::Kind;
    CancellationPoint();
    if (--entries_left_ < 0) return TooLarge("a Caffe model may hold %d values beside its weights", kMostEntries);
    if (field.kind == kIgnored) return true;
    const bool is_number = field.kind == kInteger || field.kind == kEnum || field.kind == kFloat;
    const uint32_t type = !is_number ? kDelimited : field.kind == kFloat ? kFixed32 : kVarint;
    if (is_number && value.type == kDelimited) {  // A packed list.
      CodedInputStream stream(value.bytes.data(), static_cast<int>(value.bytes.size()));
      while (stream.CurrentPosition() < std::ssize(value.bytes)) {
        KILN_ASSIGN_OR_RETURN(const WireValue one, ReadWire(stream, value.bytes, type));
        KILN_RETURN_IF_ERROR(Add(field, one, message).status());
      }
      return true;
    }
    if (value.type != type) return false;

    Message::Entry& entry = message.fields[field.name].emplace_back();
    if (field.kind == kInteger)
      entry.number = std::clamp(static_cast<double>(static_cast<int64_t>(value.number)), -0x1p32, 0x1p32);
    if (field.kind == kFloat) entry.number = std::bit_cast<float>(static_cast<uint32_t>(value.number));
    if (field.kind == kText) entry.text = AsText(value.bytes);
    if (field.kind == kWeights) entry.weights = value.bytes;
    if (field.kind == kEnum) {
      const std::vector<std::string> names = absl::StrSplit(std::string(field.enumerators), ' ');
      entry.text = value.number < names.size() ? names[value.number] : std::to_string(value.number);
    }
    if (field.kind == kMessage) {
      KILN_ASSIGN_OR_RETURN(Message nested, Read(value.bytes, field.fields));
      entry.message = std::make_shared<const Message>(std::move(nested));
    }
    return true;
  }

  int64_t entries_left_ = kMostEntries;
};

}  // namespace

StatusOr<Message> ParseBinary(ByteView bytes, MessageSchema schema) {
  if (bytes.size() > INT32_MAX) return TooLarge("the model is over the limit of 2 GiB");
  return BinaryReader().Read(bytes, schema);
}

}  // namespace kiln::caffe_import

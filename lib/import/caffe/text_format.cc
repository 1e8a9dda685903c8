// Protobuf's text format: `name: value` and `name { ... }`.
#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>

#include "import/caffe/message.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/text.h"

namespace kiln::caffe_import {
namespace {

bool IsInWord(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '+' || c == '-'; }

class TextReader {
 public:
  explicit TextReader(std::string_view text)
      : text_(text), rest_(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0)) {
    Advance();
  }

  bool StartsWithField(MessageSchema schema) {
    const bool is_field = std::ranges::count(schema, token_, &FieldSchema::name) > 0;
    Advance();
    return is_field && (token_ == ":" || token_ == "{");
  }

  // Up to `closing`, which for the whole text is empty.
  StatusOr<Message> Read(MessageSchema schema, std::string_view closing, int depth) {
    constexpr int kMostDepth = 16;
    if (depth > kMostDepth) return TooLarge("messages nest over %d deep", kMostDepth);
    Message message;
    while (!Take(closing)) {
      if (token_.empty() || !absl::ascii_isalpha(token_[0]))
        return Unexpected(closing.empty() ? "a field's name" : "a field's name or a closing brace");
      const auto known = std::ranges::find(schema, token_, &FieldSchema::name);
      if (known == schema.end() && message.unknown.empty()) message.unknown = Quoted(token_);
      const FieldSchema field = known != schema.end() ? *known : FieldSchema{.kind = FieldSchema::Kind::kIgnored};
      Advance();
      Take(":");
      const bool is_list = Take("[");
      while (!is_list || !Take("]")) {
        KILN_RETURN_IF_ERROR(Add(field, message, depth));
        if (!Take(",")) Take(";");
        if (!is_list) break;
      }
    }
    return message;
  }

 private:
  Status Add(const FieldSchema& field, Message& message, int depth) {
    using enum FieldSchema::Kind;
    CancellationPoint();
    if (--entries_left_ < 0) return TooLarge("a .prototxt may hold %d values", kMostEntries);
    const bool is_ignored = field.kind == kIgnored || field.kind == kWeights;
    Message::Entry entry;
    if (const bool is_braced = token_ == "{"; (is_ignored || field.kind == kMessage) && (Take("{") || Take("<"))) {
      KILN_ASSIGN_OR_RETURN(Message nested, Read(field.fields, is_braced ? "}" : ">", depth + 1));
      entry.message = std::make_shared<const Message>(std::move(nested));
    } else if (field.kind == kMessage) {
      return Unexpected("an opening brace");
    } else if (field.kind == kInteger || field.kind == kFloat) {
      KILN_ASSIGN_OR_RETURN(entry.number, ReadNumber(field.kind == kInteger));
    } else {
      KILN_ASSIGN_OR_RETURN(entry.text, ReadWordOrString());
    }
    if (!is_ignored) message.fields[field.name].push_back(std::move(entry));
    return OkStatus();
  }

  StatusOr<double> ReadNumber(bool is_whole) {
    if (is_whole && (Take("true") || Take("True"))) return 1;
    if (is_whole && (Take("false") || Take("False"))) return 0;
    const std::string digits(token_.substr(0, token_.size() - (token_.ends_with('f') && token_ != "inf" ? 1 : 0)));
    double number = 0;
    if (!absl::SimpleAtod(digits, &number) ||
        (is_whole && !(number == std::trunc(number) && std::abs(number) <= 0x1p32)))
      return Unexpected(is_whole ? "a whole number" : "a number");
    Advance();
    return is_whole ? number : static_cast<float>(number);
  }

  StatusOr<std::string> ReadWordOrString() {
    std::string text(token_);
    const bool is_string = text.size() >= 2 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0];
    if (is_string ? !absl::CUnescape(std::string(token_.substr(1, token_.size() - 2)), &text)
                  : text.empty() || !IsInWord(text[0]))
      return Unexpected("a value");
    Advance();
    return text;
  }

  bool Take(std::string_view token) {
    if (token_ != token) return false;
    Advance();
    return true;
  }

  // The token is a word or number, a string with its quotes, or one other character. At the end it is empty.
  void Advance() {
    while (!rest_.empty() && (absl::ascii_isspace(rest_[0]) || rest_[0] == '#'))
      rest_.remove_prefix(rest_[0] == '#' ? std::min(rest_.find_first_of("\r\n"), rest_.size()) : 1);
    size_t size = std::ranges::find_if_not(rest_, IsInWord) - rest_.begin();
    if (rest_.starts_with('"') || rest_.starts_with('\'')) {
      for (size = 1; size < rest_.size() && rest_[size] != rest_[0] && rest_[size] != '\n';)
        size += rest_[size] == '\\' ? 2 : 1;
      ++size;
    }
    token_ = rest_.substr(0, std::max<size_t>(size, 1));
    rest_.remove_prefix(token_.size());
  }

  Status Unexpected(std::string_view wanted) const {
    constexpr size_t kMostShown = 40;
    const auto line = 1 + std::ranges::count(text_.substr(0, text_.size() - rest_.size() - token_.size()), '\n');
    return Invalid("line %d: expected %s, but found %s", line, wanted,
                   token_.empty() ? "the end" : Quoted(token_.substr(0, kMostShown)));
  }

  std::string_view text_, rest_, token_;
  int64_t entries_left_ = kMostEntries;
};

}  // namespace

bool StartsAsText(std::string_view text, MessageSchema schema) { return TextReader(text).StartsWithField(schema); }

StatusOr<Message> ParseText(std::string_view text, MessageSchema schema) {
  if (text.find('\0') != std::string_view::npos)
    return Invalid("this is not the text of a .prototxt; if it is UTF-16, save it as UTF-8");
  return TextReader(text).Read(schema, "", 0);
}

}  // namespace kiln::caffe_import

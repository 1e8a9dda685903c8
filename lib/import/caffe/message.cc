#include "import/caffe/message.h"

namespace kiln::caffe_import {

std::span<const Message::Entry> Message::All(std::string_view field) const {
  const auto found = fields.find(field);
  return found != fields.end() ? found->second : std::span<const Entry>();
}

const Message& Message::Nested(std::string_view field) const {
  static const Message kEmpty;
  return Has(field) ? *All(field).back().message : kEmpty;
}

std::vector<std::string> Message::Texts(std::string_view field) const {
  std::vector<std::string> texts;
  for (const Entry& entry : All(field)) texts.push_back(entry.text);
  return texts;
}

}  // namespace kiln::caffe_import

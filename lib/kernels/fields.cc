#include "kernels/fields.h"

#include <algorithm>
#include <cstring>

namespace kiln::kernels {
namespace {

size_t BytesOf(Field::Type type) { return type == Field::Type::kBool || type == Field::Type::kEnum ? 1 : 4; }

}  // namespace

std::string_view NameAt(std::string_view list, size_t index) {
  for (; index > 0; --index) list.remove_prefix(list.find(' ') + 1);
  return list.substr(0, list.find(','));
}

uint32_t Field::Read(const void* object) const {
  uint32_t word = 0;
  std::memcpy(&word, static_cast<const uint8_t*>(object) + offset, BytesOf(type));
  return word;
}

bool Field::Write(void* object, uint32_t word) const {
  if ((type == Type::kBool && word > 1) || (type == Type::kEnum && word >= spelling.size())) return false;
  std::memcpy(static_cast<uint8_t*>(object) + offset, &word, BytesOf(type));
  return true;
}

bool SetField(std::span<const Field> fields, void* object, std::string_view name, uint32_t word) {
  const auto field = std::ranges::find(fields, name, &Field::name);
  return field != fields.end() && field->Write(object, word);
}

void FieldLister::Enter(size_t outer, const char* names, size_t index) {
  path_.resize(outer);
  if (names == nullptr) {
    path_.append("[").append(std::to_string(index)).append("]");
  } else {
    path_.append(outer > 0 ? "." : "").append(NameAt(names, index));
  }
}

void FieldLister::AddNumber(const void* member, Field::Type type, EnumSpelling spelling) {
  const auto offset = static_cast<size_t>(static_cast<const uint8_t*>(member) - static_cast<const uint8_t*>(object_));
  Field& field = fields.emplace_back(Field{path_, type, spelling, offset});
  field.default_word = field.Read(object_);
}

std::vector<Field> ListFields(void* defaults, void (*visit)(void* object, FieldLister&)) {
  FieldLister lister(defaults);
  visit(defaults, lister);
  return std::move(lister.fields);
}

}  // namespace kiln::kernels

// A struct's KILN_FIELDS as a flat table, from which files and generated source are written.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kernels/common/definition.h"

namespace kiln::kernels {

/// The name at `index` in a list with ", " between its names.
std::string_view NameAt(std::string_view list, size_t index);

/// One number, whose value is passed around as the 32 bits of a word.
struct Field {
  enum class Type : uint8_t { kSigned, kUnsigned, kFloat, kBool, kEnum };

  /// As C spells it, such as "window.y.size" or "loops.first[2]".
  std::string name;
  Type type;
  EnumSpelling spelling;
  size_t offset;
  uint32_t default_word;

  uint32_t Read(const void* object) const;
  /// False if the field cannot hold the value.
  bool Write(void* object, uint32_t word) const;
};

/// False if there is no such field, or it cannot hold the value.
bool SetField(std::span<const Field> fields, void* object, std::string_view name, uint32_t word);

class FieldLister {
 public:
  explicit FieldLister(const void* object) : object_(object) {}

  template <class... Members>
  void operator()(const char* names, Members&... members) {
    const size_t outer = path_.size();
    size_t index = 0;
    ((Enter(outer, names, index++), Add(members)), ...);
    path_.resize(outer);
  }

  std::vector<Field> fields;

 private:
  template <class T>
  void Add(T& member) {
    if constexpr (std::is_array_v<T>) {
      const size_t outer = path_.size();
      for (size_t i = 0; i < std::extent_v<T>; ++i) Enter(outer, nullptr, i), Add(member[i]);
    } else if constexpr (std::is_class_v<T>) {
      member.Fields(*this);
    } else if constexpr (std::is_enum_v<T>) {
      AddNumber(&member, Field::Type::kEnum, SpellingOf(member));
    } else if constexpr (std::is_same_v<T, bool>) {
      AddNumber(&member, Field::Type::kBool);
    } else {
      static_assert(sizeof(T) == sizeof(uint32_t));
      AddNumber(&member, std::is_same_v<T, float> ? Field::Type::kFloat
                         : std::is_signed_v<T>    ? Field::Type::kSigned
                                                  : Field::Type::kUnsigned);
    }
  }

  /// Cuts the path to `outer` characters, and appends member `index` of `names`, or with no `names` a subscript.
  void Enter(size_t outer, const char* names, size_t index);
  void AddNumber(const void* member, Field::Type type, EnumSpelling spelling = {});

  const void* object_;
  std::string path_;
};

/// `visit` shows the lister the fields of `defaults`.
std::vector<Field> ListFields(void* defaults, void (*visit)(void* object, FieldLister&));

template <class T>
std::span<const Field> FieldsOf() {
  T defaults{};
  static const std::vector<Field> kFields =
      ListFields(&defaults, [](void* object, FieldLister& lister) { static_cast<T*>(object)->Fields(lister); });
  return kFields;
}

}  // namespace kiln::kernels

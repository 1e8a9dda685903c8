// The file that holds the weights of generated source, where they are not compiled in.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace kiln::kernels {

/// The start of the file. The weights follow.
struct ParameterHeader {
  char magic[8];
  uint64_t version;
  uint64_t model_hash;  // Of the steps and the weights.
  uint64_t bytes, checksum;
  uint64_t zeros[3];
};

/// FNV-1a.
inline uint64_t HashBytes(const uint8_t* bytes, size_t count) {
  uint64_t hash = 0xCBF29CE484222325;
  for (size_t i = 0; i < count; ++i) hash = (hash ^ bytes[i]) * 0x100000001B3;
  return hash;
}

inline constexpr ParameterHeader kEmptyParameters = {{'K', 'I', 'L', 'N', 'P', 'A', 'R', 'M'}, 1, 0, 0, 0, {}};

enum class ParameterCheck : uint8_t { kSound, kOfAnotherModel, kDamaged };

inline ParameterCheck CheckParameters(const uint8_t* file, size_t size, uint64_t model_hash, uint64_t bytes) {
  ParameterHeader header;
  if (size < sizeof(header)) return ParameterCheck::kDamaged;
  memcpy(&header, file, sizeof(header));
  if (memcmp(header.magic, kEmptyParameters.magic, sizeof(header.magic)) != 0) return ParameterCheck::kDamaged;
  if (header.version != kEmptyParameters.version || header.model_hash != model_hash) {
    return ParameterCheck::kOfAnotherModel;
  }
  const bool is_whole = header.bytes == bytes && size - sizeof(header) >= bytes &&
                        HashBytes(file + sizeof(header), static_cast<size_t>(bytes)) == header.checksum;
  return is_whole ? ParameterCheck::kSound : ParameterCheck::kDamaged;
}

}  // namespace kiln::kernels

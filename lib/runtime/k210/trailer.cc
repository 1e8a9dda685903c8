#include "runtime/k210/trailer.h"

#include <zlib.h>

namespace kiln::k210 {
namespace {

constexpr std::string_view kTrailerMagic = "KILNINFO";
constexpr uint32_t kTrailerVersion = 2;  // Version 1 has the JSON as it is.
constexpr uint32_t kMostJsonBytes = 64 << 20;

StatusOr<Bytes> Inflate(ByteView stored) {
  ByteReader reader(stored);
  uLongf size = std::min(reader.Read<uint32_t>(), kMostJsonBytes);
  Bytes json(size);
  if (uncompress(json.data(), &size, reader.rest().data(), reader.rest().size()) == Z_OK) return json;
  return Invalid("this kmodel's description is damaged");
}

}  // namespace

StatusOr<Bytes> WriteTrailer(const NetInfo& info) {
  const std::string json = ToJson(info);
  if (json.size() > kMostJsonBytes) return TooLarge("its description has %d bytes; give --strip", json.size());
  uLongf size = compressBound(json.size());
  Bytes stream(size);
  if (compress2(stream.data(), &size, AsBytes(json).data(), json.size(), Z_DEFAULT_COMPRESSION) != Z_OK)
    return InternalError("the description could not be compressed");
  Bytes trailer;
  AppendBytes(trailer, AsBytes(kTrailerMagic));
  Append(trailer, kTrailerVersion, static_cast<uint32_t>(sizeof(uint32_t) + size), static_cast<uint32_t>(json.size()));
  AppendBytes(trailer, ByteView(stream).first(size));
  return trailer;
}

StatusOr<std::optional<NetInfo>> ReadTrailer(ByteView rest) {
  if (rest.empty() || !kTrailerMagic.starts_with(AsText(rest).substr(0, kTrailerMagic.size()))) return std::nullopt;
  ByteReader reader(rest);
  reader.Take(kTrailerMagic.size());
  const auto [version, size] = reader.Read<std::array<uint32_t, 2>>();
  if (reader.ok() && version > kTrailerVersion) return std::nullopt;
  const ByteView stored = reader.Take(size);
  if (!reader.ok()) return Invalid("this kmodel is truncated");
  if (version < kTrailerVersion) return NetInfoFromJson(AsText(stored));
  KILN_ASSIGN_OR_RETURN(const Bytes json, Inflate(stored));
  return NetInfoFromJson(AsText(json));
}

}  // namespace kiln::k210

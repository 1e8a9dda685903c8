#include "import/tflite/packed_files.h"

#include <optional>

#include <zlib.h>

namespace kiln::tflite_import {
namespace {

constexpr uint32_t kMostPackedBytes = 1 << 20;
constexpr size_t kMostPackedFiles = 16;

// A little-endian field. One that is past the end is 0.
template <class T>
T ZipField(ByteView bytes, size_t at) {
  return ByteReader(bytes.subspan(std::min(at, bytes.size()))).Read<T>();
}

std::optional<std::string> Unzip(ByteView stored, uint16_t method, uint32_t size) {
  if (method == 0) return std::string(AsText(stored));
  std::string text(size, '\0');
  z_stream stream{};
  if (method != Z_DEFLATED || inflateInit2(&stream, -MAX_WBITS) != Z_OK) return std::nullopt;
  Bytes input(stored.begin(), stored.end());
  stream.next_in = input.data();
  stream.avail_in = static_cast<uInt>(input.size());
  stream.next_out = reinterpret_cast<Bytef*>(text.data());
  stream.avail_out = size;
  const bool is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&stream);
  return is_whole ? std::optional(text) : std::nullopt;
}

}  // namespace

// The offsets are those of PKWARE's APPNOTE.TXT, section 4.3.
std::map<std::string, std::string> PackedFiles(ByteView model) {
  constexpr size_t kEndBytes = 22, kEntryBytes = 46, kLocalBytes = 30;
  std::map<std::string, std::string> files;
  if (model.size() < kEndBytes || !AsText(model.last(kEndBytes)).starts_with("PK\5\6")) return files;
  const size_t end = model.size() - kEndBytes;
  const size_t directory_bytes = ZipField<uint32_t>(model, end + 12);
  const size_t directory_offset = ZipField<uint32_t>(model, end + 16);
  if (directory_bytes + directory_offset > end) return files;
  const ByteView archive = model.subspan(end - directory_bytes - directory_offset);

  ByteReader directory(archive.subspan(directory_offset, directory_bytes));
  for (size_t i = 0; i < kMostPackedFiles; ++i) {
    const ByteView entry = directory.Take(kEntryBytes);
    const std::string name(AsText(directory.Take(ZipField<uint16_t>(entry, 28))));
    directory.Take(ZipField<uint16_t>(entry, 30) + ZipField<uint16_t>(entry, 32));
    if (!directory.ok()) break;
    const size_t local = ZipField<uint32_t>(entry, 42);
    ByteReader reader(archive);
    reader.Take(local + kLocalBytes + ZipField<uint16_t>(archive, local + 26) +
                ZipField<uint16_t>(archive, local + 28));
    const ByteView stored = reader.Take(ZipField<uint32_t>(entry, 20));
    const auto size = ZipField<uint32_t>(entry, 24);
    if (!reader.ok() || std::max<size_t>(size, stored.size()) > kMostPackedBytes) continue;
    if (std::optional<std::string> text = Unzip(stored, ZipField<uint16_t>(entry, 10), size))
      files[name] = *std::move(text);
  }
  return files;
}

}  // namespace kiln::tflite_import

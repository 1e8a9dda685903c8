// A file is two headers, a palette or bit masks, and rows that are padded to 4 bytes and usually run bottom up.
#include <algorithm>
#include <array>

#include "data/decoders.h"

namespace kiln {
namespace {

enum Compression : uint8_t { kNone = 0, kRuns8 = 1, kRuns4 = 2, kMasks = 3, kMasksWithAlpha = 6 };

struct Bitmap {
  int64_t width = 0, height = 0;
  bool top_down = false;
  uint32_t bits = 0, compression = kNone;
  /// Red, green and blue.
  std::array<uint32_t, 3> masks = {0xFF0000, 0xFF00, 0xFF};
  /// Pixels in the form of `masks`. Black past the end.
  std::array<uint32_t, 256> palette{};
  ByteView data;

  bool has_runs() const { return (compression == kRuns8 && bits == 8) || (compression == kRuns4 && bits == 4); }
  int64_t row_bytes() const { return CeilDiv(width * bits, 32) * 4; }

  void Put(Image& image, int64_t x, int64_t row, uint32_t stored) const {
    if (x >= width || row >= height) return;
    const uint32_t pixel = bits <= 8 ? palette[stored] : stored;
    for (size_t c = 0; c < masks.size(); ++c) {
      image.at(x, top_down ? row : height - 1 - row)[c] = uint64_t{pixel & masks[c]} * 255 / std::max(masks[c], 1U);
    }
  }
};

// Value number `index` of bytes that hold one every `bits`, the first in the high bits.
uint32_t Unpack(ByteView bytes, int64_t index, uint32_t bits) {
  if (bits < 8) return bytes[index * bits / 8] >> (8 - bits - index * bits % 8) & ((1 << bits) - 1);
  uint32_t value = 0;
  std::memcpy(&value, &bytes[index * bits / 8], bits / 8);
  return value;
}

StatusOr<Bitmap> ReadHeaders(ByteView file) {
  constexpr uint32_t kOs2HeaderBytes = 12;
  ByteReader reader(file);
  reader.Take(10);
  const auto data_offset = reader.Read<uint32_t>();
  const auto header_bytes = reader.Read<uint32_t>();
  const bool os2 = header_bytes == kOs2HeaderBytes;
  Bitmap bitmap;
  bitmap.width = os2 ? reader.Read<uint16_t>() : reader.Read<int32_t>();
  const int64_t height = os2 ? reader.Read<uint16_t>() : reader.Read<int32_t>();
  bitmap.height = std::abs(height);
  bitmap.top_down = height < 0;
  reader.Take(2);
  bitmap.bits = reader.Read<uint16_t>();
  if (!os2) bitmap.compression = reader.Read<uint32_t>();
  if (bitmap.bits == 16) bitmap.masks = {0x7C00, 0x3E0, 0x1F};
  const bool masked = (bitmap.compression == kMasks || bitmap.compression == kMasksWithAlpha) && bitmap.bits > 8;
  if (masked) {
    reader.Take(20);
    bitmap.masks = reader.Read<std::array<uint32_t, 3>>();
  }
  const uint64_t palette_offset = uint64_t{14} + header_bytes;
  if (!reader.ok() || data_offset > file.size() || palette_offset > data_offset) return Invalid("the file ends early");
  if (std::ranges::count(std::array{1U, 2U, 4U, 8U, 16U, 24U, 32U}, bitmap.bits) == 0 ||
      !(bitmap.compression == kNone || masked || bitmap.has_runs())) {
    return Unsupported("it is a BMP of %d bits with compression %d; save it uncompressed", bitmap.bits,
                       bitmap.compression);
  }

  const ByteView palette = file.subspan(palette_offset, data_offset - palette_offset);
  const uint32_t entry_bytes = os2 ? 3 : 4;
  for (int64_t i = 0; i < std::min<int64_t>(std::ssize(palette) / entry_bytes, 256); ++i) {
    bitmap.palette[i] = Unpack(palette, i, 8 * entry_bytes);
  }
  bitmap.data = file.subspan(data_offset);
  return bitmap;
}

// Pairs of a count and a value. A count of 0 escapes to: end of row, end of picture, a jump, or so many plain values.
bool ReadRuns(const Bitmap& bitmap, Image& image) {
  ByteReader reader(bitmap.data);
  for (int64_t x = 0, row = 0; row < bitmap.height && reader.ok();) {
    const auto [count, value] = reader.Read<std::array<uint8_t, 2>>();
    if (count > 0) {
      for (int i = 0; i < count; ++i)
        bitmap.Put(image, x++, row, Unpack({&value, 1}, i % (8 / bitmap.bits), bitmap.bits));
    } else if (value == 0) {
      x = 0;
      ++row;
    } else if (value == 1) {
      break;
    } else if (value == 2) {
      x += reader.Read<uint8_t>();
      row += reader.Read<uint8_t>();
    } else {
      const ByteView plain = reader.Take(CeilDiv(value * bitmap.bits, 16) * 2);
      for (int i = 0; reader.ok() && i < value; ++i) bitmap.Put(image, x++, row, Unpack(plain, i, bitmap.bits));
    }
  }
  return reader.ok();
}

bool ReadRows(const Bitmap& bitmap, Image& image) {
  if (std::ssize(bitmap.data) / bitmap.row_bytes() < bitmap.height) return false;
  for (int64_t row = 0; row < bitmap.height; ++row) {
    const ByteView bytes = bitmap.data.subspan(row * bitmap.row_bytes());
    for (int64_t x = 0; x < bitmap.width; ++x) bitmap.Put(image, x, row, Unpack(bytes, x, bitmap.bits));
  }
  return true;
}

// Pixels of 32 bits have it in the byte that the colours leave, if in any.
std::vector<uint8_t> AlphaOf(const Bitmap& bitmap) {
  std::vector<uint8_t> alpha;
  const uint32_t mask = ~(bitmap.masks[0] | bitmap.masks[1] | bitmap.masks[2]);
  for (int64_t y = 0; bitmap.bits == 32 && y < bitmap.height; ++y) {
    const ByteView row = bitmap.data.subspan((bitmap.top_down ? y : bitmap.height - 1 - y) * bitmap.row_bytes());
    for (int64_t x = 0; x < bitmap.width; ++x)
      alpha.push_back(uint64_t{Unpack(row, x, 32) & mask} * 255 / std::max(mask, 1U));
  }
  return alpha;
}

}  // namespace

StatusOr<Image> DecodeBmp(ByteView file) {
  KILN_ASSIGN_OR_RETURN(const Bitmap bitmap, ReadHeaders(file));
  KILN_ASSIGN_OR_RETURN(Image image, NewImage(bitmap.width, bitmap.height));
  if (!(bitmap.has_runs() ? ReadRuns(bitmap, image) : ReadRows(bitmap, image))) return Invalid("the file ends early");
  KILN_RETURN_IF_ERROR(CheckVisibleWithout(AlphaOf(bitmap), image));
  return image;
}

}  // namespace kiln

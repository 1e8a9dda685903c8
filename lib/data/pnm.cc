// PPM and PGM: "P6", the width, the height and the largest value as text, then samples. P2 and P5 are grey. P2 and P3
// hold their samples as text too, and the others as one byte, or as two with the high one first.
#include <algorithm>
#include <charconv>

#include <absl/strings/ascii.h>

#include "data/decoders.h"

namespace kiln {
namespace {

// Also takes the spaces and comments before it, and one space after it. Negative if there is no number.
int64_t TakeNumber(std::string_view& text) {
  while (!text.empty() && (text[0] == '#' || absl::ascii_isspace(text[0]))) {
    text.remove_prefix(text[0] == '#' ? std::min(text.find_first_of("\r\n"), text.size()) : 1);
  }
  int64_t number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  text.remove_prefix(std::min<size_t>(end - text.data() + 1, text.size()));
  return number;
}

int64_t TakeBytes(std::string_view& text, size_t count) {
  if (text.size() < count) return -1;
  int64_t number = 0;
  for (const uint8_t byte : text.substr(0, count)) number = number << 8 | byte;
  text.remove_prefix(count);
  return number;
}

}  // namespace

StatusOr<Image> DecodePnm(ByteView file) {
  const bool plain = file[1] == '2' || file[1] == '3';
  const size_t copies = file[1] == '2' || file[1] == '5' ? 3 : 1;
  std::string_view text = AsText(file).substr(2);
  const int64_t width = TakeNumber(text);
  const int64_t height = TakeNumber(text);
  const int64_t white = TakeNumber(text);
  if (width < 0 || height < 0 || white <= 0 || white > 0xFFFF) return Invalid("its header is damaged");

  KILN_ASSIGN_OR_RETURN(Image image, NewImage(width, height));
  const size_t sample_bytes = white > 0xFF ? 2 : 1;
  // A header that was written as text on Windows ends in two characters.
  const bool crlf = text.starts_with('\n') && file[file.size() - text.size() - 1] == '\r';
  if (crlf && text.size() > image.pixels.size() / copies * sample_bytes) text.remove_prefix(1);
  DepthReducer reduce(white);
  for (size_t i = 0; i < image.pixels.size(); i += copies) {
    const int64_t sample = plain ? TakeNumber(text) : TakeBytes(text, sample_bytes);
    if (sample < 0) return Invalid("the file ends early");
    std::fill_n(&image.pixels[i], copies, reduce(sample));
  }
  KILN_RETURN_IF_ERROR(reduce.Check());
  return image;
}

}  // namespace kiln

// Draws detections, with a small font of its own so that no font file has to be found.
#include <algorithm>
#include <cmath>
#include <ranges>

#include <absl/strings/ascii.h>

#include "kiln/pipeline/detections.h"

namespace kiln {
namespace {

using Colour = std::array<uint8_t, 3>;

// All are light, for black text.
constexpr Colour kColours[] = {{90, 230, 110},  {255, 200, 60},  {90, 200, 255}, {255, 130, 200}, {255, 140, 90},
                               {190, 160, 255}, {240, 240, 110}, {80, 230, 210}, {255, 170, 170}, {200, 230, 255}};

// A glyph is 7 rows of 5 dots, and a row is two hexadecimal digits. The last stands for any other character.
constexpr int kGlyphWidth = 5, kGlyphHeight = 7;
constexpr std::string_view kCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 .-_";
constexpr uint64_t kGlyphs[] = {
    0x0E11111F111111, 0x1E11111E11111E, 0x0E11101010110E, 0x1E11111111111E, 0x1F10101E10101F, 0x1F10101E101010,
    0x0E11101311110F, 0x1111111F111111, 0x0E04040404040E, 0x0101010111110E, 0x11121418141211, 0x1010101010101F,
    0x111B1515111111, 0x11191915131311, 0x0E11111111110E, 0x1E11111E101010, 0x0E11111115120D, 0x1E11111E121111,
    0x0E11100E01110E, 0x1F040404040404, 0x1111111111110E, 0x111111110A0A04, 0x11111115151B11, 0x11110A040A1111,
    0x11110A04040404, 0x1F01020408101F, 0x0E11131519110E, 0x040C040404040E, 0x0E11010204081F, 0x0E11010601110E,
    0x02060A121F0202, 0x1F101E0101110E, 0x0E10101E11110E, 0x1F010202040404, 0x0E11110E11110E, 0x0E11110F01010E,
    0x00000000000000, 0x00000000000C0C, 0x0000000E000000, 0x0000000000001F, 0x0E110102040004};
static_assert(std::size(kGlyphs) == kCharacters.size() + 1);

void Fill(Image& image, int64_t left, int64_t top, int64_t width, int64_t height, Colour colour) {
  for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + height, image.height); ++y) {
    for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + width, image.width); ++x)
      std::ranges::copy(colour, image.at(x, y));
  }
}

// `dot` is the side of a glyph's dot, in pixels.
void Write(Image& image, int64_t left, int64_t top, int64_t dot, std::string_view text) {
  for (const char character : text) {
    const uint64_t glyph = kGlyphs[std::min(kCharacters.find(absl::ascii_toupper(character)), kCharacters.size())];
    for (int y = 0; y < kGlyphHeight; ++y) {
      for (int x = 0; x < kGlyphWidth; ++x) {
        if ((glyph >> (8 * (kGlyphHeight - 1 - y) + kGlyphWidth - 1 - x) & 1) != 0)
          Fill(image, left + x * dot, top + y * dot, dot, dot, {});
      }
    }
    left += (kGlyphWidth + 1) * dot;
  }
}

// NaN becomes 0.
int64_t Pixel(float position, int64_t size) {
  return std::lround(std::fmin(std::fmax(position, 0.0F), static_cast<float>(size)));
}

void Draw(Image& image, const Detection& one, int64_t dot) {
  const Colour colour = kColours[one.class_index % std::size(kColours)];
  const int64_t left = Pixel(one.box[0], image.width);
  const int64_t top = Pixel(one.box[1], image.height);
  const int64_t width = Pixel(one.box[2], image.width) - left;
  const int64_t height = Pixel(one.box[3], image.height) - top;
  for (const int64_t y : {top, top + height - dot}) Fill(image, left, y, width, dot, colour);
  for (const int64_t x : {left, left + width - dot}) Fill(image, x, top, dot, height, colour);
  for (const std::vector<float>& point : one.keypoints)
    Fill(image, Pixel(point[0], image.width) - dot, Pixel(point[1], image.height) - dot, 3 * dot, 3 * dot, colour);

  const bool is_ascii = std::ranges::all_of(one.label, absl::ascii_isprint);
  const std::string text =
      Formatted("%s %.2f", is_ascii ? one.label : Formatted("class %d", one.class_index), one.score);
  const int64_t text_width = (std::ssize(text) * (kGlyphWidth + 1) + 1) * dot;
  const int64_t text_height = (kGlyphHeight + 2) * dot;
  const int64_t x = std::max<int64_t>(std::min(left, image.width - text_width), 0);
  const int64_t y = std::max<int64_t>(top - text_height, 0);
  Fill(image, x, y, text_width, text_height, colour);
  Write(image, x + dot, y + dot, dot, text);
}

}  // namespace

Image Detections::DrawnOn(Image picture) const {
  picture = WithChannels(std::move(picture), 3);
  const int64_t dot = CeilDiv(std::max(picture.width, picture.height), 480);
  for (const Detection& one : found | std::views::reverse) Draw(picture, one, dot);  // The best goes on top.
  return picture;
}

}  // namespace kiln

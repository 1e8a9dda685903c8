#include <cstdio>

#include <jpeglib.h>
#include <png.h>
#include <webp/encode.h>

#include "kiln/data/image_file.h"
#include "support.h"

namespace kiln::test {
namespace {

using Pixels = std::vector<uint8_t>;

Bytes Png(uint32_t width, uint32_t height, uint32_t format, const Pixels& pixels, const Pixels& palette = {}) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = width,
                  .height = height,
                  .format = format,
                  .colormap_entries = static_cast<uint32_t>(palette.size() / 3)};
  Bytes file(4096);
  size_t size = file.size();
  REQUIRE(png_image_write_to_memory(&image, file.data(), &size, 0, pixels.data(), 0, palette.data()) != 0);
  file.resize(size);
  return file;
}

Bytes Jpeg(uint32_t width, uint32_t height, J_COLOR_SPACE space, Pixels pixels, bool progressive = false,
           const Pixels& app1 = {}) {
  jpeg_compress_struct state{};
  jpeg_error_mgr errors{};
  state.err = jpeg_std_error(&errors);
  jpeg_create_compress(&state);
  Bytes file(1 << 16);
  uint8_t* buffer = file.data();
  unsigned long size = file.size();
  jpeg_mem_dest(&state, &buffer, &size);
  state.image_width = width;
  state.image_height = height;
  state.input_components = static_cast<int>(pixels.size() / width / height);
  state.in_color_space = space;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, 100, TRUE);
  if (progressive) jpeg_simple_progression(&state);
  jpeg_start_compress(&state, TRUE);
  if (!app1.empty()) jpeg_write_marker(&state, JPEG_APP0 + 1, app1.data(), app1.size());
  while (state.next_scanline < height) {
    JSAMPROW line = &pixels[state.next_scanline * pixels.size() / height];
    jpeg_write_scanlines(&state, &line, 1);
  }
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  file.resize(size);
  return file;
}

Bytes LosslessWebp(int width, int height, const Pixels& rgba) {
  uint8_t* data = nullptr;
  const size_t size = WebPEncodeLosslessRGBA(rgba.data(), width, height, 4 * width, &data);
  Bytes file(data, data + size);
  WebPFree(data);
  return file;
}

// `table` is a palette or bit masks.
Bytes Bmp(int32_t width, int32_t height, uint16_t bits, uint32_t compression, const std::vector<uint32_t>& table,
          const Pixels& data) {
  Bytes file = ToBytes('B', 'M', uint64_t{0}, static_cast<uint32_t>(54 + 4 * table.size()), 40, width, height,
                       uint16_t{1}, bits, compression, std::array<uint32_t, 5>{});
  AppendBytes(file, AsBytes(table));
  AppendBytes(file, data);
  return file;
}

Bytes FileOf(const std::string& text) { return {text.begin(), text.end()}; }

Pixels Decoded(ByteView file) { return Must(DecodeImage(Seed(file))).pixels; }

Pixels Repeated(const Pixels& pixel, int count) {
  Pixels all;
  while (count-- > 0) all.insert(all.end(), pixel.begin(), pixel.end());
  return all;
}

}  // namespace

TEST_CASE("grey, palette and RGBA images all decode to RGB") {
  CHECK(Must(DecodeImage(Png(2, 1, PNG_FORMAT_GRAY, {7, 200}))).pixels == Pixels{7, 7, 7, 200, 200, 200});
  CHECK(Must(DecodeImage(Png(2, 1, PNG_FORMAT_RGBA, {1, 2, 3, 0, 40, 50, 60, 99}))).pixels ==
        Pixels{1, 2, 3, 40, 50, 60});
  CHECK(Must(DecodeImage(Png(2, 1, PNG_FORMAT_RGB_COLORMAP, {1, 0}, {1, 2, 3, 4, 5, 6}))).pixels ==
        Pixels{4, 5, 6, 1, 2, 3});
  CHECK(Must(DecodeImage(Jpeg(8, 8, JCS_GRAYSCALE, Pixels(64, 90)))).pixels == Pixels(192, 90));
}

TEST_CASE("a truncated image is an error, not a grey picture") {
  const Tensor noise = Random({DType::kUInt8, {64}});
  const Pixels row(noise.bytes().begin(), noise.bytes().end());
  for (const Bytes& file : {Jpeg(8, 8, JCS_GRAYSCALE, row), Bmp(4, 16, 8, 0, {}, row),
                            FileOf("P5 8 8 255 " + std::string(64, 'x')), Png(8, 8, PNG_FORMAT_GRAY, row)}) {
    ExpectError(DecodeImage(ByteView(file).first(file.size() - 40)), {"cannot decode"});
  }
  ExpectError(DecodeImage(AsBytes(std::string("GIF89a"))), {"not a JPEG, PNG, WebP, BMP or PPM"});
}

// The expected values are Pillow's.
TEST_CASE("resizing and luma match Pillow") {
  const Image image{5, 2, 1, {0, 50, 255, 10, 90, 200, 0, 30, 255, 1}};
  CHECK(FitTo(image, 2, 1, {}).pixels == Pixels{81, 102});
  CHECK(FitTo(image, 7, 3, {}).pixels ==
        Pixels{0, 29, 109, 255, 80, 44, 90, 100, 58, 59, 143, 136, 95, 46, 200, 86, 9, 30, 191, 146, 1});
  CHECK(WithChannels({3, 1, 3, {255, 0, 0, 0, 255, 0, 10, 20, 250}}, 1).pixels == Pixels{76, 150, 43});
}

TEST_CASE("16-bit PNG and progressive and CMYK JPEG decode to RGB") {
  CHECK(Decoded(Png(2, 1, PNG_FORMAT_LINEAR_Y, {0x80, 0x80, 0xFF, 0xFF})) == Pixels{128, 128, 128, 255, 255, 255});
  const Tensor noise = Random({DType::kUInt8, {16, 16, 3}});
  const Pixels colours(noise.bytes().begin(), noise.bytes().end());
  CHECK(Decoded(Jpeg(16, 16, JCS_RGB, colours, true)) == Decoded(Jpeg(16, 16, JCS_RGB, colours)));
  // No cyan, full magenta, 60% yellow and 20% black, inverted.
  CHECK(Decoded(Jpeg(8, 8, JCS_CMYK, Repeated({255, 0, 102, 204}, 64))) == Repeated({204, 0, 82}, 64));
}

TEST_CASE("a photo is turned as its EXIF orientation says") {
  // Six flat blocks of 8x8, which JPEG keeps exactly: 10 20 30 above 40 50 60.
  Pixels blocks;
  for (int i = 0; i < 24 * 16; ++i) blocks.push_back(10 + i % 24 / 8 * 10 + i / (24 * 8) * 30);
  const std::vector<Pixels> upright = {{10, 20, 30, 40, 50, 60}, {30, 20, 10, 60, 50, 40}, {60, 50, 40, 30, 20, 10},
                                       {40, 50, 60, 10, 20, 30}, {10, 40, 20, 50, 30, 60}, {40, 10, 50, 20, 60, 30},
                                       {60, 30, 50, 20, 40, 10}, {30, 60, 20, 50, 10, 40}};
  for (uint8_t tag = 1; tag <= 8; ++tag) {
    const Pixels little = {'E', 'x', 'i',  'f', 0, 0, 'I', 'I', 42, 0, 8,   0, 0, 0,
                           1,   0,   0x12, 1,   3, 0, 1,   0,   0,  0, tag, 0, 0, 0};
    const Pixels big = {'E', 'x', 'i', 'f',  0, 0, 'M', 'M', 0, 42, 0, 0,   0, 8,
                        0,   1,   1,   0x12, 0, 3, 0,   0,   0, 1,  0, tag, 0, 0};
    for (const Pixels& exif : {little, big}) {
      const Image image = Must(DecodeImage(Jpeg(24, 16, JCS_GRAYSCALE, blocks, false, exif)));
      REQUIRE(image.width == (tag < 5 ? 24 : 16));
      Pixels seen;
      for (int64_t y = 0; y < image.height; y += 8) {
        for (int64_t x = 0; x < image.width; x += 8) seen.push_back(*image.at(x, y));
      }
      CHECK(seen == upright[tag - 1]);
    }
  }
  const Pixels wild_offset = {'E', 'x', 'i', 'f', 0, 0, 'I', 'I', 42, 0, 255, 255, 255, 255};
  CHECK(Must(DecodeImage(Jpeg(24, 16, JCS_GRAYSCALE, blocks, false, wild_offset))).width == 24);
}

TEST_CASE("every usual kind of BMP and PPM gives the same picture") {
  const Pixels picture = {255, 0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 255};  // Red and green above two blues.
  const std::vector<uint32_t> palette = {0xFF0000, 0xFF00, 0xFF};
  const std::string raw(picture.begin(), picture.end());
  std::string wide;
  for (const char byte : raw) wide.append(2, byte);
  const Bytes files[] = {
      Bmp(2, 2, 24, 0, {}, {255, 0, 0, 255, 0, 0, 0, 0, 0, 0, 255, 0, 255, 0, 0, 0}),
      Bmp(2, -2, 32, 0, {}, {0, 0, 255, 9, 0, 255, 0, 9, 255, 0, 0, 9, 255, 0, 0, 9}),
      Bmp(2, 2, 16, 0, {}, {0x1F, 0, 0x1F, 0, 0, 0x7C, 0xE0, 0x03}),
      Bmp(2, 2, 16, 3, {0xF800, 0x7E0, 0x1F}, {0x1F, 0, 0x1F, 0, 0, 0xF8, 0xE0, 0x07}),
      Bmp(2, 2, 8, 0, palette, {2, 2, 0, 0, 0, 1, 0, 0}),
      Bmp(2, 2, 4, 0, palette, {0x22, 0, 0, 0, 0x01, 0, 0, 0}),
      Bmp(2, 2, 8, 1, palette, {2, 2, 0, 0, 0, 3, 0, 1, 1, 0, 0, 1}),
      Bmp(2, 2, 4, 2, palette, {2, 0x22, 0, 0, 2, 0x01, 0, 1}),
      FileOf("P6\n# made by a test\n2 2\n255\n" + raw),
      FileOf("P6\r\n2 2\r\n255\r\n" + raw),
      FileOf("P6 2 2 65535 " + wide),
      FileOf("P3 2 2 15\n15 0 0  0 15 0\n0 0 15  0 0 15"),
  };
  for (const Bytes& file : files) {
    INFO(&file - files);
    CHECK(Decoded(file) == picture);
  }
  CHECK(Decoded(FileOf("P5 2 1 255 \n ")) == Pixels{10, 10, 10, 32, 32, 32});
  ExpectError(DecodeImage(Bmp(1 << 30, 1 << 30, 24, 0, {}, {})), {"limit"});
  ExpectError(DecodeImage(Bmp(2, 2, 24, 4, {}, {})), {"uncompressed"});
}

TEST_CASE("a picture is cropped to its centre, or letterboxed at the top left") {
  Image image{7, 4, 1};
  for (uint8_t i = 0; i < 28; ++i) image.pixels.push_back(i);
  CHECK(FitTo(image, 2, 2, {Fit::Kind::kCrop, 0.5}).pixels == Pixels{9, 10, 16, 17});
  CHECK(FitTo(image, 1, 4, {Fit::Kind::kCrop, 1}).pixels == Pixels{3, 10, 17, 24});
  const Image flat{7, 4, 1, Pixels(28, 9)};
  CHECK(FitTo(flat, 3, 2, {Fit::Kind::kLetterbox, 114}).pixels == Pixels{9, 9, 9, 114, 114, 114});
  CHECK(FitTo(flat, 4, 2, {Fit::Kind::kLetterbox, 0}).pixels == Pixels{9, 9, 9, 0, 9, 9, 9, 0});
}

TEST_CASE("WebP is read") {
  const Bytes file = LosslessWebp(2, 1, {1, 2, 3, 255, 200, 100, 50, 255});
  CHECK(Decoded(file) == Pixels{1, 2, 3, 200, 100, 50});
  ExpectError(DecodeImage(ByteView(file).first(file.size() - 8)), {"cannot decode"});
}

TEST_CASE("a JPEG with an odd header gives the same pixels") {
  const Bytes clean = Jpeg(8, 8, JCS_RGB, Repeated({200, 100, 50}, 64));
  Bytes newer = clean;
  newer[AsText(clean).find("JFIF") + 5] = 2;
  Bytes zero_scan = clean;
  zero_scan[AsText(clean).find("\xFF\xDA") + 12] = 0;  // The last coefficient, which a baseline scan does not use.
  CHECK(Decoded(newer) == Decoded(clean));
  CHECK(Decoded(zero_scan) == Decoded(clean));
}

TEST_CASE("a picture that reading would empty is an error that names the cause") {
  std::vector<uint16_t> depths;
  std::string text = "P2 37 1 65535";
  for (uint16_t millimetres = 400; millimetres <= 4000; millimetres += 100) {
    depths.push_back(millimetres);
    text += Formatted(" %d", millimetres);
  }
  const ByteView stored = AsBytes(depths);
  ExpectError(DecodeImage(Png(37, 1, PNG_FORMAT_LINEAR_Y, {stored.begin(), stored.end()})), {"16-bit", "15 levels"});
  ExpectError(DecodeImage(FileOf(text + "\n")), {"16-bit", "15 levels"});

  const Pixels ink = {0, 0, 0, 0, 0, 0, 0, 255};
  for (const Bytes& file : {Png(2, 1, PNG_FORMAT_RGBA, ink), Bmp(2, 1, 32, 0, {}, ink), LosslessWebp(2, 1, ink)}) {
    ExpectError(DecodeImage(file), {"alpha channel"});
  }
  CHECK(Decoded(Png(2, 1, PNG_FORMAT_RGBA, {0, 0, 0, 0, 90, 0, 0, 255})) == Pixels{0, 0, 0, 90, 0, 0});
}

}  // namespace kiln::test

// Both libraries report errors by longjmp. So that it skips no destructor, the functions that call setjmp own nothing.
#include <csetjmp>
#include <cstdio>
#include <string>

#include <jerror.h>
#include <jpeglib.h>
#include <png.h>

#include "data/image.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

bool Allocate(Image& image, int64_t width, int64_t height, std::string& error) {
  if (width * height > kMaxImagePixels) {
    error = StrFormat("%dx%d is over the limit of %d pixels", width, height, kMaxImagePixels);
    return false;
  }
  image = {width, height, 3, std::vector<uint8_t>(width * height * 3)};
  return true;
}

class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = Fail;
    // A truncated or corrupt stream is only a warning to the library, which would fill in grey.
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0 && state->err->msg_code != JWRN_EXTRANEOUS_DATA) Fail(state);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  bool Decode(ByteView file, Image& image) {
    if (setjmp(on_error_) != 0) return false;
    jpeg_create_decompress(&state_);
    jpeg_mem_src(&state_, file.data(), file.size());
    jpeg_read_header(&state_, TRUE);
    if (!Allocate(image, state_.image_width, state_.image_height, error)) return false;
    state_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&state_);
    while (state_.output_scanline < state_.output_height) {
      JSAMPROW row = &image.pixels[state_.output_scanline * image.width * 3];
      jpeg_read_scanlines(&state_, &row, 1);
    }
    return true;
  }

  std::string error;

 private:
  static void Fail(j_common_ptr state) {
    auto& self = *static_cast<JpegDecoder*>(state->client_data);
    char message[JMSG_LENGTH_MAX];
    state->err->format_message(state, message);
    self.error = message;
    std::longjmp(self.on_error_, 1);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
};

class PngDecoder {
 public:
  PngDecoder()
      : png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  bool Decode(ByteView file, Image& image) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    reader_ = ByteReader(file);
    png_set_read_fn(png_, &reader_, Read);
    png_read_info(png_, info_);
    if (!Allocate(image, png_get_image_width(png_, info_), png_get_image_height(png_, info_), error)) return false;
    png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int64_t row = 0; row < passes * image.height; ++row) {
      png_read_row(png_, &image.pixels[row % image.height * image.width * 3], nullptr);
    }
    return true;
  }

  std::string error;

 private:
  static void Fail(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->error = message;
    png_longjmp(png, 1);
  }

  static void Read(png_structp png, png_bytep out, size_t size) {
    auto& reader = *static_cast<ByteReader*>(png_get_io_ptr(png));
    const ByteView bytes = reader.Take(size);
    if (!reader.ok()) png_error(png, "the file ends early");
    std::ranges::copy(bytes, out);
  }

  png_structp png_;
  png_infop info_;
  ByteReader reader_{{}};
};

template <class Decoder>
StatusOr<Image> DecodeWith(ByteView file) {
  Decoder decoder;
  Image image;
  if (!decoder.Decode(file, image)) return Invalid("cannot decode the image: %s", Printable(decoder.error));
  return image;
}

}  // namespace

StatusOr<Image> DecodeImage(ByteView file) {
  if (AsText(file).starts_with("\xFF\xD8")) return DecodeWith<JpegDecoder>(file);
  if (AsText(file).starts_with("\x89PNG")) return DecodeWith<PngDecoder>(file);
  return Invalid("this is not a JPEG or PNG image");
}

}  // namespace kiln

// The library reports errors by longjmp. So that it skips no destructor, the functions that call setjmp own nothing.
#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <string>

#include <jpeglib.h>
// After jpeglib.h, since the numbers of its messages depend on JPEG_LIB_VERSION.
#include <jerror.h>

#include "data/decoders.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

// Oddities of the headers, after which every pixel is still decoded.
constexpr int kHarmlessWarnings[] = {JWRN_EXTRANEOUS_DATA, JWRN_ADOBE_XFORM, JWRN_JFIF_MAJOR, JWRN_NOT_SEQUENTIAL};

class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = Fail;
    // A truncated or corrupt stream is only a warning to the library, which would fill in grey.
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0 && std::ranges::count(kHarmlessWarnings, state->err->msg_code) == 0) Fail(state);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  StatusOr<Image> Decode(ByteView file) {
    if (!ReadHeader(file)) return Invalid("%s", Printable(error_));
    KILN_ASSIGN_OR_RETURN(Image image, NewImage(state_.image_width, state_.image_height));
    std::vector<uint8_t> inks(4 * image.width);
    if (!ReadRows(image, inks.data())) return Invalid("%s", Printable(error_));
    return Upright(std::move(image), Exif());
  }

 private:
  static void Fail(j_common_ptr state) {
    auto& self = *static_cast<JpegDecoder*>(state->client_data);
    char message[JMSG_LENGTH_MAX];
    state->err->format_message(state, message);
    self.error_ = message;
    std::longjmp(self.on_error_, 1);
  }

  bool ReadHeader(ByteView file) {
    if (setjmp(on_error_) != 0) return false;
    jpeg_create_decompress(&state_);
    jpeg_mem_src(&state_, file.data(), file.size());
    jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&state_, TRUE);
    return true;
  }

  bool ReadRows(Image& image, uint8_t* inks) {
    if (setjmp(on_error_) != 0) return false;
    const bool cmyk = state_.num_components == 4;
    state_.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&state_);
    for (int64_t y = 0; y < image.height; ++y) {
      JSAMPROW row = cmyk ? inks : image.at(0, y);
      jpeg_read_scanlines(&state_, &row, 1);
      // Inks are stored inverted, as Photoshop writes them, so 255 is bare paper.
      for (int64_t x = 0; cmyk && x < image.width; ++x) {
        for (int c = 0; c < 3; ++c) image.at(x, y)[c] = (inks[4 * x + c] * inks[4 * x + 3] + 127) / 255;
      }
    }
    return true;
  }

  ByteView Exif() const {
    for (jpeg_saved_marker_ptr marker = state_.marker_list; marker != nullptr; marker = marker->next) {
      const ByteView data(marker->data, marker->data_length);
      if (AsText(data).starts_with(kExifPrefix)) return data.subspan(kExifPrefix.size());
    }
    return {};
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
  std::string error_;
};

}  // namespace

StatusOr<Image> DecodeJpeg(ByteView file) { return JpegDecoder().Decode(file); }

}  // namespace kiln

// The library reports errors by longjmp. So that it skips no destructor, the functions that call setjmp own nothing.
#include <algorithm>
#include <string>

#include <png.h>

#include "data/decoders.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

class PngDecoder {
 public:
  explicit PngDecoder(ByteView file)
      : png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)),
        reader_(file) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StatusOr<Image> Decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    if (!ReadHeader()) return Invalid("%s", Printable(error_));
    KILN_ASSIGN_OR_RETURN(Image image, NewImage(png_get_image_width(png_, info_), png_get_image_height(png_, info_)));
    std::vector<uint8_t> samples(image.height * png_get_rowbytes(png_, info_));
    if (!ReadRows(samples.data())) return Invalid("%s", Printable(error_));
    KILN_RETURN_IF_ERROR(Reduce(std::move(samples), image));
    png_uint_32 exif_bytes = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_bytes, &exif);
    return Upright(std::move(image), {exif, exif_bytes});
  }

 private:
  static void Fail(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void Read(png_structp png, png_bytep out, size_t size) {
    auto& reader = *static_cast<ByteReader*>(png_get_io_ptr(png));
    const ByteView bytes = reader.Take(size);
    if (!reader.ok()) png_error(png, "the file ends early");
    std::ranges::copy(bytes, out);
  }

  bool ReadHeader() {
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    png_set_read_fn(png_, &reader_, Read);
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_gray_to_rgb(png_);
    passes_ = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    return true;
  }

  bool ReadRows(uint8_t* samples) {
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    const size_t height = png_get_image_height(png_, info_);
    for (size_t row = 0; row < passes_ * height; ++row) {
      png_read_row(png_, samples + row % height * png_get_rowbytes(png_, info_), nullptr);
    }
    return true;
  }

  // From RGB or RGBA, of one byte or of two with the high one first.
  Status Reduce(std::vector<uint8_t> samples, Image& image) const {
    const size_t channels = png_get_channels(png_, info_), size = png_get_bit_depth(png_, info_) / 8;
    if (channels == 3 && size == 1) {
      image.pixels = std::move(samples);
      return OkStatus();
    }
    DepthReducer reduce(0xFFFF);
    std::vector<uint8_t> alpha;
    for (size_t pixel = 0; pixel < image.pixels.size() / 3; ++pixel) {
      const uint8_t* sample = &samples[pixel * channels * size];
      for (size_t c = 0; c < 3; ++c, sample += size) {
        image.pixels[3 * pixel + c] = size == 1 ? *sample : reduce(sample[0] << 8 | sample[1]);
      }
      if (channels == 4) alpha.push_back(*sample);
    }
    KILN_RETURN_IF_ERROR(reduce.Check());
    return CheckVisibleWithout(alpha, image);
  }

  png_structp png_;
  png_infop info_;
  ByteReader reader_;
  size_t passes_ = 1;
  std::string error_;
};

}  // namespace

StatusOr<Image> DecodePng(ByteView file) { return PngDecoder(file).Decode(); }

StatusOr<Bytes> EncodePng(const Image& image) {
  return Guarded([&]() -> StatusOr<Bytes> {
    png_image png{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(image.width),
                  .height = static_cast<png_uint_32>(image.height),
                  .format = image.channels == 1 ? png_uint_32{PNG_FORMAT_GRAY} : png_uint_32{PNG_FORMAT_RGB}};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
    Bytes file(size);
    if (png_image_write_to_memory(&png, file.data(), &size, 0, image.pixels.data(), 0, nullptr) == 0) {
      return Invalid("cannot encode the image: %s", png.message);
    }
    file.resize(size);
    return file;
  });
}

}  // namespace kiln

#include <cstdio>

#include <jpeglib.h>
#include <png.h>

#include "data/image.h"
#include "kiln/data/dataset.h"
#include "kiln/data/npy.h"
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

Bytes GreyJpeg(uint32_t side, Pixels row) {
  jpeg_compress_struct state{};
  jpeg_error_mgr errors{};
  state.err = jpeg_std_error(&errors);
  jpeg_create_compress(&state);
  Bytes file(1 << 16);
  uint8_t* buffer = file.data();
  unsigned long size = file.size();
  jpeg_mem_dest(&state, &buffer, &size);
  state.image_width = state.image_height = side;
  state.input_components = 1;
  state.in_color_space = JCS_GRAYSCALE;
  jpeg_set_defaults(&state);
  jpeg_start_compress(&state, TRUE);
  for (JSAMPROW line = row.data(); state.next_scanline < side;) jpeg_write_scanlines(&state, &line, 1);
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  file.resize(size);
  return file;
}

Bytes Npy(const std::string& header, ByteView data) {
  Bytes file;
  AppendBytes(file, AsBytes(std::string_view("\x93NUMPY")));
  Append(file, uint16_t{1}, static_cast<uint16_t>(header.size()));
  AppendBytes(file, AsBytes(header));
  AppendBytes(file, data);
  return file;
}

const TensorInfo kImage = {"image", {DType::kUInt8, {1, 3, 1, 2}}, Layout::kNchw};
const TensorInfo kVector = {"features", {DType::kFloat32, {1, 2}}};

}  // namespace

TEST_CASE("grey, palette and RGBA images all decode to RGB") {
  CHECK(Must(DecodeImage(Png(2, 1, PNG_FORMAT_GRAY, {7, 200}))).pixels == Pixels{7, 7, 7, 200, 200, 200});
  CHECK(Must(DecodeImage(Png(2, 1, PNG_FORMAT_RGBA, {1, 2, 3, 0, 4, 5, 6, 99}))).pixels == Pixels{1, 2, 3, 4, 5, 6});
  CHECK(Must(DecodeImage(Png(2, 1, PNG_FORMAT_RGB_COLORMAP, {1, 0}, {1, 2, 3, 4, 5, 6}))).pixels ==
        Pixels{4, 5, 6, 1, 2, 3});
  CHECK(Must(DecodeImage(GreyJpeg(8, Pixels(8, 90)))).pixels == Pixels(192, 90));
}

TEST_CASE("a truncated image is an error, not a grey picture") {
  const Tensor noise = Random({DType::kUInt8, {64}});
  const Pixels row(noise.bytes().begin(), noise.bytes().end());
  for (const Bytes& file : {GreyJpeg(64, row), Png(8, 8, PNG_FORMAT_GRAY, row)}) {
    ExpectError(DecodeImage(ByteView(file).first(file.size() - 40)), {"cannot decode"});
  }
  ExpectError(DecodeImage(AsBytes(std::string("GIF89a"))), {"not a JPEG or PNG"});
}

// The expected values are Pillow's.
TEST_CASE("resizing and luma match Pillow") {
  const Image image{5, 2, 1, {0, 50, 255, 10, 90, 200, 0, 30, 255, 1}};
  CHECK(Resize(image, 2, 1).pixels == Pixels{81, 102});
  CHECK(Resize(image, 7, 3).pixels ==
        Pixels{0, 29, 109, 255, 80, 44, 90, 100, 58, 59, 143, 136, 95, 46, 200, 86, 9, 30, 191, 146, 1});
  CHECK(ToGrey({3, 1, 3, {255, 0, 0, 0, 255, 0, 10, 20, 250}}).pixels == Pixels{76, 150, 43});
}

TEST_CASE(".npy files of any element order, byte order and float width give the same tensor") {
  const Tensor expected = Floats({2, 3}, {1, 2, 3, 4, 5, 6});
  const Pixels big_endian = {0x3F, 0x80, 0, 0, 0x40, 0,    0, 0, 0x40, 0x40, 0, 0,
                             0x40, 0x80, 0, 0, 0x40, 0xA0, 0, 0, 0x40, 0xC0, 0, 0};
  CHECK(Must(ParseNpy(Npy("{'descr': '>f4', 'fortran_order': False, 'shape': (2, 3), }", big_endian))) == expected);
  CHECK(Must(ParseNpy(Npy("{'shape':(2,3),'fortran_order':True,'descr':'<f8'}",
                          AsBytes(std::array{1., 4., 2., 5., 3., 6.})))) == expected);
  for (const Tensor& tensor :
       {expected, Floats({}, {7}), Tensor::Of<int8_t>({1}, {-1}), Tensor::Of<int64_t>({0, 2}, {})}) {
    CHECK(Must(ParseNpy(ToNpy(tensor))) == tensor);
  }
  CHECK(
      AsText(ToNpy(expected)).substr(10).starts_with("{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3, ), }"));
}

TEST_CASE("a damaged or unusual .npy file is refused") {
  const Bytes file = ToNpy(Floats({2}, {1, 2}));
  for (size_t size = 0; size < file.size(); ++size) REQUIRE_FALSE(ParseNpy(ByteView(file).first(size)).ok());
  ExpectError(ParseNpy(Npy("{'descr': '<c8', 'fortran_order': False, 'shape': (), }", {})), {"'<c8'"});
  ExpectError(ParseNpy(Npy("{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999, 99999999999), }", {})),
              {"limit"});
}

TEST_CASE("a folder gives its samples in order, with labels, and skips what is not a sample") {
  const TempDir dir;
  const Bytes picture = Png(2, 1, PNG_FORMAT_RGB, {1, 2, 3, 4, 5, 6});
  const Tensor planar = Tensor::Of<uint8_t>({1, 3, 1, 2}, {1, 4, 2, 5, 3, 6});
  dir.Write("set/2/naïve photo.PNG", picture);
  dir.Write("set/10/a.bin", planar.bytes());
  dir.Write("set/more/cats/hwc.npy", ToNpy(Tensor::Of<uint8_t>({1, 2, 3}, {1, 2, 3, 4, 5, 6})));
  for (const char* stray : {"set/.DS_Store", "set/2/._photo.png", "set/notes.txt", "set/.cache/x.png"})
    dir.Write(stray, {});

  const Dataset dataset = Must(Dataset::Open(dir / "set", kImage));
  REQUIRE(dataset.size() == 3);
  CHECK(dataset.skipped() == 3);
  for (size_t i = 0; i < 3; ++i) CHECK(Must(dataset.Get(i)) == planar);
  CHECK(dataset.label(0) == 10);
  CHECK(dataset.label(1) == 2);
  CHECK_FALSE(dataset.label(2));
}

TEST_CASE("a .npy may stack samples in place of a batch of 1") {
  const TempDir dir;
  const Dataset dataset = Must(Dataset::Open(dir.Write("x.npy", ToNpy(Floats({3, 2}, {1, 2, 3, 4, 5, 6}))), kVector));
  CHECK(dataset.size() == 3);
  CHECK(Must(dataset.Get(2)) == Floats({1, 2}, {5, 6}));
}

TEST_CASE("real values are quantised for an input that has a scale") {
  const TempDir dir;
  const TensorInfo input{"x", {DType::kInt8, {1, 2}, Quantization::PerTensor(0.5, 3)}};
  const Tensor sample = Must(Must(Dataset::Open(dir.Write("x.npy", ToNpy(Floats({1, 2}, {1.1, -4}))), input)).Get(0));
  CHECK(sample == Tensor::Of<int8_t>({2}, {5, -5}).ViewAs(input.type));
}

TEST_CASE("a sample that does not fit is named, with both sizes") {
  const TempDir dir;
  const auto first = [&](const std::string& name, ByteView bytes, const TensorInfo& input) -> StatusOr<Tensor> {
    KILN_ASSIGN_OR_RETURN(const Dataset dataset, Dataset::Open(dir.Write(name, bytes), input));
    return dataset.Get(0);
  };
  const Bytes picture = Png(1, 1, PNG_FORMAT_GRAY, {0});
  ExpectError(first("short.bin", Pixels(7), kVector), {"short.bin", "8 bytes", "has 7"});
  ExpectError(first("wide.npy", ToNpy(Floats({1, 3}, {})), kVector), {"wide.npy", "1x3", "1x2"});
  ExpectError(first("real.npy", ToNpy(Floats({1, 3, 1, 2}, {0.5})), kImage), {"real.npy", "float32", "uint8"});
  ExpectError(first("a.png", picture, kVector), {"a.png", "not one grey or colour image"});
  ExpectError(first("b.png", picture, {"image", kImage.type.WithShape({2, 3, 1, 2}), Layout::kNchw}), {"b.png"});
  ExpectError(first("c.png", picture, {"image", {.shape = {1, 3, 1, 2}}, Layout::kNchw}),
              {"c.png", "--normalize 0to1, n1to1 or imagenet"});

  std::filesystem::create_directory(dir / "empty");
  ExpectError(Dataset::Open(dir / "empty", kVector), {"empty: the folder has no"});
  ExpectError(Dataset::Open(dir / "absent", kVector), {"absent: cannot read"});
}

}  // namespace kiln::test

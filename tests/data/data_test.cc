#include "base/text_file.h"
#include "data/npy_stack.h"
#include "kiln/data/dataset.h"
#include "kiln/data/npy.h"
#include "support.h"

namespace kiln::test {
namespace {

using Pixels = std::vector<uint8_t>;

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

StatusOr<Dataset> Open(const std::string& path, const TensorInfo& input) {
  return Dataset::Open({&path, 1}, {&input, 1});
}

ByteView Text(std::string_view text) { return AsBytes(text); }

}  // namespace

TEST_CASE(".npy files of any element order, byte order and float width give the same values") {
  const Tensor expected = Floats({2, 3}, {1, 2, 3, 4, 5, 6});
  const Pixels big_endian = {0x3F, 0x80, 0, 0, 0x40, 0,    0, 0, 0x40, 0x40, 0, 0,
                             0x40, 0x80, 0, 0, 0x40, 0xA0, 0, 0, 0x40, 0xC0, 0, 0};
  CHECK(Must(ParseNpy(Npy("{'descr': '>f4', 'fortran_order': False, 'shape': (2, 3), }", big_endian))) == expected);
  CHECK(Must(ParseNpy(Npy("{'shape':(2,3),'fortran_order':True,'descr':'<f8'}",
                          AsBytes(std::array{1., 4., 2., 5., 3., 6.})))) == CastTo(expected, DType::kFloat64));
  CHECK(Must(ParseNpy(Npy("{'descr': '<f2', 'fortran_order': False, 'shape': (2, 3), }",
                          AsBytes(std::array<uint16_t, 6>{0x3C00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600})))) ==
        expected);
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
  const ByteView picture = Text("P3 2 1 255 1 2 3 4 5 6");
  const Tensor planar = Tensor::Of<uint8_t>({1, 3, 1, 2}, {1, 4, 2, 5, 3, 6});
  dir.Write("set/2/naïve photo.PPM", picture);
  dir.Write("set/10/a.bin", planar.bytes());
  dir.Write("set/more/7/day 1/hwc.npy", ToNpy(Tensor::Of<uint8_t>({1, 2, 3}, {1, 2, 3, 4, 5, 6})));
  for (const char* stray : {"set/.DS_Store", "set/2/._photo.png", "set/notes.txt", "set/.cache/x.png"})
    dir.Write(stray, {});

  const Dataset dataset = Must(Open(dir / "set", kImage));
  REQUIRE(dataset.size() == 3);
  CHECK(dataset.skipped() == 4);
  for (size_t i = 0; i < 3; ++i) CHECK(Must(dataset.Get(i))[0] == planar);
  CHECK(Must(dataset.Labels("")) == std::vector<int64_t>{10, 2, 7});
}

TEST_CASE("a .npy may stack samples in place of a batch of 1") {
  const TempDir dir;
  const Dataset dataset = Must(Open(dir.Write("x.npy", ToNpy(Floats({3, 2}, {1, 2, 3, 4, 5, 6}))), kVector));
  CHECK(dataset.size() == 3);
  CHECK(Must(dataset.Get(2))[0] == Floats({1, 2}, {5, 6}));
}

TEST_CASE("a stack's last sample is read from beyond 4 GiB") {
  const TempDir dir;
  constexpr int64_t kSamples = (1 << 29) + 2;
  const Bytes header = Npy(Formatted("{'descr':'<f4','fortran_order':False,'shape':(%d,2)}", kSamples), {});
  const Tensor last = Floats({2}, {5, 6});
  const std::string path = dir.WriteWithHole("x.npy", header, std::ssize(header) + (kSamples - 1) * 8, last.bytes());
  CHECK(Must(Must(NpyStack::Open(path)).Read(kSamples - 1)) == last);
}

TEST_CASE("stacked samples may be float64, big-endian or in Fortran order, and may lack axes of size 1") {
  const TempDir dir;
  const auto last = [&](const std::string& header, ByteView data) {
    const TensorInfo grey{"x", {DType::kFloat32, {1, 1, 1, 2}}, Layout::kNchw};
    return ToVector(Must(Must(Open(dir.Write("x.npy", Npy(header, data)), grey)).Get(2))[0]);
  };
  CHECK(last("{'descr':'<f8','fortran_order':False,'shape':(3,2)}", AsBytes(std::array{1., 2., 3., 4., 5., 6.})) ==
        std::vector<float>{5, 6});
  CHECK(last("{'descr':'<f8','fortran_order':True,'shape':(3,1,2)}", AsBytes(std::array{1., 3., 5., 2., 4., 6.})) ==
        std::vector<float>{5, 6});
  CHECK(last("{'descr':'>i2','fortran_order':False,'shape':(3,1,2,1)}", Pixels{0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6}) ==
        std::vector<float>{5, 6});
  ExpectError(
      Open(dir.Write("cut.npy", Npy("{'descr':'<f4','fortran_order':False,'shape':(3,2)}", Pixels(20))), kVector),
      {"cut.npy", "3 times 8 bytes", "has 20"});
}

TEST_CASE("several inputs take a path each, or one folder with an entry for each") {
  const TempDir dir;
  const std::vector<TensorInfo> inputs = {kVector, {"a/b:0", {DType::kFloat32, {1, 1}}}};
  const std::string features = dir.Write("set/features.npy", ToNpy(Floats({2, 2}, {1, 2, 3, 4})));
  dir.Write("set/input_1/a.bin", Floats({1}, {5}).bytes());
  ExpectError(Dataset::Open(std::vector{dir / "set"}, inputs), {"input_1 has 1 samples", "features.npy has 2"});
  dir.Write("set/input_1/b.bin", Floats({1}, {6}).bytes());

  const std::vector second = {Floats({1, 2}, {3, 4}), Floats({1, 1}, {6})};
  CHECK(Must(Must(Dataset::Open(std::vector{dir / "set"}, inputs)).Get(1)) == second);
  CHECK(Must(Must(Dataset::Open(std::vector{features, dir / "set/input_1"}, inputs)).Get(1)) == second);
  ExpectError(Dataset::Open(std::vector{features}, inputs), {"'features'", "'a/b:0'", "named after each"});
}

TEST_CASE("folders are matched to a labels file, however it was saved") {
  const TempDir dir;
  for (const char* folder : {"café", "Traffic_Light", "zebra"}) dir.Write(Formatted("set/%s/0.bin", folder), Pixels(8));
  const Dataset dataset = Must(Open(dir / "set", kVector));
  ExpectError(dataset.Labels(""), {"Traffic_Light/0.bin", "--labels"});

  const std::u16string_view utf16 = u"\uFEFFzebra\r\ntraffic light\r\ncafé\r\n";
  const ByteView files[] = {Text("zebra\ntraffic light\ncafé"),
                            Text("\xEF\xBB\xBFzebra \r\ntraffic light\r\ncafé\r\n\r\n"),
                            Text("zebra\rtraffic light\rcafé\r"),
                            Text("2: café\n0: zebra\n1: traffic light\n"),
                            Text("zebra, Equus\ntraffic light, stoplight\ncafé\n"),
                            AsBytes(utf16)};
  for (const ByteView& file : files) {
    INFO(&file - files);
    CHECK(Must(dataset.Labels(dir.Write("names.txt", file))) == std::vector<int64_t>{1, 2, 0});
  }
  dir.Write("labels.txt", files[0]);
  CHECK(Must(dataset.Labels("")) == std::vector<int64_t>{1, 2, 0});
  ExpectError(dataset.Labels(dir.Write("few.txt", Text("zebra\ncafé"))), {"Traffic_Light/0.bin", "few.txt"});
  ExpectError(dataset.Labels(dir.Write("y.npy", ToNpy(Floats({2}, {})))), {"y.npy", "2 numbers", "3 samples"});
}

TEST_CASE("real values are quantised for an input that has a scale") {
  const TempDir dir;
  const TensorInfo input{"x", {DType::kInt8, {1, 2}, Quantization::PerTensor(0.5, 3)}};
  const Tensor sample = Must(Must(Open(dir.Write("x.npy", ToNpy(Floats({1, 2}, {1.1, -4}))), input)).Get(0))[0];
  CHECK(sample == Tensor::Of<int8_t>({2}, {5, -5}).ViewAs(input.type));
}

TEST_CASE("a sample that does not fit is named, with both sizes") {
  const TempDir dir;
  const auto first = [&](const std::string& name, ByteView bytes,
                         const TensorInfo& input) -> StatusOr<std::vector<Tensor>> {
    KILN_ASSIGN_OR_RETURN(const Dataset dataset, Open(dir.Write(name, bytes), input));
    return dataset.Get(0);
  };
  const ByteView picture = Text("P2 1 1 255 0");
  ExpectError(first("short.bin", Pixels(7), kVector), {"short.bin", "8 bytes", "has 7"});
  ExpectError(first("wide.npy", ToNpy(Floats({1, 3}, {})), kVector), {"wide.npy", "1x3", "1x2"});
  ExpectError(first("real.npy", ToNpy(Floats({1, 3, 1, 2}, {0.5})), kImage), {"real.npy", "float32", "uint8"});
  ExpectError(first("a.png", picture, kVector), {"a.png", "not one grey or colour image"});
  ExpectError(first("b.png", picture, {"image", kImage.type.WithShape({1, 5, 1, 2}), Layout::kNchw}), {"b.png"});
  ExpectError(first("c.png", picture, {"image", {.shape = {1, 3, 1, 2}}, Layout::kNchw}),
              {"c.png", "--normalize 0to1, n1to1 or imagenet"});

  std::filesystem::create_directory(dir.Native("empty"));
  ExpectError(Open(dir / "empty", kVector), {"empty: the folder has no"});
  ExpectError(Open(dir / "absent", kVector), {"absent: cannot read"});
}

TEST_CASE("a loop of links counts nothing twice, and a picture that cannot be read is not passed over") {
  const TempDir dir;
  const std::string sample = dir.Write("set/b/1.npy", ToNpy(Floats({2}, {1, 2})));
  dir.Write("outside.npy", ToNpy(Floats({2}, {3, 4})));
  dir.WriteText("set/.thumbnails/1.npy", "");
  for (const auto& [link, target] : {std::pair{"set/b/up", ".."}, {"set/a", "b"}, {"set/out", ".."}}) {
    MakeLink(target, dir / link);
  }
  const Dataset dataset = Must(Open(dir / "set", kVector));
  CHECK(dataset.Files() == std::vector{sample});
  CHECK(dataset.skipped() == 1);

  dir.WriteText("photos/a.HEIC", "not a picture that Kiln knows");
  ExpectError(Must(Open(dir / "photos", kImage)).Get(0), {"a.HEIC", "convert it"});
}

TEST_CASE("labels that cannot be the network's are an error that names the cause") {
  const TempDir dir;
  for (const char* name :
       {"named/cat/a.npy", "named/dog/a.npy", "numbered/1/a.npy", "numbered/2/a.npy", "flat/9.npy", "flat/10.npy"}) {
    dir.Write(name, ToNpy(Floats({2}, {1, 2})));
  }
  const std::string headed = dir.WriteText("headed.txt", "class\ncat\ndog\n");
  const Dataset named = Must(Open(dir / "named", kVector));
  ExpectError(named.Labels(headed, ClassScores{2}), {"headed.txt", "3 classes", "'class'", "header"});
  CHECK(Must(named.Labels(headed, ClassScores{2, -1})) == std::vector<int64_t>{1, 2});
  ExpectError(Must(Open(dir / "numbered", kVector)).Labels("", ClassScores{2}), {"2/a.npy", "out of range"});

  const std::string list = dir.Write("y.npy", ToNpy(Tensor::Of<int64_t>({2}, {0, 1})));
  ExpectError(Must(Open(dir / "flat", kVector)).Labels(list), {"10.npy comes before", "9.npy", "zeros"});
  const std::string stack = dir.Write("stack.npy", ToNpy(Floats({2, 2}, {})));
  ExpectError(Dataset::Open(std::vector{dir / "flat", stack}, std::vector{kVector, kVector}), {"10.npy comes before"});
  CHECK(Dataset::Open(std::vector{dir / "flat", dir / "flat"}, std::vector{kVector, kVector}).ok());
}

TEST_CASE("text is UTF-8, or UTF-16 with a mark, and anything else is an error that names the line") {
  using namespace std::string_view_literals;
  const TempDir dir;
  for (const std::string_view text : {"\xEF\xBB\xBF\xC3\xA9\xF0\x9F\x90\x88"sv, "\xFF\xFE\xE9\0\x3D\xD8\x08\xDC"sv,
                                      "\xFE\xFF\0\xE9\xD8\x3D\xDC\x08"sv}) {
    CHECK(Must(ReadText(dir.WriteText("good.txt", text))) == "\u00E9\U0001F408");
  }
  // Latin-1, GBK, UTF-16 without its mark, and half a surrogate pair.
  for (const std::string_view text :
       {"a\r\ncaf\xE9"sv, "a\n\xC3\xA8\xB9\xB7"sv, "\n\0b\0"sv, "\xFF\xFE\n\0\x3D\xD8"sv}) {
    ExpectError(ReadText(dir.WriteText("bad.txt", text)), {"bad.txt", "line 2", "save the file as UTF-8"});
  }
}

}  // namespace kiln::test

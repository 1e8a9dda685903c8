// Helpers for all tests.
#pragma once

#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "catch.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/driver/compile.h"
#include "kiln/ir/ops.h"
#include "kiln/runtime/program.h"

namespace kiln::test {

/// Fails the test unless the call succeeded.
void Must(const Status& status);
template <class T>
T Must(StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

/// Fails the test unless the call failed with every one of `parts` in its message.
void ExpectError(const Status& status, const std::vector<std::string>& parts);
template <class T>
void ExpectError(const StatusOr<T>& result, const std::vector<std::string>& parts) {
  ExpectError(result.status(), parts);
}

inline Tensor Floats(Shape shape, const std::vector<float>& values) { return Tensor::Of(std::move(shape), values); }
std::vector<float> ToVector(const Tensor& tensor);

/// From one seeded stream for each test, so a failure repeats. Floats lie in [-scale, scale], and uint8 takes all
/// values.
Tensor Random(const TensorType& type, float scale = 1);
int64_t RandomInt(int64_t low, int64_t high);
std::vector<Tensor> RandomInputs(const Graph& graph);

/// The largest difference may be `tolerance` times the largest finite magnitude expected. NaN must meet NaN.
void ExpectClose(const Tensor& actual, const Tensor& expected, double tolerance);
void ExpectClose(Tensors actual, Tensors expected, double tolerance);

/// A graph under construction, for tests that do not expect it to fail.
struct TestGraph {
  Value* In(Shape shape, Layout layout = Layout::kNone);
  Value* Const(Tensor tensor) { return graph.AddConstant(std::move(tensor)); }
  Value* RandomConst(Shape shape, float scale = 1) { return Const(Random({.shape = std::move(shape)}, scale)); }
  Value* Add(Op op, const std::vector<Value*>& inputs, std::string name = {});
  /// With random weights that keep the values' size.
  Value* Conv(Value* input, int64_t outputs, Conv2D conv, std::string name = {});
  /// Gives `value` an encoding, and returns it.
  Value* Rounded(Value* value, float scale, int32_t zero_point = 0, DType dtype = DType::kInt8);
  /// With int8 weights that have a scale for each filter, and an int8 result.
  Value* QuantizedConv(Value* input, int64_t outputs, Conv2D conv, float scale);
  Value* Relu(Value* input) { return Add(Clamp{Range::Relu()}, {input}); }
  Value* Sum(Value* a, Value* b) { return Add(Binary{Binary::Kind::kAdd}, {a, b}); }
  void Out(Value* value, Layout layout = Layout::kNone);

  Graph graph;
};

/// A square window that pads by size / 2.
inline Conv2D Same(int64_t size, int64_t stride = 1, int64_t groups = 1) {
  return {Window::Square({size, stride, 1, size / 2, size / 2}), groups};
}

/// The ops of the nodes that need a device, in order, separated by spaces.
std::string OpsOf(const Graph& graph);
/// The same for steps, as "device:op".
std::string StepsOf(const NetInfo& info);

/// Returns `file`. If KILN_FUZZ_SEEDS names a folder, a small one is also saved there.
ByteView Seed(ByteView file);

std::vector<Tensor> RunFile(ByteView file, Tensors inputs, const LoadOptions& options = {});

/// Calibration on the given samples.
CompileHooks CalibrateOn(std::vector<std::vector<Tensor>> samples);

/// Each is a key and its value.
CompileOptions Options(const std::vector<std::pair<std::string, std::string>>& settings);

/// The folder in KILN_TEST_DATA. If that is unset, this says that the test is skipped, and the caller returns.
std::optional<std::string> TestData();

/// A file of the demo.
std::string Demo(const std::string& name);

/// They are joined when it goes.
class Threads {
 public:
  template <class Body>
  void Start(Body body) {
    running_.push_back(std::async(std::launch::async, std::move(body)));
  }

 private:
  std::vector<std::future<void>> running_;
};

/// False where the user may make no symbolic link, as by default on Windows, or the system has none, as Wine.
bool MakeLink(const std::string& target, const std::string& link);

/// A new folder, removed with the object. Its name has a space, and letters that no single code page of Windows has.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  std::string operator/(const std::string& name) const { return Utf8(Native(name)); }
  std::filesystem::path Native(const std::string& name) const { return path_ / NativePath(name); }
  /// Makes the folders above the file too, and returns its path.
  std::string Write(const std::string& name, ByteView bytes) const;
  std::string WriteText(const std::string& name, std::string_view text) const { return Write(name, AsBytes(text)); }
  /// A large file that takes little room: `head`, a hole, and `tail` from `offset` on.
  std::string WriteWithHole(const std::string& name, ByteView head, int64_t offset, ByteView tail) const;
  std::vector<std::string> List() const;

 private:
  std::filesystem::path path_;
};

}  // namespace kiln::test

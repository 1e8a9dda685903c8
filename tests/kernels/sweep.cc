// Every kernel of every instruction set against the portable one, which the target's tests hold to the reference
// evaluator. It needs only the kernels, so it also builds for other architectures. Each buffer has its exact size and
// lies against an inaccessible page, which catches the masked and assembly accesses that AddressSanitizer does not see.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include <sys/mman.h>
#include <unistd.h>

#include "kernels/packing.h"
#include "runtime/cpu/instruction_sets.h"

namespace kiln::kernels {
namespace {

std::mt19937 generator;
std::map<std::string, int> cases;
int failures = 0;

int Int(int low, int high) { return low + static_cast<int>(generator() % static_cast<uint32_t>(high - low + 1)); }
float Real(float scale = 1) { return scale * static_cast<float>(Int(-10000, 10000)) / 10000; }

// Mostly at or next to a multiple of some vector's length.
int EdgeSize(int most) {
  return Int(0, 2) == 0 ? Int(1, most) : std::clamp(4 * Int(0, most / 4) + Int(-1, 1), 1, most);
}

/// Random floats, or random bytes, that end or begin at the edge of what may be touched.
class Fenced {
 public:
  Fenced(int64_t count, int element_bytes)
      : bytes_(count * element_bytes),
        page_(sysconf(_SC_PAGESIZE)),
        mapped_(PadTo(bytes_, page_) + 2 * page_),
        base_(static_cast<uint8_t*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        data_(Int(0, 3) == 0 ? base_ + page_ : base_ + mapped_ - page_ - bytes_) {
    if (bytes_ > 0 && mprotect(base_ + page_, mapped_ - 2 * page_, PROT_READ | PROT_WRITE) != 0) std::abort();
    if (element_bytes == 4) std::generate_n(floats(), count, [] { return Real(3); });
    if (element_bytes != 4) std::generate_n(data_, bytes_, [] { return Int(0, UINT8_MAX); });
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(base_, mapped_); }

  uint8_t* bytes() const { return data_; }
  float* floats() const { return reinterpret_cast<float*>(data_); }
  int64_t size() const { return bytes_; }

 private:
  int64_t bytes_, page_, mapped_;
  uint8_t* base_;
  uint8_t* data_;
};

enum class Match : uint8_t { kBytes, kFloats };

bool Agree(const Fenced& actual, const Fenced& expected, Match match) {
  if (match == Match::kBytes) return std::memcmp(actual.bytes(), expected.bytes(), actual.size()) == 0;
  const int64_t count = actual.size() / 4;
  float largest = 1;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(expected.floats()[i]));
  return std::equal(actual.floats(), actual.floats() + count, expected.floats(),
                    [&](float a, float b) { return a == b || std::abs(a - b) <= 1e-5F * largest; });
}

/// `run` is also told whether to do its work in one call. Whatever it does not write must stay as it was.
void Compare(const std::string& kernel, int64_t count, int element_bytes, Match match,
             const std::function<void(const KernelSet&, const Fenced& output, bool at_once)>& run) {
  const Fenced before(count, element_bytes), expected(count, element_bytes), actual(count, element_bytes);
  std::memcpy(expected.bytes(), before.bytes(), before.size());
  run(kPortableKernels, expected, true);
  for (const KernelSet* set : cpu::UsableKernelSets()) {
    std::memcpy(actual.bytes(), before.bytes(), before.size());
    run(*set, actual, false);
    if (Agree(actual, expected, match)) continue;
    std::printf("%s differs on %s in its case %d\n", kernel.c_str(), set->name, cases[kernel]);
    ++failures;
  }
  ++cases[kernel];
}

/// Calls body(interval) for the whole of `size`, or for its two sides of a random cut.
void InPieces(int size, int granule, bool at_once, const std::function<void(Interval)>& body) {
  const int cut = at_once ? 0 : Int(0, size / granule) * granule;
  if (cut < size) body({cut, size});
  if (cut > 0) body({0, cut});
}

WindowAxis RandomAxis(int most, int size, int stride, int dilation) {
  const int input = Int(1, most), before = Int(0, size), extent = (size - 1) * dilation + 1;
  const int padded = std::max(input + before + Int(0, size - 1), extent);
  return {input, (padded - extent) / stride + 1, size, stride, dilation, size == 1 && Int(0, 3) > 0 ? 0 : before};
}

WindowAxis AnyAxis(int most) { return RandomAxis(most, Int(1, 5), Int(1, 2), Int(0, 3) == 0 ? 2 : 1); }

ConvParams RandomConv(ConvMethod method, bool quantized) {
  ConvParams p{.method = method, .quantized = quantized, .window = {1, AnyAxis(6), AnyAxis(20)}, .groups = 1};
  if (IsWinograd(p)) {
    p.window = {1, RandomAxis(14, 3, 1, 1), RandomAxis(20, 3, 1, 1)};
    p.winograd_tiles = Int(1, kWinogradTiles);
  }
  if (method == ConvMethod::kDirect) p.groups = Int(0, 3) == 0 ? 2 : 1;
  p.group_outputs = EdgeSize(Int(0, 5) == 0 ? 130 : 50);
  p.group_inputs = method == ConvMethod::kDepthwise ? p.group_outputs : EdgeSize(Int(0, 5) == 0 ? 70 : 9);
  const int channel = method == ConvMethod::kDirect && !quantized ? Int(1, 2) : 1;
  const int pixel = p.groups * p.group_inputs * channel + (Int(0, 2) == 0 ? 3 : 0);
  p.input = {0, 0, pixel * p.window.x.input, pixel, channel};
  p.output_channels = p.groups * p.group_outputs + (Int(0, 2) == 0 ? 5 : 0);

  constexpr UnaryOp kActivations[] = {UnaryOp::kSigmoid, UnaryOp::kSilu,     UnaryOp::kHardSwish,
                                      UnaryOp::kGelu,    UnaryOp::kGeluTanh, UnaryOp::kTanh};
  const int tail = Int(0, 15);
  const int outputs = p.groups * p.group_outputs;
  p.epilogue = {{-4, 5},  tail < 6 ? kActivations[tail] : UnaryOp::kClamp,           tail == 6,
                tail < 8, Int(0, 2) > 0 ? 0 : quantized ? outputs : Int(1, outputs), {-60, 60}};
  p.bytes = {Int(0, UINT8_MAX),
             method == ConvMethod::kDirect && Int(0, 1) == 0 ? Int(INT8_MIN, INT8_MAX) : 0,
             Int(64, 192),
             Int(1, 2),
             Int(0, UINT8_MAX),
             Int(64, 192),
             0.7F,
             0.3F};
  return p;
}

// Makes random constants what packing.h says: padding that does not count, and a table that fits the weights.
void MendQuantizedConstants(const ConvParams& p, const Fenced& constants) {
  const int64_t columns = TableColumns(p), steps = PanelSteps(p), row_steps = steps / p.window.y.size;
  const auto is_padding = [&](int64_t step) {
    if (p.method == ConvMethod::kDirect) return step % row_steps >= int64_t{p.window.x.size} * p.group_inputs;
    return step % 4 == 3 || step / 4 / p.bytes.weight_terms / p.window.x.size * 3 + step % 4 >= p.window.y.size;
  };
  float* const table = constants.floats();
  auto* const panels = reinterpret_cast<int8_t*>(table + TableSize(p));
  for (int64_t column = 0; column < columns; ++column) {
    int32_t sum = 0;
    for (int64_t step = 0; step < steps; ++step) {
      int8_t& weight =
          panels[(column / kPanelWidth * steps + step / 4 * 4) * kPanelWidth + column % kPanelWidth * 4 + step % 4];
      weight = static_cast<int8_t>(is_padding(step) ? p.bytes.weight_zero : Int(INT8_MIN, INT8_MAX));
      sum += weight - p.bytes.weight_zero;
    }
    std::memcpy(&table[kWeightSum * columns + column], &sum, sizeof(sum));
    table[kMultiplier * columns + column] *=
        (p.epilogue.rescales != 0 ? 1e-4F : 2e-3F) / std::sqrt(static_cast<float>(steps));
    table[kLow * columns + column] = -60;
    table[kHigh * columns + column] = 60;
    if (p.epilogue.rescales != 0) table[(FirstTailRow(p) + kScale) * columns + column] *= 20;
  }
}

void SweepConv(const std::string& name, ConvMethod method, bool quantized) {
  const ConvParams p = RandomConv(method, quantized);
  const int element = quantized ? 1 : 4;
  const int64_t width = p.window.x.output, pixels = width * p.window.y.output;
  const Fenced input(
      (p.window.y.input * p.window.x.input - 1) * p.input.pixel + (p.groups * p.group_inputs - 1) * p.input.channel + 1,
      element);
  const Fenced constants(ConstantBytes(p) / 4, 4), scratch(ScratchBytes(p) / 4, 4);
  const Fenced residual(pixels * p.epilogue.residual_channels, element);
  if (quantized) MendQuantizedConstants(p, constants);
  // Keeps float sums near 1, where the tolerance is stated. Winograd's transforms amplify.
  const float scale = (IsWinograd(p) ? 0.02F : 0.3F) / std::sqrt(static_cast<float>(PanelSteps(p)));
  for (int64_t i = TableSize(p); !quantized && i < ConstantBytes(p) / 4; ++i) constants.floats()[i] *= scale;

  const int64_t count = (pixels - 1) * p.output_channels + int64_t{p.groups} * p.group_outputs;
  Compare(name, count, element, quantized ? Match::kBytes : Match::kFloats,
          [&](const KernelSet& set, const Fenced& output, bool at_once) {
            InPieces(p.window.y.output, RowGranule(p), at_once, [&](Interval rows) {
              const int64_t skipped = rows.begin * width * element;
              const ConvOperands operands = {input.bytes(), constants.bytes(),
                                             residual.bytes() + skipped * p.epilogue.residual_channels,
                                             output.bytes() + skipped * p.output_channels, scratch.bytes()};
              InPieces(p.group_outputs, kPanelWidth, at_once,
                       [&](Interval channels) { set.For(p)(p, operands, {rows, channels}); });
            });
          });
}

ByteEncoding RandomEncoding() { return {0.03F + Real(0.02F), Int(0, UINT8_MAX)}; }

void SweepPool() {
  const Quantized<PoolParams, 1> q = {
      {{1, AnyAxis(5), AnyAxis(7)}, EdgeSize(40), 0}, {RandomEncoding()}, RandomEncoding()};
  Quantized<PoolParams, 1> mean = q;
  mean.params.mean = 1;
  const WindowParams& window = q.params.window;
  const int64_t inputs = int64_t{window.y.input} * window.x.input * q.params.channels,
                row = int64_t{window.x.output} * q.params.channels;
  const Fenced floats(inputs, 4), bytes(inputs, 1);
  // No multiply-add is involved, so even floats agree exactly. Only the sign of a NaN, from an empty mean, may not.
  Compare("pool", row * window.y.output, 4, Match::kBytes, [&](const KernelSet& set, const Fenced& out, bool at_once) {
    InPieces(window.y.output, 1, at_once,
             [&](Interval rows) { set.pool(q.params, floats.floats(), out.floats() + rows.begin * row, rows); });
  });
  Compare("quantized_pool", row * window.y.output, 1, Match::kBytes,
          [&](const KernelSet& set, const Fenced& out, bool) {
            set.quantized_pool(inputs % 2 == 0 ? q : mean, bytes.bytes(), out.bytes(), {0, window.y.output});
          });
}

/// Two loops, with each operand's inner and outer stride.
Loops TwoLoops(int inner, int outer, const std::vector<std::pair<int, int>>& strides) {
  Loops loops{{inner, outer, 1, 1, 1, 1, 1, 1}, {}, {}};
  for (int i = 0; i < Loops::kOperands; ++i) std::tie(loops.stride[i][0], loops.stride[i][1]) = strides[i];
  return loops;
}

void SweepElementwise() {
  const int size = EdgeSize(70), rows = Int(1, 3), count = size * rows;
  const Fenced a(count, 4), b(size, 4), a_bytes(count, 1), b_bytes(size, 1);
  const auto floats = [&](const std::string& name, const auto& run) {
    Compare(name, count, 4, Match::kFloats,
            [&](const KernelSet& set, const Fenced& out, bool) { run(set, out.floats()); });
  };
  const auto bytes = [&](const std::string& name, const auto& run) {
    Compare(name, count, 1, Match::kBytes,
            [&](const KernelSet& set, const Fenced& out, bool) { run(set, out.bytes()); });
  };
  const BinaryParams binary = {TwoLoops(size, rows, {{1, size}, {Int(0, 1), 0}, {1, size}}),
                               static_cast<BinaryOp>(Int(0, static_cast<int>(BinaryOp::kPRelu))),
                               {-2, 5}};
  const Quantized<BinaryParams, 2> quantized = {binary, {RandomEncoding(), RandomEncoding()}, RandomEncoding()};
  floats("binary", [&](const KernelSet& set, float* out) { set.binary(binary, a.floats(), b.floats(), out); });
  bytes("quantized_binary", [&](const KernelSet& set, uint8_t* out) {
    set.quantized_binary(quantized, a_bytes.bytes(), b_bytes.bytes(), out);
  });
  for (const UnaryOp op : {UnaryOp::kClamp, UnaryOp::kAbs, UnaryOp::kExp, UnaryOp::kTanh, UnaryOp::kSigmoid,
                           UnaryOp::kSilu, UnaryOp::kHardSwish, UnaryOp::kGelu, UnaryOp::kGeluTanh}) {
    floats("unary", [&](const KernelSet& set, float* out) { set.unary({count, op, {-1, 2}}, a.floats(), out); });
  }
  const Quantized<int32_t, 1> conversion = {count, {RandomEncoding()}, RandomEncoding()};
  floats("dequantize", [&](const KernelSet& set, float* out) { set.dequantize(conversion, a_bytes.bytes(), out); });
  bytes("quantize", [&](const KernelSet& set, uint8_t* out) { set.quantize(conversion, a.floats(), out); });
  bytes("flip_sign", [&](const KernelSet& set, uint8_t* out) { set.flip_sign(count, a_bytes.bytes(), out); });
}

void SweepAxes() {
  const AxisParams axes = {Int(1, 20), EdgeSize(Int(0, 1) == 0 ? 9 : 40), Int(0, 1) == 0 ? 1 : EdgeSize(20)};
  const int count = axes.outer * axes.size * axes.inner;
  const Fenced input(count, 4), table(2 * axes.size, 4);
  const auto floats = [](const std::string& name, int outputs, const auto& run) {
    Compare(name, outputs, 4, Match::kFloats,
            [&](const KernelSet& set, const Fenced& out, bool) { run(set, out.floats()); });
  };
  floats("softmax", count, [&](const KernelSet& set, float* out) { set.softmax(axes, input.floats(), out); });
  floats("layer_norm", count,
         [&](const KernelSet& set, float* out) { set.layer_norm({axes, 0.1F}, input.floats(), out); });
  floats("normalize", count,
         [&](const KernelSet& set, float* out) { set.normalize(axes, input.floats(), table.floats(), out); });
  std::vector<int32_t> indices(2 * axes.size);
  std::ranges::generate(indices, [&] { return Int(0, axes.size - 1); });
  Compare("resample", count, 4, Match::kFloats, [&](const KernelSet& set, const Fenced& out, bool at_once) {
    InPieces(axes.outer * axes.size, 1, at_once, [&](Interval rows) {
      set.resample({axes, axes.size, 2}, input.floats(), indices.data(), table.floats(), out.floats(), rows);
    });
  });
  const int columns = axes.size * axes.inner;
  for (const bool along_rows : {false, true}) {
    const Loops loops = TwoLoops(columns, axes.outer, {{1, columns}, {0, 0}, {along_rows ? 0 : 1, along_rows ? 1 : 0}});
    const ReduceParams reduce = {{loops, Int(0, 1) == 0 ? ReduceOp::kMean : ReduceOp::kMax, Element::kFloat32},
                                 count,
                                 along_rows ? axes.outer : columns};
    floats("reduce", reduce.output_count,
           [&](const KernelSet& set, float* out) { set.reduce(reduce, input.floats(), out); });
  }
}

void SweepCopy() {
  const int element = 1 << Int(0, 3), columns = EdgeSize(150), rows = Int(1, 4), step = Int(0, 3);
  const int source_row = (columns - 1) * step + 1;
  const Loops loops = TwoLoops(
      columns, rows, {{step, source_row}, {0, 0}, Int(0, 2) == 0 ? std::pair{rows, 1} : std::pair{1, columns}});
  const Fenced input(source_row * rows, element);
  Compare("copy", columns * rows, element, Match::kBytes, [&](const KernelSet& set, const Fenced& out, bool) {
    set.copy({loops, element}, input.bytes(), out.bytes());
  });
}

}  // namespace
}  // namespace kiln::kernels

// The arguments name instruction sets that must be among those swept.
int main(int argc, char** argv) {
  using namespace kiln::kernels;
  for (int round = 0; round < 400; ++round) {
    SweepConv("conv", ConvMethod::kDirect, false);
    SweepConv("quantized_conv", ConvMethod::kDirect, true);
    SweepConv("depthwise", ConvMethod::kDepthwise, false);
    SweepConv("quantized_depthwise", ConvMethod::kDepthwise, true);
    SweepConv("winograd", round % 2 == 0 ? ConvMethod::kWinograd2 : ConvMethod::kWinograd4, false);
    SweepPool();
    SweepElementwise();
    SweepAxes();
    SweepCopy();
  }
  std::vector<std::string> missing(argv + 1, argv + argc);
  int total = 0;
  for (const auto& [kernel, count] : cases) total += count;
  for (const KernelSet* set : kiln::cpu::UsableKernelSets()) {
    std::printf("%s: %d cases of %zu kernels\n", set->name, total, cases.size());
    std::erase(missing, set->name);
  }
  for (const std::string& name : missing) std::printf("this processor does not run %s\n", name.c_str());
  std::printf("%d differ\n", failures);
  return failures == 0 && missing.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

// Every vectorised kernel of every instruction set against the portable one, which the target's tests hold to the
// reference evaluator. It needs only the kernels, so it also builds for other architectures. Each buffer has just the
// size that the kernel's definition states, and lies against an inaccessible page. That catches the masked and assembly
// accesses that AddressSanitizer does not see.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "kernels/all.h"
#include "kernels/bound_kernel.h"
#include "system/system.h"

#if defined(__x86_64__) && defined(NDEBUG)  // GCC emits vzeroupper only when it optimises.
#define KILN_CHECKS_UPPER_HALVES
#include <cpuid.h>
#endif

namespace kiln::kernels {
namespace {

std::mt19937 generator;
std::map<std::string_view, int> cases;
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
        mapped_(PadTo(bytes_, static_cast<int64_t>(test::PageBytes()))),
        pages_(test::FencedPages(mapped_)),
        data_(pages_.get() + (Int(0, 3) == 0 ? 0 : mapped_ - bytes_)) {
    if (element_bytes == 4) std::generate_n(floats(), count, [] { return Real(3); });
    if (element_bytes != 4) std::generate_n(data_, bytes_, [] { return Int(0, UINT8_MAX); });
  }

  uint8_t* bytes() const { return data_; }
  float* floats() const { return reinterpret_cast<float*>(data_); }
  int64_t size() const { return bytes_; }

 private:
  int64_t bytes_, mapped_;
  std::shared_ptr<uint8_t> pages_;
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

/// Whether AVX code ended without vzeroupper, which slows the SSE code after it. False if the processor does not tell.
bool AreUpperHalvesInUse() {
#ifdef KILN_CHECKS_UPPER_HALVES
  static const bool kHasXinuse = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(0xD, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & 4) != 0;
  }();
  unsigned in_use = 0;
  if (kHasXinuse) asm volatile("xgetbv" : "=a"(in_use) : "c"(1) : "edx");
  return (in_use & 4) != 0;
#else
  return false;
#endif
}

using Buffers = std::deque<Fenced>;

/// Runs it whole on the portable path, and in a random number of parts on each path. What it does not write must stay
/// as it was. `mend` may change the random inputs.
void Sweep(const Kernel& kernel, Match match, const std::function<void(const Buffers& inputs)>& mend = nullptr) {
  if (!kernel.IsSound()) std::abort();
  Buffers inputs, before, expected, actual;
  std::vector<const uint8_t*> addresses;
  const Fenced scratch(kernel.ScratchBytes(), 1);
  for (const Operand& operand : kernel.Operands()) {
    const int64_t count = static_cast<int64_t>(operand.bytes) / operand.alignment;
    if (operand.is_read()) addresses.push_back(inputs.emplace_back(count, operand.alignment).bytes());
    if (operand.role != Operand::Role::kOutput) continue;
    for (Buffers* outputs : {&before, &expected, &actual}) outputs->emplace_back(count, operand.alignment);
  }
  if (mend) mend(inputs);
  const auto run = [&](std::span<const InstructionSet> sets, const Buffers& outputs, int parts) {
    std::vector<uint8_t*> to;
    for (const Fenced& output : outputs) {
      std::memcpy(output.bytes(), before[to.size()].bytes(), output.size());
      to.push_back(output.bytes());
    }
    const BoundKernel bound(kernel, sets);
    for (int index = parts; index-- > 0;) {
      if (!bound.Run({addresses.data(), to.data(), scratch.bytes()}, {index, parts})) std::abort();
      if (!AreUpperHalvesInUse()) continue;
      std::printf("%s lacks a vzeroupper on %s\n", std::string(kernel.name()).c_str(), sets.front().name);
      ++failures;
    }
  };
  const std::vector<InstructionSet> sets = UsableInstructionSets();
  run(std::span(sets).last(1), expected, 1);
  for (size_t first = 0; first < sets.size(); ++first) {
    run(std::span(sets).subspan(first), actual, Int(1, 4));
    if (std::ranges::equal(actual, expected, [&](const Fenced& a, const Fenced& b) { return Agree(a, b, match); }))
      continue;
    std::printf("%s differs on %s in its case %d\n", std::string(kernel.name()).c_str(), sets[first].name,
                cases[kernel.name()]);
    ++failures;
  }
  ++cases[kernel.name()];
}

WindowAxis RandomAxis(int most, int size, int stride, int dilation) {
  const int input = Int(1, most), before = Int(0, size), extent = (size - 1) * dilation + 1;
  const int padded = std::max(input + before + Int(0, size - 1), extent);
  return {input, (padded - extent) / stride + 1, size, stride, dilation, size == 1 && Int(0, 3) > 0 ? 0 : before};
}

WindowAxis AnyAxis(int most) { return RandomAxis(most, Int(1, 5), Int(1, 2), Int(0, 3) == 0 ? 2 : 1); }

NarrowWeights RandomNarrow(int steps) { return {static_cast<WeightFormat>(Int(1, 4)), Int(1, steps)}; }

// Makes random panels hold weights below 1/16.
void MendNarrowPanels(NarrowWeights narrow, uint8_t* panels, int64_t bytes) {
  for (int64_t at = 0; HasScales(narrow) && at < bytes; at += BlockBytes(narrow))
    std::generate_n(reinterpret_cast<float*>(panels + at), kPanelWidth, [] { return Real(2e-4F); });
  for (int64_t at = 1; !HasScales(narrow) && at < bytes; at += 2)
    panels[at] &= narrow.format == WeightFormat::kFloat16 ? 0xAB : 0xBC;
}

ConvParams RandomConv(ConvParams p) {
  const bool quantized = IsQuantized(p);
  p.window = {1, AnyAxis(6), AnyAxis(20)};
  p.groups = 1;
  if (IsWinograd(p)) {
    p.window = {1, RandomAxis(14, 3, 1, 1), RandomAxis(20, 3, 1, 1)};
    p.winograd_tiles = Int(1, kWinogradTiles);
  }
  const bool is_direct = p.packing == Packing::kPanels || p.packing == Packing::kNarrowPanels;
  if (is_direct) p.groups = Int(0, 3) == 0 ? 2 : 1;
  p.group_outputs = EdgeSize(Int(0, 5) == 0 ? 130 : 50);
  p.group_inputs = p.packing == Packing::kDepthwise ? p.group_outputs : EdgeSize(Int(0, 5) == 0 ? 70 : 9);
  const int channel = is_direct && !quantized ? Int(1, 2) : 1;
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
             p.packing == Packing::kPanels && Int(0, 1) == 0 ? Int(INT8_MIN, INT8_MAX) : 0,
             Int(64, 192),
             Int(1, 2),
             Int(0, UINT8_MAX),
             Int(64, 192),
             0.7F,
             0.3F};
  if (p.packing == Packing::kNarrowPanels) {
    p.narrow = RandomNarrow(static_cast<int>(PanelSteps(p)));
    p.widened_panels = Int(1, (p.group_outputs - 1) / kPanelWidth + 1);
  }
  return p;
}

// Makes random constants what packing.h says: padding that does not count, and a table that fits the weights.
void MendQuantizedConstants(const ConvParams& p, const Fenced& constants) {
  const int64_t columns = TableColumns(p), steps = PanelSteps(p), row_steps = steps / p.window.y.size;
  const auto is_padding = [&](int64_t step) {
    if (p.packing == Packing::kPanels) return step % row_steps >= int64_t{p.window.x.size} * p.group_inputs;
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
        (p.epilogue.rescales ? 1e-4F : 2e-3F) / std::sqrt(static_cast<float>(steps));
    table[kLow * columns + column] = -60;
    table[kHigh * columns + column] = 60;
    if (p.epilogue.rescales) table[(FirstEpilogueRow(p) + kScale) * columns + column] *= 20;
  }
}

void SweepConv(Kernel kernel) {
  const ConvParams p = *kernel.conv() = RandomConv(*kernel.conv());
  Sweep(kernel, IsQuantized(p) ? Match::kBytes : Match::kFloats, [&](const Buffers& inputs) {
    if (IsQuantized(p)) return MendQuantizedConstants(p, inputs[1]);
    if (p.packing == Packing::kNarrowPanels)
      return MendNarrowPanels(p.narrow, inputs[1].bytes() + 4 * TableSize(p), ConstantBytes(p) - 4 * TableSize(p));
    // Keeps float sums near 1, where the tolerance is stated. Winograd's transforms amplify.
    const float scale = (IsWinograd(p) ? 0.02F : 0.3F) / std::sqrt(static_cast<float>(PanelSteps(p)));
    for (int64_t i = TableSize(p); i < ConstantBytes(p) / 4; ++i) inputs[1].floats()[i] *= scale;
  });
}

void SweepProduct() {
  const int rows = Int(1, 9), depth = EdgeSize(9), columns = EdgeSize(50);
  const ConvParams conv = {.window = {1, {rows, rows, 1, 1, 1, 0}, {1, 1, 1, 1, 1, 0}},
                           .groups = 1,
                           .group_inputs = depth,
                           .group_outputs = columns,
                           .input = {0, rows * depth, depth, depth, 1},
                           .output_channels = columns,
                           .epilogue = {.clamp = {-9, 9}}};
  Sweep(UnpackedConv{conv, 1, columns, 0, Int(1, 3), rows * depth, Int(0, 1) * depth * columns, Int(0, 1) == 0},
        Match::kFloats);
}

ByteEncoding RandomEncoding() { return {0.03F + Real(0.02F), Int(0, UINT8_MAX)}; }

void SweepPool() {
  PoolParams pool = {{Int(1, 2), AnyAxis(5), AnyAxis(7)}, EdgeSize(40), false};
  // No multiply-add is involved, so even floats agree exactly. Only the sign of a NaN, from an empty mean, may not.
  Sweep(Pool{pool}, Match::kBytes);
  pool.mean = Int(0, 1) == 0;
  Sweep(QuantizedPool{pool, RandomEncoding(), RandomEncoding()}, Match::kBytes);
}

/// Two loops, with each operand's inner and outer stride.
Loops TwoLoops(int inner, int outer, const std::vector<std::pair<int, int>>& strides) {
  Loops loops{{inner, outer, 1, 1, 1, 1, 1, 1}, {}, {}};
  for (int i = 0; i < Loops::kOperands; ++i) std::tie(loops.stride[i][0], loops.stride[i][1]) = strides[i];
  return loops;
}

void SweepElementwise() {
  const int size = EdgeSize(70), rows = Int(1, 3), count = size * rows;
  const BinaryParams binary = {TwoLoops(size, rows, {{1, size}, {Int(0, 1), 0}, {1, size}}),
                               static_cast<BinaryOp>(Int(0, static_cast<int>(BinaryOp::kPRelu))),
                               {-2, 5}};
  Sweep(Binary{binary}, Match::kFloats);
  Sweep(QuantizedBinary{binary, {RandomEncoding(), RandomEncoding()}, RandomEncoding()}, Match::kBytes);
  for (const UnaryOp op : {UnaryOp::kClamp, UnaryOp::kAbs, UnaryOp::kExp, UnaryOp::kTanh, UnaryOp::kSigmoid,
                           UnaryOp::kSilu, UnaryOp::kHardSwish, UnaryOp::kGelu, UnaryOp::kGeluTanh}) {
    Sweep(Unary{count, op, {-1, 2}}, Match::kFloats);
  }
  Sweep(Dequantize{count, RandomEncoding()}, Match::kFloats);
  Sweep(Quantize{count, RandomEncoding()}, Match::kBytes);
}

void SweepAxes() {
  const Axes axes = {Int(1, 20), EdgeSize(Int(0, 1) == 0 ? 9 : 40), Int(0, 1) == 0 ? 1 : EdgeSize(20)};
  Sweep(Softmax{axes}, Match::kFloats);
  Sweep(LayerNorm{axes, 0.1F}, Match::kFloats);
  Sweep(RowNorm{axes.outer, axes.size * axes.inner, 0.1F}, Match::kFloats);
  Sweep(Normalize{axes}, Match::kFloats);
  Sweep(Resample{axes, axes.size, 2}, Match::kFloats, [&](const Buffers& inputs) {
    std::generate_n(reinterpret_cast<int32_t*>(inputs[2].bytes()), 2 * axes.size,
                    [&] { return Int(0, axes.size - 1); });
  });
  const int columns = axes.size * axes.inner;
  for (const bool along_rows : {false, true}) {
    const Loops loops = TwoLoops(columns, axes.outer, {{1, columns}, {0, 0}, {along_rows ? 0 : 1, along_rows ? 1 : 0}});
    const ReduceOp op = Int(0, 1) == 0 ? ReduceOp::kMean : ReduceOp::kMax;
    Sweep(Reduce{{loops, op, axes.outer * columns, along_rows ? axes.outer : columns}}, Match::kFloats);
  }
}

// Weights have no zero point, and their padding is 0.
void MendByteMatrix(const Fenced& constants, int64_t columns, int64_t depth) {
  using enum ByteMatrixLayout::TableRow;
  float* const table = constants.floats();
  auto* const panels = reinterpret_cast<int8_t*>(table + kTableRows * columns);
  const int64_t steps = PadTo(depth, 4);
  for (int64_t column = 0; column < columns; ++column) {
    int32_t sum = 0;
    for (int64_t step = 0; step < steps; ++step) {
      sum += panels[(column / kPanelWidth * steps + step / 4 * 4) * kPanelWidth + column % kPanelWidth * 4 + step % 4] =
          static_cast<int8_t>(step < depth ? Int(INT8_MIN, INT8_MAX) : 0);
    }
    std::memcpy(&table[kWeightSums * columns + column], &sum, sizeof(sum));
    table[kWeightZeros * columns + column] = 0;
    table[kScales * columns + column] *= 1e-3F / std::sqrt(static_cast<float>(steps));
  }
}

void SweepRecurrent() {
  const int steps = Int(1, 11);
  const StateRounding exact = {{-9, 9}, 0};
  RecurrentParams p = {static_cast<Cell>(Int(0, static_cast<int>(Cell::kLstm))),
                       steps,
                       Int(1, 3),
                       EdgeSize(20),
                       EdgeSize(40),
                       Int(1, steps),
                       Int(0, 1) == 0,
                       exact,
                       exact,
                       0};
  Sweep(Recurrent{p}, Match::kFloats, [&](const Buffers& inputs) {
    for (const int matrix : {1, 2}) {
      for (int64_t i = 0; i < inputs[matrix].size() / 4; ++i) inputs[matrix].floats()[i] *= 0.04F;
    }
  });
  // A state that is computed may round to another byte on another path, so only given ones are read.
  p.steps = p.chunk = 1;
  p.batch = Int(1, 11);
  if (p.cell == Cell::kGruResetFirst) p.cell = Cell::kGru;
  Sweep(QuantizedRecurrent{p}, Match::kFloats, [&](const Buffers& inputs) {
    MendByteMatrix(inputs[1], p.Columns(), p.inputs);
    MendByteMatrix(inputs[2], p.Columns(), p.units);
  });
}

void SweepAttention() {
  Attention p{Int(1, 2), Int(1, 3), EdgeSize(60), EdgeSize(70), EdgeSize(20), EdgeSize(40)};
  const auto matrices = [&](int rows, int columns, bool is_transposed) {
    return HeadStrides{Int(0, 3), p.heads * rows * columns, rows * columns, is_transposed ? 1 : columns,
                       is_transposed ? rows : 1};
  };
  p.query = matrices(p.queries, p.depth, false);
  p.key = matrices(p.depth, p.keys, Int(0, 1) == 0);
  p.value = matrices(p.keys, p.width, Int(0, 1) == 0);
  p.mask = {0, p.keys, 0, 0, 1};
  p.scale = 0.25F;
  p.has_mask = Int(0, 1) == 0;
  p.interleaves_heads = Int(0, 1) == 0;
  Sweep(p, Match::kFloats);
}

void SweepDynamic() {
  DynamicDense p{EdgeSize(Int(0, 9) == 0 ? 200 : 20), EdgeSize(70), EdgeSize(70), Int(0, 1) == 0, {.clamp = {-9, 9}}};
  p.epilogue.activation = Int(0, 1) == 0 ? UnaryOp::kGelu : UnaryOp::kClamp;
  p.epilogue.residual_channels = Int(0, 1) * p.outputs;
  p.epilogue.residual_clamp = {-9, 9};
  Sweep(DynamicQuantize{p.rows, p.depth}, Match::kBytes);
  Sweep(p, Match::kFloats, [&](const Buffers& inputs) {
    auto* const words = reinterpret_cast<int32_t*>(inputs[2].bytes());
    words[0] = Int(0, 1);
    const int most = words[0] != 0 ? 64 : INT8_MAX;
    const int64_t columns = PadTo(p.outputs, kPanelWidth), steps = PadTo(p.depth, 4);
    int32_t* const table = words + kPanelWidth;
    auto* const panels = reinterpret_cast<int8_t*>(table + kDynamicRows * columns);
    for (int64_t column = 0; column < columns; ++column) {
      const int zero = table[kDynamicZero * columns + column] = Int(-3, 3);
      int32_t& sum = table[kDynamicSum * columns + column] = 0;
      for (int64_t step = 0; step < steps; ++step) {
        const int weight = step < p.depth ? Int(-most, most) : zero;
        panels[(column / kPanelWidth * steps + step / 4 * 4) * kPanelWidth + column % kPanelWidth * 4 + step % 4] =
            static_cast<int8_t>(weight);
        sum += weight - zero;
      }
      inputs[2].floats()[kPanelWidth + kDynamicScale * columns + column] *= 1e-3F;
    }
  });
}

void SweepNarrowGather() {
  const int width = EdgeSize(70);
  const NarrowGather p{EdgeSize(40), width, Int(1, 5), Element::kInt32, RandomNarrow(width)};
  Sweep(p, Match::kBytes, [&](const Buffers& inputs) {
    MendNarrowPanels(p.narrow, inputs[0].bytes(), inputs[0].size());
    std::generate_n(reinterpret_cast<int32_t*>(inputs[1].bytes()), p.count, [&] { return Int(-p.rows, p.rows - 1); });
  });
}

void SweepCopy() {
  const int columns = EdgeSize(150), rows = Int(1, 4), step = Int(0, 3);
  const Loops loops =
      TwoLoops(columns, rows,
               {{step, (columns - 1) * step + 1}, {0, 0}, Int(0, 2) == 0 ? std::pair{rows, 1} : std::pair{1, columns}});
  Sweep(Copy{loops, 1 << Int(0, 3)}, Match::kBytes);
}

}  // namespace
}  // namespace kiln::kernels

// The arguments name instruction sets that must be among those swept.
int main(int argc, char** argv) {
  using namespace kiln::kernels;
  for (int round = 0; round < 400; ++round) {
    for (const Kernel& kernel : Kernel::All()) {
      if (kernel.conv() != nullptr) SweepConv(kernel);
    }
    SweepProduct();
    SweepPool();
    SweepElementwise();
    SweepAxes();
    SweepRecurrent();
    SweepAttention();
    SweepDynamic();
    SweepNarrowGather();
    SweepCopy();
  }
  for (const Kernel& kernel : Kernel::All()) {
    if (!kernel.is_vectorized() || cases.contains(kernel.name())) continue;
    std::printf("%s has no case here\n", std::string(kernel.name()).c_str());
    ++failures;
  }
  std::vector<std::string> missing(argv + 1, argv + argc);
  int total = 0;
  for (const auto& [kernel, count] : cases) total += count;
  for (const InstructionSet& set : UsableInstructionSets()) {
    std::printf("%s: %d cases of %zu kernels\n", set.name, total, cases.size());
    std::erase(missing, set.name);
  }
  for (const std::string& name : missing) std::printf("this processor does not run %s\n", name.c_str());
  std::printf("%d failures\n", failures);
  return failures == 0 && missing.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

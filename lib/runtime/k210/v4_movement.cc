// The v4 opcodes that move data, and the KPU's two.
#include "runtime/k210/v4_opcodes.h"

namespace kiln::k210::v4 {
namespace {

Compute DecodeConcat(Decoder& decoder) {
  const auto out = decoder.Read<MemoryRange>();
  const auto args = decoder.Read<ConcatArgs>();
  const std::vector<MemoryRange> ranges = decoder.body().ReadArray<MemoryRange>(args.inputs);
  const std::vector<uint32_t> sizes = decoder.body().ReadArray<uint32_t>(args.inputs);
  const DType dtype = args.inner_bytes % 4 == 0 ? ToDType(out.element) : DType::kUInt8;
  const int64_t inner = args.inner_bytes / SizeOf(dtype);
  int64_t total = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    decoder.Input(At(ranges[i], {dtype, {args.outer, sizes[i], inner}}));
    total += sizes[i];
  }
  decoder.Cost(CpuWork::kCopy, decoder.Output(At(out, {dtype, {args.outer, total, inner}})));
  return [outer = args.outer](Operands inputs, Tensor& result) {
    auto to = result.mutable_bytes().begin();
    for (size_t step = 0; step < outer; ++step) {
      for (const Tensor& input : inputs) {
        const size_t run = input.bytes().size() / outer;
        to = std::ranges::copy(input.bytes().subspan(step * run, run), to).out;
      }
    }
  };
}

// The runtime copies whole floats, whatever the element type.
Compute DecodeMemoryCopy(Decoder& decoder) {
  const auto [in, out] = decoder.Read<std::array<MemoryRange, 2>>();
  const DType dtype = ToDType(in.element);
  const TensorType type{dtype, {(in.size - in.size % 4) / SizeOf(dtype)}};
  decoder.Input(At(in, type));
  decoder.Cost(CpuWork::kCopy, decoder.Output(At(out, type)));
  return CopyBytes;
}

Compute DecodePad(Decoder& decoder) {
  const auto [in, out, args] = decoder.Read<OneInput<PadArgs>>();
  Shape shape(4), kept(4), from(4), to(4);
  for (size_t axis = 0; axis < 4; ++axis) {
    const int64_t before = args.amounts[axis][0];
    const int64_t after = args.amounts[axis][1];
    shape[axis] = args.input[axis] + before + after;
    from[axis] = std::max<int64_t>(-before, 0);
    to[axis] = std::max<int64_t>(before, 0);
    kept[axis] = args.input[axis] - from[axis] + std::min<int64_t>(after, 0);
  }
  decoder.Input(At(in, {ToDType(in.element), ToShape(args.input)}));
  decoder.Cost(CpuWork::kRearrange, decoder.Output(At(out, {ToDType(in.element), shape})));
  return [kept, from, to, value = args.value](Operands inputs, Tensor& result) {
    if (result.dtype() == DType::kUInt8) {
      std::ranges::fill(result.mutable_bytes(), value[0]);
    } else {
      std::ranges::fill(result.mutable_values<float>(), std::bit_cast<float>(value));
    }
    if (std::ranges::min(kept) <= 0) return;
    const Shape source = Strides(inputs[0].shape());
    const Shape destination = Strides(result.shape());
    WriteStrided(ReadStrided(inputs[0], kept, source, Offset(from, source)), result, destination,
                 Offset(to, destination));
  };
}

// The corners are added in the order top left, bottom left, top right, bottom right. A uint8 result is truncated.
void ResizeBilinear(const Tensor& input, bool align_corners, Tensor& result) {
  struct Source {
    int64_t before, after;
    float fraction;
  };
  const Shape& from = input.shape();
  const Shape& to = result.shape();
  const auto sources = [&](size_t axis) {
    const int64_t less = align_corners && to[axis] > 1 ? 1 : 0;
    const float ratio = static_cast<float>(from[axis] - less) / static_cast<float>(to[axis] - less);
    std::vector<Source> list;
    for (int64_t i = 0; i < to[axis]; ++i) {
      const float position = static_cast<float>(i) * ratio;
      const int64_t before = std::min(static_cast<int64_t>(position), from[axis] - 1);
      list.push_back({before, std::min(before + 1, from[axis] - 1), position - static_cast<float>(before)});
    }
    return list;
  };
  const std::vector<Source> rows = sources(2);
  const std::vector<Source> columns = sources(3);
  const Tensor real = CastTo(input, DType::kFloat32);
  Tensor blended(Floats(to));
  float* out = blended.mutable_values<float>().data();
  for (int64_t plane = 0; plane < to[0] * to[1]; ++plane) {
    for (const Source& y : rows) {
      const float* top = &real.values<float>()[(plane * from[2] + y.before) * from[3]];
      const float* bottom = &real.values<float>()[(plane * from[2] + y.after) * from[3]];
      for (const Source& x : columns) {
        *out++ = top[x.before] * ((1 - y.fraction) * (1 - x.fraction)) +
                 bottom[x.before] * (y.fraction * (1 - x.fraction)) + top[x.after] * ((1 - y.fraction) * x.fraction) +
                 bottom[x.after] * (y.fraction * x.fraction);
      }
    }
  }
  result = CastTo(blended, result.dtype());
}

Compute DecodeResize(Decoder& decoder) {
  const auto [in, out, args] = decoder.Read<OneInput<ResizeArgs>>();
  const DType dtype = ToDType(in.element);
  decoder.Require(decoder.Input(At(in, {dtype, ToShape(args.input)})) > 0, "its input is empty");
  decoder.Cost(CpuWork::kRearrange,
               decoder.Output(At(out, {dtype, {args.input[0], args.input[1], args.height, args.width}})));
  if (args.mode != ResizeArgs::Mode::kBilinear) return ResizeNearest;
  return [align = (args.align_corners & 0xFF) != 0](Operands inputs, Tensor& result) {
    ResizeBilinear(inputs[0], align, result);
  };
}

Compute DecodeStridedSlice(Decoder& decoder) {
  const auto [in, out, args] = decoder.Read<OneInput<StridedSliceArgs>>();
  if (!decoder.Require(decoder.Input(At(in, {ToDType(in.element), ToShape(args.input)})) > 0, "its input is empty")) {
    return nullptr;
  }
  Shape shape(4);
  Shape strides = Strides(ToShape(args.input));
  const Shape begins = ToShape(args.begin);
  const int64_t first = Offset(begins, strides);
  for (size_t axis = 0; axis < 4; ++axis) {
    const int64_t begin = begins[axis];
    const int64_t step = args.step[axis];
    shape[axis] = step == 0 ? 0 : CeilDiv(step > 0 ? args.end[axis] - begin : begin - args.end[axis], std::abs(step));
    const int64_t last = begin + (shape[axis] - 1) * step;
    decoder.Require(shape[axis] > 0 && std::min(begin, last) >= 0 && std::max(begin, last) < args.input[axis],
                    "the slice is empty or leaves its input");
    strides[axis] *= step;
  }
  decoder.Cost(CpuWork::kRearrange, decoder.Output(At(out, {ToDType(in.element), shape})));
  return [strides, first](Operands inputs, Tensor& result) {
    result = ReadStrided(inputs[0], result.shape(), strides, first);
  };
}

Compute DecodeTranspose(Decoder& decoder) {
  const auto [in, out, args] = decoder.Read<OneInput<TransposeArgs>>();
  const Permutation permutation = ToShape(args.permutation);
  if (!decoder.Require(IsPermutation(permutation), "its permutation does not list each axis once")) return nullptr;
  const TensorType type{ToDType(in.element), ToShape(args.input)};
  decoder.Input(At(in, type));
  decoder.Cost(CpuWork::kRearrange, decoder.Output(At(out, Transposed(type, permutation))));
  return [permutation](Operands inputs, Tensor& result) { result = PermuteAxes(inputs[0], permutation); };
}

Compute DecodeKpuUpload(Decoder& decoder) {
  const auto [in, out, shape] = decoder.Read<OneInput<Shape4>>();
  decoder.Input(At(in, Levels(ToShape(shape))));
  decoder.Cost(CpuWork::kUpload, decoder.Output(MapAt(out, shape)));
  return CopyBytes;
}

Compute DecodeKpuConv(Decoder& decoder) {
  const auto args = decoder.Read<KpuConvArgs>();
  const auto registers = decoder.Read<KpuRegisters>();
  const KpuConfig config = ReadRegisters(registers, 1).value_or(KpuConfig{});
  const auto table = [&](int64_t padding, int64_t size) {
    decoder.body().Take(padding);
    return decoder.body().Take(size);
  };
  const KpuTables tables{table(config.batch_norm_address, config.output_channels * kBatchNormEntryBytes),
                         table(config.activation_address, kActivationTableBytes),
                         table(config.weights_address, config.output_channels * config.filter_size())};
  Compute compute = decoder.UseKpu(registers, tables, args.batches);
  if (compute && args.main_copy.size != 0) {
    decoder.Cost(CpuWork::kDownload, decoder.Output(At(args.main_copy, decoder.operation().outputs[0].type)));
  }
  return compute;
}

constexpr OperationType kMovementOpcodes[] = {
    Decodes(Opcode::kConcat, "concat", DecodeConcat),
    Decodes(Opcode::kMemoryCopy, "memory_copy", DecodeMemoryCopy),
    Decodes(Opcode::kPad, "pad", DecodePad),
    Decodes(Opcode::kResizeImage, "resize_image", DecodeResize),
    Decodes(Opcode::kStridedSlice, "strided_slice", DecodeStridedSlice),
    Decodes(Opcode::kTranspose, "transpose", DecodeTranspose),
    Decodes(Opcode::kKpuUpload, "kpu_upload", DecodeKpuUpload),
    Decodes(Opcode::kKpuConv2D, "kpu_conv2d", DecodeKpuConv),
};

}  // namespace

std::span<const OperationType> MovementOpcodes() { return kMovementOpcodes; }

}  // namespace kiln::k210::v4

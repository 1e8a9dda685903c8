// Decodes and simulates each layer type of kmodel v3.
#include <cfloat>

#include "runtime/k210/kmodel.h"
#include "runtime/k210/kmodel_v3.h"
#include "runtime/k210/routines.h"

namespace kiln::k210::v3 {
namespace {

Place At(uint32_t start, TensorType type) { return {Memory::kMain, start, std::move(type)}; }
Shape ToShape(const Extent& extent) { return {1, extent.channels, extent.height, extent.width}; }

template <class Args>
Args ReadArgs(Decoder& decoder) {
  decoder.Read<uint32_t>();  // Only a KPU layer reads its flags.
  return decoder.Read<Args>();
}

void DeclareVector(Decoder& decoder, DType from, DType to, CpuWork work) {
  const auto args = ReadArgs<VectorArgs>(decoder);
  decoder.operation().works_in_place = true;
  decoder.Input(At(args.in, {from, {args.count}}));
  decoder.Cost(work, decoder.Output(At(args.out, {to, {args.count}})));
}

// ---- The KPU

Compute DecodeKpuConv(Decoder& decoder) {
  const auto flags = decoder.Read<uint32_t>();
  const auto args = decoder.Read<KpuConvArgs>();
  const auto block = [&](int64_t offset, int64_t size) {
    const ByteView file = decoder.context().file;
    return decoder.Require(offset + size <= std::ssize(file), "a table lies past the last layer")
               ? file.subspan(offset, size)
               : ByteView();
  };
  decoder.Expect(args.registers % 8 == 0, "its registers are not at a multiple of 8");
  const auto registers = ByteReader(block(args.registers, sizeof(KpuRegisters))).Read<KpuRegisters>();
  const KpuConfig config = ReadRegisters(registers, decoder.context().weight_bytes).value_or(KpuConfig{});
  Compute compute =
      decoder.UseKpu(registers,
                     {block(args.batch_norm, config.output_channels * kBatchNormEntryBytes),
                      block(args.activation, kActivationTableBytes),
                      block(args.weights, config.output_channels * config.filter_size() * config.weight_bytes)},
                     1);
  if (compute && (flags & kSendsResult) != 0) {
    decoder.Expect(args.out % 8 == 0, "its DMA goes to an address that is not a multiple of 8");
    decoder.Expect(config.output().height * config.output().width <= 65536, "its DMA has over 65536 bytes a channel");
    decoder.Cost(CpuWork::kOutputDma,
                 decoder.Output({Memory::kMain, args.out, decoder.operation().outputs[0].type, std::nullopt, true}));
  }
  return compute;
}

Compute Upload(Decoder& decoder, uint32_t in, uint32_t line, const Shape& shape, const MapShape& map) {
  decoder.Input(At(in, Levels(shape)));
  decoder.Cost(CpuWork::kUpload, decoder.Output({Memory::kKpuRam, line * kLineBytes, Levels(shape), map}));
  return CopyBytes;
}

Compute DecodeUpload(Decoder& decoder) {
  const auto [in, line, extent] = ReadArgs<MapArgs>(decoder);
  return Upload(decoder, in, line, ToShape(extent), {extent.channels, extent.height, extent.width});
}

Compute DecodeAddPadding(Decoder& decoder) {
  const auto [in, line, channels] = ReadArgs<VectorArgs>(decoder);
  return Upload(decoder, in, line, {1, channels, 1, 1}, {channels, 4, 4});
}

Compute DecodeRemovePadding(Decoder& decoder) {
  const auto [in, out, channels] = ReadArgs<VectorArgs>(decoder);
  decoder.Input(At(in, Levels({16 * int64_t{channels} - 15})));
  decoder.Cost(CpuWork::kRearrange, decoder.Output(At(out, Levels({channels}))));
  return [](Operands inputs, Tensor& result) { result = ReadStrided(inputs[0], result.shape(), {16}); };
}

// ---- Data movement and pools

template <DType kDType>
Compute DecodeConcat(Decoder& decoder) {
  const auto args = ReadArgs<ConcatArgs>(decoder);
  int64_t bytes = 0;
  for (const ByteRange& range : decoder.body().ReadArray<ByteRange>(args.ranges)) {
    bytes += decoder.Input(At(range.start, Levels({range.size})));
  }
  const DType dtype = bytes % 4 == 0 ? kDType : DType::kUInt8;
  decoder.Cost(CpuWork::kCopy, decoder.Output(At(args.out, {dtype, {bytes / SizeOf(dtype)}})));
  return CopyBytes;
}

Compute DecodeFlatten(Decoder& decoder) {
  const auto [in, out, extent] = ReadArgs<MapArgs>(decoder);
  decoder.Input(At(in, Floats(ToShape(extent))));
  decoder.Cost(CpuWork::kRearrange, decoder.Output(At(out, Floats(Permute(ToShape(extent), NchwToNhwc())))));
  return [](Operands inputs, Tensor& result) { result = PermuteAxes(inputs[0], NchwToNhwc()); };
}

template <DType kDType>
Compute DecodeResize(Decoder& decoder) {
  const auto args = ReadArgs<ResizeArgs>(decoder);
  decoder.Require(decoder.Input(At(args.in, {kDType, ToShape(args.input)})) > 0, "its input is empty");
  decoder.Cost(CpuWork::kRearrange,
               decoder.Output(At(args.out, {kDType, {1, args.input.channels, args.height, args.width}})));
  return ResizeNearest;
}

// Bytes are exact as floats, so both pools share one routine.
template <DType kDType, v4::ReduceOp kOp>
Compute DecodePool(Decoder& decoder) {
  auto args = ReadArgs<PoolArgs>(decoder);
  const v4::Window window{
      args.pad_top, 0, args.pad_left, 0, args.size_y, args.size_x, args.stride_y, args.stride_x, 1, 1};
  if (!CheckWindow(window, decoder)) return nullptr;
  args.input.channels = args.output.channels;
  decoder.Input(At(args.in, {kDType, ToShape(args.input)}));
  decoder.Cost(CpuWork::kPoolTap,
               decoder.Output(At(args.out, {kDType, ToShape(args.output)})) * args.size_y * args.size_x);
  return [window](Operands inputs, Tensor& result) {
    Tensor pooled(Floats(result.shape()));
    ReduceWindows(kOp, 0, window, CastTo(inputs[0], DType::kFloat32), pooled);
    result = CastTo(pooled, kDType);
  };
}

Compute DecodeGlobalPool(Decoder& decoder) {
  const auto args = ReadArgs<GlobalPoolArgs>(decoder);
  decoder.Cost(CpuWork::kPoolTap, decoder.Input(At(args.in, Floats({args.channels, args.channel_size}))));
  decoder.Output(At(args.out, Floats({args.channels})));
  return [size = args.channel_size](Operands inputs, Tensor& result) {
    const float* in = inputs[0].values<float>().data();
    for (float& mean : result.mutable_values<float>()) {
      for (size_t i = 0; i < size; ++i) mean += *in++;
      mean /= static_cast<float>(size);
    }
  };
}

// ---- Conversions

Compute DecodeQuantize(Decoder& decoder) {
  DeclareVector(decoder, DType::kFloat32, DType::kUInt8, CpuWork::kConvert);
  const auto affine = decoder.Read<Affine>();
  return Map<float>([bias = affine.bias, gain = 1 / affine.scale](float x) { return RoundToLevel((x - bias) * gain); });
}

Compute Dequantizing(std::vector<Affine> channels) {
  return [channels = std::move(channels)](Operands inputs, Tensor& result) {
    const size_t size = result.size() / channels.size();
    for (size_t c = 0; c < channels.size(); ++c) {
      std::ranges::transform(inputs[0].bytes().subspan(c * size, size), &result.mutable_values<float>()[c * size],
                             [by = channels[c]](float q) { return q * by.scale + by.bias; });
    }
  };
}

Compute DecodeDequantize(Decoder& decoder) {
  DeclareVector(decoder, DType::kUInt8, DType::kFloat32, CpuWork::kConvert);
  return Dequantizing({decoder.Read<Affine>()});
}

Compute DecodeChannelwiseDequantize(Decoder& decoder) {
  const auto args = ReadArgs<ChannelArgs>(decoder);
  decoder.Input(At(args.in, Levels({args.channels, args.channel_size})));
  decoder.Cost(CpuWork::kConvert, decoder.Output(At(args.out, Floats({args.channels, args.channel_size}))));
  return Dequantizing(decoder.body().ReadArray<Affine>(args.channels));
}

Compute DecodeRequantize(Decoder& decoder) {
  DeclareVector(decoder, DType::kUInt8, DType::kUInt8, CpuWork::kConvert);
  return Map<uint8_t>([table = decoder.Read<std::array<uint8_t, 256>>()](uint8_t q) { return table[q]; });
}

// ---- Arithmetic

void DeclareAdd(Decoder& decoder, const AddArgs& args, DType dtype, CpuWork work) {
  const TensorType type{dtype, {args.count}};
  decoder.operation().works_in_place = true;
  decoder.Input(At(args.a, type));
  decoder.Input(At(args.b, type));
  decoder.Cost(work, decoder.Output({Memory::kMain, args.out, type, std::nullopt, dtype == DType::kUInt8}));
}

Compute DecodeAdd(Decoder& decoder) {
  DeclareAdd(decoder, ReadArgs<AddArgs>(decoder), DType::kFloat32, CpuWork::kConvert);
  return [](Operands inputs, Tensor& result) {
    std::ranges::transform(inputs[0].values<float>(), inputs[1].values<float>(), result.mutable_values<float>().begin(),
                           std::plus());
  };
}

uint8_t QuantizedSum(int64_t a, int64_t b, const QuantizedAddArgs& args) {
  a = (a + args.a.offset) * args.a.multiplier;
  b = (b + args.b.offset) * args.b.multiplier;
  const int64_t sum =
      args.a.shift == args.b.shift ? (a + b) >> args.a.shift : (a >> args.a.shift) + (b >> args.b.shift);
  const auto product = static_cast<int64_t>(static_cast<uint64_t>(sum) * args.out.multiplier);
  const int64_t carry = args.out.shift > 0 ? product >> (args.out.shift - 1) & 1 : 0;
  const int64_t rounded = (product >> args.out.shift) + (product >= 0 ? carry : -carry);
  return Saturate(std::clamp(rounded, -(int64_t{1} << 32), int64_t{1} << 32) + args.out.offset);
}

Compute DecodeQuantizedAdd(Decoder& decoder) {
  const auto args = ReadArgs<QuantizedAddArgs>(decoder);
  DeclareAdd(decoder, args.add, DType::kUInt8, CpuWork::kArithmetic);
  for (const Rescale& by : {args.a, args.b, args.out}) {
    decoder.Require(by.shift >= 0 && by.shift <= 62 && std::abs(int64_t{by.offset}) < 1 << 30,
                    "a shift or an offset is out of range");
  }
  return [args](Operands inputs, Tensor& result) {
    std::ranges::transform(inputs[0].bytes(), inputs[1].bytes(), result.mutable_bytes().begin(),
                           [&](uint8_t a, uint8_t b) { return QuantizedSum(a, b, args); });
  };
}

Compute DecodeFullyConnected(Decoder& decoder) {
  using Activation = FullyConnectedArgs::Activation;
  const auto args = ReadArgs<FullyConnectedArgs>(decoder);
  const Tensor weights = decoder.ReadTensor(Floats({args.outputs, args.inputs}));
  const Tensor bias = decoder.ReadTensor(Floats({args.outputs}));
  decoder.Input(At(args.in, Floats({1, args.inputs})));
  decoder.Output(At(args.out, Floats({1, args.outputs})));
  decoder.Cost(CpuWork::kMultiplyAdd, weights.size());
  decoder.operation().heap_bytes = std::ssize(weights.bytes()) + std::ssize(bias.bytes());  // It copies both.
  decoder.operation().has_dense_activation = args.activation != Activation::kNone;
  return [activation = args.activation, weights, bias](Operands inputs, Tensor& result) {
    const float* w = weights.values<float>().data();
    const float* b = bias.values<float>().data();
    for (float& y : result.mutable_values<float>()) {
      for (const float x : inputs[0].values<float>()) y += x * *w++;
      y += *b++;
      if (activation == Activation::kRelu || activation == Activation::kRelu6) y = y > 0 ? y : 0;
      if (activation == Activation::kRelu6) y = std::min(y, 6.0F);
    }
  };
}

Compute DecodeL2Normalization(Decoder& decoder) {
  DeclareVector(decoder, DType::kFloat32, DType::kFloat32, CpuWork::kArithmetic);
  return [](Operands inputs, Tensor& result) {
    float sum = 0;
    for (const float x : inputs[0].values<float>()) sum += x * x;
    Map<float>([gain = 1 / std::sqrt(std::max(sum, 1e-10F))](float x) { return x * gain; })(inputs, result);
  };
}

// The runtime starts its maximum at FLT_MIN, and so never subtracts a negative one.
Compute DecodeSoftmax(Decoder& decoder) {
  DeclareVector(decoder, DType::kFloat32, DType::kFloat32, CpuWork::kArithmetic);
  return [](Operands inputs, Tensor& result) {
    float largest = FLT_MIN;
    for (const float x : inputs[0].values<float>()) largest = std::max(largest, x);
    Softmax(inputs[0].values<float>(), largest, 1, result.mutable_values<float>());
  };
}

Compute DecodeLogistic(Decoder& decoder) {
  DeclareVector(decoder, DType::kFloat32, DType::kFloat32, CpuWork::kArithmetic);
  return Map<float>([](float x) { return 1 / (1 + std::exp(-x)); });
}

constexpr OperationType Decodes(LayerType type, std::string_view name, Compute (*decode)(Decoder&)) {
  return {static_cast<uint32_t>(type), name, decode};
}

constexpr OperationType kLayerTypes[] = {
    Decodes(LayerType::kAdd, "ADD", DecodeAdd),
    Decodes(LayerType::kQuantizedAdd, "QUANTIZED_ADD", DecodeQuantizedAdd),
    Decodes(LayerType::kGlobalAveragePool, "GLOBAL_AVERAGE_POOL2D", DecodeGlobalPool),
    Decodes(LayerType::kQuantizedMaxPool, "QUANTIZED_MAX_POOL2D", DecodePool<DType::kUInt8, v4::ReduceOp::kMax>),
    Decodes(LayerType::kAveragePool, "AVERAGE_POOL2D", DecodePool<DType::kFloat32, v4::ReduceOp::kMean>),
    Decodes(LayerType::kQuantize, "QUANTIZE", DecodeQuantize),
    Decodes(LayerType::kDequantize, "DEQUANTIZE", DecodeDequantize),
    Decodes(LayerType::kRequantize, "REQUANTIZE", DecodeRequantize),
    Decodes(LayerType::kL2Normalization, "L2_NORMALIZATION", DecodeL2Normalization),
    Decodes(LayerType::kSoftmax, "SOFTMAX", DecodeSoftmax),
    Decodes(LayerType::kConcat, "CONCAT", DecodeConcat<DType::kFloat32>),
    Decodes(LayerType::kQuantizedConcat, "QUANTIZED_CONCAT", DecodeConcat<DType::kUInt8>),
    Decodes(LayerType::kFullyConnected, "FULLY_CONNECTED", DecodeFullyConnected),
    Decodes(LayerType::kFlatten, "TENSORFLOW_FLATTEN", DecodeFlatten),
    Decodes(LayerType::kResizeNearest, "RESIZE_NEAREST_NEIGHBOR", DecodeResize<DType::kFloat32>),
    Decodes(LayerType::kQuantizedResizeNearest, "QUANTIZED_RESIZE_NEAREST_NEIGHBOR", DecodeResize<DType::kUInt8>),
    Decodes(LayerType::kChannelwiseDequantize, "CHANNELWISE_DEQUANTIZE", DecodeChannelwiseDequantize),
    Decodes(LayerType::kLogistic, "LOGISTIC", DecodeLogistic),
    Decodes(LayerType::kKpuConv, "K210_CONV", DecodeKpuConv),
    Decodes(LayerType::kAddPadding, "K210_ADD_PADDING", DecodeAddPadding),
    Decodes(LayerType::kRemovePadding, "K210_REMOVE_PADDING", DecodeRemovePadding),
    Decodes(LayerType::kUpload, "K210_UPLOAD", DecodeUpload),
};

}  // namespace

std::span<const OperationType> LayerTypes() { return kLayerTypes; }

}  // namespace kiln::k210::v3

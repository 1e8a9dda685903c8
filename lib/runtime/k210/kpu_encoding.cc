#include "runtime/k210/kpu_encoding.h"

#include <string_view>

namespace kiln::k210 {
namespace {

struct BitField {
  int low, width;
  bool is_signed = false;

  uint64_t Pack(int64_t value) const { return (static_cast<uint64_t>(value) & ((uint64_t{1} << width) - 1)) << low; }
  int64_t Unpack(uint64_t word) const {
    const uint64_t top = word << (64 - low - width);
    return is_signed ? static_cast<int64_t>(top) >> (64 - width) : static_cast<int64_t>(top >> (64 - width));
  }
};

using C = KpuConfig;

// A field of the register words, under the vendor's name. One with `set` is part of the configuration, and any other
// follows from it. Bits that are not listed are zero.
struct RegisterField {
  std::string_view name;
  size_t word;
  BitField bits;
  int64_t (*get)(const C&);
  void (*set)(C&, int64_t) = nullptr;
};

template <int64_t C::* kMember, int64_t kLess = 0>
constexpr RegisterField Stored(std::string_view name, size_t word, BitField bits) {
  return {name, word, bits, [](const C& c) { return c.*kMember - kLess; },
          [](C& c, int64_t v) { c.*kMember = v + kLess; }};
}

template <int64_t MapShape::* kMember>
constexpr RegisterField InputSize(std::string_view name, size_t word, BitField bits) {
  return {name, word, bits, [](const C& c) { return c.input.*kMember - 1; },
          [](C& c, int64_t v) { c.input.*kMember = v + 1; }};
}

template <int64_t kValue>
constexpr RegisterField Fixed(std::string_view name, size_t word, BitField bits) {
  return {name, word, bits, [](const C&) { return kValue; }};
}

constexpr RegisterField kFields[] = {
    {"depth_wise_layer",
     0,
     {3, 1},
     [](const C& c) -> int64_t { return c.depthwise; },
     [](C& c, int64_t v) { c.depthwise = v != 0; }},
    Stored<&C::source_line>("image_src_addr", 1, {0, 15}),
    Stored<&C::destination_line>("image_dst_addr", 1, {32, 15}),
    InputSize<&MapShape::channels>("i_ch_num", 2, {0, 10}),
    Stored<&C::output_channels, 1>("o_ch_num", 2, {32, 10}),
    Stored<&C::channels_per_load, 1>("o_ch_num_coef", 2, {48, 10}),
    InputSize<&MapShape::width>("i_row_wid", 3, {0, 10}),
    InputSize<&MapShape::height>("i_col_high", 3, {10, 9}),
    {"o_row_wid", 3, {32, 10}, [](const C& c) { return c.output().width - 1; }},
    {"o_col_high", 3, {42, 9}, [](const C& c) { return c.output().height - 1; }},
    {"kernel_type", 4, {0, 3}, [](const C& c) { return c.kernel / 2; }, [](C& c, int64_t v) { c.kernel = 2 * v + 1; }},
    {"pool_type",
     4,
     {4, 4},
     [](const C& c) { return static_cast<int64_t>(c.pool); },
     [](C& c, int64_t v) { c.pool = static_cast<PoolType>(v); }},
    Fixed<1>("load_para", 4, {10, 1}),
    Fixed<15>("dma_burst_size", 4, {16, 8}),
    Stored<&C::pad_value>("pad_value", 4, {24, 8}),
    Stored<&C::batch_norm_address>("bwsx_base_addr", 4, {32, 32}),
    Fixed<1>("load_coor", 5, {0, 1}),
    {"load_time", 5, {1, 6}, [](const C& c) { return c.loads() - 1; }},
    {"para_size", 5, {15, 17}, [](const C& c) { return c.channels_per_load * c.filter_size() * c.weight_bytes; }},
    Stored<&C::weights_address>("para_start_addr", 5, {32, 32}),
    {"channel_switch_addr", 7, {0, 15}, [](const C& c) { return c.input.lines_per_channel(); }},
    {"row_switch_addr", 7, {16, 4}, [](const C& c) { return c.input.lines_per_row(); }},
    {"coef_group", 7, {28, 3}, [](const C& c) { return c.input.channels_per_line(); }},
    Fixed<1>("load_act", 7, {31, 1}),
    Stored<&C::activation_address>("active_addr", 7, {32, 32}),
    {"wb_channel_switch_addr", 8, {0, 15}, [](const C& c) { return c.output().lines_per_channel(); }},
    {"wb_row_switch_addr", 8, {16, 4}, [](const C& c) { return c.output().lines_per_row(); }},
    {"wb_group", 8, {20, 3}, [](const C& c) { return c.output().channels_per_line(); }},
    Stored<&C::shift_w>("shr_w", 9, {0, 4}),
    Stored<&C::shift_x>("shr_x", 9, {4, 4}),
    Stored<&C::arg_w>("arg_w", 9, {8, 24, true}),
    Stored<&C::arg_x>("arg_x", 9, {32, 24, true}),
    Stored<&C::arg_add>("arg_add", 10, {0, 40, true}),
    Stored<&C::send_data_out>("send_data_out", 11, {0, 1}),
    // Only output DMA reads this one, and it wraps in the vendor's files when a channel is over 64 KiB.
    {"channel_byte_num", 11, {16, 16}, [](const C& c) { return (c.output().height * c.output().width - 1) & 0xFFFF; }},
    {"dma_total_byte", 11, {32, 32}, [](const C& c) { return c.output().element_count() - 1; }},
};

constexpr BitField kNormMultiplier{0, 24, true}, kNormAddend{24, 32, true}, kNormShift{56, 4};
constexpr BitField kSegmentShift{0, 8}, kSegmentMultiplier{8, 16, true}, kSegmentStart{24, 36, true};

}  // namespace

StatusOr<KpuRegisters> EncodeRegisters(const KpuConfig& config) {
  KpuRegisters registers{};
  for (const RegisterField& field : kFields) {
    const int64_t value = field.get(config);
    const uint64_t packed = field.bits.Pack(value);
    if (field.bits.Unpack(packed) != value) return Invalid("KPU register %s cannot hold %d", field.name, value);
    registers[field.word] |= packed;
  }
  return registers;
}

StatusOr<KpuConfig> ReadRegisters(const KpuRegisters& registers, int64_t weight_bytes) {
  KpuConfig config{.weight_bytes = weight_bytes};
  for (const RegisterField& field : kFields) {
    if (field.set != nullptr) field.set(config, field.bits.Unpack(registers[field.word]));
  }
  if (config.kernel > 3 || config.pool > PoolType::kMax2Stride1) return Invalid("its kernel or pool type is undefined");
  if (config.depthwise && config.output_channels != config.input.channels) {
    return Invalid("it is depthwise, but changes the number of channels");
  }
  return config;
}

StatusOr<KpuConfig> DecodeRegisters(const KpuRegisters& registers, int64_t weight_bytes) {
  KILN_ASSIGN_OR_RETURN(const KpuConfig config, ReadRegisters(registers, weight_bytes));
  for (const RegisterField& field : kFields) {
    const int64_t found = field.bits.Unpack(registers[field.word]);
    if (found != field.get(config))
      return Invalid("KPU register %s is %d, but must be %d", field.name, found, field.get(config));
  }
  KILN_ASSIGN_OR_RETURN(const KpuRegisters expected, EncodeRegisters(config));
  if (registers != expected) return Unsupported("it sets KPU register bits whose meaning is not known");
  return config;
}

Bytes EncodeBatchNorm(std::span<const BatchNormEntry> entries) {
  Bytes bytes;
  for (const BatchNormEntry& entry : entries) {
    Append(bytes,
           kNormMultiplier.Pack(entry.multiplier) | kNormAddend.Pack(entry.addend) | kNormShift.Pack(entry.shift));
  }
  return bytes;
}

Bytes EncodeActivation(const ActivationTable& table) {
  Bytes bytes;
  for (const ActivationSegment& segment : table) {
    Append(bytes, kSegmentShift.Pack(segment.shift) | kSegmentMultiplier.Pack(segment.multiplier) |
                      kSegmentStart.Pack(segment.start));
  }
  for (const ActivationSegment& segment : table) Append(bytes, static_cast<uint8_t>(segment.bias));
  return bytes;
}

Bytes EncodeWeights(const KpuLayer& layer) {
  if (layer.config.weight_bytes == 1) return {layer.weights.begin(), layer.weights.end()};
  const ByteView words = AsBytes(layer.weights);
  return {words.begin(), words.end()};
}

StatusOr<KpuLayer> DecodeLayer(const KpuConfig& config, const KpuTables& tables) {
  const int64_t weight_count = config.output_channels * config.filter_size();
  if (std::ssize(tables.batch_norm) != config.output_channels * kBatchNormEntryBytes ||
      std::ssize(tables.activation) != kActivationTableBytes ||
      std::ssize(tables.weights) != weight_count * config.weight_bytes) {
    return Invalid("its tables do not have the sizes that its registers give");
  }
  KpuLayer layer{config};
  for (const uint64_t word : ByteReader(tables.batch_norm).ReadArray<uint64_t>(config.output_channels)) {
    layer.batch_norm.push_back({kNormMultiplier.Unpack(word), kNormShift.Unpack(word), kNormAddend.Unpack(word)});
  }
  ByteReader activation(tables.activation);
  for (ActivationSegment& segment : layer.activation) {
    const auto word = activation.Read<uint64_t>();
    segment = {kSegmentStart.Unpack(word), kSegmentMultiplier.Unpack(word), kSegmentShift.Unpack(word)};
  }
  for (ActivationSegment& segment : layer.activation) segment.bias = activation.Read<uint8_t>();
  layer.weights = config.weight_bytes == 1 ? std::vector<uint16_t>(tables.weights.begin(), tables.weights.end())
                                           : ByteReader(tables.weights).ReadArray<uint16_t>(weight_count);
  return layer;
}

}  // namespace kiln::k210

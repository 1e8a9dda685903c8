#include "kiln/runtime/kiln_file.h"

#include <algorithm>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/large_bytes.h"
#include "runtime/control_record.h"
#include "runtime/upgrade.h"

namespace kiln {
namespace {

constexpr std::string_view kMagic = "\x89KILN\r\n\x1A";  // As in PNG, a transfer in text mode would change it.
constexpr uint32_t kVersion = 2;
constexpr int64_t kMaxMemoryBytes = int64_t{1} << 40;
constexpr int64_t kBufferAlignment = 8;

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t checksum;
};

// XXH3 takes less time than reading the file does.
uint32_t Checksum(ByteView file) {
  const ByteView body = file.subspan(sizeof(Header));
  return static_cast<uint32_t>(XXH3_64bits(body.data(), body.size()));
}

template <class Range>
void AppendList(Bytes& out, const Range& list) {
  Append(out, uint64_t{std::size(list)});
  AppendBytes(out, AsBytes(list));
}

ByteView ReadBlob(ByteReader& reader) { return reader.Take(reader.Read<uint64_t>()); }
std::vector<Buffer> ReadBuffers(ByteReader& reader) { return reader.ReadArray<Buffer>(reader.Read<uint64_t>()); }

bool HoldsTogether(const Plan& plan, ByteView constants) {
  const NetInfo& info = plan.info;
  const auto readable = [&](const Buffer& buffer) {
    if (buffer.space < Buffer::kConstants || buffer.space >= std::ssize(info.memory)) return false;
    const int64_t size = buffer.space == Buffer::kConstants ? std::ssize(constants) : info.memory[buffer.space].bytes;
    return buffer.offset >= 0 && buffer.offset % kBufferAlignment == 0 && buffer.bytes >= 0 &&
           buffer.bytes <= size - buffer.offset;
  };
  const auto writable = [&](const Buffer& buffer) { return buffer.space != Buffer::kConstants && readable(buffer); };
  const auto fits = [](const Buffer& buffer, const TensorInfo& tensor) {
    return buffer.bytes == tensor.type.byte_size();
  };
  const auto sound = [&](const Step& step) {
    return std::ranges::all_of(step.inputs, readable) && std::ranges::all_of(step.outputs, writable) &&
           writable(step.scratch);
  };
  const BufferCheck is_inside = [&](const Buffer& buffer, bool is_written) {
    return is_written ? writable(buffer) : readable(buffer);
  };
  const auto holds = [&](const Carried& carried, const StateInfo& state) {
    return IsSound(carried, is_inside) && carried.home.bytes == state.type.byte_size();
  };
  return std::ranges::all_of(info.memory,
                             [](const MemoryUse& use) { return use.bytes >= 0 && use.bytes <= kMaxMemoryBytes; }) &&
         std::ranges::all_of(plan.inputs, writable) && std::ranges::all_of(plan.outputs, readable) &&
         std::ranges::equal(plan.inputs, info.inputs, fits) && std::ranges::equal(plan.outputs, info.outputs, fits) &&
         std::ranges::all_of(plan.steps, sound) && AreControlsSound(plan.steps, is_inside) &&
         (info.passes_state ? plan.state.empty() : std::ranges::equal(plan.state, info.state, holds));
}

}  // namespace

bool IsKilnFile(ByteView file) { return AsText(file).starts_with(kMagic); }

Bytes WriteKilnFile(const Plan& plan) {
  Bytes file(sizeof(Header));
  AppendList(file, ToJson(plan.info));
  AppendList(file, plan.inputs);
  AppendList(file, plan.outputs);
  AppendList(file, plan.state);
  for (const Step& step : plan.steps) {
    AppendList(file, step.target);
    AppendList(file, step.control ? EncodeControl(*step.control) : Bytes());
    AppendList(file, step.kernel);
    AppendList(file, step.command != nullptr ? step.command->Encode() : step.arguments);
    AppendList(file, step.inputs);
    AppendList(file, step.outputs);
    Append(file, step.scratch);
  }
  PadTo(file, kAlignment);  // So that the constants can be used where they lie.
  AppendLarge(file, plan.constants);

  Header header{{}, kVersion, Checksum(file)};
  std::ranges::copy(kMagic, header.magic);
  std::memcpy(file.data(), &header, sizeof(header));
  return file;
}

StatusOr<Plan> ReadKilnFile(ByteView file) {
  ByteView constants;
  KILN_ASSIGN_OR_RETURN(Plan plan, ReadKilnFile(file, constants));
  if (plan.constants.empty()) AppendBytes(plan.constants, constants);
  return plan;
}

StatusOr<Plan> ReadKilnFile(ByteView file, ByteView& constants) {
  const auto damaged = [] { return Invalid("this .kiln file is truncated or damaged; compile the model again"); };
  ByteReader reader(file);
  const auto header = reader.Read<Header>();
  if (!reader.ok() || !IsKilnFile(file)) return damaged();
  if (header.version > kVersion) {
    return Unsupported("this .kiln file has format version %d, from a newer Kiln; this one reads up to %d",
                       header.version, kVersion);
  }
  if (header.version == 0 || header.checksum != Checksum(file)) return damaged();

  Plan plan;
  KILN_ASSIGN_OR_RETURN(plan.info, NetInfoFromJson(AsText(ReadBlob(reader))));
  plan.inputs = ReadBuffers(reader);
  plan.outputs = ReadBuffers(reader);
  if (header.version > 1) plan.state = reader.ReadArray<Carried>(reader.Read<uint64_t>());
  plan.steps.resize(plan.info.steps.size());
  for (Step& step : plan.steps) {
    if (header.version > 1) {
      step.target = AsText(ReadBlob(reader));
      const ByteView control = ReadBlob(reader);
      step.control = DecodeControl(control);
      if (!control.empty() && !step.control) return damaged();
    }
    step.kernel = AsText(ReadBlob(reader));
    AppendBytes(step.arguments, ReadBlob(reader));
    step.inputs = ReadBuffers(reader);
    step.outputs = ReadBuffers(reader);
    step.scratch = reader.Read<Buffer>();
  }
  const int64_t position = std::ssize(file) - std::ssize(reader.rest());
  reader.Take(RoundUp(position, kAlignment) - position);
  constants = reader.rest();
  if (!reader.ok() || !HoldsTogether(plan, constants)) return damaged();
  if (header.version == 1 && !UpgradeVersion1(plan, constants)) return damaged();
  return plan;
}

}  // namespace kiln

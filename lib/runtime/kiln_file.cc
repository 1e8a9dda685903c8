#include "kiln/runtime/kiln_file.h"

#include <algorithm>
#include <map>

#include "base/large_bytes.h"
#include "runtime/control_record.h"
#include "runtime/kiln_contents.h"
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

uint32_t Checksum(ByteView file) { return static_cast<uint32_t>(Fingerprint(file.subspan(sizeof(Header)))); }

template <class Range>
void AppendList(Bytes& out, const Range& list) {
  Append(out, uint64_t{std::size(list)});
  AppendBytes(out, AsBytes(list));
}

ByteView ReadBlob(ByteReader& reader) { return reader.Take(reader.Read<uint64_t>()); }
std::vector<Buffer> ReadBuffers(ByteReader& reader) { return reader.ReadArray<Buffer>(reader.Read<uint64_t>()); }

bool IsSoundPlan(const Plan& plan, ByteView constants) {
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

Status Damaged() { return Invalid("this .kiln file is truncated or damaged; compile the model again"); }

void AppendPlan(Bytes& file, const Plan& plan) {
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
}

StatusOr<Plan> ReadPlan(ByteReader& reader, uint32_t version) {
  Plan plan;
  KILN_ASSIGN_OR_RETURN(plan.info, NetInfoFromJson(AsText(ReadBlob(reader))));
  plan.inputs = ReadBuffers(reader);
  plan.outputs = ReadBuffers(reader);
  if (version > 1) plan.state = reader.ReadArray<Carried>(reader.Read<uint64_t>());
  plan.steps.resize(plan.info.steps.size());
  for (Step& step : plan.steps) {
    if (version > 1) {
      step.target = AsText(ReadBlob(reader));
      const ByteView control = ReadBlob(reader);
      step.control = DecodeControl(control);
      if (!control.empty() && !step.control) return Damaged();
    }
    step.kernel = AsText(ReadBlob(reader));
    AppendBytes(step.arguments, ReadBlob(reader));
    step.inputs = ReadBuffers(reader);
    step.outputs = ReadBuffers(reader);
    step.scratch = reader.Read<Buffer>();
  }
  return plan;
}

// All that comes before the constants. It is padded, so that those can be used in place.
Bytes HeadOf(std::span<const Plan> plans) {
  Bytes head(sizeof(Header));
  Append(head, uint64_t{plans.size()});
  for (const Plan& plan : plans) AppendPlan(head, plan);
  PadTo(head, kAlignment);
  return head;
}

Bytes WithHeader(Bytes file) {
  Header header{{}, kVersion, Checksum(file)};
  std::ranges::copy(kMagic, header.magic);
  std::memcpy(file.data(), &header, sizeof(header));
  return file;
}

// Appends tensors to a file, without duplicates. A deferred one is materialised only while it is written.
class ConstantPool {
 public:
  explicit ConstantPool(Bytes& file) : file_(file), start_(std::ssize(file)) {}

  // Points the plan's buffers at the pool.
  void Relocate(Plan& plan) {
    std::map<const Tensor*, int64_t> offsets;
    for (const PlacedTensor& tensor : plan.tensors) offsets[&tensor.values] = Add(tensor.values);
    const auto move = [&](Buffer& buffer) {
      if (buffer.space == Buffer::kConstants) buffer.offset = buffer.bytes > 0 ? offsets[&plan.TensorOf(buffer)] : 0;
    };
    std::ranges::for_each(plan.outputs, move);
    for (Carried& state : plan.state) move(state.next);
    for (Step& step : plan.steps) {
      std::ranges::for_each(step.inputs, move);
      std::ranges::for_each(step.outputs, move);
      if (step.control) step.control->ForEachBuffer(move);
    }
  }

 private:
  int64_t Add(const Tensor& tensor) {
    const std::optional<uint64_t> origin = tensor.origin();
    if (origin && by_origin_.contains(*origin)) return by_origin_[*origin];
    const Tensor made = tensor.Made();
    int64_t& offset = by_content_.try_emplace(Fingerprint(made.bytes()), -1).first->second;
    if (offset < 0 || !AsText(file_).substr(start_ + offset).starts_with(AsText(made.bytes()))) {
      PadTo(file_, kAlignment);
      offset = std::ssize(file_) - start_;
      AppendLarge(file_, made.bytes());
    }
    if (origin) by_origin_[*origin] = offset;
    return offset;
  }

  Bytes& file_;
  int64_t start_;
  std::map<uint64_t, int64_t> by_origin_, by_content_;
};

}  // namespace

bool IsKilnFile(ByteView file) { return AsText(file).starts_with(kMagic); }

Bytes WriteKilnFile(const Plan& plan) {
  if (!plan.tensors.empty()) return WriteKilnFile({&plan, 1});
  Bytes file = HeadOf({&plan, 1});
  AppendLarge(file, plan.constants);
  return WithHeader(std::move(file));
}

// The head is written twice, since its size decides where the constants go and their offsets are in it.
Bytes WriteKilnFile(std::span<const Plan> plans) {
  Bytes file = HeadOf(plans);
  file.reserve(file.size() + plans[0].constant_bytes() / 8 * 9 + (plans[0].tensors.size() + 2) * kAlignment);
  ConstantPool pool(file);
  std::vector<Plan> moved(plans.begin(), plans.end());
  for (Plan& plan : moved) pool.Relocate(plan);
  std::ranges::copy(HeadOf(moved), file.begin());
  return WithHeader(std::move(file));
}

Bytes WriteKilnFile(const NetInfo& info, std::string_view options, ByteView model) {
  Bytes file(sizeof(Header));
  Append(file, uint64_t{0});
  AppendList(file, ToJson(info));
  AppendList(file, options);
  PadTo(file, kAlignment);
  AppendLarge(file, model);
  return WithHeader(std::move(file));
}

StatusOr<Plan> ReadKilnFile(ByteView file) {
  KILN_ASSIGN_OR_RETURN(KilnContents contents, ReadKilnContents(file));
  if (contents.plans.empty()) return Unsupported("this .kiln file is for any size, and so holds no plan");
  Plan& plan = contents.plans[0];
  if (plan.constants.empty()) AppendBytes(plan.constants, contents.constants);
  return std::move(plan);
}

StatusOr<KilnContents> ReadKilnContents(ByteView file) {
  ByteReader reader(file);
  const auto header = reader.Read<Header>();
  if (!reader.ok() || !IsKilnFile(file)) return Damaged();
  if (header.version > kVersion) {
    return Unsupported("this .kiln file has format version %d, from a newer Kiln; this one reads up to %d",
                       header.version, kVersion);
  }
  if (header.version == 0 || header.checksum != Checksum(file)) return Damaged();

  KilnContents contents;
  for (auto left = header.version > 1 ? reader.Read<uint64_t>() : 1; left > 0; --left) {
    KILN_ASSIGN_OR_RETURN(contents.plans.emplace_back(), ReadPlan(reader, header.version));
  }
  if (contents.plans.empty()) {
    KILN_ASSIGN_OR_RETURN(contents.info, NetInfoFromJson(AsText(ReadBlob(reader))));
    contents.options = AsText(ReadBlob(reader));
    if (contents.info.passes_state) return Damaged();
  }
  const int64_t position = std::ssize(file) - std::ssize(reader.rest());
  reader.Take(RoundUp(position, kAlignment) - position);
  (contents.plans.empty() ? contents.model : contents.constants) = reader.rest();
  const auto is_sound = [&](const Plan& plan) {
    return IsSoundPlan(plan, contents.constants) && (contents.plans.size() == 1 || !plan.info.passes_state);
  };
  if (!reader.ok() || !std::ranges::all_of(contents.plans, is_sound)) return Damaged();
  if (header.version == 1 && !UpgradeVersion1(contents.plans[0], contents.constants)) return Damaged();
  return contents;
}

}  // namespace kiln

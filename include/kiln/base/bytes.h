// Raw bytes, and reading and writing the little-endian records that every file format here is made of.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace kiln {

static_assert(std::endian::native == std::endian::little, "records are copied as they lie in memory");

/// One cache line, and the widest vector load.
inline constexpr int64_t kAlignment = 64;

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t RoundUp(int64_t value, int64_t multiple) { return CeilDiv(value, multiple) * multiple; }

template <class T>
struct AlignedAllocator {
  using value_type = T;
  AlignedAllocator() = default;
  template <class U>
  explicit AlignedAllocator(const AlignedAllocator<U>&) {}
  T* allocate(size_t count) { return static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t{kAlignment})); }
  void deallocate(T* data, size_t) { ::operator delete(data, std::align_val_t{kAlignment}); }
  bool operator==(const AlignedAllocator&) const = default;
};

/// Owned bytes that start at a multiple of kAlignment.
using Bytes = std::vector<uint8_t, AlignedAllocator<uint8_t>>;
using ByteView = std::span<const uint8_t>;

template <class T>
concept Record = std::is_trivially_copyable_v<T>;

template <class Range>
ByteView AsBytes(const Range& range) {
  return {reinterpret_cast<const uint8_t*>(std::data(range)), std::size(range) * sizeof(*std::data(range))};
}

inline std::string_view AsText(ByteView bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

inline void AppendBytes(Bytes& out, ByteView bytes) {
  if (bytes.empty()) return;
  out.resize(out.size() + bytes.size());
  std::memcpy(out.data() + out.size() - bytes.size(), bytes.data(), bytes.size());
}

/// Appends each record as it lies in memory, so a record must have no padding.
template <Record... T>
void Append(Bytes& out, const T&... records) {
  (AppendBytes(out, AsBytes(std::span(&records, 1))), ...);
}

/// Appends zeros up to a multiple of `multiple`.
inline void PadTo(Bytes& out, int64_t multiple) { out.resize(RoundUp(std::ssize(out), multiple)); }

template <Record... T>
Bytes ToBytes(const T&... records) {
  Bytes bytes;
  Append(bytes, records...);
  return bytes;
}

/// XXH3, which takes less time than reading the bytes from a file does.
uint64_t Fingerprint(ByteView bytes, uint64_t seed = 0);

/// Reads records in order. A read past the end gives zeros and clears ok(), so one check serves a run of reads.
class ByteReader {
 public:
  explicit ByteReader(ByteView bytes) : rest_(bytes) {}

  bool ok() const { return ok_; }
  ByteView rest() const { return rest_; }

  ByteView Take(uint64_t size) {
    ok_ = ok_ && size <= rest_.size();
    if (!ok_) return {};
    const ByteView taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  template <Record T>
  T Read() {
    T record{};
    if (const ByteView bytes = Take(sizeof(T)); ok_) std::memcpy(&record, bytes.data(), sizeof(T));
    return record;
  }

  template <Record T>
  std::vector<T> ReadArray(uint64_t count) {
    ok_ = ok_ && count <= rest_.size() / sizeof(T);
    std::vector<T> records(ok_ ? count : 0);
    for (T& record : records) record = Read<T>();
    return records;
  }

 private:
  ByteView rest_;
  bool ok_ = true;
};

}  // namespace kiln

// With its own allocator a vector fills and frees byte by byte unless optimised. So the library supplies that code, or
// the linker could take it from a host's debug build for all.
extern template class std::vector<uint8_t, kiln::AlignedAllocator<uint8_t>>;

// A kernel is one struct, in the file of its name in definitions/. The build finds it there, and the executor, threads,
// bands, generated source and the sweep all work from it:
//
//   struct Scale {
//     static constexpr const char* kName = "scale";
//     int32_t count;
//     float factor;
//     KILN_FIELDS(count, factor)
//
//     template <class List>
//     void Operands(List& list) const {  // Run's arguments in order, each with its role and its size in elements.
//       list.Input("input", kFloatSize, count);
//       list.Output("output", kFloatSize, count);
//     }
//     template <class V>  // Left out for scalar code, which is then compiled once for all instruction sets.
//     void Run(const float* input, float* output) const;
//   };
//
// Run checks nothing. Loading a file checks the buffers against Operands, whose roles are those of ../kernel.h.
// Optional members:
//
//   kInPlace              The output may alias an input of its size.
//   kFailure              The error message for when Run returns false.
//   bool IsSound()        Whether Run accepts these parameters. Operands need only work for those that it does.
//   Rows()                Refers to the parameter by which the work is cut into rows, for bands and threads: a count of
//                         items that lie end to end, Loops or WindowParams.
//   int Granule()         Windowed rows are cut at a multiple of this.
//   Region Share(Part)    One thread's work, where Run takes that as its last argument. A window needs it.
//   double Cycles()       A rough cost on a desktop core. Without it the kernel stays on one thread. A
//                         fixed-point kernel gives the instructions on its own core.
//   NeedForms(Forms&)     Marks the forms that it uses (forms.h).
//   bool IsIntegerOnly()  Whether Run does without floating-point arithmetic.
//
// Generated source is made of these files, so they are C++17 and include only each other and the C library. Feature
// maps ("maps") are NHWC, and strides and offsets count elements.
#pragma once

#include <stdint.h>

#include "kernels/c/base.h"

namespace kiln::kernels {

struct EnumSpelling {
  const char* type;
  const char* enumerators;  // With ", " between them.

  constexpr uint32_t size() const {
    uint32_t count = 1;
    for (const char* c = enumerators; *c != '\0'; ++c) count += *c == ',' ? 1 : 0;
    return count;
  }
};

/// Files store the codes, so a new enumerator goes last.
#define KILN_ENUM(Type, ...)                 \
  enum class Type : uint8_t { __VA_ARGS__ }; \
  constexpr EnumSpelling SpellingOf(Type) { return {#Type, #__VA_ARGS__}; }

/// The bytes of an element.
inline constexpr int kByteSize = 1, kInt32Size = 4, kInt64Size = 8, kFloatSize = 4, kDoubleSize = 8;

/// The longest reduction that cannot overflow an int32 accumulator: each product is at most 255 * 255.
inline constexpr int kMaxQuantizedDepth = 33000;

/// The cost of a memory-bound elementwise kernel, which runs at the speed of the L2 cache.
inline constexpr double kCyclesPerElement = 0.2;

template <class T>
static constexpr T Least(T a, T b) {
  return b < a ? b : a;
}
template <class T>
static constexpr T Most(T a, T b) {
  return a < b ? b : a;
}
template <bool kCondition, class Then, class Otherwise>
struct Choose {
  using Type = Then;
};
template <class Then, class Otherwise>
struct Choose<false, Then, Otherwise> {
  using Type = Otherwise;
};
/// decltype(CopyOf(x)) is the type of x without const. Generated source has no <type_traits>.
template <class T>
T CopyOf(T);

template <class... Numbers>
static constexpr bool AtLeast(int least, Numbers... numbers) {
  return ((numbers >= least) && ...);
}
template <class... Numbers>
static constexpr bool Within(int least, int most, Numbers... numbers) {
  return ((numbers >= least && numbers <= most) && ...);
}
template <class... Encodings>
static constexpr bool AreOfUInt8(Encodings... encodings) {
  return Within(0, UINT8_MAX, encodings.zero_point...);
}
static constexpr int64_t PadTo(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

struct Bounds {
  float min, max;
  KILN_FIELDS(min, max)
};

/// From `begin` up to `end`.
struct Interval {
  int begin, end;
  [[gnu::always_inline]] constexpr int size() const { return end - begin; }
};

/// The part of a kernel's work that one call does. No element's value depends on the region in which it is computed.
struct Region {
  Interval rows, channels;
};

/// One thread among those that share a step.
struct Part {
  int index, count;

  /// Its share of `size` items, which starts at a multiple of `granule`. It may be empty.
  Interval Of(int64_t size, int64_t granule = 1) const {
    if (count == 1) return {0, static_cast<int>(size)};
    const int64_t granules = PadTo(size, granule) / granule;
    const auto edge = [&](int64_t i) { return static_cast<int>(Least(granules * i / count * granule, size)); };
    return {edge(index), edge(index + 1)};
  }
};

}  // namespace kiln::kernels

// A type-erased kernel with its parameters. common/definition.h says how one is defined.
#pragma once

#include <cstring>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/common/forms.h"
#include "kernels/common/loops.h"
#include "kernels/fields.h"

namespace kiln::kernels {

struct Operand {
  enum class Role : uint8_t {
    /// It is cut into rows along with the output.
    kInput,
    /// Its rows are read through the kernel's window. It is the first operand.
    kWindow,
    /// Any row of the output may read all of it.
    kTable,
    /// One of any number of tables, which Run takes as one array after all other operands.
    kListed,
    /// An optional operand that these parameters leave out. Run gets null.
    kAbsent,
    kOutput,
    kScratch,
  };

  const char* name;
  Role role;
  int alignment;
  /// From its start up to the last that is touched. A double cannot overflow, and is exact at any size that can fit.
  double bytes;

  bool is_read() const { return role < Role::kAbsent; }
};

/// What a definition's Operands fills. An operand's size is the bytes of an element times each of its sizes.
struct OperandList {
  using Role = Operand::Role;

  void Input(const char* name, int element, auto... sizes) { Add(name, Role::kInput, element, {1.0 * sizes...}); }
  void Window(const char* name, int element, auto... sizes) { Add(name, Role::kWindow, element, {1.0 * sizes...}); }
  void Table(const char* name, int element, auto... sizes) { Add(name, Role::kTable, element, {1.0 * sizes...}); }
  void Output(const char* name, int element, auto... sizes) { Add(name, Role::kOutput, element, {1.0 * sizes...}); }
  void Listed(const char* name, double bytes) { Add(name, Role::kListed, kFloatSize, {bytes / kFloatSize}); }
  void Scratch(int64_t bytes) { Add("scratch", Role::kScratch, kFloatSize, {static_cast<double>(bytes) / kFloatSize}); }
  void Absent(const char* name) { Add(name, Role::kAbsent, kByteSize, {0}); }

  /// A negative size makes an operand that fits no buffer.
  void Add(const char* name, Role role, int element, std::initializer_list<double> sizes);

  std::vector<Operand> operands;
};

template <class K>
concept KernelDefinition = std::is_trivially_copyable_v<K> && requires { K::kName; };

class Kernel {
 public:
  static constexpr size_t kMaxBytes = 320, kMaxOperands = 72;
  /// What a definition's Rows refers to.
  using RowParameter = std::variant<std::monostate, int32_t*, Loops*, WindowParams*>;

  template <KernelDefinition K>
  Kernel(const K& definition) : Kernel(IndexOf(K::kName)) {
    std::memcpy(parameters_, &definition, sizeof(K));
  }

  /// These two give kernels with their default parameters.
  static std::optional<Kernel> Named(std::string_view name);
  static std::vector<Kernel> All();
  /// The convolution kernel that has this packing and requantisation.
  static std::optional<Kernel> ForConv(const ConvParams& params);

  /// Its place among All.
  size_t index() const { return index_; }
  std::string_view name() const;
  bool is_vectorized() const;
  bool runs_in_place() const;
  /// The error message for a failed run, or null if it cannot fail.
  const char* failure() const;

  std::span<const Field> fields() const;
  void* parameters() { return parameters_; }
  const void* parameters() const { return parameters_; }
  /// Null if it is another kernel.
  template <KernelDefinition K>
  const K* as() const {
    return name() == K::kName ? static_cast<const K*>(parameters()) : nullptr;
  }
  /// Null unless it is a convolution with packed constants.
  ConvParams* conv();
  const ConvParams* conv() const { return const_cast<Kernel*>(this)->conv(); }

  bool IsSound() const;
  // The rest may be called only if IsSound holds.

  std::vector<Operand> Operands() const;
  size_t InputCount() const;
  int64_t ScratchBytes() const;
  RowParameter Rows();
  int Granule() const;
  /// Absent if its Run takes no region.
  std::optional<Region> Share(Part part) const;
  double Cycles() const;
  void NeedForms(Forms& forms) const;
  bool IsIntegerOnly() const;

 private:
  explicit Kernel(size_t index);
  static size_t IndexOf(std::string_view name);

  size_t index_;
  alignas(8) unsigned char parameters_[kMaxBytes] = {};
};

}  // namespace kiln::kernels

#pragma once

#include <span>
#include <vector>

#include "kernels/instruction_sets.h"
#include "kernels/kernel.h"

namespace kiln::kernels {

/// Where a kernel's operands are. Inputs and outputs are each in the order in which it lists them.
struct Addresses {
  const uint8_t* const* inputs;
  uint8_t* const* outputs;
  uint8_t* scratch;
};

/// A sound kernel with its entry point, ready to do all of its work or a part. Running it allocates nothing.
class BoundKernel {
 public:
  BoundKernel(const Kernel& kernel, std::span<const InstructionSet> sets);

  const Kernel& kernel() const { return kernel_; }
  size_t input_count() const { return input_count_; }
  /// Whether two threads could each have some of the work.
  bool is_divisible() const { return is_divisible_; }

  /// Fixes the address of an input, overriding Addresses.
  void PinInput(size_t input, const uint8_t* address);

  /// These give false if the kernel fails.
  bool Run(const Addresses& at, Part part = {0, 1}) const;
  /// For a kernel with a window: runs it on a band of rows, as if they were a whole image.
  bool RunBand(const Addresses& at, const WindowAxis& band) const;

 private:
  struct Slot {
    Operand operand;
    size_t index;  // Among the inputs, or the outputs.
    const uint8_t* pinned;
  };

  void Locate(const Addresses& at, void** operands) const;
  /// Restricts a copy of the kernel, and its operands, to one thread's part. False if that is empty.
  bool Narrow(Kernel& share, Region& region, void** operands, Part part) const;

  Kernel kernel_;
  EntryPoint entry_point_;
  Region whole_;
  std::vector<Slot> slots_;
  size_t input_count_ = 0;
  bool is_divisible_;
};

}  // namespace kiln::kernels

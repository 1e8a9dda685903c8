// What a step of the CPU does: kernels with their parameters.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/common/bands.h"
#include "kernels/kernel.h"
#include "kiln/base/plan.h"

namespace kiln::cpu {

inline constexpr std::string_view kTargetName = "cpu", kDeviceName = "cpu";

/// One layer of a step that runs in bands. A kernel with a window has the parameters of its whole map, and any other
/// those of one row.
struct BandedKernels {
  kernels::BandLayer rows{};
  std::vector<kernels::Kernel> kernels;
};

/// It has either kernels or bands. A list of kernels runs in order. All write the same outputs, and each reads the
/// next of the inputs. Any inputs before the first that is read are the earlier parts of a concat.
struct KernelCommand final : Command {
  std::vector<kernels::Kernel> kernels;
  /// The kernels' own scratch is at the start of the step's.
  std::vector<BandedKernels> bands;

  /// Checks only that each field is known and can hold its value.
  static StatusOr<KernelCommand> Decode(ByteView arguments);
  Bytes Encode() const override;

  std::string_view name() const { return !bands.empty() ? "bands" : kernels.empty() ? "none" : kernels[0].name(); }
};

size_t InputCount(std::span<const kernels::Kernel> list);

/// Threads must split a chain's rows at a multiple of this.
int GranuleOf(std::span<const kernels::BandLayer> layers);

/// The row stride and size of a kernel's inputs and then its outputs, found from that kernel cut to one row and to two.
std::vector<kernels::BandOperand> RowsOfOperands(const kernels::Kernel& one_row, const kernels::Kernel& two_rows);

/// A kernel with a window, cut to so many rows of its input and of its output.
kernels::Kernel WithWindowRows(kernels::Kernel kernel, int32_t rows);

}  // namespace kiln::cpu

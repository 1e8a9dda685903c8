#include "runtime/cpu/winograd_weights.h"

#include <algorithm>

#include "kernels/common/packing.h"
#include "kernels/common/widen.h"
#include "kiln/base/cancellation.h"

namespace kiln::cpu {
namespace {

using kernels::ConvParams;
using kernels::kPanelWidth;

// The rows of G in G g G^T. Each evaluates a filter's polynomial at one point, and divides by the product of that
// point's distances to the others.
std::vector<std::array<double, 3>> FilterTransform(int tile) {
  if (tile == 2) return {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  const auto [a, b] = kernels::kWinogradPoints;
  const std::array<double, 5> points = {0, a, -a, b, -b};
  std::vector<std::array<double, 3>> rows;
  for (const double point : points) {
    double product = 1;
    for (const double other : points) product *= other == point ? 1 : point - other;
    rows.push_back({1 / product, point / product, point * point / product});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

// In both panels, a tap holds `size` floats: each channel's weight for each input.
void TransformPanel(std::span<const std::array<double, 3>> transform, const float* plain, int64_t size, float* out) {
  const int64_t side = std::ssize(transform);
  for (int64_t first = 0; first < size; first += kPanelWidth) {
    for (int64_t y = 0; y < side; ++y) {
      double columns[3][kPanelWidth];
      for (int64_t x = 0; x < 3; ++x) {
        const auto [a, b, c] = transform[y];
        const float* g = plain + x * size + first;
        for (int i = 0; i < kPanelWidth; ++i) columns[x][i] = a * g[i] + b * g[3 * size + i] + c * g[6 * size + i];
      }
      for (int64_t x = 0; x < side; ++x) {
        const auto [a, b, c] = transform[x];
        float* to = out + (y * side + x) * size + first;
        for (int i = 0; i < kPanelWidth; ++i)
          to[i] = static_cast<float>(a * columns[0][i] + b * columns[1][i] + c * columns[2][i]);
      }
    }
  }
}

}  // namespace

void ForEachWithPlainFilters(KernelCommand& command, const Step& step,
                             const std::function<void(kernels::Kernel&, int)>& visit) {
  const auto each = [&](std::vector<kernels::Kernel>& list, size_t inputs, const auto& source_of) {
    size_t first = inputs - InputCount(list);
    for (kernels::Kernel& kernel : list) {
      if (kernel.conv() != nullptr && kernel.conv()->has_plain_filters) visit(kernel, source_of(first + kFiltersInput));
      first += kernel.InputCount();
    }
  };
  each(command.kernels, step.inputs.size(), [](size_t input) { return static_cast<int>(input); });
  for (BandedKernels& band : command.bands) {
    each(band.kernels, band.rows.operand_count, [&](size_t input) {
      const kernels::BandOperand& operand = band.rows.operands[input];
      return operand.is_rolling ? -1 : operand.source;
    });
  }
}

Bytes TransformFilters(const ConvParams& params, const uint8_t* constants) {
  Bytes transformed(ConstantBytes(params));
  auto* out = reinterpret_cast<float*>(transformed.data());
  const ConvParams stored = AsStored(params);
  const int64_t table = TableSize(params), size = int64_t{params.group_inputs} * kPanelWidth;
  const std::vector<std::array<double, 3>> transform = FilterTransform(RowGranule(params));
  std::vector<float> widened(stored.packing == kernels::Packing::kNarrowPanels ? 9 * size : 0);
  std::copy_n(constants, table * kernels::kFloatSize, transformed.begin());
  for (int64_t panel = 0; panel < TableColumns(params) / kPanelWidth; ++panel) {
    CancellationPoint();
    const uint8_t* const plain = constants + table * kernels::kFloatSize + panel * PanelBytes(stored);
    if (!widened.empty()) kernels::WidenPanel<void>(params.narrow, plain, PanelSteps(stored), widened.data());
    TransformPanel(transform, widened.empty() ? reinterpret_cast<const float*>(plain) : widened.data(), size,
                   out + table + panel * PanelSteps(params) * kPanelWidth);
  }
  return transformed;
}

FilterKey KeyOf(const ConvParams& params, int64_t address_of_constants) {
  return {address_of_constants, RowGranule(params), params.group_inputs, TableColumns(params), TableSize(params)};
}

}  // namespace kiln::cpu

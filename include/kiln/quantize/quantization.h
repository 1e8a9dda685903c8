// What the user may choose about quantisation, and what it tells them. docs/quantization.md explains both.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/base/quantization_loss.h"

namespace kiln {

/// How much of an activation's observed range is kept. kAuto tries the others and keeps what measures best.
enum class RangeMethod : uint8_t { kAuto, kMinMax, kPercentile, kKl, kMse };
inline constexpr std::string_view kRangeMethodNames[] = {"auto", "minmax", "percentile", "kl", "mse"};
constexpr std::string_view Name(RangeMethod method) { return kRangeMethodNames[static_cast<size_t>(method)]; }

struct QuantizationOptions {
  int weight_bits = 8;
  RangeMethod ranges = RangeMethod::kAuto;

  /// Cross-layer equalisation, GPTQ-style error-compensating rounding, bias correction, and per-channel encodings for
  /// the last convolutions. They are turned off only to find a fault, or to see what each is worth.
  bool equalize = true;
  bool compensate_rounding = true;
  bool correct_bias = true;
  bool output_channel_ranges = true;
  /// Held-out validation. Without it every sample sets the scales, and a poor result is neither repaired nor refused.
  bool check = true;

  /// The names of layers that stay in float.
  std::vector<std::string> float_layers;
  /// The loss that is acceptable for each output, in place of the default limits.
  std::optional<double> max_error;
};

/// The loss, and where it arises.
struct QuantizationReport : QuantizationLoss {
  struct Layer {
    std::string name, op;
    /// The signal-to-noise ratio of the layer's result, which includes the error of all layers before it.
    double snr_db = 0;
  };

  RangeMethod ranges = RangeMethod::kMinMax;
  /// In the order in which they run.
  std::vector<Layer> layers;
};

}  // namespace kiln

#include "runtime/cpu/winograd_weights.h"

#include <array>
#include <map>

#include "kernels/packing.h"
#include "kiln/base/cancellation.h"
#include "runtime/cpu/band_step.h"
#include "runtime/cpu/binding.h"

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

class WeightTransformer {
 public:
  explicit WeightTransformer(Bytes& derived) : derived_(derived), bytes_(std::ssize(derived)) {}

  void Redirect(Step& step) {
    if (step.kernel == BandStep::kKernel) return RedirectBands(step);
    const std::optional<ConvParams> params = WinogradParams(step.kernel, step.arguments);
    if (!params || step.inputs.size() <= WeightsOperand(*params)) return;
    Buffer& weights = step.inputs[WeightsOperand(*params)];
    weights = Reserve(*params, weights);
  }

  void Fill(ByteView constants) {
    derived_.resize(bytes_);
    for (const auto& [key, job] : jobs_) {
      const auto& [params, to] = job;
      const auto* plain = reinterpret_cast<const float*>(&constants[key[0]]);
      auto* out = reinterpret_cast<float*>(&derived_[to.offset]);
      const int64_t table = TableSize(params), size = int64_t{params.group_inputs} * kPanelWidth;
      const std::vector<std::array<double, 3>> transform = FilterTransform(RowGranule(params));
      std::copy_n(plain, table, out);
      for (int64_t panel = 0; panel < TableColumns(params) / kPanelWidth; ++panel) {
        CancellationPoint();
        TransformPanel(transform, plain + table + panel * 9 * size, size,
                       out + table + panel * PanelSteps(params) * kPanelWidth);
      }
    }
  }

 private:
  static size_t WeightsOperand(const ConvParams& params) { return params.first_output > 0 ? 2 : 1; }

  static std::optional<ConvParams> WinogradParams(std::string_view kernel, ByteView arguments) {
    if (kernel != "conv" || arguments.size() != sizeof(ConvParams)) return std::nullopt;
    const auto params = ByteReader(arguments).Read<ConvParams>();
    return IsWinograd(params) && IsSound(params) ? std::optional(params) : std::nullopt;
  }

  // Where the transformed weights will be. Steps that share weights, as those of an unrolled loop do, share these too.
  Buffer Reserve(const ConvParams& params, const Buffer& stored) {
    ConvParams direct = params;
    direct.method = kernels::ConvMethod::kDirect;
    if (stored.space != Buffer::kConstants || stored.bytes != ConstantBytes(direct)) return stored;
    const Buffer place{Buffer::kDerived, RoundUp(bytes_, kAlignment), ConstantBytes(params)};
    if (place.bytes > kMaxTensorBytes) return stored;
    const auto [job, is_new] = jobs_.try_emplace(
        {stored.offset, RowGranule(params), params.group_inputs, TableColumns(params), TableSize(params)}, params,
        place);
    if (is_new) bytes_ = place.offset + place.bytes;
    return job->second.second;
  }

  // Layers may share an input, so the step's inputs are listed anew.
  void RedirectBands(Step& step) {
    std::optional<BandStep> bands = BandStep::Read(step.arguments);
    if (!bands || !std::ranges::all_of(bands->layers, HasSoundRows)) return;
    std::vector<Buffer> inputs;
    for (size_t index = 0; index < bands->layers.size(); ++index) {
      const std::optional<ConvParams> params =
          WinogradParams(bands->calls[index].kernel, bands->calls[index].arguments);
      for (size_t i = 0; i < static_cast<size_t>(bands->layers[index].operand_count); ++i) {
        kernels::BandOperand& operand = bands->layers[index].operands[i];
        if (operand.is_rolling != 0) continue;
        if (operand.source < 0 || operand.source >= std::ssize(step.inputs)) return;
        Buffer input = step.inputs[operand.source];
        if (params && i == WeightsOperand(*params)) {
          input = Reserve(*params, input);
          operand.row_bytes = Narrow(input.bytes);
        }
        operand.source = Narrow(std::ranges::find(inputs, input) - inputs.begin());
        if (operand.source == std::ssize(inputs)) inputs.push_back(input);
      }
    }
    step.arguments = bands->Write();
    step.inputs = std::move(inputs);
  }

  Bytes& derived_;
  int64_t bytes_;
  // By the offset of the plain weights, and all that decides how they are read.
  std::map<std::array<int64_t, 5>, std::pair<ConvParams, Buffer>> jobs_;
};

}  // namespace

void TransformWinogradWeights(std::span<Step* const> steps, ByteView constants, Bytes& derived) {
  WeightTransformer transformer(derived);
  for (Step* step : steps) transformer.Redirect(*step);
  transformer.Fill(constants);
}

}  // namespace kiln::cpu

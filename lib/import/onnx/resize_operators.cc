// Resize and Upsample: the size of each axis, and where each of its elements lies in the source.
#include <cmath>

#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

constexpr double kMaxLength = 1 << 24;

struct AxisPlan {
  int64_t axis;
  double input;
  /// input * scale, which may have a fraction.
  double exact;
  double output;
  /// The region of interest, as fractions of the input.
  double start = 0, end = 1;
};

StatusOr<double> SourcePosition(const std::string& mode, const AxisPlan& plan, double i) {
  // Multiplying first keeps a position exact when it is whole.
  const auto unscaled = [&](double x) { return x * plan.input / plan.exact; };
  const double last = plan.input - 1;
  if (mode == "half_pixel") return unscaled(i + 0.5) - 0.5;
  if (mode == "half_pixel_symmetric") return plan.input / 2 * (1 - plan.output / plan.exact) + unscaled(i + 0.5) - 0.5;
  if (mode == "pytorch_half_pixel") return plan.output > 1 ? unscaled(i + 0.5) - 0.5 : 0;
  if (mode == "align_corners") return plan.output > 1 ? i * last / (plan.output - 1) : 0;
  if (mode == "asymmetric") return unscaled(i);
  if (mode == "tf_half_pixel_for_nn") return unscaled(i + 0.5);
  if (mode != "tf_crop_and_resize") return Invalid("coordinate_transformation_mode %s is unknown", Quoted(mode));
  if (plan.output <= 1) return (plan.start + plan.end) / 2 * last;
  return plan.start * last + i * (plan.end - plan.start) * last / (plan.output - 1);
}

StatusOr<double> Nearest(const std::string& mode, double exact) {
  // A scale such as 1/3 is itself a rounded float32, so what lies beyond that precision must not decide a tie.
  const double position = static_cast<float>(exact);
  if (mode == "round_prefer_floor") return std::ceil(position - 0.5);
  if (mode == "round_prefer_ceil") return std::floor(position + 0.5);
  if (mode == "floor") return std::floor(position);
  if (mode == "ceil") return std::ceil(position);
  return Invalid("nearest_mode %s is unknown", Quoted(mode));
}

bool IsGiven(const Value* value) { return value != nullptr && value->type().element_count() > 0; }

Status SizeByScales(std::vector<AxisPlan>& plans, const std::vector<float>& scales) {
  if (scales.size() != plans.size()) return Invalid("%d scales do not fit %d axes", scales.size(), plans.size());
  for (size_t i = 0; i < plans.size(); ++i) {
    // In float32, 86 times the scale that an exporter writes for 256 / 86 is 256.
    plans[i].output = std::floor(static_cast<float>(plans[i].input) * scales[i]);
    plans[i].exact = plans[i].input * scales[i];
  }
  return OkStatus();
}

Status SizeBySizes(std::vector<AxisPlan>& plans, const Ints& sizes, const std::string& policy) {
  if (sizes.size() != plans.size()) return Invalid("%d sizes do not fit %d axes", sizes.size(), plans.size());
  std::vector<double> scales;
  for (size_t i = 0; i < plans.size(); ++i) {
    plans[i].exact = plans[i].output = static_cast<double>(sizes[i]);
    scales.push_back(plans[i].output / plans[i].input);
  }
  if (policy == "stretch" || plans.empty()) return OkStatus();
  if (policy != "not_larger" && policy != "not_smaller")
    return Invalid("keep_aspect_ratio_policy %s is unknown", Quoted(policy));
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (AxisPlan& plan : plans) {
    plan.exact = plan.input * scale;
    plan.output = std::floor(plan.exact + 0.5);
  }
  return OkStatus();
}

StatusOr<std::vector<AxisPlan>> PlanAxes(OnnxNode& node, ModelBuilder& builder, const Value* input, bool crops) {
  std::vector<AxisPlan> plans;
  for (const int64_t given : node.List("axes", Sequence(0, input->type().rank()))) {
    KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(given, input->type().rank()));
    if (std::ranges::count(plans, axis, &AxisPlan::axis) > 0) return Invalid("an axis is listed twice");
    plans.push_back({axis, static_cast<double>(input->shape()[axis])});
  }
  const std::string policy = node.String("keep_aspect_ratio_policy", "stretch");
  if (node.opset() < 9) {
    KILN_RETURN_IF_ERROR(SizeByScales(plans, node.Take<std::vector<float>>("scales").value_or(std::vector<float>())));
  } else if (IsGiven(node.optional_input(3))) {
    KILN_ASSIGN_OR_RETURN(const Ints sizes, builder.KnownInts(node.input(3), "sizes"));
    KILN_RETURN_IF_ERROR(SizeBySizes(plans, sizes, policy));
  } else {
    KILN_ASSIGN_OR_RETURN(const Tensor scales, builder.Known(node.input(node.opset() < 11 ? 1 : 2), "scales"));
    KILN_RETURN_IF_ERROR(SizeByScales(plans, RealValues(scales)));
  }
  if (!crops || !IsGiven(node.optional_input(1))) return plans;

  const Tensor* region = node.optional_input(1)->constant();
  if (region == nullptr) return Unsupported("the region of interest must be a constant");
  const std::vector<float> ends = RealValues(*region);
  if (ends.size() != 2 * plans.size()) return Invalid("the region of interest does not fit %d axes", plans.size());
  for (size_t i = 0; i < plans.size(); ++i) {
    plans[i].start = ends[i];
    plans[i].end = ends[plans.size() + i];
  }
  return plans;
}

StatusOr<ResizeAxis::Filter> ReadFilter(OnnxNode& node) {
  const std::string mode = node.String("mode", "nearest");
  if (mode == "nearest") return ResizeAxis::Filter::kNearest;
  if (mode == "linear" || mode == "bilinear") return ResizeAxis::Filter::kLinear;
  if (mode == "cubic") return ResizeAxis::Filter::kCubic;
  return Invalid("mode %s is unknown", Quoted(mode));
}

Built ResizeOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* value, node.input());
  KILN_ASSIGN_OR_RETURN(const ResizeAxis::Filter filter, ReadFilter(node));
  const bool early = node.opset() < 11;  // These had no choice of modes.
  const std::string mode = node.String("coordinate_transformation_mode", early ? "asymmetric" : "half_pixel");
  const std::string rounding = node.String("nearest_mode", early ? "floor" : "round_prefer_floor");
  const bool crops = mode == "tf_crop_and_resize", antialias = node.Flag("antialias");
  const float outside = node.Float("extrapolation_value", 0);
  const ResizeAxis common{.filter = filter,
                          .cubic_a = node.Float("cubic_coeff_a", -0.75F),
                          .exclude_outside = node.Flag("exclude_outside")};
  KILN_ASSIGN_OR_RETURN(const std::vector<AxisPlan> plans, PlanAxes(node, builder, value, crops));

  Ints resized;
  for (const AxisPlan& plan : plans) {
    if (!(plan.output >= 1 && plan.output <= kMaxLength && plan.input >= 1)) {
      return Invalid("axis %d cannot be resized from %g to %g elements", plan.axis, plan.input, plan.output);
    }
    if (plan.exact == plan.input && plan.start == 0 && plan.end == 1) continue;
    // The specification, PyTorch and ONNX Runtime put the far corner at the last element. ONNX's own examples for the
    // earlier opsets, whose scales are an input, put it at the fractional length.
    const bool has_constant_scales = node.optional_input(2) == nullptr || node.optional_input(2)->constant() != nullptr;
    if (mode == "align_corners" && node.opset() < 18 && !has_constant_scales && plan.output > 1 &&
        plan.exact - plan.output > 1e-6 * plan.exact) {
      return Unsupported(
          "a scale makes axis %d %g long, and runtimes disagree on what align_corners then means; make the scales "
          "constants, or export with opset 18 or later",
          plan.axis, plan.exact);
    }
    ResizeAxis resize = common;
    resize.axis = plan.axis;
    if (antialias && filter != ResizeAxis::Filter::kNearest) resize.stretch = std::max(plan.input / plan.exact, 1.0);
    std::vector<uint8_t> within;
    for (int64_t i = 0; i < static_cast<int64_t>(plan.output); ++i) {
      KILN_ASSIGN_OR_RETURN(double position, SourcePosition(mode, plan, static_cast<double>(i)));
      within.push_back(!crops || (position >= 0 && position <= plan.input - 1) ? 1 : 0);
      if (filter == ResizeAxis::Filter::kNearest) {
        KILN_ASSIGN_OR_RETURN(position, Nearest(early && plan.exact < plan.input ? "ceil" : rounding, position));
      }
      resize.positions.push_back(position);
    }
    resized.push_back(plan.axis);
    KILN_ASSIGN_OR_RETURN(value, Resize(builder, value, resize));
    if (std::ranges::count(within, 0) == 0) continue;
    const Built mask = builder.Constant(
        CastTo(Tensor::Of(AlongAxis(value->type().rank(), plan.axis, std::ssize(within)), within), DType::kBool));
    const Built fill = builder.Cast(builder.Scalar(outside), RealType(value));
    KILN_ASSIGN_OR_RETURN(value, builder.Broadcasting(Select{}, {mask, value, fill}));
  }
  // The two axes that change are the height and the width.
  std::ranges::sort(resized);
  if (resized == Ints{1, 2}) return builder.AsMap(value, Layout::kNhwc);
  return resized == Ints{2, 3} ? builder.AsMap(value, Layout::kNchw) : value;
}

}  // namespace

OperatorTable ResizeOperators() {
  return {
      {"Resize", ResizeOperator,
       "Integers only in nearest mode. The region of interest is a constant. Before opset 18, align_corners needs "
       "constant scales or a whole scaled length."},
      {"Upsample", ResizeOperator, "Integers only in nearest mode."},
  };
}

}  // namespace kiln::onnx_import

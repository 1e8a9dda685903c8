// A float convolution or matrix product whose weights are not constants, and so are packed at run time.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/definitions/conv.h"

namespace kiln::kernels {

struct UnpackedConv {
  static constexpr const char* kName = "unpacked_conv";
  ConvParams conv;
  /// Weight (output, input, tap) lies at the sum of its indices times these.
  int32_t output_stride, input_stride, tap_stride;
  /// For a batched product: the convolution runs `repeats` times, and its operands advance by these steps.
  int32_t repeats, input_step, weights_step;
  bool has_bias;
  KILN_FIELDS(conv, output_stride, input_stride, tap_stride, repeats, input_step, weights_step, has_bias)

  template <class List>
  void Operands(List& list) const {
    const double taps = 1.0 * conv.window.y.size * conv.window.x.size;
    const double last_weight = (repeats - 1.0) * weights_step + (conv.output_channels - 1.0) * output_stride +
                               (conv.group_inputs - 1.0) * input_stride + (taps - 1) * tap_stride;
    list.Input("input", kFloatSize,
               (repeats - 1.0) * input_step + conv.input.Extent(conv.window, 1.0 * conv.groups * conv.group_inputs));
    list.Table("weights", kFloatSize, last_weight + 1);
    has_bias ? list.Table("bias", kFloatSize, conv.output_channels) : list.Absent("bias");
    list.Output("output", kFloatSize, repeats, conv.window.OutputPixels(), conv.output_channels);
    list.Scratch(ConstantBytes(conv));
  }
  bool IsSound() const {
    return IsSoundConv(conv) && conv.epilogue.residual_channels == 0 && conv.input.first == 0 &&
           conv.output_channels == int64_t{conv.groups} * conv.group_outputs && repeats >= 1 &&
           AtLeast(0, output_stride, input_stride, tap_stride, input_step, weights_step);
  }
  Region Share(Part part) const {
    return {part.Of(int64_t{repeats} * conv.window.batch * conv.window.y.output), {0, conv.group_outputs}};
  }
  double Cycles() const { return CyclesOf(conv) * repeats; }

  /// Each thread packs for itself the weights that its rows need.
  template <class V>
  void Run(const float* input, const float* weights, const float* bias, float* output, float* packed,
           Region region) const {
    const int height = conv.window.y.output;
    const float* in_scratch = nullptr;
    ForEachImage(region.rows, height, [&](ptrdiff_t image, Interval rows) {
      const ptrdiff_t repeat = image / conv.window.batch;
      if (const float* needed = weights + repeat * weights_step; needed != in_scratch) {
        PackRow(conv, bias, packed);
        PackPanels(conv, needed, output_stride, input_stride, tap_stride, packed + TableSize(conv));
        in_scratch = needed;
      }
      ConvolveFloats<V>(conv,
                        {input + repeat * input_step + image % conv.window.batch * conv.input.image, packed, nullptr,
                         output + (image * height + rows.begin) * conv.window.x.output * conv.output_channels, nullptr},
                        {rows, region.channels});
    });
  }
};

}  // namespace kiln::kernels

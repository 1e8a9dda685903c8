// Stockham's mixed-radix FFT, which needs no reordering pass. Any length works, and a prime factor p costs p products
// for each value. A real row of even length is transformed as a complex one of half that.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/definition.h"

namespace kiln::kernels {

struct Complex {
  float re, im;

  Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  Complex TimesMinusI() const { return {im, -re}; }
};

struct Fft {
  static constexpr const char* kName = "fft";
  int32_t rows, length, bins;
  bool is_complex;
  KILN_FIELDS(rows, length, bins, is_complex)

  /// The roots are exp(-2 pi i k / length), for each k below the length.
  template <class List>
  void Operands(List& list) const {
    list.Input("input", kFloatSize, rows, length, is_complex ? 2 : 1);
    list.Table("roots", kFloatSize, length, 2);
    list.Output("output", kFloatSize, rows, bins, 2);
    list.Scratch(2 * Points() * int64_t{sizeof(Complex)});
  }
  bool IsSound() const { return rows >= 1 && Within(1, 1 << 20, length) && Within(1, length, bins); }
  int32_t& Rows() { return rows; }
  double Cycles() const { return 10.0 * rows * Points(); }

  void Run(const float* input, const Complex* roots, Complex* output, Complex* scratch) const {
    const ptrdiff_t points = Points(), floats = is_complex ? 2 * length : length;
    for (int row = 0; row < rows; ++row, input += floats, output += bins) {
      const bool has_pairs = floats == 2 * points;
      for (ptrdiff_t i = 0; i < points; ++i)
        scratch[i] = has_pairs ? Complex{input[2 * i], input[2 * i + 1]} : Complex{input[i], 0};
      const Complex* const z = Transform(roots, scratch, scratch + points);
      if (points == length) {
        memcpy(output, z, bins * sizeof(Complex));
        continue;
      }
      // The transforms of the even and of the odd samples are the conjugate-symmetric part of z and the rest.
      for (ptrdiff_t k = 0; k < bins; ++k) {
        const ptrdiff_t at = k < points ? k : k - points, opposite = at == 0 ? 0 : points - at;
        const Complex mirrored = {z[opposite].re, -z[opposite].im};
        const Complex twice = z[at] + mirrored + roots[k] * (z[at] - mirrored).TimesMinusI();
        output[k] = {twice.re / 2, twice.im / 2};
      }
    }
  }

  ptrdiff_t Points() const { return !is_complex && length % 2 == 0 ? length / 2 : length; }

  /// The passes alternate between the two buffers. Returns the one that holds the result.
  const Complex* Transform(const Complex* roots, Complex* from, Complex* to) const {
    for (ptrdiff_t rest = Points(), stride = 1; rest > 1;) {
      // With the odd factors first, the bins at each quarter of the length come from additions alone.
      ptrdiff_t radix = (rest & (rest - 1)) != 0 ? 3 : rest == 2 ? 2 : 4;
      while (rest % radix != 0) radix += 2;
      const ptrdiff_t root_step = length / rest;
      rest /= radix;
      for (ptrdiff_t j = 0; j < rest; ++j) {
        const Butterflies group = {from + stride * j, to + stride * radix * j, stride, stride * rest, roots,
                                   root_step * j};
        radix == 4 ? group.OfFour() : group.OfAny(radix, length / radix);
      }
      stride *= radix;
      Complex* const done = to;
      to = from;
      from = done;
    }
    return from;
  }

  /// `count` butterflies side by side. Their inputs lie `distance` apart, and output k is multiplied by the twiddle
  /// factor roots[k * twiddle].
  struct Butterflies {
    const Complex* in;
    Complex* out;
    ptrdiff_t count, distance;
    const Complex* roots;
    ptrdiff_t twiddle;

    void OfFour() const {
      const Complex w1 = roots[twiddle], w2 = roots[2 * twiddle], w3 = roots[3 * twiddle];
      for (ptrdiff_t q = 0; q < count; ++q) {
        const Complex a = in[q], b = in[q + distance], c = in[q + 2 * distance], d = in[q + 3 * distance];
        const Complex turned = (b - d).TimesMinusI();
        out[q] = a + c + (b + d);
        out[q + count] = (a - c + turned) * w1;
        out[q + 2 * count] = (a + c - (b + d)) * w2;
        out[q + 3 * count] = (a - c - turned) * w3;
      }
    }

    void OfAny(ptrdiff_t radix, ptrdiff_t root_step) const {
      for (ptrdiff_t k = 0; k < radix; ++k) {
        for (ptrdiff_t q = 0; q < count; ++q) {
          Complex sum = in[q];
          for (ptrdiff_t r = 1, power = k; r < radix; ++r, power += power + k < radix ? k : k - radix)
            sum = sum + in[q + r * distance] * roots[power * root_step];
          out[q + k * count] = sum * roots[k * twiddle];
        }
      }
    }
  };
};

}  // namespace kiln::kernels

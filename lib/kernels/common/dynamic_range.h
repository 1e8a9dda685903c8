// Dynamic quantisation: an encoding chosen at run time from the values' range, as in ONNX's DynamicQuantizeLinear.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/codes.h"
#include "kernels/common/vector.h"

namespace kiln::kernels {

/// Its 256 levels span the values and zero. NaN is ignored.
template <class V>
[[gnu::noinline]] ByteEncoding EncodingOf(const float* values, ptrdiff_t count) {
  V lows[2] = {V::Splat(0), V::Splat(0)}, highs[2] = {V::Splat(0), V::Splat(0)};
  const auto widen = [&](int i, V x) { lows[i] = V::Min(x, lows[i]), highs[i] = V::Max(x, highs[i]); };
  for (; count >= 2 * V::kLanes; count -= 2 * V::kLanes, values += 2 * V::kLanes)
    widen(0, V::Load(values)), widen(1, V::Load(values + V::kLanes));
  ForEachVector<V>(count, [&](ptrdiff_t i, auto lanes) { widen(0, lanes.Load(values + i)); });

  float parts[2 * V::kLanes];
  V::Min(lows[0], lows[1]).Store(parts);
  V::Max(highs[0], highs[1]).Store(parts + V::kLanes);
  float low = 0, high = 0;
  for (const float part : parts) low = Least(low, part), high = Most(high, part);
  const float step = (high - low) / UINT8_MAX;
  const float scale = step > 0 ? step : 1;
  uint8_t zero = 0;
  V::Round(V::Min(V::Splat(-low / scale), V::Splat(UINT8_MAX))).StoreFirstBytes(&zero, 1);
  return {scale, zero};
}

}  // namespace kiln::kernels

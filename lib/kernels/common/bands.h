// Depth-first (fused-layer) execution: a chain of layers runs a band of rows at a time, so that the feature maps
// between them never exist whole. Each of those maps has a rolling line buffer: rows are added at its end, and when it
// is full the ones that are still needed move to its start. No row is computed twice, and each has the value that it
// would have layer by layer.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/window_params.h"

namespace kiln::kernels {

inline constexpr int kMaxBandLayers = 32;
inline constexpr int kMaxBandOperands = 4;

struct BandOperand {
  bool is_rolling;
  int32_t source;  // If it is rolling, the index of the layer that produces it. Otherwise, of the step's input.
  /// The distance between rows, which is 0 for an operand that every row reads, and the bytes that one row touches.
  int32_t row_step, row_bytes;
  KILN_FIELDS(is_rolling, source, row_step, row_bytes)
};

struct BandLayer {
  /// The index of the operand that is read through the window `y`. Every other operand is read at the result's own row.
  /// It is -1 for a kernel with no window, which is called once for each row.
  int32_t windowed;
  WindowAxis y;
  /// The rows of a band, and the rows that the kernel computes together. The first is a multiple of the second.
  int32_t band_rows, granule;
  int32_t row_bytes;
  /// The layer whose buffer it writes: itself, or the last part of its concat. The last layer's is the step's output.
  int32_t home;
  /// Its own line buffer: the offset in scratch memory, and the capacity in rows.
  int32_t offset, capacity;
  int32_t operand_count;
  BandOperand operands[kMaxBandOperands];
  KILN_FIELDS(windowed, y, band_rows, granule, row_bytes, home, offset, capacity, operand_count, operands)
};

/// The receptive field of `rows` of the result, in rows of an operand.
inline Interval RowsNeeded(const BandLayer& layer, int operand, Interval rows) {
  if (operand != layer.windowed) return rows;
  const WindowAxis& y = layer.y;
  const int last = static_cast<int>(PadTo(rows.end, layer.granule)) - 1;
  return {Most<int>(rows.begin * y.stride - y.pad_before, 0),
          Least<int>(last * y.stride - y.pad_before + (y.size - 1) * y.dilation + 1, y.input)};
}

/// The schedule of bands, which the compiler also replays to size the line buffers. It is demand-driven: a layer runs
/// only when a later one needs its rows, so as few rows as possible are buffered.
class BandOrder {
 public:
  /// `rows` are those of the last layer. They start at a multiple of every layer's granule.
  BandOrder(const BandLayer* layers, int count, Interval rows) : layers_(layers), count_(count) {
    left_[count - 1] = rows;
    for (int index = count - 1; index >= 0; --index) {
      const BandLayer& layer = layers[index];
      Interval& left = left_[index];
      if (left.size() <= 0) continue;
      left = {left.begin - left.begin % layer.granule,
              Least<int>(static_cast<int>(PadTo(left.end, layer.granule)), layer.y.output)};
      for (int i = 0; i < layer.operand_count; ++i) {
        if (!layer.operands[i].is_rolling) continue;
        const Interval needed = RowsNeeded(layer, i, left);
        Interval& source = left_[layer.operands[i].source];
        source = source.size() > 0 ? Interval{Least(source.begin, needed.begin), Most(source.end, needed.end)} : needed;
      }
    }
  }

  /// The layer to run next, or -1 at the end.
  int Next() const {
    int index = count_ - 1;
    if (left_[index].size() <= 0) return -1;
    for (int i = 0; i < layers_[index].operand_count; ++i) {
      const BandOperand& operand = layers_[index].operands[i];
      if (!operand.is_rolling) continue;
      if (left_[operand.source].begin >= RowsNeeded(layers_[index], i, NextRows(index)).end) continue;
      index = operand.source;
      i = -1;
    }
    return index;
  }

  Interval NextRows(int index) const {
    const int begin = left_[index].begin, band_rows = layers_[index].band_rows;
    return {begin, Least(begin - begin % band_rows + band_rows, left_[index].end)};
  }

  void Finish(int index) { left_[index].begin = NextRows(index).end; }

  /// The first row that the buffer of a layer which is about to run must keep.
  int OldestRow(int index) const {
    const int home = layers_[index].home;
    int oldest = left_[index].begin;
    for (int reader = 0; reader < count_; ++reader) {
      const BandLayer& layer = layers_[reader];
      for (int i = 0; i < layer.operand_count && left_[reader].size() > 0; ++i) {
        if (!layer.operands[i].is_rolling || layers_[layer.operands[i].source].home != home) continue;
        oldest = Least(oldest, RowsNeeded(layer, i, left_[reader]).begin);
      }
    }
    return oldest;
  }

 private:
  const BandLayer* layers_;
  int count_;
  Interval left_[kMaxBandLayers] = {};
};

/// One band of one layer, described as if it were a whole image.
struct Band {
  WindowAxis y;
  const uint8_t* inputs[kMaxBandOperands];
  uint8_t* output;
};

template <class WindowKernel>
WindowKernel InBand(WindowKernel kernel, const Band& band) {
  kernel.Rows().y = band.y;
  return kernel;
}

/// Calls run(layer, band) for each band. Returns false if a call does, or if a line buffer is too small.
template <class Run>
bool RunInBands(const BandLayer* layers, int count, const uint8_t* const* inputs, uint8_t* output, uint8_t* scratch,
                Interval all_rows, const Run& run) {
  BandOrder order(layers, count, all_rows);
  Interval held[kMaxBandLayers] = {};
  const auto address = [&](int index, ptrdiff_t row) {
    const int home = layers[index].home;
    return (home == count - 1 ? output : scratch + layers[home].offset) +
           (row - held[home].begin) * layers[home].row_bytes;
  };
  for (int index = order.Next(); index >= 0; order.Finish(index), index = order.Next()) {
    const BandLayer& layer = layers[index];
    const Interval rows = order.NextRows(index);
    if (Interval& kept = held[layer.home]; layer.home != count - 1) {
      const int capacity = layers[layer.home].capacity;
      if (rows.end - kept.begin > capacity) {
        const int oldest = order.OldestRow(index);
        if (rows.end - oldest > capacity) return false;
        if (oldest < kept.end) {
          memmove(address(index, kept.begin), address(index, oldest),
                  static_cast<size_t>(kept.end - oldest) * layer.row_bytes);
        }
        kept.begin = oldest;
      }
      kept.end = Most(kept.end, rows.end);
    }
    const int step = layer.windowed < 0 ? 1 : rows.size();
    for (int row = rows.begin; row < rows.end; row += step) {
      Band band = {layer.y, {}, address(index, row)};
      band.y.output = step;
      for (int i = 0; i < layer.operand_count; ++i) {
        const BandOperand& operand = layer.operands[i];
        const Interval needed = RowsNeeded(layer, i, {row, row + step});
        band.inputs[i] = operand.is_rolling ? address(operand.source, needed.begin)
                                            : inputs[operand.source] + ptrdiff_t{needed.begin} * operand.row_step;
        if (i != layer.windowed) continue;
        band.y.input = (operand.is_rolling ? needed.end : static_cast<int>(layer.y.input)) - needed.begin;
        band.y.pad_before += needed.begin - row * layer.y.stride;
      }
      if (!run(index, band)) return false;
    }
  }
  return true;
}

}  // namespace kiln::kernels

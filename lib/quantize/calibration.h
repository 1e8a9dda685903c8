// Running graphs on samples. The driver supplies both, so this layer needs neither files nor a target.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "kiln/ir/graph.h"

namespace kiln {

/// Runs one graph, from a tensor for each input to a tensor for each output. Several threads call it at once, unless
/// the graph has state. Then a run that `continues` starts from what the one before left, and any other starts afresh.
using GraphRunner = std::function<StatusOr<std::vector<Tensor>>(Tensors inputs, bool continues)>;

struct SampleSource {
  size_t count = 0;
  /// One tensor for each input of the source model.
  std::function<StatusOr<std::vector<Tensor>>(size_t index)> read;
  /// If not, `read` is called only on the compiling thread.
  bool concurrent = false;
  /// Whether the samples are calls in a row, for a network with state.
  bool is_sequence = false;
};

/// Samples in an order that follows from their contents alone, so that no result depends on how files are named. That
/// also shuffles them, so the first few stand for all. Copies count once. A bounded number is kept in memory.
///
/// A sequence is always run whole and in its own order. Its calls are shuffled only as to which of them are looked at.
class Samples {
 public:
  static StatusOr<Samples> Load(SampleSource source, size_t threads);

  size_t size() const { return order_.size(); }
  /// With the copies.
  size_t given() const { return source_.count; }
  bool is_sequence() const { return source_.is_sequence; }
  /// Puts a variation of the first sample before it.
  void Prepend(std::vector<Tensor> variation);
  /// Where the source has the sample at `position`, counting from 1.
  size_t number(size_t position) const { return order_[position] + 1; }
  StatusOr<std::vector<std::vector<Tensor>>> Read(size_t first, size_t count, size_t threads) const;
  /// By its place in the source.
  StatusOr<std::vector<Tensor>> ReadCall(size_t index) const { return source_.read(index); }

 private:
  SampleSource source_;
  std::vector<size_t> order_;
  std::vector<std::vector<Tensor>> kept_;  // The first ones.
};

struct Calibration {
  /// Null for a model that is already quantised and comes without samples.
  const Samples* samples = nullptr;
  /// Optional. Brings a sample to the graph's inputs, which a target may have changed.
  std::function<StatusOr<std::vector<Tensor>>(std::vector<Tensor>)> adapt;
  std::function<StatusOr<GraphRunner>(Graph)> make_runner;
  size_t threads = 1;
  /// Optional. Called with the share of the work that is done, up to 1.
  std::function<void(double done)> on_progress;

  /// So many of the first samples set no scale, and serve to judge the result.
  size_t held_out = 0;
  /// Of the others, no more than these are used, and no more than these judge the result if none is held out.
  size_t most_used = SIZE_MAX, most_judged = SIZE_MAX;
  /// Whether the network detected nothing in them, so that real inputs will take its values further.
  bool lacks_objects = false;

  /// The same, for a step that makes up the progress from `begin` to `end`.
  Calibration Step(double begin, double end) const;
  /// The same with every sample in use, the held-out ones first.
  Calibration WithHeldOut() const;
  size_t sample_count() const { return samples != nullptr ? std::min(samples->size() - held_out, most_used) : 0; }
};

/// For a graph whose nodes have devices.
StatusOr<GraphRunner> RunnerOf(const Graph& graph, const Calibration& calibration);

/// A runner that gives the real numbers of `values`, in place of the graph's outputs.
StatusOr<GraphRunner> Probe(const Graph& graph, std::span<const Value* const> values, const Calibration& calibration);

/// Runs the first `count` samples that are not held out, and calls visit(task, position, results) for each sample and
/// each task below `tasks`. Tasks run side by side, but each sees the samples in a fixed order, so its sums do not
/// depend on the number of threads.
Status Stream(const Calibration& calibration, size_t count, const GraphRunner& run, size_t tasks,
              const std::function<Status(size_t task, size_t position, Tensors results)>& visit);

}  // namespace kiln

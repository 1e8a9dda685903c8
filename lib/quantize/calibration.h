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
  /// Whether `read` is thread-safe. If not, it is called only on the compiling thread.
  bool concurrent = false;
  /// Whether the samples are calls in a row, for a network with state.
  bool is_sequence = false;
};

/// The calibration set, sorted by a hash of each sample's contents, so that no result depends on how files are named.
/// That also shuffles it, so any prefix is a random subset. Duplicates count once. A bounded number is cached in
/// memory.
///
/// A sequence always runs from its start and in its own order. There the shuffle only chooses which calls are observed.
class Samples {
 public:
  static StatusOr<Samples> Load(SampleSource source, size_t threads);

  size_t size() const { return order_.size(); }
  /// The count with duplicates.
  size_t given() const { return source_.count; }
  bool is_sequence() const { return source_.is_sequence; }
  /// Inserts an augmented copy of the first sample, such as its mirror image, at the front.
  void Prepend(std::vector<Tensor> variation);
  /// Where the source has the sample at `position`, counting from 1.
  size_t number(size_t position) const { return order_[position] + 1; }
  StatusOr<std::vector<std::vector<Tensor>>> Read(size_t first, size_t count, size_t threads) const;
  /// One call of a sequence, by its index in the source.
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

  /// Held-out validation: this many of the first samples set no scale, and serve to judge the result.
  size_t held_out = 0;
  /// Caps on the samples that set the scales, and on those that judge the result.
  size_t most_used = SIZE_MAX, most_judged = SIZE_MAX;
  /// Whether the network detected nothing in the samples, so that real inputs will drive its activations beyond their
  /// calibrated ranges.
  bool lacks_objects = false;

  /// The same, for a step that makes up the progress from `begin` to `end`.
  Calibration Step(double begin, double end) const;
  /// The same with every sample in use, the held-out ones first.
  Calibration WithHeldOut() const;
  size_t sample_count() const { return samples != nullptr ? std::min(samples->size() - held_out, most_used) : 0; }
};

/// Compiles a copy of the graph for the default target, whatever devices its nodes have.
StatusOr<GraphRunner> RunnerOf(const Graph& graph, const Calibration& calibration);

/// A runner that gives `values` as floats, in place of the graph's outputs.
StatusOr<GraphRunner> Probe(const Graph& graph, std::span<const Value* const> values, const Calibration& calibration);

/// Runs the first `count` samples that are not held out, and calls visit(task, position, results) for each sample and
/// each task below `tasks`. Tasks run side by side, but each sees the samples in a fixed order, so its sums do not
/// depend on the number of threads.
Status Stream(const Calibration& calibration, size_t count, const GraphRunner& run, size_t tasks,
              const std::function<Status(size_t task, size_t position, Tensors results)>& visit);

}  // namespace kiln

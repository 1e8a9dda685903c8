#include "pipeline/heads.h"

#include <algorithm>
#include <set>

#include "kiln/base/text.h"

namespace kiln::pipeline {
namespace {

struct Grid {
  int64_t width, height, stride;
  std::vector<AnchorSize> anchors;

  int64_t cells() const { return width * height; }
  int64_t anchor_count() const { return std::ssize(anchors); }
};

int64_t Candidates(std::span<const Grid> grids) {
  int64_t total = 0;
  for (const Grid& grid : grids) total += grid.cells() * grid.anchor_count();
  return total;
}

// The number of values in the runs, and whether that is only a minimum, because the number of classes was left open.
std::pair<int64_t, bool> Width(std::span<const Run> runs, const Settings& settings) {
  int64_t values = 0;
  bool is_open = false;
  for (const Run& run : runs) {
    is_open |= run.values == 0;
    values += run.values > 0 ? run.values : 1 + settings.post.first_class();
  }
  return {values, is_open};
}

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Whether `shape` is `axes` with some neighbours merged.
bool Merges(const Shape& axes, const Shape& shape) {
  const Shape boundaries = Strides(axes);
  return std::ranges::all_of(Strides(WithoutOnes(shape)),
                             [&](int64_t stride) { return std::ranges::count(boundaries, stride) > 0; });
}

// How a tensor orders its candidates and their values.
struct Order {
  enum Kind : uint8_t {
    kRows,     // [candidate, value]
    kColumns,  // [value, candidate]
    kPlanes,   // [anchor, value, cell], as a convolution gives them.
  } kind;
  bool anchors_outermost;
};

std::optional<Order> OrderOf(const TensorInfo& tensor, std::span<const Grid> grids, int64_t values, bool asked) {
  const Shape& shape = tensor.type.shape;
  if (grids.size() > 1) {
    if (Merges({Candidates(grids), values}, shape)) return Order{Order::kRows, asked};
    return Merges({values, Candidates(grids)}, shape) ? std::optional(Order{Order::kColumns, asked}) : std::nullopt;
  }
  const Grid& grid = grids[0];
  const int64_t anchors = grid.anchor_count();
  // A flat list also passes Merges, so a planar tensor must have an axis that steps by one whole grid.
  const bool is_planar = Merges({anchors, values, grid.height, grid.width}, shape) &&
                         (std::ranges::count(Strides(shape), grid.cells()) > 0 || grid.cells() == 1);
  if (is_planar && tensor.layout == Layout::kNchw) return Order{Order::kPlanes, true};
  for (const Order::Kind kind : {Order::kRows, Order::kColumns}) {
    for (const bool outermost : {asked, !asked}) {
      Shape axes = outermost ? Shape{anchors, grid.height, grid.width} : Shape{grid.height, grid.width, anchors};
      axes.insert(kind == Order::kRows ? axes.end() : axes.begin(), values);
      if (Merges(axes, shape)) return Order{kind, outermost};
    }
    if (is_planar) return Order{Order::kPlanes, true};
  }
  return std::nullopt;
}

// One attempt to assign the outputs to the grids.
class Matcher {
 public:
  Matcher(const Settings& settings, std::span<const Grid> grids, std::span<const TensorInfo> outputs)
      : settings_(settings), outputs_(outputs), heads_{settings.post} {
    heads_.post.sizes.resize(DetPost::kParts);
    for (const Grid& grid : grids) {
      for (const AnchorSize anchor : grid.anchors) {
        heads_.post.cells.push_back(grid.cells());
        for (const int64_t size : {grid.width, grid.height, grid.stride})
          heads_.geometry.push_back(static_cast<float>(size));
        heads_.geometry.insert(heads_.geometry.end(), {anchor.width, anchor.height});
      }
    }
    for (size_t head = 0; head < heads_.post.cells.size(); ++head) {
      for (uint8_t part = 0; part < DetPost::kParts; ++part)
        heads_.post.set_view(head, static_cast<DetPost::Part>(part), {DetPost::kFirstTensor, 0, 0, 0});
    }
  }

  // Assigns to each tensor that the settings list the first unused output whose shape fits these grids.
  bool Match(std::span<const Grid> grids) {
    for (const std::vector<Run>& runs : settings_.tensors) {
      size_t output = 0;
      while (output < outputs_.size() && !Take(output, grids, runs)) ++output;
      if (output == outputs_.size()) return false;
    }
    for (const Grid& grid : grids) next_head_ += grid.anchors.size();
    return true;
  }

  const Heads& heads() const { return heads_; }

 private:
  bool Take(size_t output, std::span<const Grid> grids, std::vector<Run> runs) {
    const TensorInfo& tensor = outputs_[output];
    const int64_t candidates = Candidates(grids);
    const int64_t values = tensor.type.element_count() / candidates;
    const auto [least, is_open] = Width(runs, settings_);
    if (tensor.kept || std::ranges::count(heads_.outputs, output) > 0) return false;
    if (values * candidates != tensor.type.element_count() || values < least || (values > least && !is_open))
      return false;
    for (Run& run : runs) {
      if (run.values > 0) continue;
      run.values = values - least + 1 + settings_.post.first_class();
      if (const int64_t before = heads_.post.sizes[run.part]; before > 0 && before != run.values) return false;
    }
    const std::optional<Order> order = OrderOf(tensor, grids, values, settings_.anchors_outermost);
    if (!order) return false;
    SetViews(grids, runs, *order, values);
    heads_.outputs.push_back(output);
    return true;
  }

  void SetViews(std::span<const Grid> grids, std::span<const Run> runs, Order order, int64_t values) {
    const int64_t step = order.kind == Order::kRows ? values : 1;  // From one candidate to the next.
    size_t head = next_head_;
    int64_t before = 0;
    for (const Grid& grid : grids) {
      for (int64_t anchor = 0; anchor < grid.anchor_count(); ++anchor, ++head) {
        DetPost::View view{static_cast<int64_t>(DetPost::kFirstTensor + heads_.outputs.size()),
                           (before + (order.anchors_outermost ? anchor * grid.cells() : anchor)) * step,
                           order.anchors_outermost ? step : grid.anchor_count() * step,
                           order.kind == Order::kRows ? 1 : Candidates(grids)};
        if (order.kind == Order::kPlanes) view = {view.operand, anchor * values * grid.cells(), 1, grid.cells()};
        for (const Run& run : runs) {
          if (run.part != DetPost::kParts) {
            heads_.post.set_view(head, run.part, view);
            heads_.post.sizes[run.part] = run.values;
          }
          view.first = view.At(0, run.values);
        }
      }
      before += grid.cells() * grid.anchor_count();
    }
  }

  const Settings& settings_;
  std::span<const TensorInfo> outputs_;
  Heads heads_;
  size_t next_head_ = 0;
};

// With no grids, the number of candidates is one of the outputs' dimensions: the largest that serves.
std::vector<std::vector<Grid>> GridsToTry(const Settings& settings, Extent input, std::span<const TensorInfo> outputs) {
  std::vector<std::vector<Grid>> choices;
  if (settings.strides.empty()) {
    std::set<int64_t, std::greater<>> sizes = {1};
    for (const TensorInfo& output : outputs) {
      if (const Shape shape = WithoutOnes(output.type.shape); shape.size() <= 2)
        sizes.insert(shape.begin(), shape.end());
    }
    sizes.erase(0);
    for (const int64_t size : sizes) choices.push_back({{size, 1, 1, {{}}}});
    return choices;
  }
  std::vector<Grid>& grids = choices.emplace_back();
  for (const int64_t stride : settings.strides)
    grids.push_back(
        {CeilDiv(input.width, stride), CeilDiv(input.height, stride), stride, settings.anchors[grids.size()]});
  return choices;
}

Status Mismatch(const Settings& settings, std::span<const Grid> grids, std::span<const TensorInfo> outputs) {
  std::vector<std::string> widths, sizes, shapes;
  for (const std::vector<Run>& runs : settings.tensors) {
    const auto [least, is_open] = Width(runs, settings);
    widths.push_back(Formatted("%d%s", least, is_open ? " or more" : ""));
  }
  for (const Grid& grid : grids) sizes.push_back(Formatted("%dx%dx%d", grid.width, grid.height, grid.anchors.size()));
  for (const TensorInfo& output : outputs)
    shapes.push_back(Formatted("%s as %s", Quoted(output.name), ToString(output.type.shape)));
  return Invalid(
      "--detect asks for %s values in each of %s, but the model gives %s; check --detect, --strides and --anchors",
      Join(widths, " and "),
      settings.strides.empty()
          ? "a flat list of cells"
          : Formatted("%d cells (%s, as width x height x anchors)", Candidates(grids), Join(sizes, " + ")),
      Join(shapes, ", "));
}

}  // namespace

StatusOr<const TensorInfo*> FirstImage(std::span<const TensorInfo> inputs) {
  for (const TensorInfo& input : inputs) {
    if (input.layout != Layout::kNone && input.type.element_count() > 0) return &input;
  }
  return Invalid("--detect needs an image input, of rank 4, and the model has none");
}

StatusOr<Extent> ImageSize(std::span<const TensorInfo> inputs) {
  KILN_ASSIGN_OR_RETURN(const TensorInfo* image, FirstImage(inputs));
  return Extent{image->width(), image->height()};
}

StatusOr<Heads> FindHeads(const Settings& settings, Extent input, std::span<const TensorInfo> outputs) {
  const std::vector<std::vector<Grid>> choices = GridsToTry(settings, input, outputs);
  for (const std::vector<Grid>& grids : choices) {
    if (Matcher together(settings, grids, outputs); together.Match(grids)) return together.heads();
    Matcher apart(settings, grids, outputs);
    if (std::ranges::all_of(grids, [&](const Grid& grid) { return apart.Match({&grid, 1}); })) return apart.heads();
  }
  return Mismatch(settings, choices[0], outputs);
}

}  // namespace kiln::pipeline

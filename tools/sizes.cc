#include "sizes.h"

#include <algorithm>

#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/data/folder.h"
#include "kiln/data/image_file.h"
#include "kiln/data/npy.h"

namespace kiln::cli {
namespace {

// The shape of an input's samples, as far as the file shows it.
struct GivenShape {
  /// Of one sample of a .npy or of a folder's first, or of a lone picture. Otherwise empty.
  Shape shape;
  bool is_lone_array = false, is_picture = false;

  static GivenShape Of(const std::string& path, const TensorInfo& input) {
    const auto is_array = [](const std::string& file) { return file.ends_with(".npy"); };
    const std::vector<std::string> arrays = ListFolder(path, is_array).value_or(FolderListing()).files;
    if (const StatusOr<TensorType> array = ReadNpyType(arrays.empty() ? path : arrays[0]); array.ok()) {
      const Shape given = WithRank(array->shape, input.type.shape.size());
      return {{given.end() - input.type.rank(), given.end()}, arrays.empty()};
    }
    if (input.layout == Layout::kNone) return {};
    const StatusOr<Image> picture = DecodeImage(ReadFile(path).value_or(Bytes()));
    if (!picture.ok()) return {};
    Shape shape = input.type.shape;
    const size_t rows = input.layout == Layout::kNhwc ? 1 : 2;
    std::tie(shape[rows], shape[rows + 1]) = std::pair(picture->height, picture->width);
    return {shape, false, true};
  }
};

// Whether the samples set this dimension. A picture does only for `any`, since it is fitted to a listed size. An
// array's first axis does only for `run`, and if the file has a plan for it; otherwise it stacks samples.
bool Decides(const GivenShape& given, const Dimension& dimension, size_t axis, const Arguments& arguments) {
  if (given.shape.empty()) return false;
  if (given.is_picture) return dimension.sizes.empty();
  if (axis > 0 || given.shape.size() == 1 || !given.is_lone_array) return true;
  return arguments.data_sets.empty() &&
         (dimension.sizes.empty() || std::ranges::count(dimension.sizes, given.shape[0]) > 0);
}

}  // namespace

StatusOr<Program> WithSizesOfRun(const Program& program, const Arguments& arguments) {
  const NetInfo& info = program.info();
  if (info.dimensions.empty()) return program;
  const std::vector<std::string>& paths = arguments.data_sets.empty() ? arguments.inputs : arguments.data_sets;
  std::vector<GivenShape> given(info.inputs.size());
  for (size_t i = 0; i < std::min(paths.size(), given.size()); ++i) given[i] = GivenShape::Of(paths[i], info.inputs[i]);
  const auto would_fit_pictures = [&](Dimension::Axis place) {
    std::error_code error;
    return place.axis > 0 && info.inputs[place.input].layout != Layout::kNone && !paths.empty() &&
           std::filesystem::is_directory(NativePath(paths[std::min(place.input, paths.size() - 1)]), error);
  };
  std::vector<int64_t> sizes;
  for (const Dimension& dimension : info.dimensions) {
    const auto chosen = arguments.options.dimensions.find(dimension.name);
    const auto shown = std::ranges::find_if(dimension.axes, [&](const auto& place) {
      return Decides(given[place.input], dimension, place.axis, arguments);
    });
    int64_t& size = sizes.emplace_back(dimension.size);
    if (chosen != arguments.options.dimensions.end() && chosen->second.size() == 1) {
      size = chosen->second[0];
    } else if (shown != dimension.axes.end()) {
      size = given[shown->input].shape[shown->axis];
    } else if (dimension.sizes.empty() && std::ranges::any_of(dimension.axes, would_fit_pictures)) {
      return BadUsage("%s takes any %s, and the pictures of a folder are fitted to one; give --dim %s=SIZE",
                      Printable(arguments.file), Quoted(dimension.name), Printable(dimension.name));
    }
  }
  return WithContext(program.Specialize(sizes), Printable(arguments.file));
}

Status CheckSizesVary(const Arguments& arguments, const NetInfo& info) {
  std::vector<std::string> names;
  for (const Dimension& dimension : info.dimensions) names.push_back(dimension.name);
  for (const auto& [name, sizes] : arguments.options.dimensions) {
    if (std::ranges::count(names, name) > 0) continue;
    return BadUsage("--dim %s: the dimensions that vary in %s are %s", Printable(name), Printable(arguments.file),
                    Printable(Join(names, ", ")));
  }
  return OkStatus();
}

}  // namespace kiln::cli

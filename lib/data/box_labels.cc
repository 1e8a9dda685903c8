// Objects in YOLO's text format: a line for each, with its class, and its centre and size as fractions of the picture.
#include <algorithm>
#include <cmath>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "base/text_file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"

namespace kiln {
namespace {

// Keypoints may follow the box. A data set for segmentation has the corners of an outline in its place.
StatusOr<LabelledBox> ParseBox(const std::string& line, int64_t classes, int64_t keypoints) {
  std::vector<float> numbers;
  for (const auto word : absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty())) {
    if (!absl::SimpleAtof(word, &numbers.emplace_back()) || !std::isfinite(numbers.back()))
      return Invalid("%s is not a number", Quoted(std::string(word)));
  }
  const int64_t further = std::ssize(numbers) - 5;
  const bool is_box = further == 0 || (keypoints > 0 && (further == 2 * keypoints || further == 3 * keypoints));
  if (!is_box && (further < 2 || further % 2 != 0))
    return Invalid("a line must be: class, centre x and y, width, height");
  if (numbers[0] < 0 || numbers[0] >= static_cast<float>(classes) || numbers[0] != std::floor(numbers[0]))
    return Invalid("the network's classes are 0 to %d", classes - 1);
  if (is_box) numbers.resize(5);
  constexpr float kSlack = 0.01F;
  if (!std::all_of(numbers.begin() + 1, numbers.end(), [](float x) { return x >= -kSlack && x <= 1 + kSlack; }))
    return Invalid("positions and sizes must be fractions of the picture, from 0 to 1");

  LabelledBox object{static_cast<int64_t>(numbers[0]), {1, 1, 0, 0}};
  for (size_t i = 1; i < (is_box ? 3 : numbers.size()); ++i) {
    const size_t axis = (i - 1) % 2;
    const float reach = is_box ? numbers[i + 2] / 2 : 0;
    object.box[axis] = std::min(object.box[axis], numbers[i] - reach);
    object.box[2 + axis] = std::max(object.box[2 + axis], numbers[i] + reach);
  }
  return object;
}

std::vector<std::filesystem::path> PlacesOfLabels(const std::string& picture, const std::string& root,
                                                  const std::filesystem::path& labels) {
  namespace fs = std::filesystem;
  const fs::path beside = fs::absolute(NativePath(picture)).lexically_normal().replace_extension(".txt");
  if (!labels.empty())
    return {labels / beside.lexically_relative(fs::absolute(NativePath(root))), labels / beside.filename()};
  std::string parallel = Utf8(beside);
  constexpr std::string_view kImages = "/images/";
  if (const size_t at = parallel.rfind(kImages); at != std::string::npos)
    parallel.replace(at, kImages.size(), "/labels/");
  return {NativePath(parallel), beside};
}

}  // namespace

StatusOr<std::vector<std::vector<LabelledBox>>> Dataset::Boxes(const std::string& labels, int64_t classes,
                                                               int64_t keypoints) const {
  return Guarded([&]() -> StatusOr<std::vector<std::vector<LabelledBox>>> {
    std::vector<std::vector<LabelledBox>> objects(size());
    bool any_file = false;
    for (size_t i = 0; i < size() && !sources_.empty(); ++i) {
      const std::vector<std::filesystem::path> places =
          PlacesOfLabels(FileOf(i, 0), sources_[0].path, NativePath(labels));
      const auto file = std::ranges::find_if(places, [](const std::filesystem::path& place) {
        std::error_code missing;
        return std::filesystem::is_regular_file(place, missing);
      });
      if (file == places.end()) continue;
      any_file = true;
      KILN_ASSIGN_OR_RETURN(const std::vector<std::string> lines, ReadLines(Utf8(*file)));
      for (const std::string& line : lines) {
        KILN_ASSIGN_OR_RETURN(objects[i].emplace_back(), WithContext(ParseBox(line, classes, keypoints),
                                                                     Formatted("%s, line %s", Printable(Utf8(*file)),
                                                                               Quoted(line.substr(0, 60)))));
      }
    }
    if (!any_file) objects.clear();
    return objects;
  });
}

}  // namespace kiln

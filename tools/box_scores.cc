#include "box_scores.h"

#include <algorithm>
#include <map>

#include "kiln/base/similarity.h"

namespace kiln::cli {
namespace {

// Greedy matching: takes the unmatched object of the box's class with the highest IoU, and returns that IoU.
template <class Object>
std::optional<double> TakeMatch(const Detection& box, const std::vector<Object>& objects, std::vector<bool>& is_taken,
                                double least_overlap) {
  std::optional<size_t> best;
  for (size_t i = 0; i < objects.size(); ++i) {
    const double overlap = Overlap(box.box, objects[i].box);
    if (is_taken[i] || objects[i].class_index != box.class_index || !(overlap >= least_overlap)) continue;
    std::tie(best, least_overlap) = std::pair(i, overlap);
  }
  if (!best) return std::nullopt;
  is_taken[*best] = true;
  return least_overlap;
}

struct Outcome {
  float score;
  bool is_hit;
};

double AveragePrecision(std::vector<Outcome> outcomes, int64_t objects) {
  constexpr int64_t kSteps = 100;
  std::ranges::stable_sort(outcomes, std::greater(), &Outcome::score);
  std::vector<double> precisions(kSteps + 1);
  for (int64_t hits = 0, seen = 0; const Outcome& outcome : outcomes) {
    hits += outcome.is_hit ? 1 : 0;
    double& precision = precisions[hits * kSteps / objects];
    precision = std::max(precision, static_cast<double>(hits) / static_cast<double>(++seen));
  }
  double sum = 0, best = 0;
  for (int64_t step = kSteps; step >= 0; --step) sum += best = std::max(best, precisions[step]);
  return sum / (kSteps + 1);
}

}  // namespace

void BoxAgreement::Add(const Boxes& actual, const Boxes& reference) {
  expected += std::ssize(reference);
  found += std::ssize(actual);
  std::vector<bool> is_taken(actual.size());
  for (const Detection& box : reference) {
    const std::optional<double> overlap = TakeMatch(box, actual, is_taken, 0.5);
    matched += overlap ? 1 : 0;
    overlap_sum += overlap.value_or(0);
    if (!overlap) best_lost = std::max<double>(best_lost, box.score);
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!is_taken[i]) best_invented = std::max<double>(best_invented, actual[i].score);
  }
}

double BoxAgreement::agreement() const {
  return expected + found == 0 ? 1 : static_cast<double>(2 * matched) / static_cast<double>(expected + found);
}

double MeanAveragePrecision(std::span<const Boxes> actual, std::span<const std::vector<LabelledBox>> objects,
                            double least_overlap) {
  constexpr int kMostBoxes = 100;
  std::map<int64_t, int64_t> counts;
  std::map<int64_t, std::vector<Outcome>> outcomes;
  for (size_t picture = 0; picture < actual.size(); ++picture) {
    for (const LabelledBox& object : objects[picture]) ++counts[object.class_index];
    std::vector<bool> is_taken(objects[picture].size());
    std::map<int64_t, int> used;
    for (const Detection& box : actual[picture]) {
      if (++used[box.class_index] > kMostBoxes) continue;
      outcomes[box.class_index].push_back(
          {box.score, TakeMatch(box, objects[picture], is_taken, least_overlap).has_value()});
    }
  }
  double sum = 0;
  for (const auto& [class_index, count] : counts) sum += AveragePrecision(outcomes[class_index], count);
  return counts.empty() ? 0 : sum / static_cast<double>(counts.size());
}

}  // namespace kiln::cli

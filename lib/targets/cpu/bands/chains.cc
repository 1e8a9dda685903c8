#include "targets/cpu/bands/chains.h"

#include <algorithm>
#include <unordered_set>

#include "kernels/common/packing.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/text.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {
namespace {

using kernels::BandLayer;
using kernels::BandOperand;

bool IsReshape(const ScheduledLayer& scheduled) {
  return scheduled.layer.sharing == Sharing::kView &&
         scheduled.results[0]->type().byte_size() == VariableOf(scheduled.layer.inputs[0])->type().byte_size();
}

// Replays the bands for these rows of the last layer, and grows each line buffer to what it must hold.
void GrowCapacities(std::vector<BandLayer>& layers, kernels::Interval rows) {
  CancellationPoint();
  kernels::BandOrder order(layers.data(), Narrow(std::ssize(layers)), rows);
  std::vector<int> ends(layers.size());
  for (int index = order.Next(); index >= 0; order.Finish(index), index = order.Next()) {
    const int home = layers[index].home;
    ends[home] = std::max(ends[home], order.NextRows(index).end);
    layers[home].capacity = std::max(layers[home].capacity, ends[home] - order.OldestRow(index));
  }
}

}  // namespace

Chains::Chains(const Schedule& schedule) : schedule_(schedule) {
  const std::vector<StepUse> uses = MainMemoryUse(schedule);
  std::unordered_map<const Value*, int> producers;
  const auto producer_of = [&](const Value* value) {
    const auto found = producers.find(SkipReshapes(value));
    return found != producers.end() ? found->second : -1;
  };
  for (size_t i = 0; i < schedule.layers.size(); ++i) {
    const ScheduledLayer& scheduled = schedule.layers[i];
    if (IsReshape(scheduled)) {
      reshaped_from_[scheduled.results[0]] = SkipReshapes(VariableOf(scheduled.layer.inputs[0]));
      continue;
    }
    // A result that is not a feature map, as in the middle of a channel shuffle, keeps its operand's rows.
    const Shape& shape = scheduled.results[0]->shape();
    int64_t height = shape.size() >= 4 && shape[0] == 1 ? shape[1] : 0;
    Link link{&scheduled, std::nullopt, uses[i], {}, link_count()};
    for (const auto& operand : scheduled.layer.inputs) {
      const int source = link.sources.emplace_back(producer_of(VariableOf(operand)));
      if (source < 0) continue;
      Link& producer = links_[source];
      producer.last_reader = link_count();
      if (height == 0 && producer.cut) height = producer.cut->rows.y.output;
    }
    link.cut = AsRows(scheduled, height);
    for (const Value* result : scheduled.results) producers[result] = link_count();
    links_.push_back(std::move(link));
  }
  for (const Value* value : schedule.persistent) {
    if (const int producer = producer_of(value); producer >= 0) links_[producer].last_reader = link_count();
  }
}

const Value* Chains::SkipReshapes(const Value* value) const {
  const auto found = reshaped_from_.find(value);
  return found != reshaped_from_.end() ? found->second : value;
}

bool Chains::CanRoll(int reader, int operand) const {
  const std::optional<RowLayer>& to = links_[reader].cut;
  const std::optional<RowLayer>& from = links_[links_[reader].sources[operand]].cut;
  if (!to || !from) return false;
  const BandOperand& rows = to->rows.operands[operand];
  return from->rows.y.output == (operand == to->rows.windowed ? to->rows.y.input : to->rows.y.output) &&
         rows.row_step == from->rows.row_bytes && rows.row_bytes <= rows.row_step;
}

std::vector<int> Chains::StartsFor(int last) const {
  std::vector<int> starts;
  for (int first = last - 1; first >= 0 && last - first < kernels::kMaxBandLayers; --first) {
    if (links_[first].last_reader == first || links_[first].last_reader > last) break;
    bool splits_concat = false;
    for (int reader = first; reader <= last; ++reader) {
      const std::vector<int>& sources = links_[reader].sources;
      for (int operand = 0; operand < std::ssize(sources); ++operand) {
        if (sources[operand] == first && !CanRoll(reader, operand)) return starts;
      }
      if (!Continues(reader) || sources[0] >= first) continue;
      // If a concat's earlier parts are already whole in memory, the rest must go there too, so it must end the chain.
      int end = reader;
      while (end < last && Continues(links_[end].last_reader) && links_[links_[end].last_reader].sources[0] == end) {
        end = links_[end].last_reader;
      }
      splits_concat = splits_concat || end != last;
    }
    if (!splits_concat) starts.push_back(first);
  }
  return starts;
}

bool Chains::ContinuesEarlierParts(int first, int last) const {
  int link = last;
  while (link >= first && Continues(link)) link = links_[link].sources[0];
  return link < first;
}

int64_t Chains::BytesAround(int first, int last) const {
  return links_[first].use.before + (ContinuesEarlierParts(first, last) ? 0 : ResultBytes(last));
}

RowLayer Chains::CutFor(int link, int pixels) const {
  RowLayer cut = links_[link].cut.value_or(RowLayer{});
  const int granule = cut.rows.granule;
  const int64_t rows = cut.width > 0 ? CeilDiv(pixels, cut.width) : 1;
  cut.rows.band_rows = Narrow(RoundUp(std::min<int64_t>(rows, cut.rows.y.output), granule));
  kernels::ConvParams* conv = cut.kernels.empty() ? nullptr : cut.kernels[0].conv();
  if (conv != nullptr && IsWinograd(*conv))
    conv->winograd_tiles = std::clamp(pixels / (granule * granule), 1, kernels::kWinogradTiles);
  return cut;
}

std::vector<BandLayer> Chains::LayersOf(const Chain& chain) const {
  std::vector<BandLayer> layers;
  for (int link = chain.first; link <= chain.last; ++link) {
    BandLayer& layer = layers.emplace_back(CutFor(link, chain.pixels).rows);
    layer.home = link - chain.first;
    for (int i = 0; i < layer.operand_count; ++i) {
      const int source = links_[link].sources[i] - chain.first;
      if (source < 0) continue;
      layer.operands[i].is_rolling = true;
      layer.operands[i].source = source;
    }
  }
  for (int link = chain.last; link > chain.first; --link) {
    const BandLayer& layer = layers[link - chain.first];
    if (Continues(link) && layer.operands[0].is_rolling) layers[layer.operands[0].source].home = layer.home;
  }
  return layers;
}

int64_t Chains::PlaceBuffers(const Chain& chain, std::vector<BandLayer>& layers, bool for_threads) const {
  const int height = layers.back().y.output;
  const int granule = GranuleOf(layers);
  for (int row = 0; row < (for_threads ? height : 1); row += granule) GrowCapacities(layers, {row, height});
  layers.back().capacity = 0;

  int64_t bytes = 0;
  for (int link = chain.first; link <= chain.last; ++link) {
    bytes = std::max(bytes, CutFor(link, chain.pixels).ScratchBytes());
  }
  for (BandLayer& layer : layers) {
    if (layer.capacity == 0) continue;
    layer.offset = Narrow(RoundUp(bytes, kAlignment));
    bytes = layer.offset + int64_t{layer.capacity} * layer.row_bytes;
  }
  return bytes;
}

int64_t Chains::Bytes(const Chain& chain) const {
  if (chain.first < chain.last) {
    std::vector<BandLayer> layers = LayersOf(chain);
    return BytesAround(chain.first, chain.last) + PlaceBuffers(chain, layers, false);
  }
  const Link& link = links_[chain.first];
  if (!link.cut) return link.use.during;
  return link.use.during - link.scheduled->layer.scratch_bytes + CutFor(chain.first, chain.pixels).ScratchBytes();
}

double Chains::Cycles(const Chain& chain) const {
  constexpr double kBytesMovedPerCycle = 16;
  double cycles = 0;
  for (int link = chain.first; link <= chain.last && links_[link].cut; ++link) {
    const RowLayer cut = CutFor(link, chain.pixels);
    const kernels::WindowAxis& y = cut.rows.y;
    const int rows = chain.first < chain.last ? std::min(cut.rows.band_rows, y.output) : y.output;
    double call = cut.Cycles(rows);
    if (cut.rows.windowed >= 0 && links_[link].sources[cut.rows.windowed] >= chain.first) {
      const int kept_rows = std::max((y.size - 1) * y.dilation + 1 - y.stride, 0);
      call += 1.0 * kept_rows * cut.rows.operands[cut.rows.windowed].row_step / kBytesMovedPerCycle;
    }
    cycles += call * y.output / rows;
  }
  return cycles;
}

ScheduledLayer Chains::Merge(const Chain& chain) const {
  ScheduledLayer merged = *links_[chain.last].scheduled;
  if (chain.first == chain.last) {
    const std::optional<RowLayer>& whole = links_[chain.first].cut;
    if (whole && whole->width > 0) SetKernels(merged.layer, CutFor(chain.first, chain.pixels).kernels);
    return merged;
  }

  std::vector<BandLayer> layers = LayersOf(chain);
  const auto command = std::make_shared<KernelCommand>();
  Layer& layer = merged.layer = {.command = command, .scratch_bytes = PlaceBuffers(chain, layers, true)};
  StepInfo& info = merged.info;
  info.op = "bands";
  info.input_shapes = links_[chain.first].scheduled->info.input_shapes;
  info.macs = 0;
  info.notes.clear();
  std::vector<std::string> names;
  const bool continues = ContinuesEarlierParts(chain.first, chain.last);
  if (continues) {
    layer.sharing = Sharing::kContinue;
    layer.inputs.emplace_back();
  }
  for (int link = chain.first; link <= chain.last; ++link) {
    const ScheduledLayer& part = *links_[link].scheduled;
    command->bands.push_back({layers[link - chain.first], CutFor(link, chain.pixels).kernels});
    for (size_t i = 0; i < part.layer.inputs.size(); ++i) {
      BandOperand& operand = command->bands.back().rows.operands[i];
      if (operand.is_rolling) continue;
      operand.source = i == 0 && Continues(link) ? 0 : Narrow(std::ssize(layer.inputs));
      layer.inputs.resize(std::max<size_t>(layer.inputs.size(), operand.source + 1));
      const Value* variable = VariableOf(part.layer.inputs[i]);
      layer.inputs[operand.source] = variable != nullptr ? SkipReshapes(variable) : part.layer.inputs[i];
    }
    layer.may_fail |= part.layer.may_fail;
    info.macs += part.info.macs;
    info.notes.insert(info.notes.end(), part.info.notes.begin(), part.info.notes.end());
    names.push_back(Formatted("%s %s", part.info.op, Quoted(part.info.name)));
  }
  info.notes.push_back("in bands of rows: " + Join(names, ", "));
  layer.kernel = command->name();
  return merged;
}

// Each reshape follows the layer that produces its operand. One whose operand is inside a chain is dropped.
Schedule Chains::Merged(const std::vector<Chain>& chains) const {
  std::unordered_map<const Value*, std::vector<const ScheduledLayer*>> reshapes;
  for (const ScheduledLayer& scheduled : schedule_.layers) {
    if (IsReshape(scheduled)) reshapes[SkipReshapes(scheduled.results[0])].push_back(&scheduled);
  }
  Schedule merged{schedule_.memories, schedule_.inputs, schedule_.persistent, {}, schedule_.carried};
  const auto add_reshapes = [&](const std::vector<const Value*>& values) {
    for (const Value* value : values) {
      for (const ScheduledLayer* reshape : reshapes[value]) merged.layers.push_back(*reshape);
    }
  };
  add_reshapes(schedule_.inputs);
  for (const Chain& chain : chains) {
    merged.layers.push_back(Merge(chain));
    add_reshapes(links_[chain.last].scheduled->results);
  }
  return merged;
}

}  // namespace kiln::cpu

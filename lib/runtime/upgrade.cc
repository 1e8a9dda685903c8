// In version 1, a step of the CPU stored a struct of 32-bit words. This maps each word to a current field.
#include "runtime/upgrade.h"

#include <algorithm>

#include "runtime/cpu/command.h"

namespace kiln {
namespace {

using kernels::Kernel;

// A layout lists the words in order. "x:axis" is the struct `axis` below under the name x, "x*3" is an array, and "_"
// is a word that has no field any more.
using NamedLayout = std::pair<std::string_view, std::string_view>;

constexpr NamedLayout kStructs[] = {
    {"axes", "outer size inner"},
    {"bounds", "min max"},
    {"encoding", "scale zero_point"},
    {"loops", "size*8 stride[0]*8 stride[1]*8 stride[2]*8 first*3"},
    {"axis", "input output size stride dilation pad_before"},
    {"window", "batch y:axis x:axis"},
    {"strides", "first image row pixel channel"},
    {"epilogue", "clamp:bounds activation has_slopes rescales residual_channels residual_clamp:bounds"},
    {"bytes",
     "input_zero weight_zero result_zero weight_terms residual_zero output_zero result_factor residual_factor"},
    {"conv",
     "_ _ window:window groups group_inputs group_outputs input:strides first_output output_channels "
     "epilogue:epilogue bytes:bytes winograd_tiles"},
    {"frame", "format width height channels"},
    {"resizing", "start kept made size taps"},
    {"factor", "function power"},
    {"box_axis", "input scale offset"},
    {"operand", "is_rolling source row_step row_bytes"},
};
constexpr std::string_view kBandLayer =
    "windowed y:axis band_rows granule row_bytes home offset capacity operand_count operands[0]:operand "
    "operands[1]:operand operands[2]:operand operands[3]:operand";

constexpr NamedLayout kKernels[] = {
    {"binary", "loops:loops op clamp:bounds"},
    {"cast", "count from to"},
    {"compare", "loops:loops op element"},
    {"conv", ":conv"},
    {"copy", "loops:loops element_bytes"},
    {"decode_boxes",
     "capacity heads corners y_first bins keypoints keypoint_size first_terms second_terms "
     "keypoint_terms axes[0]:box_axis axes[1]:box_axis"},
    {"dequantize", "count encoding:encoding _ _"},
    {"dequantize_along_axis", "axes:axes stored"},
    {"det_post",
     "box_values keypoint_values objectness_values class_values first_class objectness:factor "
     "classes:factor capacity heads encodings tensor_bytes*64"},
    {"flip_sign", "count"},
    {"gather", "axes:axes count index"},
    {"image_make", "frame:frame"},
    {"integer_binary", "loops:loops op element"},
    {"integer_reduce", "loops:loops op element input_count output_count"},
    {"layer_norm", "axes:axes epsilon"},
    {"look_up", "count"},
    {"nms", "capacity row iou_threshold per_class"},
    {"normalize", "axes:axes"},
    {"pool", "window:window channels mean"},
    {"quantize", "count _ _ encoding:encoding"},
    {"quantize_along_axis", "axes:axes stored"},
    {"quantized_binary", "loops:loops op clamp:bounds from[0]:encoding from[1]:encoding to:encoding"},
    {"quantized_pool", "window:window channels mean from:encoding to:encoding"},
    {"reduce", "loops:loops op _ input_count output_count"},
    {"resample", "axes:axes count taps"},
    {"resize", "frame:frame x:resizing y:resizing fill"},
    {"select", "if_true:loops element_bytes _ if_false:loops _ _"},
    {"softmax", "axes:axes"},
    {"top_indices", "axes:axes count largest element"},
    {"unary", "count op clamp:bounds"},
    {"unpacked_conv", "conv:conv output_stride input_stride tap_stride repeats input_step weights_step"},
    {"warp_affine", "frame:frame width height"},
};

std::string_view FindLayout(std::span<const NamedLayout> layouts, std::string_view name) {
  const auto found = std::ranges::find(layouts, name, &NamedLayout::first);
  return found != layouts.end() ? found->second : "";
}

bool ReadWords(ByteReader& reader, std::string_view layout, const std::string& outer,
               std::span<const kernels::Field> fields, void* object) {
  bool ok = true;
  for (size_t begin = 0, end = 0; ok && begin < layout.size(); begin = end + 1) {
    end = std::min(layout.find(' ', begin), layout.size());
    const std::string_view item = layout.substr(begin, end - begin);
    const size_t mark = std::min(item.find_first_of(":*"), item.size());
    const std::string name = outer + std::string(item.substr(0, mark));
    if (item == "_") {
      reader.Read<uint32_t>();
    } else if (mark == item.size()) {
      ok = SetField(fields, object, name, reader.Read<uint32_t>());
    } else if (item[mark] == ':') {
      ok =
          ReadWords(reader, FindLayout(kStructs, item.substr(mark + 1)), mark > 0 ? name + "." : outer, fields, object);
    } else {
      for (int i = 0; ok && i < std::stoi(std::string(item.substr(mark + 1))); ++i)
        ok = SetField(fields, object, Formatted("%s[%d]", name, i), reader.Read<uint32_t>());
    }
  }
  return ok && reader.ok();
}

// Two kernels chose their code by a parameter, and are now several.
std::string_view CurrentKernelName(std::string_view name, ByteView arguments) {
  constexpr std::string_view kConvs[2][4] = {{"conv", "depthwise_conv", "winograd2_conv", "winograd4_conv"},
                                             {"quantized_conv", "quantized_depthwise_conv"}};
  constexpr size_t kElementOfReduce = 36;
  const std::vector<uint32_t> words = ByteReader(arguments).ReadArray<uint32_t>(arguments.size() / 4);
  if (name == "conv") return words.size() > 1 && words[0] < 4 && words[1] < 2 ? kConvs[words[1]][words[0]] : "";
  return name == "reduce" && words.size() > kElementOfReduce && words[kElementOfReduce] != 0 ? "integer_reduce" : name;
}

class Upgrader {
 public:
  explicit Upgrader(ByteView constants) : first_added_(RoundUp(std::ssize(constants), kAlignment)) {}

  /// The constants to put after the file's own.
  Bytes added;

  bool Upgrade(Step& step) {
    cpu::KernelCommand command;
    if (step.kernel == "bands") {
      if (!ReadBands(step, command.bands)) return false;
    } else {
      if (!ReadKernels(step.kernel, step.arguments, step.inputs.size(), step, command.kernels)) return false;
    }
    step.target = cpu::kTargetName;
    step.kernel = command.name();
    step.arguments = command.Encode();
    return true;
  }

 private:
  bool ReadKernels(std::string_view name, ByteView arguments, size_t inputs, Step& step, std::vector<Kernel>& list) {
    const std::string_view current_name = CurrentKernelName(name, arguments);
    const std::string_view layout = FindLayout(kKernels, name == "conv" ? name : current_name);
    const std::optional<Kernel> blank = Kernel::Named(current_name);
    if (!blank || layout.empty()) return false;
    ByteReader reader(arguments);
    while (name == "copy" ? !reader.rest().empty() : list.empty()) {  // A copy had a struct for each source.
      Kernel& kernel = list.emplace_back(*blank);
      if (!ReadWords(reader, layout, "", kernel.fields(), kernel.parameters())) return false;
      // These followed from the number of inputs.
      const auto count = static_cast<uint32_t>(inputs);
      if (name == "unpacked_conv") SetField(kernel.fields(), kernel.parameters(), "has_bias", count == 3 ? 1 : 0);
      if (name == "det_post") SetField(kernel.fields(), kernel.parameters(), "tensors", count - 4);
    }
    if (name != "resample") return reader.rest().empty();
    // The indices followed the struct, and are now an input.
    PadTo(added, kAlignment);
    step.inputs.push_back({Buffer::kConstants, first_added_ + std::ssize(added), std::ssize(reader.rest())});
    AppendBytes(added, reader.rest());
    return true;
  }

  bool ReadBands(Step& step, std::vector<cpu::BandedKernels>& bands) {
    for (ByteReader reader(step.arguments); !reader.rest().empty();) {
      auto& [rows, list] = bands.emplace_back();
      if (!ReadWords(reader, kBandLayer, "", kernels::FieldsOf<kernels::BandLayer>(), &rows)) return false;
      const auto name_bytes = reader.Read<uint32_t>();
      const auto argument_bytes = reader.Read<uint32_t>();
      const std::string_view name = AsText(reader.Take(name_bytes));
      if (!ReadKernels(name, reader.Take(argument_bytes), rows.operand_count, step, list) || !reader.ok()) return false;
      if (name != "resample") continue;
      if (rows.operand_count != 2) return false;
      rows.operands[rows.operand_count++] = {.source = Narrow(std::ssize(step.inputs) - 1),
                                             .row_bytes = Narrow(step.inputs.back().bytes)};
    }
    return !bands.empty();
  }

  int64_t first_added_;
};

}  // namespace

bool UpgradeVersion1(Plan& plan, ByteView& constants) {
  Upgrader upgrader(constants);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (plan.info.steps[i].device == cpu::kDeviceName && !upgrader.Upgrade(plan.steps[i])) return false;
    plan.info.steps[i].kernel = plan.steps[i].kernel;
  }
  if (upgrader.added.empty()) return true;
  AppendBytes(plan.constants, constants);
  PadTo(plan.constants, kAlignment);
  AppendBytes(plan.constants, upgrader.added);
  constants = plan.constants;
  return true;
}

}  // namespace kiln

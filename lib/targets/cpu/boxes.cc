#include "kernels/definitions/roi_align.h"
#include "kernels/definitions/select_boxes.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {
namespace {

StatusOr<Layer> ConvertSelectBoxes(NodeRef<SelectBoxes> select) {
  const Shape& scores = select.input(1)->shape();
  return LayerOf(kernels::SelectBoxes{Narrow(scores[0]), Narrow(scores[1]), Narrow(scores[2]), Narrow(select->limit),
                                      Narrow(select->candidates)},
                 InputsOf(select));
}

StatusOr<Layer> ConvertRoiAlign(NodeRef<RoiAlign> align) {
  const Shape& map = align.input()->shape();
  return LayerOf(kernels::RoiAlign{Narrow(map[0]), Narrow(map[1]), Narrow(map[2]), Narrow(map[3]),
                                   Narrow(align.input(1)->shape()[0]), Narrow(align->height), Narrow(align->width),
                                   Narrow(align->samples), align->takes_max},
                 InputsOf(align));
}

KILN_REGISTER_CONVERTER(kCpu, Converter<SelectBoxes>{.convert = ConvertSelectBoxes});
KILN_REGISTER_CONVERTER(kCpu, Converter<RoiAlign>{.convert = ConvertRoiAlign});

}  // namespace
}  // namespace kiln::cpu

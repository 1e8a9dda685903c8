// The kernel for each of the pipeline's ops, with its tables. The CPU runs these, and firmware gets them as C.
#pragma once

#include <vector>

#include "kernels/definitions/decode_boxes.h"
#include "kernels/definitions/det_post.h"
#include "kernels/definitions/image_make.h"
#include "kernels/definitions/nms.h"
#include "kernels/definitions/resize.h"
#include "kernels/definitions/warp_affine.h"
#include "kiln/ir/graph.h"
#include "pipeline/ops/detection.h"
#include "pipeline/ops/picture.h"

namespace kiln::pipeline {

kernels::ImageMake KernelFor(NodeRef<ImageMake> make);
kernels::WarpAffine KernelFor(NodeRef<WarpAffine> warp);
kernels::Nms KernelFor(NodeRef<SuppressBoxes> nms);

struct ResizeKernel {
  kernels::Resize kernel;
  std::vector<int32_t> columns, rows;
};
ResizeKernel KernelFor(NodeRef<Resize> resize);

struct DetPostKernel {
  kernels::DetPost kernel;
  std::vector<kernels::HeadTable> heads;
  std::vector<kernels::ByteEncoding> encodings;
};
DetPostKernel KernelFor(NodeRef<DetPost> post);

struct DecodeKernel {
  kernels::DecodeBoxes kernel;
  std::vector<kernels::HeadGeometry> heads;
  std::vector<kernels::FormulaTerm> terms;
};
StatusOr<DecodeKernel> KernelFor(NodeRef<DecodeBoxes> decode);

}  // namespace kiln::pipeline

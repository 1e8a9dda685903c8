// Caffe's layers, against values worked out from its manual. scripts/caffe_check.py has OpenCV's.
#include <cmath>

#include "import/caffe/caffe_model.h"

namespace kiln::test::caffe {
namespace {

// One layer that reads x0, x1 and so on. `rest` is its type and then its parameters.
Tensor RunLayer(const std::string& rest, const std::vector<Tensor>& inputs, const std::vector<Tensor>& blobs = {}) {
  std::string text, bottoms;
  for (size_t i = 0; i < inputs.size(); ++i) {
    text += InputText(Formatted("x%d", i), inputs[i].shape());
    bottoms += Formatted(" bottom: 'x%d'", i);
  }
  text += "layer { name: 'y' top: 'y'" + bottoms + " type: " + rest + " }";
  const TempDir dir;
  const ImportOptions options{.prototxt = dir.Write("net.prototxt", Seed(AsBytes(text)))};
  const Artifact artifact = Must(Compile(Must(ImportModel(AsBytes(Net(Layer("y", "", {}, blobs))), options))));
  return UsedParts(artifact.info.outputs, RunFile(artifact.bytes, inputs))[0];
}

}  // namespace

TEST_CASE("Caffe's pooling rounds up, and its mean counts the padding but not the overhang") {
  const Tensor row = Floats({1, 1, 1, 6}, {1, 2, 3, 4, 5, 6});
  const auto pooled = [&](const std::string& fields) {
    return RunLayer("'Pooling' pooling_param { kernel_h: 1 stride_h: 1 pad_h: 0 stride_w: 2 " + fields + " }", {row});
  };
  CHECK(pooled("kernel_w: 3 pad_w: 0") == Floats({1, 1, 1, 3}, {3, 5, 6}));
  CHECK(pooled("kernel_w: 3 pad_w: 0 round_mode: FLOOR") == Floats({1, 1, 1, 2}, {3, 5}));
  ExpectClose(pooled("kernel_w: 3 pad_w: 0 pool: AVE"), Floats({1, 1, 1, 3}, {2, 4, 5.5}), 1e-6);
  ExpectClose(pooled("kernel_w: 3 pad_w: 1 pool: AVE"), Floats({1, 1, 1, 4}, {1, 3, 5, 3}), 1e-6);
}

TEST_CASE("Caffe's layers that OpenCV lacks follow their definitions") {
  const Tensor x = Floats({1, 2, 1, 2}, {1, -2, 4, 4});
  const auto expect = [&](const std::string& layer, const Tensor& wanted, const std::vector<Tensor>& blobs = {}) {
    CAPTURE(layer);
    ExpectClose(RunLayer(layer, {x}, blobs), wanted, 1e-6);
  };
  expect("'ArgMax' argmax_param { axis: 3 }", Floats({1, 2, 1, 1}, {0, 1}));
  expect("'ArgMax' argmax_param { top_k: 2 out_max_val: true }", Floats({1, 2, 2, 1}, {3, 2, 4, 4}));
  expect("'Bias'", Floats(x.shape(), {11, 8, 24, 24}), {Floats({2}, {10, 20})});
  expect("'Clip' clip_param { min: -1 max: 3 }", Floats(x.shape(), {1, -1, 3, 3}));
  expect("'DepthwiseConvolution' convolution_param { num_output: 2 group: 2 kernel_size: 1 bias_term: false }",
         Floats(x.shape(), {2, -4, 12, 12}), {Floats({2, 1, 1, 1}, {2, 3})});
  expect("'Log' log_param { base: 2 scale: 2 shift: 8 }", Floats(x.shape(), {std::log2(10.0F), 2, 4, 4}));
  expect("'Reduction' reduction_param { operation: ASUM axis: 2 coeff: 2 }", Floats({1, 2}, {6, 16}));
  expect("'Threshold' threshold_param { threshold: 1 }", Floats(x.shape(), {0, 0, 1, 1}));
  expect("'Tile' tile_param { axis: 3 tiles: 2 }", Floats({1, 2, 1, 4}, {1, -2, 1, -2, 4, 4, 4, 4}));
  expect("'Upsample' upsample_param { scale: 2 }",
         Floats({1, 2, 2, 4}, {1, 1, -2, -2, 1, 1, -2, -2, 4, 4, 4, 4, 4, 4, 4, 4}));
  CHECK(RunLayer("'Axpy'", {Floats({1, 2, 1, 1}, {2, 3}), x, x}) == Floats(x.shape(), {3, -6, 16, 16}));
}

TEST_CASE("Caffe's batch normalisation divides its sums by their weight") {
  const Tensor y = RunLayer("'BatchNorm' batch_norm_param { eps: 1 }", {Floats({1, 2}, {5, 5})},
                            {Floats({2}, {10, 20}), Floats({2}, {30, 80}), Floats({1}, {10})});
  ExpectClose(y, Floats({1, 2}, {2, 1}), 1e-6);
}

TEST_CASE("SSD's priors have the least size, then the mean of the two, then each ratio and its inverse") {
  const Tensor priors =
      RunLayer("'PriorBox' prior_box_param { min_size: 20 max_size: 80 aspect_ratio: 4 variance: 0.5 }",
               {Random({.shape = {1, 1, 1, 1}}), Random({.shape = {1, 1, 100, 100}})});
  std::vector<float> wanted = {0.4, 0.4, 0.6, 0.6, 0.3, 0.3, 0.7, 0.7, 0.3, 0.45, 0.7, 0.55, 0.45, 0.3, 0.55, 0.7};
  wanted.resize(32, 0.5);
  ExpectClose(priors, Floats({1, 2, 16}, wanted), 1e-6);
}

TEST_CASE("SSD's detections leave out the background and overlaps, and are listed by class") {
  std::vector<float> priors = {0, 0, 0.5, 0.5, 0, 0, 0.5, 0.6, 0.5, 0.5, 1, 1};
  priors.resize(24, 0.1);
  const Tensor rows = RunLayer(
      "'DetectionOutput' detection_output_param { num_classes: 3 keep_top_k: 5 confidence_threshold: 0.25 "
      "nms_param { nms_threshold: 0.5 } }",
      {Floats({1, 12}, {0, 0, 0, 0, 0, 0, 0, 0, -1, 0, 0, 0}), Floats({1, 9}, {0.9, 0, 0.7, 0.9, 0, 0.8, 0.9, 0.3, 0}),
       Floats({1, 2, 12}, priors)});
  ExpectClose(rows, Floats({1, 1, 2, 7}, {0, 1, 0.3, 0.4, 0.5, 1, 1, 0, 2, 0.8, 0, 0, 0.5, 0.6}), 1e-6);
}

}  // namespace kiln::test::caffe

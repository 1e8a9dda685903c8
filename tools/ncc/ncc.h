// The `ncc` command, which takes the command lines of nncase 0.1 and 0.2.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/base/net_info.h"
#include "kiln/base/tensor.h"

namespace kiln::ncc {

/// Either version's command line, in the terms of 0.2.
struct Arguments {
  int kmodel_version = 4;
  std::string input, output;
  std::string prototxt;

  std::string dataset;
  bool raw_dataset = false;
  /// real = (value - mean) / deviation, where a pixel's value lies in 0..1.
  float mean = 0, deviation = 1;
  bool scaling_given = false;

  bool infers = false;
  bool quantize = true;
  bool takes_bytes = true;
  std::string ranges = "auto";
  std::string max_error;
  int weight_bits = 8;
  bool float_dense_layers = false;
  bool dump_ir = false;
};

Status Compile(const Arguments& arguments);
Status Infer(const Arguments& arguments);

/// The files of a data set, in the order of their names. There is at least one.
StatusOr<std::vector<std::string>> ListSamples(const Arguments& arguments);

/// An image as uint8 pixels, or a raw file as `raw_type`. `shape` is NCHW if it has four axes.
StatusOr<Tensor> ReadSample(const std::string& path, const Arguments& arguments, const Shape& shape, DType raw_type);

/// The real values of a sample, with the mean and deviation applied.
Tensor ToReal(const Tensor& sample, const Arguments& arguments);

}  // namespace kiln::ncc

#include "import/caffe/schema.h"

namespace kiln::caffe_import {
namespace {
namespace schemas {

using enum FieldSchema::Kind;

constexpr FieldSchema Nested(std::string_view name, uint32_t number, MessageSchema fields) {
  return {name, number, kMessage, fields};
}
constexpr FieldSchema Enum(std::string_view name, uint32_t number, std::string_view enumerators) {
  return {name, number, kEnum, {}, enumerators};
}

constexpr FieldSchema kShape[] = {{"dim", 1, kInteger}};
constexpr FieldSchema kBlob[] = {{"num", 1, kInteger},        {"channels", 2, kInteger}, {"height", 3, kInteger},
                                 {"width", 4, kInteger},      {"data", 5, kWeights},     Nested("shape", 7, kShape),
                                 {"double_data", 8, kWeights}};
constexpr FieldSchema kRule[] = {
    Enum("phase", 1, "TRAIN TEST"), {"min_level", 2, kInteger}, {"max_level", 3, kInteger}, {"stage", 4, kText}};
constexpr FieldSchema kTransform[] = {{"scale", 1, kFloat}, {"mean_file", 4, kText}, {"mean_value", 5, kFloat}};

constexpr FieldSchema kArgMax[] = {{"out_max_val", 1, kInteger}, {"top_k", 2, kInteger}, {"axis", 3, kInteger}};
constexpr FieldSchema kBatchNorm[] = {
    {"use_global_stats", 1, kInteger}, {"moving_average_fraction", 2, kIgnored}, {"eps", 3, kFloat}};
constexpr FieldSchema kBias[] = {{"axis", 1, kInteger}, {"num_axes", 2, kInteger}, {"filler", 3, kIgnored}};
constexpr FieldSchema kClip[] = {{"min", 1, kFloat}, {"max", 2, kFloat}};
constexpr FieldSchema kConcat[] = {{"concat_dim", 1, kInteger}, {"axis", 2, kInteger}};
constexpr FieldSchema kConvolution[] = {{"num_output", 1, kInteger},
                                        {"bias_term", 2, kInteger},
                                        {"pad", 3, kInteger},
                                        {"kernel_size", 4, kInteger},
                                        {"group", 5, kInteger},
                                        {"stride", 6, kInteger},
                                        {"weight_filler", 7, kIgnored},
                                        {"bias_filler", 8, kIgnored},
                                        {"pad_h", 9, kInteger},
                                        {"pad_w", 10, kInteger},
                                        {"kernel_h", 11, kInteger},
                                        {"kernel_w", 12, kInteger},
                                        {"stride_h", 13, kInteger},
                                        {"stride_w", 14, kInteger},
                                        {"engine", 15, kIgnored},
                                        {"axis", 16, kInteger},
                                        {"force_nd_im2col", 17, kIgnored},
                                        {"dilation", 18, kInteger}};
constexpr FieldSchema kCrop[] = {{"axis", 1, kInteger}, {"offset", 2, kInteger}};
constexpr FieldSchema kDropout[] = {{"dropout_ratio", 1, kIgnored}};
constexpr FieldSchema kEltwise[] = {
    Enum("operation", 1, "PROD SUM MAX"), {"coeff", 2, kFloat}, {"stable_prod_grad", 3, kIgnored}};
constexpr FieldSchema kElu[] = {{"alpha", 1, kFloat}};
constexpr FieldSchema kEngine[] = {{"engine", 1, kIgnored}};
constexpr FieldSchema kExpOrLog[] = {{"base", 1, kFloat}, {"scale", 2, kFloat}, {"shift", 3, kFloat}};
constexpr FieldSchema kFlatten[] = {{"axis", 1, kInteger}, {"end_axis", 2, kInteger}};
constexpr FieldSchema kInnerProduct[] = {{"num_output", 1, kInteger},    {"bias_term", 2, kInteger},
                                         {"weight_filler", 3, kIgnored}, {"bias_filler", 4, kIgnored},
                                         {"axis", 5, kInteger},          {"transpose", 6, kInteger}};
constexpr FieldSchema kInput[] = {Nested("shape", 1, kShape)};
constexpr FieldSchema kLrn[] = {{"local_size", 1, kInteger},
                                {"alpha", 2, kFloat},
                                {"beta", 3, kFloat},
                                Enum("norm_region", 4, "ACROSS_CHANNELS WITHIN_CHANNEL"),
                                {"k", 5, kFloat},
                                {"engine", 6, kIgnored}};
constexpr FieldSchema kMvn[] = {
    {"normalize_variance", 1, kInteger}, {"across_channels", 2, kInteger}, {"eps", 3, kFloat}};
constexpr FieldSchema kPooling[] = {Enum("pool", 1, "MAX AVE STOCHASTIC"),
                                    {"kernel_size", 2, kInteger},
                                    {"stride", 3, kInteger},
                                    {"pad", 4, kInteger},
                                    {"kernel_h", 5, kInteger},
                                    {"kernel_w", 6, kInteger},
                                    {"stride_h", 7, kInteger},
                                    {"stride_w", 8, kInteger},
                                    {"pad_h", 9, kInteger},
                                    {"pad_w", 10, kInteger},
                                    {"engine", 11, kIgnored},
                                    {"global_pooling", 12, kInteger},
                                    Enum("round_mode", 0, "CEIL FLOOR"),
                                    {"ceil_mode", 0, kInteger}};
constexpr FieldSchema kPower[] = {{"power", 1, kFloat}, {"scale", 2, kFloat}, {"shift", 3, kFloat}};
constexpr FieldSchema kPRelu[] = {{"filler", 1, kIgnored}, {"channel_shared", 2, kIgnored}};
constexpr FieldSchema kReduction[] = {
    Enum("operation", 1, "- SUM ASUM SUMSQ MEAN"), {"axis", 2, kInteger}, {"coeff", 3, kFloat}};
constexpr FieldSchema kRelu[] = {{"negative_slope", 1, kFloat}, {"engine", 2, kIgnored}};
constexpr FieldSchema kReshape[] = {Nested("shape", 1, kShape), {"axis", 2, kInteger}, {"num_axes", 3, kInteger}};
constexpr FieldSchema kScale[] = {{"axis", 1, kInteger},
                                  {"num_axes", 2, kInteger},
                                  {"filler", 3, kIgnored},
                                  {"bias_term", 4, kInteger},
                                  {"bias_filler", 5, kIgnored}};
constexpr FieldSchema kSlice[] = {{"slice_dim", 1, kInteger}, {"slice_point", 2, kInteger}, {"axis", 3, kInteger}};
constexpr FieldSchema kSoftmax[] = {{"engine", 1, kIgnored}, {"axis", 2, kInteger}};
constexpr FieldSchema kSwish[] = {{"beta", 1, kFloat}};
constexpr FieldSchema kThreshold[] = {{"threshold", 1, kFloat}};
constexpr FieldSchema kTile[] = {{"axis", 1, kInteger}, {"tiles", 2, kInteger}};

// Those of SSD, and of other forks.
constexpr FieldSchema kSuppression[] = {{"nms_threshold", 1, kFloat}, {"top_k", 2, kInteger}, {"eta", 3, kFloat}};
constexpr FieldSchema kDetectionOutput[] = {{"num_classes", 1, kInteger},
                                            {"share_location", 2, kInteger},
                                            {"background_label_id", 3, kInteger},
                                            Nested("nms_param", 4, kSuppression),
                                            {"save_output_param", 5, kIgnored},
                                            Enum("code_type", 6, "- CORNER CENTER_SIZE CORNER_SIZE"),
                                            {"keep_top_k", 7, kInteger},
                                            {"variance_encoded_in_target", 8, kInteger},
                                            {"confidence_threshold", 9, kFloat},
                                            {"visualize", 10, kIgnored},
                                            {"visualize_threshold", 11, kIgnored},
                                            {"save_file", 12, kIgnored},
                                            {"clip", 0, kInteger}};
constexpr FieldSchema kNormalize[] = {{"across_spatial", 1, kInteger},
                                      {"scale_filler", 2, kIgnored},
                                      {"channel_shared", 3, kIgnored},
                                      {"eps", 4, kFloat}};
constexpr FieldSchema kPermute[] = {{"order", 1, kInteger}};
constexpr FieldSchema kPriorBox[] = {{"min_size", 1, kFloat},   {"max_size", 2, kFloat}, {"aspect_ratio", 3, kFloat},
                                     {"flip", 4, kInteger},     {"clip", 5, kInteger},   {"variance", 6, kFloat},
                                     {"img_size", 7, kInteger}, {"img_h", 8, kInteger},  {"img_w", 9, kInteger},
                                     {"step", 10, kFloat},      {"step_h", 11, kFloat},  {"step_w", 12, kFloat},
                                     {"offset", 13, kFloat}};
constexpr FieldSchema kShuffleChannel[] = {{"group", 1, kInteger}};
constexpr FieldSchema kUpsample[] = {{"scale", 1, kFloat}};

constexpr FieldSchema kLayer[] = {{"name", 1, kText},
                                  {"type", 2, kText},
                                  {"bottom", 3, kText},
                                  {"top", 4, kText},
                                  {"loss_weight", 5, kIgnored},
                                  {"param", 6, kIgnored},
                                  Nested("blobs", 7, kBlob),
                                  Nested("include", 8, kRule),
                                  Nested("exclude", 9, kRule),
                                  Enum("phase", 10, "TRAIN TEST"),
                                  {"propagate_down", 11, kIgnored},
                                  Nested("transform_param", 100, kTransform),
                                  Nested("argmax_param", 103, kArgMax),
                                  Nested("concat_param", 104, kConcat),
                                  Nested("convolution_param", 106, kConvolution),
                                  Nested("dropout_param", 108, kDropout),
                                  Nested("eltwise_param", 110, kEltwise),
                                  Nested("exp_param", 111, kExpOrLog),
                                  Nested("inner_product_param", 117, kInnerProduct),
                                  Nested("lrn_param", 118, kLrn),
                                  Nested("mvn_param", 120, kMvn),
                                  Nested("pooling_param", 121, kPooling),
                                  Nested("power_param", 122, kPower),
                                  Nested("relu_param", 123, kRelu),
                                  Nested("sigmoid_param", 124, kEngine),
                                  Nested("softmax_param", 125, kSoftmax),
                                  Nested("slice_param", 126, kSlice),
                                  Nested("tanh_param", 127, kEngine),
                                  Nested("threshold_param", 128, kThreshold),
                                  Nested("prelu_param", 131, kPRelu),
                                  Nested("reshape_param", 133, kReshape),
                                  Nested("log_param", 134, kExpOrLog),
                                  Nested("flatten_param", 135, kFlatten),
                                  Nested("reduction_param", 136, kReduction),
                                  Nested("tile_param", 138, kTile),
                                  Nested("batch_norm_param", 139, kBatchNorm),
                                  Nested("elu_param", 140, kElu),
                                  Nested("bias_param", 141, kBias),
                                  Nested("scale_param", 142, kScale),
                                  Nested("input_param", 143, kInput),
                                  Nested("crop_param", 144, kCrop),
                                  Nested("swish_param", 147, kSwish),
                                  Nested("clip_param", 148, kClip),
                                  Nested("permute_param", 202, kPermute),
                                  Nested("prior_box_param", 203, kPriorBox),
                                  Nested("detection_output_param", 204, kDetectionOutput),
                                  Nested("norm_param", 206, kNormalize),
                                  Nested("shuffle_channel_param", 0, kShuffleChannel),
                                  Nested("upsample_param", 0, kUpsample)};

// Of the oldest form of a layer, only the weights are read.
constexpr FieldSchema kOldestLayer[] = {{"name", 1, kText}, Nested("blobs", 50, kBlob)};
constexpr FieldSchema kOlderLayer[] = {
    Nested("layer", 1, kOldestLayer),
    {"bottom", 2, kText},
    {"top", 3, kText},
    {"name", 4, kText},
    Enum("type", 5,
         "NONE ACCURACY BNLL CONCAT CONVOLUTION DATA DROPOUT EUCLIDEAN_LOSS FLATTEN HDF5_DATA HDF5_OUTPUT IM2COL "
         "IMAGE_DATA INFOGAIN_LOSS INNER_PRODUCT LRN MULTINOMIAL_LOGISTIC_LOSS POOLING RELU SIGMOID SOFTMAX "
         "SOFTMAX_LOSS SPLIT TANH WINDOW_DATA ELTWISE POWER SIGMOID_CROSS_ENTROPY_LOSS HINGE_LOSS MEMORY_DATA ARGMAX "
         "THRESHOLD DUMMY_DATA SLICE MVN ABSVAL SILENCE CONTRASTIVE_LOSS EXP DECONVOLUTION"),
    Nested("blobs", 6, kBlob),
    {"blobs_lr", 7, kIgnored},
    {"weight_decay", 8, kIgnored},
    Nested("concat_param", 9, kConcat),
    Nested("convolution_param", 10, kConvolution),
    Nested("dropout_param", 12, kDropout),
    Nested("inner_product_param", 17, kInnerProduct),
    Nested("lrn_param", 18, kLrn),
    Nested("pooling_param", 19, kPooling),
    Nested("power_param", 21, kPower),
    Nested("argmax_param", 23, kArgMax),
    Nested("eltwise_param", 24, kEltwise),
    Nested("threshold_param", 25, kThreshold),
    Nested("relu_param", 30, kRelu),
    Nested("slice_param", 31, kSlice),
    Nested("include", 32, kRule),
    Nested("exclude", 33, kRule),
    Nested("mvn_param", 34, kMvn),
    {"loss_weight", 35, kIgnored},
    Nested("transform_param", 36, kTransform),
    Nested("tanh_param", 37, kEngine),
    Nested("sigmoid_param", 38, kEngine),
    Nested("softmax_param", 39, kSoftmax),
    Nested("exp_param", 41, kExpOrLog),
    {"param", 1001, kIgnored},
    {"blob_share_mode", 1002, kIgnored}};

constexpr FieldSchema kNet[] = {{"name", 1, kIgnored},
                                Nested("layers", 2, kOlderLayer),
                                {"input", 3, kText},
                                {"input_dim", 4, kInteger},
                                {"force_backward", 5, kIgnored},
                                {"state", 6, kIgnored},
                                Nested("input_shape", 8, kShape),
                                Nested("layer", 100, kLayer)};

}  // namespace schemas
}  // namespace

MessageSchema NetSchema() { return schemas::kNet; }

}  // namespace kiln::caffe_import

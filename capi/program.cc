#include <algorithm>

#include "boundary.h"
#include "tensors.h"

using kiln::NetInfo;
using kiln::Program;
using kiln::Status;
using kiln::StatusOr;
using kiln::capi::Call;
using kiln::capi::Create;
using kiln::capi::NotNull;
using kiln::capi::View;

namespace {

kiln_tensor_info ToC(const kiln::TensorInfo& tensor) {
  using kiln::capi::kDTypes, kiln::capi::kLayouts;
  const kiln::TensorType& type = tensor.type;
  kiln_tensor_info info{.name = tensor.name.c_str(),
                        .shape = type.shape.data(),
                        .rank = type.shape.size(),
                        .byte_size = static_cast<size_t>(type.byte_size()),
                        .dtype = static_cast<kiln_dtype>(std::ranges::find(kDTypes, type.dtype) - kDTypes),
                        .layout = static_cast<kiln_layout>(std::ranges::find(kLayouts, tensor.layout) - kLayouts)};
  if (type.quantization && !type.quantization->per_axis()) {
    info.scale = type.quantization->scale();
    info.zero_point = type.quantization->zero_point();
  }
  if (tensor.default_value) info.default_data = tensor.default_value->bytes().data();
  return info;
}

kiln_error* GetTensor(const kiln_program* program, std::vector<kiln::TensorInfo> NetInfo::* list, size_t index,
                      kiln_tensor_info* info) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(program, "program"));
    const std::vector<kiln::TensorInfo>& tensors = program->program.info().*list;
    KILN_RETURN_IF_ERROR(kiln::capi::Below(index, tensors.size()));
    return kiln::capi::Fill(info, "info", ToC(tensors[index]));
  });
}

}  // namespace

kiln_error* kiln_program_load_file(const char* path, kiln_program** out_program) {
  return Create(out_program, [&]() -> StatusOr<Program> {
    KILN_RETURN_IF_ERROR(NotNull(path, "path"));
    return Program::LoadFile(path);
  });
}

kiln_error* kiln_program_load_memory(const void* data, size_t size, kiln_program** out_program) {
  return Create(out_program, [&]() -> StatusOr<Program> {
    KILN_RETURN_IF_ERROR(NotNull(data, "data"));
    return Program::Load(View(data, size));
  });
}

kiln_error* kiln_program_load_in_place(const void* data, size_t size, kiln_program** out_program) {
  return Create(out_program, [&]() -> StatusOr<Program> {
    KILN_RETURN_IF_ERROR(NotNull(data, "data"));
    return Program::Load(View(data, size), {.owner = {data, [](const void*) { /* The caller frees it. */ }}});
  });
}

size_t kiln_program_get_input_count(const kiln_program* program) {
  return program != nullptr ? program->program.info().inputs.size() : 0;
}

size_t kiln_program_get_output_count(const kiln_program* program) {
  return program != nullptr ? program->program.info().outputs.size() : 0;
}

size_t kiln_program_get_step_count(const kiln_program* program) {
  return program != nullptr ? program->program.info().steps.size() : 0;
}

size_t kiln_program_get_state_size(const kiln_program* program) {
  return program != nullptr ? program->program.info().state_bytes() : 0;
}

kiln_error* kiln_program_get_input(const kiln_program* program, size_t index, kiln_tensor_info* info) {
  return GetTensor(program, &NetInfo::inputs, index, info);
}

kiln_error* kiln_program_get_output(const kiln_program* program, size_t index, kiln_tensor_info* info) {
  return GetTensor(program, &NetInfo::outputs, index, info);
}

kiln_error* kiln_program_describe(const kiln_program* program, char** out_json) {
  return Create(out_json, [&]() -> StatusOr<std::string> {
    KILN_RETURN_IF_ERROR(NotNull(program, "program"));
    return kiln::ToJson(program->program.info());
  });
}

kiln_error* kiln_program_specialize(const kiln_program* program, const int64_t* sizes, size_t count,
                                    kiln_program** out_program) {
  return Create(out_program, [&]() -> StatusOr<Program> {
    KILN_RETURN_IF_ERROR(NotNull(program, "program"));
    if (count > 0) KILN_RETURN_IF_ERROR(NotNull(sizes, "sizes"));
    return program->program.Specialize({sizes, count});
  });
}

void kiln_program_destroy(kiln_program* program) { delete program; }

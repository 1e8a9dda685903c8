// The encoding is a list of records, one for each kernel, with a record "band" before the kernels of each banded layer.
// A record is its name, a count, and so many pairs of a field's name and its 32 bits. A name is its length and letters.
// Lengths and counts are one byte each. Fields that have their default values are left out.
#include "runtime/cpu/command.h"

#include <algorithm>

#include "kiln/base/text.h"

namespace kiln::cpu {
namespace {

using kernels::BandLayer;
using kernels::Field;
using kernels::Kernel;

constexpr std::string_view kBandRecord = "band";

void AppendName(Bytes& out, std::string_view name) {
  out.push_back(static_cast<uint8_t>(name.size()));
  AppendBytes(out, AsBytes(name));
}

std::string_view ReadName(ByteReader& reader) { return AsText(reader.Take(reader.Read<uint8_t>())); }

void AppendRecord(Bytes& out, std::string_view name, std::span<const Field> fields, const void* object) {
  AppendName(out, name);
  const size_t count = out.size();
  out.push_back(0);
  for (const Field& field : fields) {
    if (field.Read(object) == field.default_word) continue;
    AppendName(out, field.name);
    Append(out, field.Read(object));
    ++out[count];
  }
}

void AppendKernels(Bytes& out, std::span<const Kernel> list) {
  for (const Kernel& kernel : list) AppendRecord(out, kernel.name(), kernel.fields(), kernel.parameters());
}

Status ReadFields(ByteReader& reader, std::string_view record, std::span<const Field> fields, void* object) {
  for (int count = reader.Read<uint8_t>(); count > 0; --count) {
    const std::string_view name = ReadName(reader);
    const auto word = reader.Read<uint32_t>();
    if (reader.ok() && !SetField(fields, object, name, word))
      return Unsupported("%s cannot have %s = %d; the file is from a newer Kiln", record, Quoted(name), word);
  }
  return reader.ok() ? OkStatus() : Invalid("the arguments are cut short; compile the model again");
}

}  // namespace

Bytes KernelCommand::Encode() const {
  Bytes bytes;
  AppendKernels(bytes, kernels);
  for (const BandedKernels& layer : bands) {
    AppendRecord(bytes, kBandRecord, kernels::FieldsOf<BandLayer>(), &layer.rows);
    AppendKernels(bytes, layer.kernels);
  }
  return bytes;
}

StatusOr<KernelCommand> KernelCommand::Decode(ByteView arguments) {
  KernelCommand command;
  for (ByteReader reader(arguments); !reader.rest().empty();) {
    const std::string_view name = ReadName(reader);
    if (name == kBandRecord) {
      KILN_RETURN_IF_ERROR(
          ReadFields(reader, name, kernels::FieldsOf<BandLayer>(), &command.bands.emplace_back().rows));
      continue;
    }
    std::optional<Kernel> kernel = Kernel::Named(name);
    if (!kernel) return Unsupported("kernel %s is unknown; the file is from a newer Kiln", Quoted(name));
    KILN_RETURN_IF_ERROR(ReadFields(reader, name, kernel->fields(), kernel->parameters()));
    (command.bands.empty() ? command.kernels : command.bands.back().kernels).push_back(*kernel);
  }
  return command;
}

size_t InputCount(std::span<const Kernel> list) {
  size_t count = 0;
  for (const Kernel& kernel : list) count += kernel.InputCount();
  return count;
}

int GranuleOf(std::span<const BandLayer> layers) { return std::ranges::max(layers, {}, &BandLayer::granule).granule; }

std::vector<kernels::BandOperand> RowsOfOperands(const Kernel& one_row, const Kernel& two_rows) {
  const auto limited = [](double bytes) { return static_cast<int32_t>(std::clamp<double>(bytes, 0, INT32_MAX)); };
  const std::vector<kernels::Operand> one = one_row.Operands(), two = two_rows.Operands();
  std::vector<kernels::BandOperand> rows;
  for (size_t i = 0; i < one.size(); ++i) {
    if (one[i].is_read() || one[i].role == kernels::Operand::Role::kOutput)
      rows.push_back({.row_step = limited(two[i].bytes - one[i].bytes), .row_bytes = limited(one[i].bytes)});
  }
  return rows;
}

Kernel WithWindowRows(Kernel kernel, int32_t rows) {
  kernels::WindowAxis& y = std::get<kernels::WindowParams*>(kernel.Rows())->y;
  y.input = y.output = rows;
  return kernel;
}

}  // namespace kiln::cpu

#include "targets/cpu/options.h"

namespace kiln::cpu {
namespace {

ValueType<Microcontroller> MicrocontrollerName() {
  using enum kernels::CoreKind;
  std::vector<std::pair<std::string, Microcontroller>> choices;
  for (const Microcontroller cpu : {Microcontroller{"cortex-m0plus", kThumb1, false},
                                    {"cortex-m3", kPlain, false},
                                    {"cortex-m4", kDsp},
                                    {"cortex-m7", kDsp},
                                    {"cortex-m33", kDsp},
                                    {"cortex-m55", kHelium},
                                    {"rv32imc", kRiscV, false}}) {
    choices.emplace_back(cpu.name, cpu);
  }
  return option_values::OneOf(choices);
}

}  // namespace

const std::vector<Option<CpuOptions>>& CpuOptions::Table() {
  using namespace option_values;
  static const std::vector<Option<CpuOptions>> kOptions = {
      {"cpu", Optional(MicrocontrollerName()), &CpuOptions::cpu,
       "The microcontroller core that generated source is tuned for"},
      {"arithmetic", Optional(OneOf<Arithmetic>({{"float", Arithmetic::kFloat}, {"integer", Arithmetic::kInteger}})),
       &CpuOptions::arithmetic,
       "How quantised layers requantise. Integer gives TFLite Micro's bytes, and is the default with --cpu"},
      {"flash-limit", Optional(ByteCount("SIZE")), &CpuOptions::flash_limit,
       "With --cpu: the most flash that weights and code may need", Stage::kGenerated},
      {"stack-limit", Optional(ByteCount("SIZE")), &CpuOptions::stack_limit,
       "With --cpu: the most stack that a run may need", Stage::kGenerated},
      {"external-weights", Flag(), &CpuOptions::external_weights,
       "For C++ source: put the weights in a .params file beside it", Stage::kGenerated},
      {"self-test", Flag(), &CpuOptions::self_test,
       "For C++ source: add a function that runs a stored input and checks the outputs", Stage::kGenerated}};
  return kOptions;
}

}  // namespace kiln::cpu

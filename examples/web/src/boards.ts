import type { Options } from "kiln";

export interface Board {
  label: string;
  suffix: ".kmodel" | ".cpp" | ".kiln";
  options: Options;
}

const k210 = (label: string, firmware: string): Board => ({
  label: `K210 with ${label}`,
  suffix: ".kmodel",
  options: { firmware },
});

const core = (label: string, cpu: string): Board => ({
  label: `${label}, as C++ source`,
  suffix: ".cpp",
  options: { cpu },
});

export const boards: Board[] = [
  k210("MaixPy", "maixpy"),
  k210("MaixPy's minimum build", "maixpy-minimum"),
  k210("CanMV", "canmv"),
  k210("the C SDK", "sdk"),
  core("Cortex-M0+", "cortex-m0plus"),
  core("Cortex-M3", "cortex-m3"),
  core("Cortex-M4", "cortex-m4"),
  core("Cortex-M7", "cortex-m7"),
  core("Cortex-M33", "cortex-m33"),
  core("Cortex-M55", "cortex-m55"),
  core("RV32IMC", "rv32imc"),
  { label: "Any processor, as C++ source", suffix: ".cpp", options: {} },
  { label: "Kiln's own runtime", suffix: ".kiln", options: {} },
];

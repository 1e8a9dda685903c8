// What Node and browsers both get.
export { compile, describeCompiler, describeOptions } from "./compile.js";
export { load, type Program, type Session } from "./run.js";
export { KilnError } from "./types.js";
export type { Artifact, CompileSettings, Diagnostic, DType, ErrorCode, Files, NetInfo, Options } from "./types.js";
export type { Tensor, TensorData, TensorInfo } from "./types.js";

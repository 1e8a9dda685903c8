/** In the order of kiln_error_code, from 1. */
export const errorCodes = ["usage", "file", "invalid", "unsupported", "too-large", "internal", "cancelled"] as const;

export type ErrorCode = (typeof errorCodes)[number];

/** Its message names the file or node, the cause and the way out. */
export class KilnError extends Error {
  override name = "KilnError";

  constructor(
    readonly code: ErrorCode,
    message: string,
  ) {
    super(message);
  }
}

/** Files by their paths, as options name them. Kiln reads no others. A folder is all the paths that start with it. */
export type Files = Readonly<Record<string, Uint8Array | ArrayBuffer>>;

export type DType =
  "float32" | "uint8" | "int8" | "int16" | "int32" | "int64" | "bool" | "float64" | "uint16" | "uint32" | "uint64";

/** A bool is a Uint8Array of 0 and 1. */
export type TensorData =
  | Float32Array
  | Uint8Array
  | Uint8ClampedArray
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Float64Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

/** Dense and row-major. */
export interface Tensor {
  dtype: DType;
  shape: readonly number[];
  data: TensorData;
}

export interface TensorInfo {
  name: string;
  dtype: DType;
  shape: number[];
  layout?: "NCHW" | "NHWC";
  /** real = scale * (stored - zero_point) */
  scale?: number;
  zero_point?: number;
  /** The value of an input that may be left out. */
  default?: number[];
  [key: string]: unknown;
}

/** What `kiln info --json` prints. */
export interface NetInfo {
  target: string;
  format: string;
  inputs: TensorInfo[];
  outputs: TensorInfo[];
  memory: { space: string; bytes: number; lower_bound: number }[];
  steps: { name: string; op: string; device: string; estimated_us?: number; [key: string]: unknown }[];
  pipeline?: { labels?: string[]; detector?: { labels: string[]; [key: string]: unknown }; [key: string]: unknown };
  [key: string]: unknown;
}

export interface Diagnostic {
  severity: "note" | "warning" | "error";
  message: string;
  /** Its name in the model, or empty. */
  node: string;
}

/** The keys and values of a --config file, and "output-name", whose suffix chooses the target and format. */
export type Options = Readonly<Record<string, unknown>>;

export interface CompileSettings {
  /** What the options name, such as a folder for calibration, and the model if that is given by its path. */
  files?: Files;
  /** In place of the option "calibration": for each sample, a tensor for each input. */
  samples?: readonly (readonly Tensor[])[];
  /** Also writes what --report does. That runs the network, to time its steps. */
  report?: "html" | "json";
  /** `fraction` never falls, and ends at 1. */
  onProgress?: (stage: string, fraction: number) => void;
  onDiagnostic?: (diagnostic: Diagnostic) => void;
  /** Stops the compile at once, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface Artifact {
  data: Uint8Array<ArrayBuffer>;
  /** Files that go beside it, each with its suffix in place of the artifact's own, such as ".h". */
  companions: { suffix: string; data: Uint8Array<ArrayBuffer> }[];
  info: NetInfo;
  report?: string;
}

// One compile, on the worker's side. The instance ends with the worker, so nothing here is freed.
import { int64s, Library, words, type Pointer } from "./library.js";
import { arrayTypes } from "./tensor.js";
import { KilnError } from "./types.js";
import type { Artifact, CompileSettings, Diagnostic, ErrorCode, Options } from "./types.js";

export interface Job extends Pick<CompileSettings, "files" | "samples" | "report"> {
  module: WebAssembly.Module;
  model: Uint8Array | string;
  options: Options;
}

export type Reply =
  | { kind: "progress"; stage: string; fraction: number }
  | { kind: "diagnostic"; diagnostic: Diagnostic }
  | { kind: "done"; artifact: Artifact }
  | { kind: "failed"; code: ErrorCode; message: string };

type Post = (reply: Reply) => void;

function createOptions(library: Library, { config, "output-name": outputName, ...rest }: Options): Pointer {
  const options = library.create("kiln_options_create");
  // A config file cannot hold these two.
  if (config !== undefined) library.check("kiln_options_set", options, "config", `${config}`);
  if (outputName !== undefined) library.check("kiln_options_set", options, "output-name", `${outputName}`);
  library.check("kiln_options_set_json", options, JSON.stringify(rest), 0);
  return options;
}

function createCallbacks(library: Library, { samples = [] }: Job, post: Post): Uint32Array {
  const { addFunction } = library.glue;
  const onProgress = (_: Pointer, stage: Pointer, fraction: number): void =>
    post({ kind: "progress", stage: library.text(stage), fraction });
  const onDiagnostic = (_: Pointer, diagnostic: Pointer): void =>
    post({ kind: "diagnostic", diagnostic: JSON.parse(library.text(library.word(diagnostic, 4))) });
  const readSample = (_: Pointer, index: number, sample: Pointer): number => {
    for (const { dtype, shape, data } of samples[index]!) {
      const code = Object.keys(arrayTypes).indexOf(dtype);
      // If this fails, so does the compile, with the same message.
      library.call("kiln_sample_add", sample, code, int64s(shape), shape.length, data, data.byteLength);
    }
    return 0;
  };
  const [userData, isCancelled] = [0, 0];
  const fields = [userData, addFunction(onProgress, "vppd"), addFunction(onDiagnostic, "vpp"), isCancelled];
  fields.push(samples.length > 0 ? addFunction(readSample, "ippp") : 0, samples.length);
  return words([4 * (1 + fields.length), ...fields]);
}

function readArtifact(library: Library, artifact: Pointer, report?: string): Artifact {
  const get = (part: string): number => library.call(`kiln_artifact_get_${part}`, artifact);
  const companions = Array.from({ length: get("companion_count") }, (_, index) => {
    const [, suffix, data, size] = library.fill("kiln_artifact_get_companion", [16, 0, 0, 0], artifact, index);
    return { suffix: library.text(suffix!), data: library.read(data!, size!) };
  });
  return {
    data: library.read(get("data"), get("size")),
    companions,
    info: JSON.parse(library.createText("kiln_artifact_describe", artifact)),
    ...(report && { report: library.createText("kiln_artifact_report", artifact, report) }),
  };
}

export async function runJob(job: Job, post: Post): Promise<void> {
  try {
    const library = await Library.start(job.module);
    const artifact = library.withFiles(job.files ?? {}, () => {
      const settings = [createOptions(library, job.options), createCallbacks(library, job, post)];
      const compiled =
        typeof job.model === "string"
          ? library.create("kiln_compile_file", job.model, ...settings)
          : library.create("kiln_compile_memory", job.model, job.model.length, ...settings);
      return readArtifact(library, compiled, job.report);
    });
    post({ kind: "done", artifact });
  } catch (error) {
    const known = error instanceof KilnError ? error : new KilnError("internal", `${error}`);
    post({ kind: "failed", code: known.code, message: known.message });
  }
}

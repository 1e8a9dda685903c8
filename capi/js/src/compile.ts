import { host, sharedLibrary, sharedModule } from "./host.js";
import type { Reply } from "./job.js";
import { checkedFiles, toBytes } from "./library.js";
import { checkedData } from "./tensor.js";
import { KilnError, type Artifact, type CompileSettings, type Options } from "./types.js";

const onlyGivenFiles = ". Kiln sees only the files that it is given";

/**
 * Compiles an ONNX, TFLite or Caffe model, or a stage file onward, from its bytes or from its path among `settings.files`.
 *
 * It runs in a worker of its own, which returns all its memory at the end. The callbacks are called on this thread, and
 * an exception in one stops the compile.
 */
export async function compile(
  model: Uint8Array | ArrayBuffer | string,
  options: Options = {},
  settings: CompileSettings = {},
): Promise<Artifact> {
  const files = checkedFiles(settings.files ?? {});
  const { samples, report, onProgress, onDiagnostic, signal } = settings;
  for (const tensor of samples?.flat() ?? []) checkedData("a calibration sample", tensor, tensor);
  const source = typeof model === "string" ? model : toBytes(model, "the model");
  const job = { module: await sharedModule(), model: source, options, files, samples, report };
  signal?.throwIfAborted();

  return new Promise((resolve, reject) => {
    let isOver = false;
    const finish = (settle: () => void): void => {
      isOver = true;
      endWorker();
      signal?.removeEventListener("abort", onAbort);
      settle();
    };
    const fail = (reason: unknown): void => finish(() => reject(reason));
    const onAbort = (): void => fail(signal?.reason);
    const onReply = (reply: Reply): void => {
      if (isOver) return;
      try {
        if (reply.kind === "progress") onProgress?.(reply.stage, reply.fraction);
        else if (reply.kind === "diagnostic") onDiagnostic?.(reply.diagnostic);
        else if (reply.kind === "done") finish(() => resolve(reply.artifact));
        else fail(new KilnError(reply.code, reply.message + (reply.code === "file" ? onlyGivenFiles : "")));
      } catch (error) {
        fail(error);
      }
    };
    const endWorker = host.start(job, onReply, fail);
    signal?.addEventListener("abort", onAbort);
  });
}

/** The JSON schema of the options, with each one's help. */
export async function describeOptions(): Promise<Record<string, unknown>> {
  return JSON.parse((await sharedLibrary()).createText("kiln_describe_options"));
}

/** The targets with their formats and devices, and the operators that can be imported. */
export async function describeCompiler(): Promise<Record<string, unknown>> {
  return JSON.parse((await sharedLibrary()).createText("kiln_describe_compiler"));
}

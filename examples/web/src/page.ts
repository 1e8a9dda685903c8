import { compile, KilnError, load, useAssets, type Artifact, type Files, type Options, type Program } from "kiln";
import { boards, type Board } from "./boards.js";
import { attempt, byId, element } from "./dom.js";
import { onPick, readPicked, type Picked } from "./pickers.js";
import { clearResult, showResult } from "./result.js";
import { tryPicture } from "./trial.js";

// A page that was opened as a file may fetch nothing, so build.js puts both inside it.
declare const WORKER_SOURCE: string;
const workerUrl = URL.createObjectURL(new Blob([WORKER_SOURCE], { type: "text/javascript" }));
useAssets({
  worker: () => new Worker(workerUrl),
  wasm() {
    const packed = new Blob([Uint8Array.from(atob(byId("wasm").textContent!), (letter) => letter.charCodeAt(0))]);
    return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  },
});

interface Job {
  model: string;
  stem: string;
  board: Board;
  options: Options;
  files: Files;
}

let model: Picked = new Map();
let pictures: Picked = new Map();
let running: AbortController | undefined;
let compiled: { job: Job; artifact: Artifact; program?: Program } | undefined;

const floatWarning = "Without pictures, a float model stays in float: four times the size, and the KPU is not used.";
const optionsHint = 'An option such as --dim length=16 goes under "More options", as {"dim": "length=16"}.';

const warn = (text: string): void => byId("warnings").append(element("li", text));

const valueOf = (id: string): string => byId<HTMLInputElement>(id).value;

/** The model comes first. Any other file is its external data, or is named by an option. */
const modelPath = (): string | undefined =>
  [...model.keys()].find((path) => /\.(onnx|tflite)$/i.test(path)) ?? [...model.keys()][0];

function pixelOptions(choice: string): Options {
  if (choice === "none") return {};
  return choice === "0to255" ? { mean: 0, std: 1 } : { normalize: choice };
}

function furtherOptions(): Options {
  try {
    const options = JSON.parse(valueOf("options").trim() || "{}");
    if (options?.constructor !== Object) throw new Error("it is not an object");
    return options;
  } catch (error) {
    throw new Error(`"More options" must be JSON, such as {"optimize": "memory"}: ${(error as Error).message}`, {
      cause: error,
    });
  }
}

async function readJob(): Promise<Job> {
  const path = modelPath();
  if (path === undefined) throw new Error("Choose a model first.");
  const board = boards[byId<HTMLSelectElement>("board").selectedIndex]!;
  const stem = path.replace(/^.*\/|\.[^.]*$/g, "").replace(/[^A-Za-z0-9]+/g, "_"); // It names C++ and Python too.
  const options = {
    ...board.options,
    ...pixelOptions(valueOf("normalize")),
    ...(byId<HTMLInputElement>("detect").checked && { detect: "auto" }),
    ...(pictures.size > 0 && { calibration: "pictures" }),
    ...furtherOptions(),
    "output-name": stem + board.suffix,
  };
  return {
    model: path,
    stem,
    board,
    options,
    files: { ...(await readPicked(model)), ...(await readPicked(pictures, "pictures/")) },
  };
}

/** Gives nothing if the user cancels. */
async function compileWithProgress(job: Job, report?: "html"): Promise<Artifact | undefined> {
  const [status, progress, controller] = [byId("status"), byId<HTMLProgressElement>("progress"), new AbortController()];
  const setBusy = (isBusy: boolean): void => {
    byId<HTMLButtonElement>("compile").disabled = byId<HTMLInputElement>("trial").disabled = isBusy;
    byId("cancel").hidden = progress.hidden = !isBusy;
    status.textContent = controller.signal.aborted ? "Cancelled" : "";
    progress.value = 0;
  };
  running = controller;
  byId("cancel").onclick = () => controller.abort();
  setBusy(true);
  try {
    return await compile(job.model, job.options, {
      files: job.files,
      report,
      signal: controller.signal,
      onProgress: (stage, fraction) => ([status.textContent, progress.value] = [stage, fraction]),
      onDiagnostic({ severity, message }) {
        if (report && severity !== "error") byId(`${severity}s`).append(element("li", message));
      },
    });
  } catch (error) {
    if (!controller.signal.aborted) throw error;
  } finally {
    setBusy(false);
  }
}

/** Source cannot run here, so the same network is compiled again for the runtime, with the same arithmetic. */
async function runnableForm(job: Job, artifact: Artifact): Promise<Artifact | undefined> {
  if (job.board.suffix !== ".cpp") return artifact;
  const forSourceOnly = { "self-test": undefined, "external-weights": undefined };
  return compileWithProgress({ ...job, options: { ...job.options, ...forSourceOnly, "output-name": "trial.kiln" } });
}

/** A result must not outlive the choices that it was made from. */
function forgetResult(): void {
  running?.abort();
  compiled?.program?.close();
  compiled = undefined;
  clearResult();
}

byId("job").onchange = forgetResult;
byId("board").append(...boards.map(({ label }) => element("option", label)));

onPick("model", (picked) => {
  forgetResult();
  model = picked;
  byId("model-name").textContent = `${modelPath()}${picked.size > 1 ? ` and ${picked.size - 1} more` : ""}`;
});

onPick("pictures", (picked) => {
  forgetResult();
  pictures = picked;
  byId("pictures-name").textContent = picked.size === 1 ? "1 file" : `${picked.size} files`;
});

onPick("trial", async (picked) => {
  const current = compiled;
  if (current === undefined) return;
  if (current.program === undefined) {
    const runnable = await runnableForm(current.job, current.artifact);
    if (runnable === undefined) return;
    const network = await load(runnable.data);
    current.program = network.withCallerSteps();
    network.close();
  }
  tryPicture(current.program, await readPicked(picked));
});

byId("job").onsubmit = (event) => {
  event.preventDefault();
  void attempt(async () => {
    forgetResult();
    const job = await readJob();
    const needsPictures = job.board.suffix === ".kmodel" && pictures.size === 0;
    const artifact = await compileWithProgress(job, "html").catch((error: unknown) => {
      if (needsPictures && error instanceof KilnError && error.code === "too-large") warn(floatWarning);
      if (`${error}`.includes(" --")) warn(optionsHint);
      throw error;
    });
    if (needsPictures && artifact?.info.bits === 32) warn(floatWarning);
    if (artifact === undefined) return;
    compiled = { job, artifact };
    showResult(artifact, job.stem, job.board.suffix);
  });
};

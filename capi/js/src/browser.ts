import { host } from "./host.js";
import { KilnError } from "./types.js";

export * from "./common.js";

export interface Assets {
  /** The bytes of "kiln/kiln.wasm". */
  wasm(): Promise<BufferSource>;
  /** Starts "kiln/worker". */
  worker(): Worker;
}

// Bundlers know these two forms, and copy what they name.
let assets: Assets = {
  async wasm() {
    const response = await fetch(new URL("./kiln.wasm", import.meta.url));
    if (!response.ok) throw new KilnError("file", `${response.url}: cannot read: status ${response.status}`);
    return response.arrayBuffer();
  },
  worker: () => new Worker(new URL("./browser-worker.js", import.meta.url), { type: "module" }),
};

/** For a page that holds the module and the worker itself, or has them elsewhere. Call it before anything else. */
export function useAssets(own: Assets): void {
  assets = own;
}

host.compileModule = async () => WebAssembly.compile(await assets.wasm());

host.start = (job, onReply, onCrash) => {
  const worker = assets.worker();
  worker.onmessage = ({ data }) => onReply(data);
  worker.onerror = ({ message }) => onCrash(new KilnError("internal", message || "Kiln's worker did not start"));
  try {
    worker.postMessage(job);
  } catch (error) {
    worker.terminate();
    throw error;
  }
  return () => worker.terminate();
};

import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { Worker } from "node:worker_threads";
import { host } from "./host.js";
import type { Files } from "./types.js";

export * from "./common.js";

host.compileModule = async () => WebAssembly.compile(await readFile(new URL("kiln.wasm", import.meta.url)));

host.start = (job, onReply, onCrash) => {
  // The program's own flags, such as --input-type, would be refused for a worker.
  const worker = new Worker(new URL("node-worker.js", import.meta.url), { workerData: job, execArgv: [] });
  worker.on("message", onReply).on("error", onCrash);
  return () => void worker.terminate();
};

/** Reads files, and all that is in folders, so that options can name them by these same paths. */
export async function readFiles(...paths: string[]): Promise<Files> {
  const files = new Map<string, Uint8Array>();
  const read = async (path: string, seen: Set<string>): Promise<void> => {
    const facts = await stat(path);
    if (facts.isFile()) files.set(path, await readFile(path));
    if (!facts.isDirectory()) return;
    const real = await realpath(path); // A link may lead back.
    if (seen.has(real)) return;
    seen.add(real);
    for (const name of (await readdir(path)).sort()) await read(`${path}/${name}`, seen);
  };
  for (const path of paths) await read(path, new Set());
  return Object.fromEntries(files);
}

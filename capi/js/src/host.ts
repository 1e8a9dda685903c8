// What differs between Node and a browser. The entry point for each fills it in.
import type { Job, Reply } from "./job.js";
import { Library } from "./library.js";

export interface Host {
  compileModule(): Promise<WebAssembly.Module>;
  /** Runs the job in a new worker, and gives a function that ends that. */
  start(job: Job, onReply: (reply: Reply) => void, onCrash: (error: Error) => void): () => void;
}

export const host = {} as Host;

let module: Promise<WebAssembly.Module> | undefined;
let library: Promise<Library> | undefined;

export const sharedModule = (): Promise<WebAssembly.Module> => (module ??= host.compileModule());

/** The instance of this thread, in which programs run. */
export const sharedLibrary = (): Promise<Library> => (library ??= sharedModule().then(Library.start));

import type { Library, Pointer } from "./library.js";
import { KilnError } from "./types.js";

const collector = new FinalizationRegistry<() => void>((release) => release());

/** A handle of the C ABI, and any memory that goes with it. */
export class Resource {
  #isClosed = false;
  readonly #release: () => void;

  constructor(
    readonly library: Library,
    private readonly kind: "program" | "session",
    private readonly pointer: Pointer,
    memory: Pointer[] = [],
  ) {
    this.#release = releaser(library, kind, pointer, memory);
    collector.register(this, this.#release, this);
  }

  get handle(): Pointer {
    if (this.#isClosed) throw new KilnError("usage", `the ${this.kind} is closed`);
    return this.pointer;
  }

  close(): void {
    this.#isClosed = true;
    if (collector.unregister(this)) this.#release();
  }
}

// Apart from the class, so that what it returns cannot keep a resource alive.
function releaser(library: Library, kind: string, pointer: Pointer, memory: Pointer[]): () => void {
  return () => {
    library.call(`kiln_${kind}_destroy`, pointer);
    for (const block of memory) library.call("free", block);
  };
}

import { sharedLibrary } from "./host.js";
import { checkedFiles, int64s, toBytes, words, type Library, type Pointer } from "./library.js";
import { Resource } from "./resource.js";
import { byteSize, checkedData, toTensor } from "./tensor.js";
import { KilnError, type Files, type NetInfo, type Tensor, type TensorData, type TensorInfo } from "./types.js";

/** A tensor's room in the module's memory. */
interface Slot {
  info: TensorInfo;
  pointer: Pointer;
}

/** Adds what it allocates to `memory`, so that a failure part of the way loses nothing. */
function allocateSlots(library: Library, infos: TensorInfo[], memory: Pointer[]): Slot[] {
  return infos.map((info) => {
    const pointer = library.allocate(byteSize(info));
    memory.push(pointer);
    return { info, pointer };
  });
}

/** An array of kiln_input or kiln_output, and its length. A gap stands for an input's default. */
function listOf(slots: (Slot | undefined)[]): [Uint32Array, number] {
  return [words(slots.flatMap((slot) => (slot ? [slot.pointer, byteSize(slot.info)] : [0, 0]))), slots.length];
}

function readSlots(library: Library, slots: Slot[]): Tensor[] {
  return slots.map(({ info, pointer }) => toTensor(info, library.read(pointer, byteSize(info))));
}

/** Loads a .kiln file; a kmodel, which runs in the simulator; or a stage file. */
export async function load(file: Uint8Array | ArrayBuffer): Promise<Program> {
  const bytes = toBytes(file, "a compiled file");
  const library = await sharedLibrary();
  return new Program(library, library.create("kiln_program_load_memory", bytes, bytes.length));
}

export class Program {
  readonly info: NetInfo;
  readonly #resource: Resource;

  /** @internal */
  constructor(library: Library, handle: Pointer) {
    this.#resource = new Resource(library, "program", handle);
    this.info = JSON.parse(library.createText("kiln_program_describe", handle));
  }

  createSession(): Session {
    return new Session(this.#resource, structuredClone(this.info));
  }

  /** The same network with a size for each of `info.dimensions`. It shares this one's weights. */
  specialize(...sizes: number[]): Program {
    const { library, handle } = this.#resource;
    return new Program(library, library.create("kiln_program_specialize", handle, int64s(sizes), sizes.length));
  }

  /** Also does the steps that a kmodel leaves to its caller, such as decoding boxes, in the input's pixels. */
  withCallerSteps(): Program {
    const { library, handle } = this.#resource;
    return new Program(library, library.create("kiln_program_add_caller_steps", handle));
  }

  /** The inputs of one run, from a picture, .npy or .bin for each, in order. Pictures are fitted as in `kiln run`. */
  readSample(files: Files): Tensor[] {
    const { library, handle } = this.#resource;
    const paths = Object.keys(checkedFiles(files));
    const memory: Pointer[] = [];
    let dataset: Pointer = 0;
    try {
      return library.withFiles(files, () => {
        for (const path of paths) memory.push(library.copy(new TextEncoder().encode(`${path}\0`)));
        dataset = library.create("kiln_dataset_open", handle, words(memory), memory.length);
        const count = library.call("kiln_dataset_get_sample_count", dataset);
        if (count !== 1) throw new KilnError("usage", `${paths} holds ${count} samples; give one`);
        const given = this.info.inputs.filter((input, index) => index < paths.length || input.default === undefined);
        const slots = allocateSlots(library, given, memory);
        library.check("kiln_dataset_read", dataset, 0, ...listOf(slots));
        return readSlots(library, slots);
      });
    } finally {
      library.call("kiln_dataset_destroy", dataset);
      for (const block of memory) library.call("free", block);
    }
  }

  /** Frees it now, where the collector would do so at some time. Its sessions live on. */
  close(): void {
    this.#resource.close();
  }
}

/** The working memory for runs of a program, and its state. */
export class Session {
  readonly #resource: Resource;
  readonly #inputs: Slot[];
  readonly #outputs: Slot[];
  readonly #stateSize: number;

  /** @internal */
  constructor({ library, handle }: Resource, info: NetInfo) {
    const memory: Pointer[] = [];
    this.#resource = new Resource(library, "session", library.create("kiln_session_create", handle), memory);
    this.#inputs = allocateSlots(library, info.inputs, memory);
    this.#outputs = allocateSlots(library, info.outputs, memory);
    this.#stateSize = library.call("kiln_program_get_state_size", handle);
  }

  /** Takes the inputs in order, and gives every output. An input with a default may be left out. It blocks. */
  run(...inputs: (Tensor | TensorData | undefined)[]): Tensor[] {
    const { library, handle } = this.#resource;
    if (inputs.length > this.#inputs.length)
      throw new KilnError("usage", `the network has ${this.#inputs.length} inputs, and was given ${inputs.length}`);
    const given = this.#inputs.map((slot, index) => {
      const input = inputs[index];
      if (input === undefined && slot.info.default !== undefined) return undefined;
      if (input === undefined) throw new KilnError("usage", `input '${slot.info.name}' was not given`);
      library.write(slot.pointer, checkedData(`input '${slot.info.name}'`, slot.info, input));
      return slot;
    });
    library.check("kiln_session_run", handle, ...listOf(given), ...listOf(this.#outputs));
    return readSlots(library, this.#outputs);
  }

  /** Goes back to the state that a new session has. */
  resetState(): void {
    this.#resource.library.check("kiln_session_reset_state", this.#resource.handle);
  }

  /** What it gives can be restored in any session of the same file. */
  saveState(): Uint8Array {
    const { library, handle } = this.#resource;
    const state = library.allocate(this.#stateSize);
    try {
      library.check("kiln_session_save_state", handle, state, this.#stateSize);
      return library.read(state, this.#stateSize);
    } finally {
      library.call("free", state);
    }
  }

  restoreState(state: Uint8Array): void {
    this.#resource.library.check("kiln_session_restore_state", this.#resource.handle, state, state.byteLength);
  }

  /** Frees it now, where the collector would do so at some time. */
  close(): void {
    this.#resource.close();
  }
}

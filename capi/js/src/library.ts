// One instance of the module, and the C ABI's conventions: pointers, errors and `out_` parameters.
import createGlue, { type Glue } from "./glue.js";
import { errorCodes, KilnError, type Files } from "./types.js";

export type Pointer = number;

/** Bytes and text are copied into the module's memory for the call. */
type Argument = number | string | ArrayBufferView;

// Deep enough for paths that start with "..".
const workingFolder = "/kiln/work/here";

export function toBytes(data: ArrayBufferView | ArrayBuffer, subject = "the data"): Uint8Array {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (typeof data?.byteLength === "number") return new Uint8Array(data);
  throw new KilnError("usage", `${subject} must be bytes, as a Uint8Array or an ArrayBuffer`);
}

export function checkedFiles(files: Files): Files {
  if (Object.prototype.toString.call(files) !== "[object Object]")
    throw new KilnError(
      "usage",
      "files must be an object with the bytes for each path, as `await readFiles(path)` gives",
    );
  return Object.fromEntries(Object.entries(files).map(([path, data]) => [path, toBytes(data, JSON.stringify(path))]));
}

/** A struct or array of pointers and sizes. */
export const words = (values: readonly number[]): Uint32Array => Uint32Array.from(values);

export function int64s(sizes: readonly number[]): BigInt64Array {
  if (!sizes.every(Number.isSafeInteger)) throw new KilnError("usage", `sizes must be whole numbers, not ${sizes}`);
  return BigInt64Array.from(sizes, BigInt);
}

export class Library {
  private constructor(readonly glue: Glue) {
    glue.FS.mkdirTree(workingFolder);
    glue.FS.chdir(workingFolder);
  }

  static start(module: WebAssembly.Module): Promise<Library> {
    return new Promise((resolve, reject) => {
      createGlue({
        instantiateWasm: (imports, done) => void WebAssembly.instantiate(module, imports).then(done, reject),
        locateFile: (name) => name,
      }).then((glue) => resolve(new Library(glue)), reject);
    });
  }

  call(name: string, ...args: Argument[]): number {
    const copies: Pointer[] = [];
    const pass = (arg: Argument): number => {
      if (typeof arg === "number") return arg;
      if (typeof arg === "string" && arg.includes("\0"))
        throw new KilnError("usage", `${JSON.stringify(arg)} has a zero byte`);
      const pointer = this.copy(typeof arg === "string" ? new TextEncoder().encode(`${arg}\0`) : arg);
      copies.push(pointer);
      return pointer;
    };
    try {
      return this.glue[`_${name}`]!(...args.map(pass)) >>> 0; // Addresses beyond 2 GiB arrive negative.
    } finally {
      for (const pointer of copies) this.call("free", pointer);
    }
  }

  /** For a function that can fail. */
  check(name: string, ...args: Argument[]): void {
    const error = this.call(name, ...args);
    if (error === 0) return;
    const code = errorCodes[this.call("kiln_error_get_code", error) - 1] ?? "internal";
    const message = this.text(this.call("kiln_error_get_message", error));
    this.call("kiln_error_destroy", error);
    throw new KilnError(code, message);
  }

  /** For one whose last parameter is a struct that it fills, which starts as `fields`. */
  fill(name: string, fields: number[], ...args: Argument[]): number[] {
    const struct = this.copy(words(fields));
    try {
      this.check(name, ...args, struct);
      return fields.map((_, index) => this.word(struct, index));
    } finally {
      this.call("free", struct);
    }
  }

  /** For one whose last parameter is `out_`. */
  create(name: string, ...args: Argument[]): Pointer {
    return this.fill(name, [0], ...args)[0]!;
  }

  createText(name: string, ...args: Argument[]): string {
    const string = this.create(name, ...args);
    const text = this.text(string);
    this.call("kiln_string_destroy", string);
    return text;
  }

  allocate(size: number): Pointer {
    const pointer = size < 2 ** 32 ? this.call("malloc", Math.max(size, 1)) : 0;
    if (pointer === 0) throw new KilnError("too-large", "out of memory: WebAssembly has 4 GiB at most");
    return pointer;
  }

  copy(data: ArrayBufferView): Pointer {
    const pointer = this.allocate(data.byteLength);
    this.write(pointer, data);
    return pointer;
  }

  write(pointer: Pointer, data: ArrayBufferView): void {
    this.glue.HEAPU8.set(toBytes(data), pointer);
  }

  read(pointer: Pointer, size: number): Uint8Array<ArrayBuffer> {
    return this.glue.HEAPU8.slice(pointer, pointer + size);
  }

  word(struct: Pointer, index: number): number {
    return this.glue.HEAPU32[(struct >>> 2) + index]!;
  }

  text(pointer: Pointer): string {
    return this.glue.UTF8ToString(pointer >>> 0);
  }

  /** The files are there while `body` runs. */
  withFiles<Result>(files: Files, body: () => Result): Result {
    const written = new Set<string>();
    try {
      for (const [path, data] of Object.entries(files)) written.add(this.writeFile(path, toBytes(data)));
      return body();
    } finally {
      for (const path of written) this.glue.FS.unlink(path);
    }
  }

  private writeFile(given: string, data: Uint8Array): string {
    const parts: string[] = [];
    for (const part of (given.startsWith("/") ? given : `${workingFolder}/${given}`).split("/")) {
      if (part === "..") parts.pop();
      else if (part !== "" && part !== ".") parts.push(part);
    }
    const path = `/${parts.join("/")}`;
    try {
      this.glue.FS.mkdirTree(`/${parts.slice(0, -1).join("/")}`);
      this.glue.FS.writeFile(path, data, { canOwn: true });
    } catch {
      throw new KilnError("usage", `${JSON.stringify(given)} cannot name a file: another path has it as a folder`);
    }
    return path;
  }
}

// What Emscripten writes for ../CMakeLists.txt.

export interface Glue {
  /** Each function of kiln.h, and malloc and free. */
  [name: `_${string}`]: (...args: number[]) => number;
  /** Memory that grows replaces these. */
  HEAPU8: Uint8Array;
  HEAPU32: Uint32Array;
  UTF8ToString(pointer: number): string;
  addFunction(body: (...args: number[]) => number | void, signature: string): number;
  FS: {
    chdir(path: string): void;
    mkdirTree(path: string): void;
    writeFile(path: string, data: Uint8Array, options: { canOwn: boolean }): void;
    unlink(path: string): void;
  };
}

export default function createGlue(hooks: {
  instantiateWasm(imports: WebAssembly.Imports, done: (instance: WebAssembly.Instance) => void): void;
  locateFile(name: string): string;
}): Promise<Glue>;

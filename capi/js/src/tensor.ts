import { KilnError, type DType, type Tensor, type TensorData, type TensorInfo } from "./types.js";

/** In the order of kiln_dtype. */
export const arrayTypes = {
  float32: Float32Array,
  uint8: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  bool: Uint8Array,
  float64: Float64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
} satisfies Record<DType, unknown>;

type Type = Pick<TensorInfo, "dtype" | "shape"> | Tensor;

export const elementCount = ({ shape }: Type): number => shape.reduce((product, size) => product * size, 1);

export const byteSize = (type: Type): number => elementCount(type) * arrayTypes[type.dtype].BYTES_PER_ELEMENT;

export function toTensor({ dtype, shape }: Type, bytes: Uint8Array<ArrayBuffer>): Tensor {
  return { dtype, shape: [...shape], data: new arrayTypes[dtype](bytes.buffer) };
}

/** Nothing is converted, since pixels for a float input are a mistake more often than not. */
export function checkedData(subject: string, type: Type, given: Tensor | TensorData): TensorData {
  const data = ArrayBuffer.isView(given) ? given : given?.data;
  // By name, because an array from another realm, such as a test runner's, is no instance of this one's class.
  const kind = ArrayBuffer.isView(data) ? data[Symbol.toStringTag].replace("Clamped", "") : "";
  const wanted = arrayTypes[type.dtype]?.name;
  const shape = ArrayBuffer.isView(given) ? undefined : given?.shape;
  if (kind === wanted && data.length === elementCount(type) && `${shape ?? type.shape}` === `${type.shape}`)
    return data;
  const found = kind ? `${kind} of ${data.length}${shape ? ` in shape [${shape}]` : ""}` : "this kind of value";
  throw new KilnError(
    "usage",
    `${subject} is ${type.dtype}[${type.shape}], so it takes ${wanted} of ${elementCount(type)}, not ${found}`,
  );
}

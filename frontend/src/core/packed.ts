// Reads the arrays that the kernel sends.
import type { PackedArray } from "./protocol";

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  uint16: Uint16Array,
  int32: Int32Array,
};

const decoded = new WeakMap<PackedArray, ArrayLike<number>>();

export function bytesOf(base64: string): Uint8Array<ArrayBuffer> {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

/** All of an array's elements, row by row. */
export function flat(packed: PackedArray): ArrayLike<number> {
  if (typeof packed.data !== "string") return packed.data;
  let values = decoded.get(packed);
  if (!values) {
    values = new ARRAYS[packed.dtype](bytesOf(packed.data).buffer);
    decoded.set(packed, values);
  }
  return values;
}

/** A reader of elements by their two or three indices; NaN past the end. */
export function unpack(packed: PackedArray): (i: number, j: number, k?: number) => number {
  const [values, [, columns = 1, depth = 1]] = [flat(packed), packed.shape];
  return (i, j, k = 0) => values[(i * columns + j) * depth + k] ?? Number.NaN;
}

// What the kernel sends. invwidgets/reports/snapshot.py is the other side.

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  uint16: Uint16Array,
  int32: Int32Array,
};

export interface Packed {
  dtype: keyof typeof ARRAYS;
  shape: number[];
  /** In base 64, unless the page itself made it. */
  data: string | number[];
}

export interface Scale {
  colors: string;
  low: number;
  high: number;
}

export interface Example {
  index: number;
  file: string;
  truth: string;
  flipped: boolean;
  predicted: string[];
  wrong: boolean[];
  pictures: (string | null)[];
}

export interface ClassRow {
  name: string;
  images: number;
  accuracy: (number | null)[];
  flips: number;
}

export interface FragileImage {
  file: string;
  flips: number;
  step: number;
  before: string;
  after: string;
  picture: string | null;
}

export interface Check {
  label: "within" | "outside" | "inconclusive";
  reason: string;
  maxDrop: number;
}

/** What the model sees at one value. */
export interface Shot {
  place: string;
  picture: string;
}

export interface Model {
  name: string;
  summary: string;
  pinned: boolean;
  /** While only the first images are in: how many, and of how many. */
  draft: [number, number] | null;
  /** Why the views of sparse layers are not shown yet. */
  waiting: string | null;
  ckaError: number;
  /** Whether there are too few images for the measure. */
  tooFew: boolean;
  done: boolean[];
  ckaDone: boolean[];
  verdict: { label: "invariant" | "variant" | "inconclusive"; reasons: string[] } | null;
  check: Check | null;
  facts: string[];
  classNames: string[];
  layerClass: string | null;
  matrix: Packed;
  cka: Packed;
  transfer: Packed;
  weights: Packed;
  variability: number | null;
  behavior: { source: string; count: number; accuracy: Packed; flips: Packed };
  layers: {
    lambdas: number[];
    perClass: number[];
    features: Packed;
    classes: Packed;
    edges: number[];
    used: number;
    width: number;
  };
  associativity: {
    scores: [number | null, number | null];
    curves: [Packed, Packed];
  };
  examples: { flips: number; total: number; items: Example[] } | null;
  classes: ClassRow[] | null;
  fragile: { flipping: number; total: number; items: FragileImage[] };
}

export type Cell = [row: number, column: number];

export interface Snapshot {
  axis: {
    label: string;
    unit: string;
    places: string[];
    ticks: number[];
    reference: number | null;
  };
  cell: Cell;
  row: number;
  window: [number, number];
  className: string | null;
  divergence: string;
  meaning: string;
  measure: { title: string; quantity: string; meaning: string };
  scales: Record<"matrix" | "cka" | "transfer" | "weights", Scale>;
  models: Model[];
}

export interface Status {
  state: "working" | "done" | "cancelled" | "error";
  stale: boolean;
  message: string;
}

const decoded = new WeakMap<Packed, ArrayLike<number>>();

/** All elements, flat. */
export function flat(packed: Packed): ArrayLike<number> {
  if (typeof packed.data !== "string") return packed.data;
  let values = decoded.get(packed);
  if (!values) {
    const text = atob(packed.data);
    const bytes = new Uint8Array(text.length);
    for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
    values = new ARRAYS[packed.dtype](bytes.buffer);
    decoded.set(packed, values);
  }
  return values;
}

/** A reader of elements by their two or three indices; NaN past the end. */
export function unpack(packed: Packed): (i: number, j: number, k?: number) => number {
  const [values, [, columns = 1, depth = 1]] = [flat(packed), packed.shape];
  return (i, j, k = 0) => values[(i * columns + j) * depth + k] ?? Number.NaN;
}

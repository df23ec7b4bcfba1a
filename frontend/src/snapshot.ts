// What the kernel sends. invwidgets/widgets/snapshot.py is the other side.

export interface Packed {
  dtype: "float32" | "uint16";
  shape: number[];
  data: string;
}

export interface Scale {
  colors: string;
  low: number;
  high: number;
}

export interface Example {
  index: number;
  truth: string;
  flipped: boolean;
  predicted: [string, string];
  pictures: [string, string];
}

export interface Model {
  name: string;
  summary: string;
  pinned: boolean;
  done: boolean[];
  ckaDone: boolean[];
  verdict: { label: "invariant" | "variant" | "inconclusive"; reasons: string[] } | null;
  facts: string[];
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
    divergence: string;
    scores: [number | null, number | null];
    curves: [Packed, Packed];
  };
  examples: { flips: number; total: number; items: Example[] } | null;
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
  classes: string[];
  label: number | null;
  divergence: string;
  meaning: string;
  scales: Record<"matrix" | "cka" | "transfer" | "weights", Scale>;
  models: Model[];
}

export interface Status {
  state: "working" | "done" | "cancelled" | "error";
  stale: boolean;
  message: string;
}

/** Reads one element by its indices; NaN outside the array. */
export type Table = (...indices: number[]) => number;

const unpacked = new WeakMap<Packed, Table>();

export function unpack(packed: Packed): Table {
  const known = unpacked.get(packed);
  if (known) return known;
  const text = atob(packed.data);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const values = new (packed.dtype === "float32" ? Float32Array : Uint16Array)(bytes.buffer);
  const table: Table = (...indices) =>
    values[indices.reduce((flat, index, axis) => flat * (packed.shape[axis] ?? 0) + index, 0)] ??
    Number.NaN;
  unpacked.set(packed, table);
  return table;
}

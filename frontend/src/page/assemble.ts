// Answers a choice from the archive, as the kernel would from its findings.
import { range } from "../dom";
import { type Cell, flat, type Packed, type Scale, type Snapshot, unpack } from "../snapshot";
import { type Archive, at } from "./archive";
import { imagesAndClasses } from "./examples";

export interface Choices {
  divergence: number;
  row: number;
  class: string | null;
  cell: Cell;
  window: [number, number];
  check: number;
  fitted: boolean;
}

export function assemble(archive: Archive, choices: Choices): Snapshot {
  const { start } = archive;
  const [model, divergence] = [at(start.models, 0), at(archive.divergences, choices.divergence)];
  const label = choices.class === null ? null : model.classNames.indexOf(choices.class);
  const stored = label !== null && label + 1 < archive.layers.length;
  const { weights, ...layers } = layerPicture(archive, choices, stored ? label : null);
  const arrays = {
    matrix: divergence.matrix,
    cka: model.cka,
    transfer: at(archive.transfer, choices.row),
    weights,
  };
  const scales = { ...start.scales, matrix: divergence.scale };
  for (const key of choices.fitted ? (Object.keys(scales) as (keyof typeof scales)[]) : []) {
    scales[key] = fitted(scales[key], arrays[key]);
  }
  return {
    ...start,
    cell: choices.cell,
    row: choices.row,
    window: choices.window,
    className: choices.class,
    divergence: divergence.name,
    meaning: divergence.meaning,
    scales,
    models: [
      {
        ...model,
        ...arrays,
        ...imagesAndClasses(archive, choices.cell, label),
        variability: divergence.variability,
        check: at(archive.checks, choices.check),
        layerClass: stored ? choices.class : null,
        layers: { ...model.layers, ...layers },
      },
    ],
  };
}

function layerPicture(archive: Archive, { cell, window }: Choices, label: number | null) {
  const layers = at(archive.layers, label === null ? 0 : label + 1);
  const [weight, owner] = [unpack(layers.weights), layers.classes && unpack(layers.classes)];
  const [, rows = 0, total = 1] = layers.weights.shape;
  const first = Math.min(Math.floor(window[0] * total), total - 1);
  const width = Math.max(1, Math.ceil(window[1] * total) - first);
  const columns = Math.min(archive.limits.columns, width);
  const edges = range(columns + 1).map((i) => first + Math.floor((i * width) / columns));
  const spots = [0, cell[0] + 1, cell[1] + 1].flatMap((path) =>
    range(rows * columns).map((spot) => {
      const [row, column] = [Math.floor(spot / columns), spot % columns];
      let best = at(edges, column);
      for (let rank = best + 1; rank < at(edges, column + 1); rank++) {
        if (Math.abs(weight(path, row, rank)) > Math.abs(weight(path, row, best))) best = rank;
      }
      return [path, row, best] as const;
    }),
  );
  const gather = (read: (path: number, row: number, rank: number) => number): Packed => ({
    dtype: "float64",
    shape: [3, rows, columns],
    data: spots.map((spot) => read(...spot)),
  });
  return {
    weights: gather(weight),
    features: gather((_, __, rank) => at(layers.features, rank)),
    classes: gather(owner ?? (() => label ?? 0)),
    edges,
    used: layers.used,
  };
}

function fitted(scale: Scale, packed: Packed): Scale {
  const values = Array.from(flat(packed)).filter(Number.isFinite);
  let low = values.reduce((a, b) => Math.min(a, b), Number.POSITIVE_INFINITY);
  let high = values.reduce((a, b) => Math.max(a, b), Number.NEGATIVE_INFINITY);
  if (scale.low < 0) [low, high] = [Math.min(low, -high), Math.max(high, -low)];
  return high - low > 1e-9 * Math.abs(high) ? { ...scale, low, high } : scale;
}

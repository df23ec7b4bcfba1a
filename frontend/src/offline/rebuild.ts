// Rebuilds the cards that follow the selected cell, as invwidgets/views/ would.
// A browser test holds the two together.
import type { Cell } from "../cards/renderer";
import { range } from "../core/dom";
import { count, percent } from "../core/format";
import { flat, unpack } from "../core/packed";
import type {
  Archive,
  Card,
  PackedArray,
  PicturesCard,
  Scale,
  StoredPredictions,
  StripsCard,
  TableCard,
} from "../core/protocol";

type OfClassifier = Archive & { predictions: StoredPredictions };

export interface Selection {
  cell: Cell;
  /** The cell's two values, as text. */
  labels: string[];
  classIndex: number | null;
  window: [number, number];
}

/** An element that the archive is known to have. */
export function at<Item>(items: ArrayLike<Item>, index: number): Item {
  const item = items[index];
  if (item === undefined) throw new Error("This page is damaged. Export it again.");
  return item;
}

/** `card` for `selection`, if it is one of those that the archive cannot hold for every cell. */
export function rebuild(card: Card, archive: Archive, selection: Selection): Card {
  if (card.kind === "strips" && card.name === "layers") return layers(card, archive, selection);
  const { predictions } = archive;
  if (!predictions) return ofTask(card, archive, selection);
  const stored = { ...archive, predictions };
  // If the range lacks the untransformed images, they follow it, and are what is compared with.
  const steps = archive.value_labels.length;
  if (at(predictions.predicted.shape, 0) > steps) {
    const labels = ["no transform", at(selection.labels, 1)];
    selection = { ...selection, cell: [steps, selection.cell[1]], labels };
  }
  if (card.kind === "table" && card.name === "classes") return classes(card, stored, selection);
  if (card.kind === "pictures" && card.name === "images") return images(card, stored, selection);
  return card;
}

/** Another task's cards are stored for each column of the matrix. */
function ofTask(card: Card, archive: Archive, { cell, classIndex }: Selection): Card {
  const found = at(archive.by_column, cell[1]).find(({ name }) => name === card.name) ?? card;
  if (found.kind !== "table" || found.name !== "classes" || classIndex === null) return found;
  const row = found.rows.findIndex(
    ([name]) => name === archive.class_name.captions[classIndex + 1],
  );
  return { ...found, selected: row < 0 ? null : row };
}

/** `card`, with its colors stretched over its values. */
export function withFittedScale(card: Card): Card {
  if (card.kind === "matrix") return { ...card, scale: fitted(card.scale, card.values) };
  return card.kind === "strips" ? { ...card, scale: fitted(card.scale, card.weights) } : card;
}

/** `card`, with its colors over the `share` of its scale that is nearest to invariance. */
export function withFineScale(card: Card, share: number): Card {
  if (card.kind !== "matrix") return card;
  const { low, high } = card.scale;
  const span = share * (high - low);
  const ends = card.scale.colors.endsWith("_r")
    ? { low: Number((high - span).toFixed(9)) }
    : { high: Number(span.toFixed(9)) };
  return { ...card, scale: { ...card.scale, ...ends } };
}

function fitted(scale: Scale, packed: PackedArray): Scale {
  const values = Array.from(flat(packed)).filter(Number.isFinite);
  let low = values.reduce((a, b) => Math.min(a, b), Number.POSITIVE_INFINITY);
  let high = values.reduce((a, b) => Math.max(a, b), Number.NEGATIVE_INFINITY);
  if (scale.low < 0) [low, high] = [Math.min(low, -high), Math.max(high, -low)];
  return high - low > 1e-9 * Math.abs(high) ? { ...scale, low, high } : scale;
}

function layers(card: StripsCard, archive: Archive, selection: Selection): StripsCard {
  const { cell, labels, classIndex, window } = selection;
  const stored = archive.layers[(classIndex ?? -1) + 1] ?? at(archive.layers, 0);
  const weight = unpack(stored.weights);
  const [, rows = 0, total = 1] = stored.weights.shape;
  const first = Math.min(Math.floor(window[0] * total), total - 1);
  const width = Math.max(1, Math.ceil(window[1] * total) - first);
  const columns = Math.min(archive.columns, width);
  const edges = range(columns + 1).map((i) => first + Math.floor((i * width) / columns));
  const strongest = [0, cell[0] + 1, cell[1] + 1].flatMap((path) =>
    range(rows * columns).map((spot) => {
      const [row, column] = [Math.floor(spot / columns), spot % columns];
      let best = at(edges, column);
      for (let rank = best + 1; rank < at(edges, column + 1); rank++) {
        if (Math.abs(weight(path, row, rank)) > Math.abs(weight(path, row, best))) best = rank;
      }
      return [path, row, best] as const;
    }),
  );
  const gather = (read: (path: number, row: number, rank: number) => number): PackedArray => ({
    dtype: "float64",
    shape: [3, rows, columns],
    data: strongest.map((spot) => read(...spot)),
  });
  return {
    ...card,
    subtitle: stored.subtitle,
    label: width > columns ? stored.pooled_label : stored.label,
    titles: [at(card.titles, 0), ...labels.map((label) => `at ${label}`)],
    weights: gather(weight),
    features: gather((_, __, rank) => at(stored.features, rank)),
    classes: gather(stored.classes ? unpack(stored.classes) : () => classIndex ?? 0),
    edges,
    zoom: { window, narrowest: stored.narrowest_window },
  };
}

function classes(card: TableCard, archive: OfClassifier, selection: Selection): TableCard {
  const [{ truth, names, comparable }, { cell }] = [archive.predictions, selection];
  const predicted = unpack(archive.predictions.predicted);
  const members = names.map((): number[] => []);
  for (const [image, index] of truth.entries()) at(members, index).push(image);
  const rows = members.map((images, index) => {
    const share = (test: (image: number) => boolean) => images.filter(test).length / images.length;
    const accuracy = cell.map((step) => share((image) => predicted(step, image) === index));
    const flips = share((image) => predicted(cell[0], image) !== predicted(cell[1], image));
    const texts = accuracy.map((each) => (comparable ? percent(each, 0) : "–"));
    return { name: at(names, index), size: images.length, flips, texts };
  });
  const listed = rows
    .filter((row) => row.size)
    .sort((a, b) => b.flips - a.flips)
    .slice(0, archive.class_rows);
  const selected = rows[selection.classIndex ?? -1];
  if (selected?.size && !listed.includes(selected)) listed.splice(-1, 1, selected);
  return {
    ...card,
    header: [at(card.header, 0), ...selection.labels, at(card.header, 3)],
    rows: listed.map(({ name, texts, flips }) => [name, ...texts, percent(flips, 0)]),
    selected: selected?.size ? listed.indexOf(selected) : null,
    bars: listed.map(({ flips }) => flips),
    tooltips: listed.map(({ name, size }) => `${name}: ${count(size)} images`),
  };
}

function images(card: PicturesCard, archive: OfClassifier, selection: Selection): PicturesCard {
  const { truth, names, files, comparable, thumbnails } = archive.predictions;
  const [{ cell, labels, classIndex }, predicted] = [
    selection,
    unpack(archive.predictions.predicted),
  ];
  const flipped = (image: number) => predicted(cell[0], image) !== predicted(cell[1], image);
  const pool = range(truth.length).filter((i) => classIndex === null || truth[i] === classIndex);
  const groups = pool
    .filter((image) => thumbnails[image])
    .sort((a, b) => Number(flipped(b)) - Number(flipped(a)))
    .slice(0, archive.examples)
    .map((image) => {
      const trueName = at(names, at(truth, image));
      const pictures = cell.map((step, side) => ({
        url: thumbnails[image]?.[step] ?? null,
        description: `${files[image]} at ${labels[side]}`,
        caption: at(names, predicted(step, image)),
        marked: comparable && predicted(step, image) !== truth[image],
        item: at(files, image),
        step: cell[1],
      }));
      const answers = pictures.map(({ caption }, side) => `${caption} at ${labels[side]}`);
      const tooltip = `${files[image]}, of ${trueName}: ${answers.join(", ")}`;
      return { title: flipped(image) ? `⇄ ${trueName}` : trueName, pictures, tooltip, details: [] };
    });
  const [flips, total] = [pool.filter(flipped).length, pool.length];
  const kept = pool.filter((image) => flipped(image) && thumbnails[image]).length;
  const text = `A saved result keeps few pictures: ${count(kept)} of these ${count(flips)}.`;
  return {
    ...card,
    notes: kept < flips ? [{ text, kind: "plain" }] : [],
    subtitle: `At ${labels[0]} and at ${labels[1]}, flipped predictions first`,
    groups,
    summary: total
      ? [count(flips), ` of ${count(total)} predictions differ (${percent(flips / total)})`]
      : ["", "No images are scored."],
  };
}

// Written by `python -m scripts.protocol` from the Python types. Change those instead.

/** What every kind has. Cards of one name share a box, with the last one's title and help. */
export interface CardBase {
  name: string;
  title: string;
  subtitle: string;
  help: string;
  notes: PackedNote[];
  span: number;
  model: string;
  pinned: boolean;
  folded: boolean;
  waiting: string;
  linked: boolean;
}

/** A sentence, and what kind of remark it is. */
export interface PackedNote {
  text: string;
  kind: "plain" | "too_few_samples" | "unvalidated" | "seen" | "enlarged" | "unscored" | "steady" | "unclear" | "changed";
}

/** An array's little-endian bytes, in base 64. The offline page makes ones with a list. */
export interface PackedArray {
  dtype: "float32" | "float64" | "uint16" | "int32";
  shape: number[];
  data: string | number[];
}

/** An axis of evenly spaced steps. */
export interface Steps {
  label: string;
  names: string[];
  ticks: [number, string][];
}

/** Maps numbers to a matplotlib color map. On all sequential ones, dark means invariant. */
export interface Scale {
  colors: string;
  low: number;
  high: number;
}

/** A colored cell for each number, with row 0 at the bottom. */
export interface MatrixCard extends CardBase {
  kind: "matrix";
  values: PackedArray;
  rows: Steps;
  columns: Steps;
  quantity: string;
  scale: Scale;
  layout: "square" | "profile" | "layers";
  cell: [number, number] | null;
  cell_name: string;
  percent: boolean;
  digits: number;
  quantized: boolean;
  pending_rows: number[];
  pending_columns: number[];
}

/** Which part of the features a card's strips show, in fractions of them all. */
export interface Zoom {
  window: [number, number];
  narrowest: number;
}

/** Paths of sparse layers, one above the other, with a row for each λ. */
export interface StripsCard extends CardBase {
  kind: "strips";
  weights: PackedArray;
  titles: string[];
  lambdas: number[];
  label: string;
  scale: Scale;
  quantized: boolean;
  features: PackedArray | null;
  classes: PackedArray | null;
  class_names: string[];
  edges: number[];
  row_names: string[];
  off: number[];
  row: number | null;
  column: number | null;
  zoom: Zoom | null;
}

/** A solid curve, and maybe a dashed one. */
export interface CurvesCard extends CardBase {
  kind: "curves";
  curves: PackedArray[];
  names: string[];
  short_names: string[];
  scores: (number | null)[];
  steps: Steps;
  along: "sweep" | "path";
  label: string;
  range: [number, number];
  percent: boolean;
  digits: number;
  dotted: boolean;
  pending: number[];
  step: number | null;
  other_step: number | null;
  reference: number | null;
}

/** One image, or the text of an item that is none. */
export interface Picture {
  url: string | null;
  description: string;
  caption: string;
  marked: boolean;
  item: string;
  step: number;
}

/** Images that belong together, such as one image at several values. */
export interface PictureGroup {
  title: string;
  pictures: Picture[];
  details: string[];
  tooltip: string;
}

/** Groups of images. */
export interface PicturesCard extends CardBase {
  kind: "pictures";
  groups: PictureGroup[];
  layout: "rows" | "tiles" | "list";
  columns: string[];
  legend: [string, string][];
  summary: [string, string] | null;
}

/** A judgement. Its `label` gives it a sign and a color. */
export interface Badge {
  label: "invariant" | "variant" | "disputed" | "within" | "outside" | "inconclusive" | "provisional" | "inapplicable";
  text: string;
  outlined: boolean;
}

/** Badges and a summary, a list of reasons, and paragraphs. */
export interface TextCard extends CardBase {
  kind: "text";
  badges: Badge[];
  lines: PackedNote[];
  paragraphs: string[];
  button: string;
}

/** Rows of text. In a linked one, each row is a class that a click selects. */
export interface TableCard extends CardBase {
  kind: "table";
  header: string[];
  rows: string[][];
  checked: boolean[] | null;
  selected: number | null;
  bars: number[];
  tooltips: string[];
}

/** One tested value of a transform, and what is shown of it. */
export interface RangeValue {
  name: string;
  state: "gains" | "holds" | "breaks" | "open" | "reference";
  tooltip: string;
}

/** One transform of an audit. */
export interface RangeRow {
  number: number;
  name: string;
  badge: Badge;
  values: RangeValue[];
  names_values: boolean;
  loss: number[] | null;
  summary: string;
  selected: boolean;
}

/** A row for each transform, with its values and its loss. Positions run from 0 to 1. */
export interface RangesCard extends CardBase {
  kind: "ranges";
  rows: RangeRow[];
  key: (["gains" | "holds" | "breaks" | "open" | "reference", string])[];
  label: string;
  ticks: [number, string][];
  limit: number;
}

/** A cloud of points, colored by their order. */
export interface PointsCard extends CardBase {
  kind: "points";
  points: PackedArray;
  limit: number;
  scale: Scale;
}

/** Named scores from 0 to 1. */
export interface BarsCard extends CardBase {
  kind: "bars";
  bars: ([string, number | null])[];
}

/** A click on a linked matrix, or on curves along the sweep. */
export interface CellChoice {
  trait: "cell";
  value: number[];
}

/** A click on linked strips, or on curves along the path. */
export interface IndexChoice {
  trait: "sparsity" | "feature";
  value: number;
}

/** A click on a linked table. */
export interface ClassChoice {
  trait: "class_name";
  value: string | null;
}

/** A click on a button that zooms or pans. */
export interface WindowChoice {
  trait: "_window";
  value: number[];
}

/** A click on a picture: the name of its image, and its step. */
export interface ImageChoice {
  trait: "image";
  value: [string, number];
}

/** Announces the files of an upload, and their total size in bytes. */
export interface UploadBegin {
  kind: "begin";
  upload: string;
  names: string[];
  size: number;
}

/** Brings the next bytes of one file, in the message's buffer. */
export interface UploadPiece {
  kind: "piece";
  upload: string;
  file: number;
}

/** Says that all pieces are sent. */
export interface UploadEnd {
  kind: "end";
  upload: string;
}

/** How the work behind the cards is going. */
export interface Status {
  state: "working" | "done" | "cancelled" | "error";
  stale: boolean;
  message: string;
}

/** What the browser is sent. */
export interface CardGridTraits {
  arrangement: "flow" | "dashboard" | "single";
  link: string;
  palettes: Record<string, string>;
  placeholders: Record<string, string>;
  cards: Card[];
  preview: Picture[];
  status: Status;
  opens_images: boolean;
  still: string[];
}

/** A click on a card that is not linked, or on any card's button. */
export interface PickMessage {
  card: string;
  row: number;
  column: number;
}

/** The still picture, for a notebook whose own is another. */
export interface StillReply {
  stamp: string;
  bundle: Record<string, string>;
}

/** Asks for a `StillReply`. */
export interface StillRequest {
  still: string;
}

/** All tiles as one picture, in which undefined cells are clear. */
export interface Sprite {
  png: string;
  grid: [number, number];
  scale: Scale;
  palette: string;
  extremes: number[];
  quantity: string;
}

/** One axis of the scatter plot. */
export interface ScatterAxis {
  label: string;
  positions: PackedArray;
  ticks: [number, string][];
  texts: string[];
}

/** The models that pass the filters, and where they go. */
export interface ModelListing {
  order: number[];
  sort: string;
  captions: string[];
  axes: [ScatterAxis, ScatterAxis];
}

/** What the browser is sent. */
export interface ModelGridTraits {
  names: string[];
  short_names: string[];
  verdicts: string[];
  sprite: Sprite;
  listing: ModelListing;
  selected: number;
}

/** A click on a tile or a point. */
export interface ModelMessage {
  model: number;
}

/** One box, control or grid. Each comes after the box that holds it. */
export interface Part {
  id: string;
  parent: string;
  kind: "column" | "row" | "slider" | "menu" | "button" | "label" | "grid";
  classes: string[];
  title: string;
  captions: string[];
  indices: number[];
  disabled: boolean;
  hidden: boolean;
}

/** What the browser is sent. */
export interface MirrorTraits {
  parts: Part[];
  grids: Record<string, CardGridTraits>;
}

/** A change to a control, a click on a button, or a grid's own message. */
export interface MirrorMessage {
  id: string;
  indices: number[];
  of_grid: PickMessage | CellChoice | IndexChoice | ClassChoice | WindowChoice | ImageChoice | null;
}

/** What the browser is sent: a file's name, and what to save if the kernel does not answer. */
export interface DownloadTraits {
  file: string;
  text: string;
  refusal: string;
}

/** A click, and the kernel's answer to it, whose buffer is the file unless it failed. */
export interface DownloadMessage {
  click: string;
}

/** Answers each message of an upload. Unless it is `ok`, the browser stops. */
export interface UploadReply {
  upload: string;
  ok: boolean;
}

/** What the browser is sent. */
export interface UploadTraits {
  label: string;
}

/** A slider or menu, and for each of its values the cards that change with it. */
export interface StoredControl {
  captions: string[];
  start: number;
  cards: Card[][];
}

/** The sparse layers of all classes or of one, with a column for every feature in use. */
export interface StoredLayers {
  subtitle: string;
  label: string;
  pooled_label: string;
  narrowest_window: number;
  features: number[];
  weights: PackedArray;
  classes: PackedArray | null;
}

/** The predictions for the m scored images. The fields are those of `Predictions`. */
export interface StoredPredictions {
  files: string[];
  names: string[];
  comparable: boolean;
  truth: number[];
  predicted: PackedArray;
  thumbnails: Record<string, string[]>;
}

/** The cards of the default choices, and what other choices replace in them. */
export interface Archive {
  palettes: Record<string, string>;
  cards: Card[];
  preview: Picture[];
  cell: [number, number];
  value_labels: string[];
  divergence: StoredControl;
  sparsity: StoredControl;
  class_name: StoredControl;
  max_drop: StoredControl;
  layers: StoredLayers[];
  predictions: StoredPredictions | null;
  by_column: Card[][];
  color_scales: string[];
  fine_share: number;
  examples: number;
  class_rows: number;
  columns: number;
}

/** All that the page of an audit shows. */
export interface AuditArchive {
  palettes: Record<string, string>;
  cards: Card[];
  details: Card[][];
}

export type Card = MatrixCard | StripsCard | CurvesCard | PicturesCard | TextCard | TableCard | RangesCard | PointsCard | BarsCard;

export type ChoiceMessage = CellChoice | IndexChoice | ClassChoice | WindowChoice | ImageChoice;

export type UploadMessage = UploadBegin | UploadPiece | UploadEnd;

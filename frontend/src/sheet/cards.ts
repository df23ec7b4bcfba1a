// What the kernel sends. The other side is in widgets/sheet.py and plots/cards.py.
import type { Cell, Packed, Scale } from "../snapshot";
import type { Label } from "../views/verdict";

interface Common {
  name: string;
  title: string;
  subtitle: string;
  help: string;
  notes: string[];
  /** Its width, against the other cards'. */
  span?: number;
}

export interface HeatmapCard extends Common {
  kind: "heatmap";
  values: Packed;
  rows: string[];
  columns: string[];
  /** The columns to label. Without these, all are, upright. */
  ticks: [number, string][] | null;
  labels: [x: string, y: string];
  quantity: string;
  scale: Scale;
  done: boolean[];
  selected: Cell | null;
}

export interface PointsCard extends Common {
  kind: "points";
  points: Packed;
  reach: number;
  scale: Scale;
}

export interface BarsCard extends Common {
  kind: "bars";
  bars: [string, number | null][];
}

export interface Steps {
  label: string;
  places: string[];
  ticks: [number, string][];
}

export interface MatrixCard extends Common {
  kind: "matrix";
  values: Packed;
  steps: Steps;
  quantity: string;
  scale: Scale;
  cell: Cell | null;
}

export interface StripsCard extends Common {
  kind: "strips";
  weights: Packed;
  titles: string[];
  lambdas: number[];
  label: string;
  scale: Scale;
  features: number[] | null;
  off: number[];
  row: number | null;
  column: number | null;
}

export interface CurvesCard extends Common {
  kind: "curves";
  curves: Packed[];
  names: string[];
  steps: Steps;
  label: string;
  range: [number, number];
  percent: boolean;
  step: number | null;
}

export interface PicturesCard extends Common {
  kind: "pictures";
  pictures: string[][];
  rows: string[];
  columns: string[];
  captions: string[][];
  marked: boolean[][];
}

export interface TextCard extends Common {
  kind: "text";
  badge: Label | null;
  lines: string[];
}

export interface TableCard extends Common {
  kind: "table";
  header: string[];
  rows: string[][];
  checked: boolean[] | null;
  selected: number | null;
}

export type Card =
  | HeatmapCard
  | PointsCard
  | BarsCard
  | MatrixCard
  | StripsCard
  | CurvesCard
  | PicturesCard
  | TextCard
  | TableCard;

export interface Outside {
  palettes: Record<string, string>;
  pick(card: string, row: number, column: number): void;
  /** The point under the pointer, in all clouds. */
  hover: EventTarget;
}

/** It lasts across cards of one name, so focus stays and nothing flickers. */
export interface Drawing<Kind> {
  root: HTMLElement;
  draw(card: Kind): void;
}

// What a saved page holds. invwidgets/reports/archive.py is the other side.
import type { ViewName } from "../board";
import type { Check, Packed, Scale, Shot, Snapshot } from "../snapshot";

export interface StoredLayers {
  used: number;
  features: number[];
  /** The combined path, then each value's: (1 + τ, k, features). */
  weights: Packed;
  classes: Packed | null;
}

export interface Archive {
  views: ViewName[];
  palettes: Record<string, string>;
  limits: Record<"examples" | "classes" | "fragile" | "columns", number>;
  start: Snapshot;
  preview: Shot[];
  checks: Check[];
  divergences: {
    name: string;
    meaning: string;
    scale: Scale;
    matrix: Packed;
    variability: number | null;
  }[];
  transfer: Packed[];
  /** For all classes, then for as many single ones as there was room for. */
  layers: StoredLayers[];
  predictions: {
    images: number[];
    files: string[];
    names: string[];
    comparable: boolean;
    truth: number[];
    reference: number[];
    chosen: Packed;
    order: number[];
    mildest: number[];
  };
  gallery: Record<number, string[]>;
}

export async function readArchive(base64: string): Promise<Archive> {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

/** An element that the archive is known to have. */
export function at<Item>(items: ArrayLike<Item>, index: number): Item {
  const item = items[index];
  if (item === undefined) throw new Error("This page is damaged. Export it again.");
  return item;
}

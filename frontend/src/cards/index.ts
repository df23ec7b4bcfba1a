import type { Card } from "../core/protocol";
import { bars } from "./bars";
import { curves } from "./curves";
import { matrix } from "./matrix";
import { pictures } from "./pictures";
import { points } from "./points";
import { ranges } from "./ranges";
import type { Renderer } from "./renderer";
import { strips } from "./strips";
import { table } from "./table";
import { text } from "./text";

const RENDERERS: { [Kind in Card as Kind["kind"]]: Renderer<Kind> } = {
  matrix,
  strips,
  curves,
  pictures,
  text,
  table,
  ranges,
  points,
  bars,
};

/** The renderer of a kind. It must be given cards of that kind only. */
export const rendererOf = (kind: Card["kind"]) => RENDERERS[kind] as Renderer<Card>;

// What the saved pages share: their styles, and reading the archive that they carry.
import "../styles/layout.css";
import "../styles/plots.css";
import "../styles/texts.css";
import "../styles/ranges.css";
import "./page.css";
import { bytesOf } from "../core/packed";
import type { CardGrid } from "../grid/grid";

export interface Page {
  grid: CardGrid;
  /** Shown above the cards. */
  controls: HTMLElement[];
  draw(): void;
}

/** Replaces the plain text of the page with what `build` makes of its archive. */
export async function openPage<Content>(build: (archive: Content) => Page): Promise<void> {
  const packed = new Blob([bytesOf(document.getElementById("archive")?.textContent ?? "")]);
  const json = new Response(packed.stream().pipeThrough(new DecompressionStream("gzip")));
  const { grid, controls, draw } = build(await json.json());
  document.querySelector("main")?.replaceChildren(...controls, grid.root);
  grid.showStatus({ state: "done", stale: false, message: "" });
  draw();
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => grid.draw());
}

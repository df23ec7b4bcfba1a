// The entry point of a saved page: the board, with controls of its own and no kernel.
import "../board.css";
import "../plots.css";
import "../texts.css";
import "./page.css";
import { Board } from "../board";
import { el, range } from "../dom";
import { points } from "../format";
import { type Archive, at, readArchive } from "./archive";
import { assemble, type Choices } from "./assemble";

/** A labelled slider or menu over `captions`. Returns it, and a function that sets it. */
function control(
  title: string,
  kind: "slider" | "menu",
  captions: string[],
  choose: (index: number) => void,
): [HTMLElement, (index: number) => void] {
  const readout = el("b");
  const input =
    kind === "menu"
      ? el("select", "", ...captions.map((caption, index) => new Option(caption, String(index))))
      : Object.assign(el("input"), { type: "range", min: 0, max: captions.length - 1 });
  input.setAttribute("aria-label", title);
  input.addEventListener("input", () => choose(Number(input.value)));
  const show = (index: number) => {
    input.value = String(index);
    if (kind === "menu") return;
    readout.textContent = at(captions, index);
    input.setAttribute("aria-valuetext", at(captions, index));
  };
  return [el("div", "iw-page-input", el("span", "", title), readout, input), show];
}

function open(archive: Archive, main: Element): void {
  const { start, checks, divergences, transfer } = archive;
  const { classNames, check } = at(start.models, 0);
  const choices: Choices = {
    divergence: 0,
    row: start.row,
    class: null,
    cell: start.cell,
    window: start.window,
    check: checks.findIndex(({ maxDrop }) => maxDrop === check?.maxDrop),
    fitted: false,
  };
  const change = (changes: Partial<Choices>) => {
    Object.assign(choices, changes);
    for (const [[, show], index] of controls) show(index());
    board.draw(assemble(archive, choices));
  };
  const board: Board = new Board(archive.views, archive.palettes, {
    hover: (hover) => board.point(hover),
    choose: (name, value) => change({ [name]: value }),
  });
  const slider = (title: string, key: "divergence" | "row" | "check", captions: string[]) =>
    [control(title, "slider", captions, (i) => change({ [key]: i })), () => choices[key]] as const;
  const controls: (readonly [ReturnType<typeof control>, () => number])[] = [
    slider(
      "divergence",
      "divergence",
      divergences.map(({ name }) => name),
    ),
    slider(
      "sparsity",
      "row",
      range(transfer.length).map((i) => `λ ${i + 1} of ${transfer.length}`),
    ),
    [
      control("class", "menu", ["all classes", ...classNames], (i) =>
        change({ class: classNames[i - 1] ?? null }),
      ),
      () => (choices.class === null ? 0 : 1 + classNames.indexOf(choices.class)),
    ],
    slider(
      "allowed drop",
      "check",
      checks.map(({ maxDrop }) => points(maxDrop)),
    ),
    [
      control("color scale", "menu", ["fixed", "fit to the values"], (i) =>
        change({ fitted: i === 1 }),
      ),
      () => Number(choices.fitted),
    ],
  ];
  main.replaceChildren(
    el("div", "iw-page-controls", ...controls.map(([[node]]) => node)),
    board.root,
  );
  board.show({ state: "done", stale: false, message: "" });
  board.preview(archive.preview);
  change({});
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => board.draw());
}

const main = document.querySelector("main");
if (main) open(await readArchive(document.getElementById("archive")?.textContent ?? ""), main);

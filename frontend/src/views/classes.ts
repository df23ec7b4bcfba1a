// A row for each class at the selected cell. A click narrows the other views to that class.
import { el, fill } from "../dom";
import { count, percent } from "../format";
import type { ClassRow } from "../snapshot";
import type { View } from "../view";

const share = (value: number | null): string => (value === null ? "–" : percent(value, 0));

function cells(row: ClassRow): HTMLElement[] {
  const bar = el("span", "iw-share-bar");
  bar.style.width = `${100 * row.flips}%`;
  return [
    el("span", "iw-class-name", row.name),
    ...row.accuracy.map((value) => el("span", "", share(value))),
    el("span", "iw-flips", share(row.flips)),
    el("span", "iw-share", bar),
  ];
}

export const classes: View = {
  title: "Classes",
  subtitle({ models }) {
    const [shown, all] = [models.at(-1)?.classes?.length, models.at(-1)?.classNames.length ?? 0];
    return shown && shown < all
      ? `The ${shown} of ${count(all)} that flip the most`
      : "Accuracy at both values, and flips";
  },
  help: () =>
    "For each class: its accuracy at the selected cell's two values, and the share of its images " +
    "whose prediction differs between them. Click a class to see only its layers and images, and " +
    "again to see all. The shares of a small class are rough; hover to see its size.",
  plot(context) {
    const [header, list] = [el("div", "iw-class-row iw-class-header"), el("div")];
    // The buttons last across snapshots, so that the keyboard's focus stays.
    const buttons: HTMLButtonElement[] = [];
    const add = () => {
      const button = el("button", "iw-class-row");
      button.type = "button";
      button.addEventListener("click", () => {
        context.choose(
          "class",
          button.value === context.snapshot().className ? null : button.value,
        );
      });
      buttons.push(button);
      list.append(button);
      return button;
    };
    return {
      root: el("div", "iw-classes", header, list),
      draw({ axis, cell, className }, model) {
        const titles = ["class", ...cell.map((step) => axis.places[step] ?? ""), "flips"];
        fill(
          header,
          ...(model.classes ? titles : ["not computed yet"]).map((t) => el("span", "", t)),
        );
        const rows = model.classes ?? [];
        for (const button of buttons.splice(rows.length)) button.remove();
        for (const [index, row] of rows.entries()) {
          const button = buttons[index] ?? add();
          button.value = row.name;
          button.title = `${row.name}: ${count(row.images)} images`;
          button.setAttribute("aria-pressed", String(row.name === className));
          fill(button, ...cells(row));
        }
      },
    };
  },
};

// The three τ × τ views. Row 0 is at the bottom, so the diagonal runs up to the right.
import { paint } from "../colors";
import { el, place, range } from "../dom";
import { fixed, percent, short } from "../format";
import { Frame, type Tick } from "../frame";
import { type Cell, flat, type Model, type Snapshot, unpack } from "../snapshot";
import { sweepTicks, type View } from "../view";

interface Matrix extends Pick<View, "title" | "titleOf" | "subtitle" | "help"> {
  key: "matrix" | "cka" | "transfer";
  quantity(snapshot: Snapshot): string;
  pair(row: string, column: string): string;
  axes?: [x: string, y: string];
  format(value: number): string;
  mark(value: number): string;
}

const FADED = 170;

/** For each step, the nearest one that is computed. */
function nearest(done: boolean[]): number[] {
  const known = range(done.length).filter((index) => done[index]);
  return done.map((_, index) =>
    known.reduce((a, b) => (Math.abs(b - index) < Math.abs(a - index) ? b : a), known[0] ?? 0),
  );
}

function matrixView(spec: Matrix): View {
  const doneOf = (model: Model) => (spec.key === "cka" ? model.ckaDone : model.done);
  return {
    ...spec,
    fitted: spec.key !== "cka",
    legend(snapshot, context) {
      const values = snapshot.models.map((model) => flat(model[spec.key]));
      return context.colors(spec.key).bar(spec.quantity(snapshot), spec.mark, values);
    },
    plot(context) {
      const steps = () => context.snapshot().axis.places.length;
      const cellAt = (x: number, y: number): Cell => [steps() - 1 - y, x];
      const frame = new Frame(spec.title, {
        size: () => [steps(), steps()],
        start: () => [context.snapshot().cell[1], steps() - 1 - context.snapshot().cell[0]],
        visit: (x, y) => context.hover({ cell: cellAt(x, y) }),
        leave: () => context.hover({}),
        pick: (x, y) => context.choose("cell", cellAt(x, y)),
      });
      const canvas = el("canvas");
      frame.root.classList.add("iw-square");
      frame.area.append(canvas);
      const [across, down] = [frame.mark("iw-band"), frame.mark("iw-band")];
      const selected = frame.mark("iw-selected");
      return {
        root: frame.root,
        draw(snapshot, model) {
          const [table, colors, done] = [
            unpack(model[spec.key]),
            context.colors(spec.key),
            doneOf(model),
          ];
          const source = nearest(done);
          paint(canvas, steps(), steps(), (x, y) => {
            const [i, j] = cellAt(x, y);
            const value = table(source[i] ?? i, source[j] ?? j);
            if (Number.isNaN(value)) return 0;
            return colors.of(value, done[i] && done[j] ? 255 : FADED);
          });
          frame.area.classList.toggle("iw-hatched", done.every(Boolean));
          const ticks = sweepTicks(snapshot);
          const upward = ticks.map(([position, text]): Tick => [1 - position, text]);
          const [x, y] = spec.axes ?? ["", ""];
          frame.axes(x + snapshot.axis.label, ticks, y + snapshot.axis.label, upward);
        },
        point(snapshot, model, hover) {
          const size = 1 / steps();
          const top = (row: number) => 1 - (row + 1) * size;
          const [i, j] = hover.cell ?? snapshot.cell;
          place(selected, [snapshot.cell[1] * size, top(snapshot.cell[0]), size, size]);
          place(across, hover.cell ? [0, top(i), 1, size] : null);
          place(down, hover.cell ? [j * size, 0, size, 1] : null);
          const { places } = snapshot.axis;
          const known = doneOf(model)[i] && doneOf(model)[j];
          const value = known ? spec.format(unpack(model[spec.key])(i, j)) : "not computed yet";
          frame.say(el("b", "iw-value", value), ` ${spec.pair(places[i] ?? "", places[j] ?? "")}`);
        },
      };
    },
  };
}

const against = (row: string, column: string) => `${row} against ${column}`;

export const matrix = matrixView({
  key: "matrix",
  title: "Invariance matrix",
  subtitle: ({ models }) =>
    `Sampling variability ${models.map((model) => (model.waiting ? "…" : fixed(model.variability, 2))).join(" and ")}`,
  help: ({ meaning }) =>
    `Each cell compares the sparse layers fitted at two values of the transform, by ${meaning}. ` +
    "Dark means alike, so an invariant model is dark all over. Click a cell to open that pair. " +
    "Faded cells are not computed yet, and hatched ones are undefined. The sampling variability " +
    "compares two halves of the images: it tells whether there are enough, and is no threshold.",
  quantity: ({ divergence }) => `${divergence} divergence`,
  pair: against,
  format: fixed,
  mark: short,
});

export const cka = matrixView({
  key: "cka",
  title: "CKA",
  titleOf: ({ measure }) => measure.title,
  subtitle({ models }) {
    if (models.some((model) => model.tooFew)) return "Too few images for it: see the notes below";
    const error = Math.max(...models.map((model) => model.ckaError));
    return error
      ? `Estimated, with a standard error up to ${short(error, 2)}`
      : "Similarity of the features themselves";
  },
  help: ({ measure }) =>
    `Each cell compares the features at two values; 1 means the same. ${measure.meaning}, so it ` +
    "can be 1 while the model's head fails. Check the behavior too.",
  quantity: ({ measure }) => measure.quantity,
  pair: against,
  format: fixed,
  mark: short,
});

export const transfer = matrixView({
  key: "transfer",
  title: "Transfer",
  subtitle: ({ row, models }) =>
    `The layers at λ ${row + 1} of ${models[0]?.layers.lambdas.length}`,
  help: () =>
    "Each row is a sparse layer fitted at one value, and each column tests it at another, on " +
    "held-out images. An invariant model has no fall-off away from the diagonal. The sparsity " +
    "slider chooses the layer.",
  quantity: () => "held-out accuracy",
  axes: ["tested at ", "fitted at "],
  pair: (row, column) => `fit ${row}, test ${column}`,
  format: percent,
  mark: (value) => percent(value, 0),
});

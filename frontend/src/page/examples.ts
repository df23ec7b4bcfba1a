// The offline counterpart of invwidgets/reports/examples.py.
import { range } from "../dom";
import { type Cell, type ClassRow, type Model, unpack } from "../snapshot";
import { type Archive, at } from "./archive";

type Parts = Pick<Model, "examples" | "classes" | "fragile">;

export function imagesAndClasses(archive: Archive, cell: Cell, label: number | null): Parts {
  const { predictions: said, gallery, limits } = archive;
  const chosen = unpack(said.chosen);
  const name = (code: number) => at(said.names, code);
  const flipped = (image: number) => chosen(cell[0], image) !== chosen(cell[1], image);
  const right = (step: number, image: number) => chosen(step, image) === said.truth[image];
  const inClass = (image: number) => label === null || said.truth[image] === label;
  const everything = range(said.truth.length);
  const pool = everything.filter(inClass);

  const examples = pool
    .filter((image) => gallery[image])
    .sort((a, b) => Number(flipped(b)) - Number(flipped(a)))
    .slice(0, limits.examples)
    .map((image) => ({
      index: at(said.images, image),
      file: at(said.files, image),
      truth: name(at(said.truth, image)),
      flipped: flipped(image),
      predicted: cell.map((step) => name(chosen(step, image))),
      wrong: cell.map((step) => said.comparable && !right(step, image)),
      pictures: cell.map((step) => gallery[image]?.[step] ?? null),
    }));

  const members = at(archive.start.models, 0).classNames.map((): number[] => []);
  for (const image of everything) at(members, at(said.truth, image)).push(image);
  const rows = members.map((images, code): ClassRow => {
    const share = (test: (image: number) => boolean) => images.filter(test).length / images.length;
    const accuracy = cell.map((step) => (said.comparable ? share((i) => right(step, i)) : null));
    return { name: name(code), images: images.length, accuracy, flips: share(flipped) };
  });
  const classes = rows
    .filter((row) => row.images)
    .sort((a, b) => b.flips - a.flips)
    .slice(0, limits.classes);
  const picked = rows[label ?? -1];
  if (picked?.images && !classes.includes(picked)) classes.splice(-1, 1, picked);

  const steps = range(archive.start.axis.places.length);
  const flipping = said.order.filter((image) => inClass(image) && at(said.mildest, image) >= 0);
  const fragile = flipping.slice(0, limits.fragile).map((image) => {
    const [step, before] = [at(said.mildest, image), at(said.reference, image)];
    return {
      file: at(said.files, image),
      flips: steps.filter((each) => chosen(each, image) !== before).length,
      step,
      before: name(before),
      after: name(chosen(step, image)),
      picture: gallery[image]?.[step] ?? null,
    };
  });

  return {
    examples: { flips: pool.filter(flipped).length, total: pool.length, items: examples },
    classes,
    fragile: { flipping: flipping.length, total: pool.length, items: fragile },
  };
}

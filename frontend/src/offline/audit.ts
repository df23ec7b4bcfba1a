// The entry point of an audit's saved page, where a click on a row opens its details.
import type { AuditArchive, Card } from "../core/protocol";
import { CardGrid } from "../grid/grid";
import { openPage } from "./page";

await openPage<AuditArchive>((archive) => {
  let selected: number | null = null;

  function withSelection(card: Card): Card {
    if (card.kind !== "ranges") return card;
    return { ...card, rows: card.rows.map((r) => ({ ...r, selected: r.number === selected })) };
  }

  function draw(): void {
    const details = selected === null ? [] : (archive.details[selected] ?? []);
    grid.draw([...archive.cards.map(withSelection), ...details]);
  }

  const grid: CardGrid = new CardGrid(
    { arrangement: "flow", palettes: archive.palettes, placeholders: {} },
    {
      hover() {},
      choose() {},
      pick({ card, row }) {
        if (card !== "transforms") return;
        selected = row === selected ? null : row;
        draw();
      },
    },
  );
  return { grid, controls: [], draw };
});

"""The waits of the gallery and the repair widget, in JupyterLab."""

import statistics

from benchmarks.waits import fresh_lab
from scripts.lab import PATIENCE

# Each answers with the milliseconds until the frame after its condition holds.
_UNTIL = """
const frame = () => new Promise(requestAnimationFrame);
const until = async (started, holds) => {
    while (!holds()) await frame();
    await frame();
    return performance.now() - started;
};
"""
_OPEN = f"""() => {{ {_UNTIL}
    window.jupyterapp.commands.execute("notebook:run-all-cells");
    return until(performance.now(), () => document.querySelectorAll(".iw-tile").length === 600);
}}"""
_SCROLL = f"""async () => {{ {_UNTIL}
    const [tiles, gaps] = [document.querySelector(".iw-tiles"), []];
    await frame();
    for (let last = performance.now(); gaps.length < 120; last = performance.now()) {{
        tiles.scrollTop += 25;
        await frame();
        gaps.push(performance.now() - last);
    }}
    return gaps;
}}"""
_CLICK = f"""([target, index, watched]) => {{ {_UNTIL}
    const text = () => document.querySelector(`[data-view=${{watched}}]`).textContent;
    const [before, started] = [text(), performance.now()];
    document.querySelectorAll(target)[index].click();
    return until(started, () => text() !== before);
}}"""
_REPAIR = (
    "import invwidgets as iw\niw.explore_repair(iw.analyze('no-augmentation'), 'no-augmentation')"
)


def _say(what: str, milliseconds: list[float]) -> None:
    median, worst = statistics.median(milliseconds), max(milliseconds)
    print(f"{what}: {median:.0f} ms (median), {worst:.0f} at worst")


def widgets() -> None:
    with fresh_lab() as lab:
        openings = []
        for _ in range(3):
            with lab.open(lab.write("import invwidgets as iw\niw.gallery()")) as notebook:
                page = notebook.page
                page.wait_for_timeout(2000)
                openings.append(page.evaluate(_OPEN))
                page.wait_for_timeout(3000)
                frames = page.evaluate(_SCROLL)
                clicks = [
                    page.evaluate(_CLICK, [".iw-tile", 20 * i, "about"]) for i in range(1, 11)
                ]
        _say("The gallery opens in a new kernel", openings)
        _say("A frame while it scrolls", frames)
        _say("A click opens a model", clicks)
        with lab.notebook(_REPAIR) as notebook:
            page = notebook.page
            notebook.view("ranking").wait_for(timeout=PATIENCE)
            for name, refit in (
                ("keeping the weights", "keep the weights"),
                ("with a refit", "refit"),
            ):
                page.get_by_label("after switching off").select_option(refit)
                page.wait_for_timeout(3000)
                boxes = [[".iw-table input", i, "outcome"] for i in range(12)]
                _say(f"A feature is toggled, {name}", [page.evaluate(_CLICK, box) for box in boxes])

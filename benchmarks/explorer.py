"""How long the explorer makes a user wait, and how much memory its kernel takes.

It runs the built-in defaults in JupyterLab. A time runs from a key press on a slider to the
first frame after the page has the answer. The browser shares the cores with the kernel.
"""

import platform
import random
import statistics
import time

import psutil

import invwidgets as iw
from benchmarks.waits import fresh_lab
from scripts.lab import Notebook

# Resolves to the milliseconds from the next key press until `text` shows, and until work is done.
_STOPWATCH = """([selector, text]) => {
  const grid = document.querySelector(".iw-dashboard");
  const shown = () => grid.querySelector(selector).textContent === text;
  const when = (test) => new Promise((resolve) => {
    const observer = new MutationObserver(() => {
      if (!test()) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    });
    observer.observe(grid, { subtree: true, childList: true, attributes: true });
  });
  const pressed = new Promise((resolve) => window.addEventListener(
    "keydown", (event) => resolve(event.timeStamp), { capture: true, once: true }));
  const done = when(() => shown() && grid.dataset.state === "done");
  window.lap = Promise.all([pressed, when(shown), done]).then(([t, a, b]) => [a - t, b - t]);
}"""


def press(notebook: Notebook, slider: str, key: str, selector: str, text: str) -> list[float]:
    """Move a slider by one. Returns the seconds until the first and the final picture."""
    notebook.page.locator(f".iw-{slider} [role=slider]").focus()
    notebook.page.evaluate(_STOPWATCH, [selector, text])
    notebook.page.keyboard.press(key)
    return [milliseconds / 1000 for milliseconds in notebook.page.evaluate("window.lap")]


def waits(notebook: Notebook) -> None:
    """Step through the models without a pause, back again, and through the divergences."""
    models = iw.builtin_models()
    for name in models[1:]:
        first, final = press(notebook, "model", "ArrowRight", ".iw-name", name)
        print(f"new model {name:20} first cells {first:.2f} s, all {final:.2f} s")
    laps = []
    for key, names in [("ArrowLeft", models[-2::-1]), ("ArrowRight", models[1:])] * 2:
        laps += [press(notebook, "model", key, ".iw-name", name)[1] for name in names]
    report("model seen before", laps)

    laps, order = [], ["response", "cosine", "l2", "jaccard"]
    title = '[data-view="matrix"] .iw-bar .iw-axis-label'
    for key, names in [("ArrowRight", order[1:]), ("ArrowLeft", order[-2::-1])] * 5:
        laps += [
            press(notebook, "divergence", key, title, f"{name} divergence")[1] for name in names
        ]
    report("divergence", laps)


def after_idling(notebook: Notebook) -> None:
    """Let the explorer work ahead under another sweep, and then step through the models."""
    notebook.run("ex.model, ex.transform = 'no-augmentation', 'scaling'; ex.wait(); None")
    started = time.monotonic()
    while notebook.value("ex._idle.status.state") != "done":
        notebook.page.wait_for_timeout(1000)
    print(f"work ahead: {time.monotonic() - started:.0f} s")
    names = iw.builtin_models()[1:]
    laps = [press(notebook, "model", "ArrowRight", ".iw-name", name)[1] for name in names]
    report("new model after idling", laps)


def report(what: str, laps: list[float]) -> None:
    print(f"{what}: median {statistics.median(laps):.3f} s, worst {max(laps):.3f} s of {len(laps)}")


def memory(notebook: Notebook, changes: int) -> None:
    """Make seeded changes, wait for each, and follow the kernel's resident memory."""
    kernel = psutil.Process(notebook.value("__import__('os').getpid()"))
    draw = random.Random(0)
    sizes = []
    for _ in range(changes):
        transform, reach = notebook.value("ex.transform"), draw.randint(2, 12)
        span = (-2 * reach, 2 * reach) if transform == "rotation" else (1 - reach / 20, 1.3)
        name, value = draw.choice(
            [
                *[("model", draw.choice(iw.builtin_models()))] * 2,
                ("transform", draw.choice(["rotation", "brightness", "scaling"])),
                ("range", span),
                ("divergence", draw.choice(["response", "cosine", "l2", "jaccard"])),
                ("cell", (draw.randrange(31), draw.randrange(31))),
            ]
        )
        notebook.run(f"ex.{name} = {value!r}; ex.wait(); None")
        sizes.append(kernel.memory_info().rss / 1e6)
    quarter = max(1, changes // 4)
    medians = [statistics.median(sizes[at : at + quarter]) for at in range(0, changes, quarter)]
    usage = notebook.value(
        "(lambda r: r.getrusage(r.RUSAGE_SELF).ru_maxrss)(__import__('resource'))"
    )
    peak = usage / 1e6 * (1 if platform.system() == "Darwin" else 1024)
    print(f"kernel memory, median of each {quarter} changes:", *(f"{m:.0f}" for m in medians), "MB")
    print(f"kernel memory, peak: {peak:.0f} MB")


def changes() -> None:
    """The waits, and then the memory over 40 changes."""
    with (
        fresh_lab() as lab,
        lab.notebook("import invwidgets as iw\nex = iw.explore()\nex", height=900) as notebook,
    ):
        notebook.finished()
        waits(notebook)
        after_idling(notebook)
        memory(notebook, 40)

"""How soon one image follows its slider in the workbench, from the key to the painted frame."""

from benchmarks.explorer import report
from benchmarks.waits import fresh_lab
from scripts.lab import PATIENCE, Notebook
from scripts.photos import write_photos

_STOPWATCH = """() => {
  const card = () => document.querySelector('[data-view="image"]');
  const before = card().textContent;
  const pressed = new Promise((resolve) => window.addEventListener(
    "keydown", (event) => resolve(event.timeStamp), { capture: true, once: true }));
  const shown = new Promise((resolve) => {
    const observer = new MutationObserver(() => {
      if (card().textContent === before) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    });
    observer.observe(card().parentNode, { subtree: true, childList: true, characterData: true });
  });
  window.lap = Promise.all([pressed, shown]).then(([start, end]) => end - start);
}"""
_MODELS = {
    "built-in": "'no-augmentation', None",
    "ResNet-50": "'timm:resnet50.a1_in1k', sorted(map(str, Path('photos').rglob('*.*')))",
}
_CELL = """from pathlib import Path
import invwidgets as iw
w = iw.explore_audit({}, [iw.rotation(-30, 30, 121)], stop_early=False, cache=False)
w"""


def redraws() -> None:
    """Each key asks for a value at which the model has not yet seen the image."""
    with fresh_lab() as lab:
        write_photos(lab.folder / "photos", 200)
        for name, arguments in _MODELS.items():
            with lab.notebook(_CELL.format(arguments), height=900) as notebook:
                notebook.page.locator(".iw-range-row").wait_for(timeout=PATIENCE)
                notebook.page.get_by_role("button", name="One image").click()
                notebook.view("image").wait_for(timeout=PATIENCE)
                report(f"{name}, while the audit runs", _laps(notebook))
                assert notebook.value("w._bench.audit.status.state") == "working"
                notebook.run("w.cancel()")
                report(f"{name}, alone", _laps(notebook))


def _laps(notebook: Notebook) -> list[float]:
    page, laps = notebook.page, []
    handle = page.locator(".iw-transform-value [role=slider]")
    for key in ["ArrowLeft", "ArrowRight"] * 6:
        title = notebook.view("image").locator(".iw-title").inner_text()
        page.get_by_role("button", name="Another image").click()
        notebook.view("image").locator(".iw-title", has_not_text=title).wait_for()
        handle.focus()
        page.evaluate(_STOPWATCH)
        page.keyboard.press(key)
        laps.append(page.evaluate("window.lap") / 1000)
    return laps

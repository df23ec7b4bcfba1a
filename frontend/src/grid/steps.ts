// A step of the workbench can be asked for far below its tabs, and must not open off the screen.

const RECENT_MS = 5000;

/** Bring the tabs into view when a click in the workbench around `inside` changes the step. */
export function followSteps(inside: Element): () => void {
  let clickedAt = -RECENT_MS;
  const workbench = () => inside.closest(".iw-workbench");
  const watcher = new MutationObserver(() => {
    const tabs = workbench()?.querySelector(".iw-tabs");
    if (!tabs || performance.now() - clickedAt > RECENT_MS) return;
    const { top } = tabs.getBoundingClientRect();
    if (top < 100 || top > 0.6 * window.innerHeight) tabs.scrollIntoView({ block: "start" });
  });
  function onClick({ target }: Event): void {
    const box = workbench();
    const tabs = box?.querySelector(".iw-tabs");
    if (!tabs || !box?.contains(target as Node) || !inside.closest(".iw-only-alerts")) return;
    clickedAt = performance.now();
    watcher.observe(tabs, { attributeFilter: ["class"], subtree: true });
  }
  document.addEventListener("click", onClick, true);
  return () => {
    document.removeEventListener("click", onClick, true);
    watcher.disconnect();
  };
}

/** An element. Strings become text nodes, so users' names are never read as markup. */
export function el<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = "",
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function svg(tag: string, attributes: Record<string, string>): SVGElement {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** Sets the children, unless they would look the same: the page then has nothing to lay out. */
export function fill(parent: Element, ...children: (Node | string)[]): void {
  const nodes = children
    .filter((child) => child !== "")
    .map((child) => (typeof child === "string" ? new Text(child) : child));
  const old = parent.childNodes;
  if (nodes.length !== old.length || nodes.some((node, i) => !node.isEqualNode(old.item(i)))) {
    parent.replaceChildren(...nodes);
  }
}

export function button(text: string, title: string, action: () => void): HTMLButtonElement {
  const node = el("button", "iw-button", text);
  node.type = "button";
  node.title = title;
  node.setAttribute("aria-label", title);
  node.addEventListener("click", action);
  return node;
}

/** Left, top, width and height, as fractions of the parent. */
type Bounds = [number, number, number, number];

/** Moves an absolutely placed element, or with null hides it. */
export function place(node: HTMLElement, bounds: Bounds | null): void {
  node.hidden = bounds === null;
  for (const [index, side] of ["left", "top", "width", "height"].entries()) {
    node.style.setProperty(side, `${100 * (bounds?.[index] ?? 0)}%`);
  }
}

export const range = (count: number): number[] => Array.from({ length: count }, (_, i) => i);

export const clamp = (value: number, low: number, high: number): number =>
  Math.min(high, Math.max(low, value));

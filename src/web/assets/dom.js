// Changing the page. Strings only ever become text, and elements are reused, so a selection outlives an update.

const HUES = 8;
/** @type {Map<string, number>} */
const hues = new Map();

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {Element} parent @param {string} name */
export function part(parent, name) {
  return /** @type {HTMLElement} */ (parent.querySelector(`[data-part="${name}"]`));
}

/** @param {Element} element @param {string} text */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Writes each text into the part of that name. @param {Element} parent @param {Record<string, string>} texts */
export function fill(parent, texts) {
  for (const [name, text] of Object.entries(texts)) write(part(parent, name), text);
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
export function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/**
 * Gives an element a node's colour, which the node keeps while others come and go.
 * @param {HTMLElement | SVGElement} element @param {string | null} node
 */
export function tint(element, node) {
  if (node !== null && !hues.has(node)) hues.set(node, hues.size % HUES);
  element.style.setProperty("--node", node === null ? "var(--muted)" : `var(--hue-${hues.get(node)})`);
}

/**
 * Makes `list` hold a copy of a template for each item, in order.
 * @template T
 * @param {HTMLElement} list @param {string} template @param {T[]} items
 * @param {(item: T) => string} identify @param {(element: HTMLElement, item: T) => void} update
 */
export function repeat(list, template, items, identify, update) {
  const model = /** @type {HTMLTemplateElement} */ (byId(template)).content.children[0];
  const spare = [...list.children];
  const elements = items.map((item) => {
    const index = spare.findIndex((element) => element.getAttribute("data-id") === identify(item));
    const element = /** @type {HTMLElement} */ (index < 0 ? model.cloneNode(true) : spare.splice(index, 1)[0]);
    element.dataset.id = identify(item);
    update(element, item);
    return element;
  });
  spare.forEach((element) => element.remove());
  elements.forEach((element, index) => {
    if (list.children[index] !== element) list.insertBefore(element, list.children[index] ?? null);
  });
}

// Changing the page. Strings only ever become text, and elements are reused, so a selection outlives an update.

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
 * Makes `list` hold a copy of a template for each item, in order.
 *
 * Moving an element takes its selection and its focus away, so the others move round one that is in use. It also stays
 * when its item has gone, with the class `gone`, until it is let go.
 * @template T
 * @param {HTMLElement} list @param {string} template @param {T[]} items
 * @param {(item: T) => string} identify @param {(element: HTMLElement, item: T) => void} update
 */
export function repeat(list, template, items, identify, update) {
  const model = /** @type {HTMLTemplateElement} */ (byId(template)).content.children[0];
  const present = [...list.children];
  const spare = new Map(present.map((element) => [element.getAttribute("data-id"), element]));
  /** @type {Element[]} */
  const wanted = items.map((item) => {
    const element = /** @type {HTMLElement} */ (spare.get(identify(item)) ?? model.cloneNode(true));
    spare.delete(identify(item));
    element.dataset.id = identify(item);
    update(element, item);
    return element;
  });
  const held = present.filter(isInUse);
  for (const element of present) {
    element.classList.toggle("gone", !wanted.includes(element));
    if (!wanted.includes(element) && !held.includes(element)) element.remove();
  }
  // A selection over several rows must keep the same rows between its ends.
  const order = [...new Set(held.length > 1 ? [...list.children, ...wanted] : [...wanted, ...held])];
  order.reduceRight((/** @type {Element | null} */ next, element) => {
    const isInPlace = element.parentNode === list && element.nextElementSibling === next;
    if (!isInPlace && !held.includes(element)) list.insertBefore(element, next);
    return element;
  }, null);
}

/** @param {Element} element */
function isInUse(element) {
  const selection = getSelection();
  const isSelected = selection?.type === "Range" && selection.getRangeAt(0).intersectsNode(element);
  return isSelected || element.contains(document.activeElement);
}

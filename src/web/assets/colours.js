// Each node's colour, which it keeps while others come and go.

/** The stylesheet has this many, chosen to be told apart. */
const CHOSEN = 12;
/** Any further ones are spread over these hues, which keep clear of red and orange. */
const [FIRST_HUE, HUES] = [95, 250];
const GOLDEN_RATIO = 0.618034;

/** @type {Map<string, string>} */
const colours = new Map();

/** @param {HTMLElement | SVGElement} element @param {string} node */
export function tint(element, node) {
  element.style.setProperty("--node", colourOf(node));
}

/** @param {string} node */
export function colourOf(node) {
  const index = colours.size;
  const spread = `oklch(${[0.56, 0.78, 0.67][index % 3]} 0.11 ${FIRST_HUE + HUES * ((index * GOLDEN_RATIO) % 1)})`;
  const colour = colours.get(node) ?? (index < CHOSEN ? `var(--hue-${index})` : spread);
  colours.set(node, colour);
  return colour;
}

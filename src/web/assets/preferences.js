// What the page remembers across reloads. A browser may forbid storage, and the page then forgets.

/** @typedef {"theme" | "by" | "proxies" | "dismissed"} Preference */

/** Several proxies may be behind one origin, each under its own path. @param {Preference} name */
const slot = (name) => `ringway ${location.pathname} ${name}`;

/** @type {Map<Preference, string>} */
const chosen = new Map();

/** @param {Preference} name */
export function recall(name) {
  try {
    return chosen.get(name) ?? localStorage.getItem(slot(name));
  } catch {
    return null;
  }
}

/** @param {Preference} name @param {string} value */
export function remember(name, value) {
  chosen.set(name, value);
  try {
    localStorage.setItem(slot(name), value);
  } catch {
    // It holds until the next reload.
  }
}

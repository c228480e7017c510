// The buttons that copy a name.

import { part } from "./dom.js";

const CONFIRM_MS = 1200;

/** Copies the name beside a pressed button, and leaves it selected. @param {MouseEvent} event */
export function copyName({ target }) {
  if (!(target instanceof HTMLElement) || !target.matches(".copy") || !target.parentElement) return;
  getSelection()?.selectAllChildren(part(target.parentElement, "name"));
  // navigator.clipboard exists only under HTTPS and on localhost.
  if (!document.execCommand("copy")) return;
  target.classList.add("copied");
  setTimeout(() => target.classList.remove("copied"), CONFIRM_MS);
}

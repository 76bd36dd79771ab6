// Builds elements. A string always becomes a text node, never markup.

export function el(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key.startsWith("--")) element.style.setProperty(key, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(3)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const href = (page, values = {}) => `#/${page}${queryOf(values)}`;

// Puts a page's state in the address without drawing the page again.
export const remember = (page, values) => history.replaceState(null, "", href(page, values));

// Repeats `work` while the page is on show. One failure does not end it.
export async function poll(signal, seconds, work) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (signal.aborted) return;
    if (!document.hidden) await work().catch(() => {});
  }
}

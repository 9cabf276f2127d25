// Builds elements, and patches a page in place so that focus and scrolling survive. Text never becomes markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "polyline"]);
// A handler that is not listed here would keep the data of the first draw.
const PATCHED_HANDLERS = ["onclick", "onchange", "onsubmit"];

// Builds an element: h("a.quiet", { href }, "text"). The attributes may be left out, and children may be nested lists.
// An attribute or a child that is null, undefined or false is skipped, so `condition && h(...)` works.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const hasAttributes = rest[0]?.constructor === Object;
  const attributes = hasAttributes ? rest[0] : {};
  const children = hasAttributes ? rest.slice(1) : rest;

  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "class") classes.push(value);
    else if (name === "style") setStyle(element, value);
    else if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  element.append(...children.flat(Infinity).filter(isContent));
  return element;
}

// Whether a child of `h` shows anything. Zero does.
export const isContent = (child) => child != null && typeof child !== "boolean" && child !== "";

// The content security policy forbids setting a `style` attribute from text.
function setStyle(element, style) {
  for (const [property, value] of Object.entries(style)) element.style.setProperty(property, value);
}

// Makes `parent` show `children`, reusing the elements that it has: by `data-key`, or else by position.
// An element with `data-unmanaged` is left as it is, for code that fills it by itself.
export function show(parent, ...children) {
  patchChildren(parent, h("div", {}, children));
}

const keyOf = (node) => node?.dataset?.key;

function patchChildren(parent, freshParent) {
  const freshNodes = [...freshParent.childNodes];
  const freshKeys = new Set(freshNodes.map(keyOf));
  const oldByKey = new Map([...parent.children].filter(keyOf).map((element) => [keyOf(element), element]));
  for (const [key, element] of oldByKey) {
    if (!freshKeys.has(key)) element.remove();
  }

  for (const [index, fresh] of freshNodes.entries()) {
    const current = parent.childNodes[index] ?? null;
    const old = takeCounterpart(fresh, current, oldByKey);
    if (old?.nodeName === fresh.nodeName) {
      moveTo(parent, old, index);
      patch(old, fresh);
    } else {
      parent.insertBefore(fresh, current);
    }
  }
  while (parent.childNodes.length > freshNodes.length) parent.lastChild.remove();
}

// The old node that `fresh` stands for, if any. `current` is the one that is now in its position.
function takeCounterpart(fresh, current, oldByKey) {
  const key = keyOf(fresh);
  if (!key) return keyOf(current) ? null : current;
  const old = oldByKey.get(key);
  // A list that changes while its pages are read can name an item twice.
  oldByKey.delete(key);
  return old;
}

function moveTo(parent, node, index) {
  if (node.contains(document.activeElement)) {
    // Moving an element takes the focus from it, so those before it move instead.
    while (parent.childNodes[index] !== node) parent.append(parent.childNodes[index]);
  } else if (parent.childNodes[index] !== node) {
    parent.insertBefore(node, parent.childNodes[index]);
  }
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if ("unmanaged" in old.dataset) return;
  patchAttributes(old, fresh);
  for (const handler of PATCHED_HANDLERS) old[handler] = fresh[handler];
  // Patching may move a select's options out of `fresh`, so its value is read first.
  const value = fresh.value;
  patchChildren(old, fresh);
  if (old.matches("[type=checkbox]")) old.checked = fresh.checked;
  else if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    const isBeingTyped = name === "value" && old === document.activeElement;
    if (isBeingTyped || old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else old.setAttribute(name, value);
  }
}

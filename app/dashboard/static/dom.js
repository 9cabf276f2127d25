// Builds elements, and patches a page in place so that focus and scrolling survive. Text never becomes markup.

const SVG = new Set(["svg", "polyline"]);

export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (attributes?.constructor !== Object) [attributes, children] = [{}, [attributes, ...children]];
  for (const [key, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (key === "class") classes.push(value);
    else if (key === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (key.startsWith("on")) element[key] = value;
    else element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  element.append(
    ...children.flat(Infinity).filter((child) => child != null && typeof child !== "boolean" && child !== ""),
  );
  return element;
}

export function show(parent, ...children) {
  patchChildren(parent, h("div", {}, children));
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const keyed = new Map([...old.children].filter((each) => each.dataset.key).map((each) => [each.dataset.key, each]));
  const keys = new Set(wanted.map((each) => each.dataset?.key));
  keyed.forEach((element, key) => keys.has(key) || element.remove());
  wanted.forEach((node, index) => {
    const here = old.childNodes[index];
    const match = node.dataset?.key ? keyed.get(node.dataset.key) : !here?.dataset?.key && here;
    // A list that changes while its pages are read can name an item twice.
    keyed.delete(node.dataset?.key);
    if (!match || match.nodeName !== node.nodeName) return old.insertBefore(node, here ?? null);
    // Moving an element takes the focus from it, so those before it move instead.
    if (match.contains(document.activeElement))
      while (old.childNodes[index] !== match) old.append(old.childNodes[index]);
    else if (match !== here) old.insertBefore(match, here);
    patch(match, node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if ("unmanaged" in old.dataset) return;
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value || (name === "value" && old === document.activeElement)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else old.setAttribute(name, value);
  }
  for (const handler of ["onclick", "onchange", "onsubmit"]) old[handler] = fresh[handler];
  const value = fresh.value;
  patchChildren(old, fresh);
  if (old.matches("[type=checkbox]")) old.checked = fresh.checked;
  else if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}

// Builds elements, and brings the page up to date without disturbing focus, scroll or selection.
// Strings only ever become text nodes or attribute values, never markup.

const SVG_TAGS = new Set(["svg", "path", "line"]);
const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onpointermove", "onpointerleave"];

const nodes = (children) =>
  children.flat(Infinity).filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

// h("a.quiet", {href: "#/"}, "text", ...). The attributes may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (value || value === 0) setAttribute(element, name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

function setAttribute(element, name, value) {
  // The content security policy forbids the style attribute, but not the style object.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

export function patch(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || old.id !== node.id) old.replaceWith(node);
    else if (node instanceof Element) update(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  for (const name of EVENTS) old[name] = fresh[name];
  if ("value" in old && fresh.hasAttribute("value") && old !== document.activeElement) {
    old.value = fresh.getAttribute("value");
  }
  const follows = old.matches(".log") && old.scrollTop + old.clientHeight >= old.scrollHeight - 8;
  patch(old, [...fresh.childNodes]);
  if (follows) old.scrollTop = old.scrollHeight;
}

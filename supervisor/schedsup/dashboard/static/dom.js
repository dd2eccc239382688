// Builds elements, and updates them in place. A string only ever becomes a text node.

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit", "onkeydown"];
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "key" || name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** h("a.name.quiet", {href}, "text"). Children may be nested lists; false and null are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Make `parent` hold these children, keeping the nodes it has, and so focus and selection. */
export function patch(parent, ...children) {
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter((node) => node.key).map((node) => [node.key, node]));
  const plain = old.filter((node) => !node.key);
  const wanted = present(children).map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const match = fresh.key ? keyed.get(fresh.key) : plain.shift();
    keyed.delete(fresh.key);
    return match?.nodeName === fresh.nodeName ? update(match, fresh) : fresh;
  });
  const kept = new Set(wanted);
  for (const node of old) if (!kept.has(node)) node.remove();
  arrange(parent, wanted);
}

function update(node, fresh) {
  if (node === fresh) return node;
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  // An action, not the view, says whether its control is busy.
  if (node.isHeld) Object.assign(fresh, { ariaDisabled: node.ariaDisabled, ariaBusy: node.ariaBusy });
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const name of HANDLERS) node[name] = fresh[name];
  patch(node, [...fresh.childNodes]);
  return node;
}

// A node that is moved loses the focus, so the others move around that one.
function arrange(parent, nodes) {
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place || node.contains(document.activeElement)) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

// Makes a part of a page equal to a fresh copy. It changes only what differs, so that focus, selection
// and scrolling stay.

/**
 * A node is only ever changed into one of its kind. So a button never becomes another while it has the
 * focus, and a row keeps to its job when a new one comes in above it.
 * @param {Node} node
 */
function kind(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const row = node instanceof HTMLTableRowElement ? node.cells[0]?.textContent : "";
  return [node.nodeName, node.id, node.classList[0], node.getAttribute("data-call"), row].join(" ");
}

/**
 * @param {Node} shown
 * @param {Node} fresh It is taken apart.
 */
export function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of Array.from(fresh.attributes)) shown.setAttribute(name, value);

  /** @type {Map<string, ChildNode[]>} */
  const unused = new Map();
  for (const node of Array.from(shown.childNodes)) {
    const alike = unused.get(kind(node));
    if (alike) alike.push(node);
    else unused.set(kind(node), [node]);
  }
  const children = Array.from(fresh.childNodes).map((node) => {
    const old = unused.get(kind(node))?.shift();
    if (old) update(old, node);
    return old ?? node;
  });
  unused.forEach((nodes) => nodes.forEach((node) => node.remove()));
  let next = shown.firstChild;
  for (const node of children) {
    if (node === next) next = node.nextSibling;
    else shown.insertBefore(node, next);
  }
}

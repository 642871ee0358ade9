// Calls the API with the browser's session, and shows why a call failed.

/** A refusal by the master, or its silence. */
export class Problem extends Error {
  /**
   * @param {string} message
   * @param {{ line?: number | null, isSignedOut?: boolean }} more
   */
  constructor(message, { line = null, isSignedOut = false } = {}) {
    super(message);
    this.line = line;
    this.isSignedOut = isSignedOut;
  }
}

/**
 * Gives the answer's JSON, if it has any.
 * @param {string} request A method and a path.
 * @param {Blob | object} [body]
 * @returns {Promise<any>}
 */
export async function call(request, body) {
  const [method, path] = request.split(" ");
  const isJson = body && !(body instanceof Blob);
  const sent = isJson ? new Blob([JSON.stringify(body)], { type: "application/json" }) : body;
  const answer = await fetch(path, { method, body: /** @type {Blob | undefined} */ (sent) }).catch(() => {
    throw new Problem("The master does not answer. Try again.");
  });
  if (answer.status === 204) return null;
  if (answer.status === 401) throw new Problem("You are no longer signed in.", { isSignedOut: true });
  // A proxy in front of the master fails in words of its own.
  const json = await answer.json().catch(() => null);
  if (answer.ok && json) return json;
  throw new Problem(json?.error?.message ?? `The master does not answer (${answer.status}). Try again.`, json?.error);
}

/**
 * @template {keyof HTMLElementTagNameMap} Name
 * @param {Name} name
 * @param {Partial<HTMLElementTagNameMap[Name]>} properties
 * @param {(Node | string)[]} children
 */
export function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

/**
 * What to show of a failure or a warning. Signing in takes another tab, so that nothing typed is lost.
 * @param {any} problem
 */
export function explain({ message, line, isSignedOut }) {
  const signIn = element("a", { href: "/sign-in", target: "_blank" }, "Sign in");
  return [line ? `Line ${line}: ` : "", message, ...(isSignedOut ? [" ", signIn, ", and try again."] : [])];
}

/** @type {WeakSet<Element>} */
const busy = new WeakSet();

/**
 * Does the work of a button or a form, unless that is under way already.
 * @param {Element} control
 * @param {() => Promise<void>} work
 */
export async function once(control, work) {
  if (busy.has(control)) return;
  busy.add(control);
  control.setAttribute("aria-busy", "true");
  try {
    await work();
  } finally {
    busy.delete(control);
    control.removeAttribute("aria-busy");
  }
}

/**
 * An element that the page is known to have.
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {any}
 */
export function find(selector, within = document) {
  return within.querySelector(selector);
}

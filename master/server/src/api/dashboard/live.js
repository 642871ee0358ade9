// Keeps the parts of a page that are marked `data-live` current, and follows `data-log` logs.
//
// It asks again and again, and holds no answer open: a browser has six connections for all its tabs.

const REFRESH_MS = 2000;
/** A search may look at every job, so a page rests this many times as long as its answer took. */
const REST_FACTOR = 5;
const PATIENCE_MS = 30_000;
const LOG_CHARACTERS = 200_000;

/** @param {string} url */
async function ask(url) {
  const patience = new AbortController();
  setTimeout(() => patience.abort(), PATIENCE_MS);
  const answer = await fetch(url, { signal: patience.signal });
  // To sign in again.
  if (answer.redirected) location.assign(answer.url);
  if (!answer.ok || answer.redirected) throw new Error(answer.statusText);
  return answer;
}

/**
 * Changes only what differs, so that focus, selection and scrolling stay.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element && shown.tagName === fresh.tagName)) {
    return shown.replaceWith(fresh);
  }
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of Array.from(fresh.attributes)) shown.setAttribute(name, value);
  const [old, next] = [Array.from(shown.childNodes), Array.from(fresh.childNodes)];
  // What comes and goes must not shift the equal nodes after it.
  while (old.at(-1)?.isEqualNode(next.at(-1) ?? null)) old.pop(), next.pop();
  const end = shown.childNodes[old.length] ?? null;
  next.forEach((node, at) => (at < old.length ? update(old[at], node) : shown.insertBefore(node, end)));
  old.slice(next.length).forEach((node) => node.remove());
}

/** @param {Document} fresh */
function show(fresh) {
  document.querySelectorAll("[data-live]").forEach((part) => {
    const next = fresh.getElementById(part.id);
    if (next) update(part, next);
  });
}

class Log {
  attempt = "";
  offset = 0;
  decoder = new TextDecoder();

  /** @param {Element} box */
  constructor(box) {
    this.box = box;
  }

  async catchUp() {
    const { box } = this;
    const answer = await ask(`${box.getAttribute("data-log")}?offset=${this.offset}&last=${LOG_CHARACTERS}`);
    const bytes = await answer.arrayBuffer();
    const attempt = answer.headers.get("topcluster-attempt") ?? "";
    if (attempt !== this.attempt && this.offset > 0) {
      this.offset = 0;
      box.replaceChildren();
      await this.catchUp();
      return;
    }
    const start = Number(answer.headers.get("topcluster-offset"));
    const isAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
    if (start > this.offset) box.replaceChildren();
    [this.attempt, this.offset] = [attempt, start + bytes.byteLength];
    if (bytes.byteLength > 0) box.append(this.decoder.decode(bytes, { stream: true }));
    let length = box.textContent?.length ?? 0;
    while (length > 2 * LOG_CHARACTERS && box.firstChild) {
      length -= box.removeChild(box.firstChild).textContent?.length ?? 0;
    }
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }
}

async function keepCurrent() {
  const logs = Array.from(document.querySelectorAll("[data-log]"), (box) => new Log(box));
  const lost = /** @type {HTMLElement} */ (document.getElementById("lost"));
  for (let isFirst = true; ; isFirst = false) {
    const started = performance.now();
    try {
      if (!isFirst) show(new DOMParser().parseFromString(await (await ask(location.href)).text(), "text/html"));
      // After the state, so that a job that is shown as ended has all its output.
      for (const log of logs) await log.catchUp();
      lost.hidden = true;
    } catch {
      lost.hidden = false;
    }
    if (lost.hidden && !document.querySelector("[data-live]")) return;
    const rest = lost.hidden ? Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - started)) : REFRESH_MS;
    do await new Promise((resolve) => setTimeout(resolve, document.hidden ? REFRESH_MS : rest));
    while (document.hidden);
  }
}

keepCurrent();

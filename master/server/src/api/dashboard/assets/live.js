// Keeps the parts of a page that are marked `data-live` current, and follows `data-log` logs.
//
// It asks again and again, and holds no answer open: a browser has six connections for all its tabs.

import { find } from "./api.js";
import { Log } from "./log.js";
import { update } from "./update.js";

const REFRESH_MS = 2000;
/** A search may look at every job, so a page rests this many times as long as its answer took. */
const REST_FACTOR = 5;
const PATIENCE_MS = 30_000;

/** The master answers, but not with this page, as when its job is no longer on record. */
class Refusal extends Error {}

let isOutdated = false;
let wake = () => {};

export function refreshNow() {
  isOutdated = true;
  wake();
}

/** @param {AbortSignal} signal */
async function refresh(signal) {
  const answer = await fetch(location.href, { signal });
  // To sign in again.
  if (answer.redirected) return location.replace(answer.url);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  const refusal = fresh.querySelector("main > .trouble")?.textContent;
  if (!answer.ok) throw refusal ? new Refusal(refusal) : new Error(answer.statusText);
  document.querySelectorAll("[data-live]").forEach((part) => {
    const next = fresh.getElementById(part.id);
    if (next) update(part, next);
  });
}

/** @param {number} time In milliseconds. A tab that nobody sees rests until somebody does. */
async function rest(time) {
  if (!isOutdated) await new Promise((resolve) => setTimeout((wake = () => resolve(null)), time));
  while (document.hidden) await new Promise((resolve) => (wake = () => resolve(null)));
  isOutdated = false;
}

async function keepCurrent() {
  const logs = Array.from(document.querySelectorAll("[data-log]"), (box) => new Log(box));
  /** @type {HTMLElement} */
  const lost = find("#lost");
  document.addEventListener("visibilitychange", () => document.hidden || refreshNow());
  for (let isFirst = true; ; isFirst = false) {
    const [started, patience] = [performance.now(), new AbortController()];
    setTimeout(() => patience.abort(), PATIENCE_MS);
    try {
      if (!isFirst) await refresh(patience.signal);
      // After the state, so that a job that is shown as ended has all its output.
      for (const log of logs) await log.catchUp(patience.signal);
      lost.hidden = true;
    } catch (error) {
      const cause = error instanceof Refusal ? error.message : "the master does not answer";
      const message = `This page may be out of date: ${cause}.`;
      // A screen reader would say it again.
      if (lost.textContent !== message) lost.textContent = message;
      lost.hidden = false;
    }
    await rest(lost.hidden ? Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - started)) : REFRESH_MS);
  }
}

if (document.querySelector("main [data-live]")) keepCurrent();

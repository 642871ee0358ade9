// Keeps the parts of a page that are marked `data-live` current, and follows `data-log` logs.

const REFRESH_MS = 2000;
const LOG_CHARACTERS = 200_000;

const pause = () => new Promise((resolve) => setTimeout(resolve, REFRESH_MS));

async function refresh() {
  const answer = await fetch(location.href);
  if (answer.redirected) return location.assign(answer.url);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next && !next.isEqualNode(part)) part.replaceWith(next);
  }
}

async function keepRefreshing() {
  while (document.querySelector("[data-live]")) {
    await pause();
    const isInUse = document.activeElement?.closest("[data-live]") || !getSelection()?.isCollapsed;
    // The master may be restarting.
    if (!document.hidden && !isInUse) await refresh().catch(() => {});
  }
}

/** @param {Element} log */
async function follow(log) {
  const answer = await fetch(`${log.getAttribute("data-log")}?follow=true&last=${LOG_CHARACTERS}`);
  if (!answer.ok || answer.redirected || !answer.body) return;
  const pieces = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let piece = await pieces.read(); !piece.done; piece = await pieces.read()) {
    const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
    text = (text + piece.value).slice(-LOG_CHARACTERS);
    log.textContent = text;
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }
}

/** @param {Element} log */
function keepFollowing(log) {
  follow(log).catch(() => pause().then(() => keepFollowing(log)));
}

document.querySelectorAll("[data-log]").forEach(keepFollowing);
keepRefreshing();

// Shows the end of a growing log. What is shown is only added to, so a selection in it stays.

import { element } from "./api.js";
import { Terminal } from "./terminal.js";

/** Asked for at once. The box keeps up to twice as many characters. */
const LOG_BYTES = 200_000;

function cutMark() {
  return element("span", { className: "cut" }, "Output before this is left out. The whole log has it.");
}

/**
 * Passes over what is left of a line or, if that is all there is, of a character.
 * @param {Uint8Array} bytes
 */
function fromLineStart(bytes) {
  const end = bytes.subarray(0, -1).findIndex((byte) => byte === 0x0a || byte === 0x0d);
  return bytes.subarray(end >= 0 ? end + 1 : Math.max(0, bytes.findIndex((byte) => byte >> 6 !== 0b10)));
}

export class Log {
  attempt = "";
  offset = 0;

  /** @param {Element} box */
  constructor(box) {
    this.box = box;
    this.terminal = new Terminal(box);
  }

  /** @param {AbortSignal} signal */
  async catchUp(signal) {
    const { box } = this;
    // To make room for more would take away what is selected.
    if (this.isSelected() && this.length() > 2 * LOG_BYTES) return;
    const url = `${box.getAttribute("data-log")}?offset=${this.offset}&last=${LOG_BYTES}`;
    const answer = await fetch(url, { signal, cache: "no-store" });
    if (!answer.ok) throw new Error(answer.statusText);
    const bytes = new Uint8Array(await answer.arrayBuffer());
    const attempt = answer.headers.get("topcluster-attempt") ?? "";
    if (attempt !== this.attempt && this.offset > 0) {
      [this.offset, this.terminal] = [0, new Terminal(box)];
      box.replaceChildren();
      await this.catchUp(signal);
      return;
    }
    const start = Number(answer.headers.get("topcluster-offset"));
    const [isCut, isSelected] = [start > this.offset, this.isSelected()];
    const isAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
    [this.attempt, this.offset] = [attempt, start + bytes.length];
    if (isCut) {
      if (!isSelected) box.replaceChildren();
      box.append(cutMark());
      this.terminal = new Terminal(box);
    }
    this.terminal.write(isCut ? fromLineStart(bytes) : bytes);
    if (isSelected) return;
    this.trim();
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }

  isSelected() {
    const selection = getSelection();
    return Boolean(selection && !selection.isCollapsed && selection.containsNode(this.box, true));
  }

  length() {
    return this.box.textContent?.length ?? 0;
  }

  /** Keeps the later half of a box that is full, from the start of a line. */
  trim() {
    const { box } = this;
    let excess = this.length() - LOG_BYTES;
    if (excess <= LOG_BYTES) return;
    for (const node of Array.from(box.childNodes)) {
      const text = node.textContent ?? "";
      const end = text.indexOf("\n", Math.max(0, excess));
      // A line that fills the box alone is cut wherever it must be.
      const kept = end >= 0 ? end + 1 : text.length - excess > LOG_BYTES / 2 ? Math.max(0, excess) : -1;
      if (kept >= 0) {
        node.textContent = text.slice(kept);
        break;
      }
      excess -= text.length;
      node.remove();
    }
    box.prepend(cutMark());
  }
}

// Writes a program's output into an element as a terminal shows it: in its colours, with only the last
// state of a progress bar, and without the other control sequences of ECMA-48.

/** A control sequence, a command to the terminal's system, any other escape, or a control character. */
const CONTROL = /(\x1b\[[0-?]{0,99}[ -/]?[@-~]|\x1b\][^\x07\x1b\n]{0,999}(?:\x07|\x1b\\)|\x1b[ -/]?[0-~]|[\0-\x08\x0b-\x1f\x7f])/;
/** The next piece of the log may complete one of these. */
const UNFINISHED = /\x1b(?:\[[0-?]{0,99}[ -/]?|\][^\x07\x1b\n]{0,999}\x1b?|[ -/])?$/;

/** @typedef {{ color?: string, backgroundColor?: string, fontWeight?: string, opacity?: string, fontStyle?: string, textDecoration?: string }} Style */

/** @type {Record<number, Style>} */
const EFFECTS = {
  1: { fontWeight: "bold" },
  2: { opacity: "0.7" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};

/**
 * One of xterm's 256 colours. The style sheet has the first 16.
 * @param {number} index
 */
function colour(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index >= 232) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  const levels = [36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level)})`;
}

/**
 * @param {Style} before
 * @param {string} parameters Those of a "select graphic rendition".
 */
function restyled(before, parameters) {
  let style = { ...before };
  // With colons, an RGB colour has an empty field before its parts.
  const codes = parameters.replaceAll("::", ":").split(/[;:]/).map(Number);
  while (codes.length > 0) {
    const code = codes.shift() ?? 0;
    const [tens, unit] = [Math.floor(code / 10), code % 10];
    const layer = tens === 3 || tens === 9 ? "color" : tens === 4 || tens === 10 ? "backgroundColor" : null;
    if (code === 0) style = {};
    else if (layer && unit < 8) style[layer] = colour(unit + (tens >= 9 ? 8 : 0));
    else if (layer && unit === 8) style[layer] = codes.shift() === 5 ? colour(codes.shift() ?? 0) : `rgb(${codes.splice(0, 3)})`;
    else Object.assign(style, EFFECTS[code]);
  }
  return style;
}

export class Terminal {
  decoder = new TextDecoder();
  unfinished = "";
  /** @type {Style} */
  style = {};
  /** @type {ChildNode[]} The last line's nodes. */
  line = [];
  /** After a carriage return, text takes the line's place. */
  hasReturned = false;

  /** @param {Element} box */
  constructor(box) {
    this.box = box;
  }

  /** @param {Uint8Array} bytes */
  write(bytes) {
    const text = this.unfinished + this.decoder.decode(bytes, { stream: true });
    this.unfinished = UNFINISHED.exec(text)?.[0] ?? "";
    const whole = text.slice(0, text.length - this.unfinished.length).replaceAll("\r\n", "\n");
    whole.split(CONTROL).forEach((piece, at) => {
      if (at % 2 === 0) this.print(piece);
      else if (piece === "\r") this.hasReturned = true;
      else if (/^\x1b\[[\d;:]*m$/.test(piece)) this.style = restyled(this.style, piece.slice(2, -1));
    });
  }

  /** @param {string} text */
  print(text) {
    if (text === "") return;
    if (this.hasReturned && !text.startsWith("\n")) this.line.splice(0).forEach((node) => node.remove());
    this.hasReturned = false;
    const end = text.lastIndexOf("\n") + 1;
    if (end > 0) {
      this.append(text.slice(0, end));
      this.line = [];
    }
    if (end < text.length) this.line.push(this.append(text.slice(end)));
  }

  /** @param {string} text */
  append(text) {
    if (!Object.values(this.style).some(Boolean)) return this.box.appendChild(new Text(text));
    const span = document.createElement("span");
    span.textContent = text;
    Object.assign(span.style, this.style);
    return this.box.appendChild(span);
  }
}

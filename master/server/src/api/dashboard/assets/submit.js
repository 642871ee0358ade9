// Works the form that submits a job: the lines' numbers, the file that is picked, and the answer.

import { Problem, call, element, explain, find, once } from "./api.js";

/** @type {[HTMLFormElement, HTMLTextAreaElement, HTMLInputElement, HTMLInputElement]} */
const [form, text, picker, hold] = [find("#submit"), find("#document"), find("#file"), find("#hold")];
/** @type {HTMLElement[]} */
const [lines, outcome] = [find("#lines"), find("#outcome")];
/** New with each change, so that sending the same form again makes no second job. */
let key = "";
/** @type {string | undefined} The text that the key stands for. */
let keyed;
/** The key of the last job that the master has acknowledged. */
let acknowledged = "";

/** @param {number[]} marked */
function numberLines(marked = []) {
  const numbers = text.value.split("\n").map((_, at) => `${at + 1}\n`);
  lines.replaceChildren();
  let next = 0;
  for (const line of Array.from(new Set(marked)).sort((a, b) => a - b)) {
    lines.append(numbers.slice(next, line - 1).join(""), element("mark", {}, `${line}`));
    next = line;
  }
  // The box scrolls further than its text, by the height of its scroll bar.
  lines.append(numbers.slice(next).join(""), "\n\n");
  lines.scrollTop = text.scrollTop;
}

function changed() {
  if (text.value !== keyed) [key, keyed] = [crypto.randomUUID(), text.value];
  numberLines();
}

/**
 * Marks the problems' lines, and selects the first.
 * @param {any[]} problems
 */
function show(problems) {
  outcome.append(...problems.map((it) => element("p", { className: "trouble" }, ...explain(it))));
  const marked = problems.map((it) => it.line).filter(Boolean);
  numberLines(marked);
  if (marked.length === 0) return;
  const all = text.value.split("\n");
  const start = all.slice(0, marked[0] - 1).reduce((length, line) => length + line.length + 1, 0);
  text.focus({ preventScroll: true });
  text.setSelectionRange(start, start + (all[marked[0] - 1]?.length ?? 0));
  text.scrollTo(0, find("mark", lines).offsetTop - text.clientHeight / 2);
}

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
async function read(file) {
  const most = Number(picker.dataset.most);
  if (file.size > most) throw new Problem(`${file.name} has more than the ${most} bytes that a job's document may have.`);
  // Unlike `file.text()`, this heeds a byte order mark.
  const reader = new FileReader();
  await new Promise((resolve) => ((reader.onloadend = resolve), reader.readAsText(file)));
  if (typeof reader.result !== "string") throw new Problem(`${file.name} cannot be read: ${reader.error?.message}`);
  if (/[\0\ufffd]/.test(reader.result)) {
    throw new Problem(`${file.name} is not UTF-8 text. Save it as that, or send it with \`topcluster submit\`.`);
  }
  return reader.result;
}

picker.addEventListener("change", async () => {
  const file = picker.files?.[0];
  if (!file) return;
  outcome.replaceChildren();
  try {
    text.value = await read(file);
    changed();
  } catch (problem) {
    show([problem]);
  }
});
// So that the same file can be picked again once it has been mended.
picker.addEventListener("click", () => (picker.value = ""));

form.addEventListener("submit", (event) => {
  event.preventDefault();
  once(form, async () => {
    try {
      const request = `POST /v1/jobs?idempotency_key=${key}&hold=${hold.checked}`;
      const { id, warnings } = await call(request, new Blob([text.value]));
      if (warnings.length === 0) return location.assign(`/jobs/${id}`);
      const job = element("a", { href: `/jobs/${id}` }, `Job ${id}`);
      const again = key === acknowledged ? ". Sending it again has changed nothing" : "";
      outcome.replaceChildren(element("h2", {}, job, ` is submitted, with warnings${again}`));
      acknowledged = key;
      show(warnings);
    } catch (problem) {
      outcome.replaceChildren();
      show([problem]);
    }
    outcome.scrollIntoView({ block: "nearest" });
  });
});
text.addEventListener("input", changed);
text.addEventListener("scroll", () => (lines.scrollTop = text.scrollTop));
// A browser that comes back to the page puts back what was typed.
addEventListener("pageshow", () => numberLines());
changed();

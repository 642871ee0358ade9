// Works the buttons that are marked `data-call`, and the dialogs that some of them open first.

import { call, element, explain, find, once } from "./api.js";
import { refreshNow } from "./live.js";

/**
 * @param {string} request
 * @param {object | undefined} body
 * @param {HTMLElement} complaint Where a failure is shown.
 * @returns {Promise<boolean>} Whether it was done.
 */
async function carryOut(request, body, complaint) {
  /** @type {HTMLElement} */
  const notice = find("#answer");
  notice.hidden = complaint.hidden = true;
  try {
    const answer = await call(request, body);
    const warnings = answer?.warnings ?? [];
    if (warnings.length > 0) say(notice, warnings);
    // Only a new job is answered with an id and warnings.
    else if (answer?.warnings && answer.id) location.assign(`/jobs/${answer.id}`);
    return true;
  } catch (problem) {
    say(complaint, [problem]);
    return false;
  } finally {
    refreshNow();
  }
}

/**
 * @param {HTMLElement} place
 * @param {unknown[]} problems
 */
function say(place, problems) {
  place.replaceChildren(...problems.map((it) => element("span", { className: "line" }, ...explain(it))));
  place.hidden = false;
}

/**
 * The fields that are filled in, as the API takes them.
 * @param {HTMLFormElement} form
 */
function fieldsOf(form) {
  const fields = /** @type {HTMLInputElement[]} */ (Array.from(form.querySelectorAll("[name]")));
  /** @param {HTMLInputElement} it */
  const value = (it) => (it.type === "checkbox" ? it.checked : it.type === "number" ? it.valueAsNumber : it.value.trim());
  const filled = fields.filter((it) => it.value !== "");
  return fields.length > 0 ? Object.fromEntries(filled.map((it) => [it.name, value(it)])) : undefined;
}

/**
 * @param {HTMLElement} button
 * @param {string} request
 */
function askFirst(button, request) {
  /** @type {HTMLDialogElement} */
  const dialog = find(`#${button.dataset.dialog}`);
  const [form, complaint, proceed] = ["form", ".warning", ".primary"].map((it) => find(it, dialog));
  form.reset();
  complaint.hidden = true;
  find("h2", dialog).textContent = button.dataset.heading;
  proceed.textContent = button.textContent;
  proceed.classList.toggle("danger", button.classList.contains("danger"));
  find("[data-close]", dialog).onclick = () => dialog.close();
  form.onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    once(form, async () => {
      if (await carryOut(request, fieldsOf(form), complaint)) dialog.close();
    });
  };
  dialog.showModal();
}

document.addEventListener(
  "click",
  (event) => {
    const button = event.target;
    if (!(button instanceof HTMLButtonElement)) return;
    // By the second click of a double one, another button may have come under the pointer.
    if (event.detail > 1) return event.preventDefault();
    const request = button.dataset.call;
    if (!request) return;
    if (button.dataset.dialog) askFirst(button, request);
    else once(button, async () => void (await carryOut(request, undefined, find("#answer"))));
  },
  { capture: true },
);

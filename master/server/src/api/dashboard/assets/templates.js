// Works the form that adds templates, in the steps that `topcluster apps add` takes.

import { Problem, call, element, explain, find, once } from "./api.js";
import { refreshNow } from "./live.js";

/** More than this is a folder that was picked by mistake. */
const MOST_FILES = 5000;

/** @type {HTMLFormElement} */
const form = find("#templates");
/** @type {HTMLElement} */
const outcome = find("#outcome");

/** @returns {[string, File][]} */
function picked() {
  const files = Array.from(form.querySelectorAll("input")).flatMap((input) => Array.from(input.files ?? []));
  const kept = files.filter((file) => !file.webkitRelativePath.split("/").includes(".git"));
  if (kept.length === 0) throw new Problem("Pick a template first.");
  if (kept.length > MOST_FILES) throw new Problem(`These are more than ${MOST_FILES} files. Use \`topcluster apps add\`.`);
  return kept.map((file) => [file.webkitRelativePath || file.name, file]);
}

/** @param {string[]} added Gets the label of each that is added. */
async function add(added) {
  const [files, digests] = [picked(), new Map()];
  for (const [path, file] of files) {
    outcome.replaceChildren(element("p", {}, `Sending ${path}, ${digests.size + 1} of ${files.length}`));
    // A browser refuses a file that has changed since it was picked, and `fetch` would not say so.
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw new Problem(`${path} has changed or cannot be read. Pick it again.`);
    });
    digests.set(path, (await call("POST /v1/uploads", file)).sha256);
  }
  for (const application of await call("POST /v1/bundles", { files: Object.fromEntries(digests) })) {
    const { name, version } = await call("POST /v1/apps", application);
    added.push(`${name}/${version}`);
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  once(form, async () => {
    /** @type {string[]} */
    const added = [];
    await add(added).then(
      () => outcome.replaceChildren(),
      (problem) => outcome.replaceChildren(element("p", { className: "trouble" }, ...explain(problem))),
    );
    if (added.length > 0) outcome.prepend(element("p", { className: "good" }, `Added ${added.join(", ")}.`));
    form.reset();
    refreshNow();
  });
});

// Paste or open a job file, see it checked, and submit it.

import { explanation } from "./actions.js";
import { link, newKey, redraw, send } from "./api.js";
import { h } from "./dom.js";
import { commandLine, counted, duration, number, size } from "./format.js";
import { card, columns, empty, facts, heading, notice } from "./widgets.js";

const EXAMPLE = `JobName = "hello";
Executable = "/bin/echo";
Arguments = {"Hello from job _INDEX_"};
Count = 3;
`;
const LARGEST_INPUT = 256 * 1024 ** 2; // it is hashed in memory
const TYPING_MS = 500;

const blank = () => ({ text: "", name: "job.jdl", words: "", mail: "", inputs: [], key: newKey() });
let form = blank();
let outcome = null; // {checked} or {error}
let submitting = false;
let timer = 0;

const post = ({ key, text, name, words, inputs }, checkOnly) => send("POST", "/pages/job-files", {
  key, text, name, inputs, arguments: words.split(/\s+/).filter(Boolean), check_only: checkOnly,
});

function change(fields) {
  const mine = form = { ...form, ...fields, key: newKey() };
  clearTimeout(timer);
  timer = setTimeout(async () => {
    const answer = mine.text.trim()
      ? await post(mine, true).then((checked) => ({ checked }), (error) => ({ error })) : null;
    if (form.key === mine.key) outcome = answer;
    redraw();
  }, TYPING_MS);
}

// Shows what goes wrong in place of the check.
const guarded = (work) => async (event) => {
  event.preventDefault();
  await work(event).catch((error) => { outcome = { error }; });
  submitting = false;
  redraw();
};

function setText(text, name) {
  document.getElementById("job-text").value = text;
  change({ text, name });
}

async function upload(file) {
  if (file.size > LARGEST_INPUT) {
    throw new Error(`${file.name} is over ${size(LARGEST_INPUT)}: use \`pilotage submit\``);
  }
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", await file.arrayBuffer()));
  const digest = Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("");
  await send("PUT", `/files/${digest}`, file);
  return { name: file.name, digest, size: file.size };
}

const openFile = guarded(async ({ target: { files: [file] } }) => file && setText(await file.text(), file.name));

const addInputs = guarded(async ({ target }) => change({ inputs: await Promise.all([...target.files].map(upload)) }));

const onsubmit = guarded(async () => {
  if (submitting) return;
  submitting = true;
  clearTimeout(timer);
  redraw();
  const checked = await post(form, false);
  const { id } = checked.submitted;
  outcome = { checked };
  if (!id) return; // the file itself asks for a dry run
  if (form.mail) {
    await send("PUT", `/submissions/${id}/mail`, { address: form.mail })
      .catch((error) => alert(`It is submitted, but no mail will come: ${error.message}.`));
  }
  [form, outcome] = [blank(), null];
  location.hash = link(`jobs/${id}`);
});

const part = ({ name, count, command, needs, inputs }) => facts(
  name && ["Node", `${name}, ${counted(count, "job")}`],
  ["Command", h("code.block", commandLine(command))],
  ["Cores", needs.whole_node ? "A whole node" : [number(needs.cores ?? 1), needs.max_cores && ` to ${needs.max_cores}`]],
  ["Memory", needs.memory ? size(needs.memory) : "Its cores’ share"],
  ["TTL", needs.ttl ? duration(needs.ttl) : "None"],
  inputs.length > 0 && ["Inputs", inputs.join(", ")]);

function verdict() {
  if (!outcome) {
    return empty("Nothing to check yet", "Any dialect is read: Pilotage, AliEn, DIRAC, gLite, HTCondor, JSDL or SUMS. ",
      h("button.plain.inline", { type: "button", onclick: () => setText(EXAMPLE, "hello.jdl") }, "Try an example"));
  }
  if (outcome.error) return notice("failed", h("pre", outcome.error.message));
  const { dialect, name, parts, submitted } = outcome.checked;
  return h("div.stack",
    notice("done", h("b", `${name}: ${counted(submitted.count, "job")}`), `, read as ${dialect}`),
    submitted.warnings.map((warning) => notice("held", warning)),
    parts.map(part),
    submitted.explanation && explanation(submitted.explanation));
}

const field = (label, control) => h("label.field", h("span", label), control);

export const submit = {
  title: "Submit",
  load: () => null,
  view: (_, { viewer }) => [
    heading("Submit", "Paste a job file or open one. It is checked as you type."),
    columns(
      card(null, h("form.stack", { onsubmit },
        field("Job file", h("textarea.mono", {
          id: "job-text", rows: 14, spellcheck: "false", required: true,
          oninput: ({ target }) => change({ text: target.value }),
        }, form.text)),
        h("div.fields",
          field("Open a file", h("input", { type: "file", onchange: openFile })),
          field("Input files", h("input", { type: "file", multiple: true, onchange: addInputs })),
          field("Arguments", h("input", { value: form.words, oninput: ({ target }) => change({ words: target.value }) })),
          viewer.sends_mail && field("Mail me at the end", h("input", {
            type: "email", value: form.mail, oninput: ({ target }) => { form.mail = target.value; },
          }))),
        h("div", h("button.primary", { disabled: submitting }, submitting ? "Submitting…" : "Submit")))),
      card("Check", h("div", { "aria-live": "polite" }, verdict()))),
  ],
};

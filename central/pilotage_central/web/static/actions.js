// The buttons that kill, hold, release and resubmit.

import { newKey, reload, send } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";

function action(label, id, verb, { question, body } = {}) {
  async function onclick() {
    if (question && !confirm(question)) return;
    await send("POST", `/submissions/${id}/${verb}`, body?.())
      .catch((error) => alert(`${sentence(error.message)}.`));
    reload();
  }
  return h(`button.${verb === "kill" ? "danger" : ""}`, { id: label, onclick }, label);
}

// `counts` is by state, of a submission or of one job.
export function actions(id, counts, onHold) {
  const any = (...states) => states.some((state) => counts[state]);
  const unfinished = any("waiting", "held", "assigned", "running", "suspended");
  const again = (label, failedOnly, question) =>
    action(label, id, "resubmit", { question, body: () => ({ key: newKey(), failed_only: failedOnly }) });
  return [
    any("waiting") && action("Hold", id, "hold"),
    (onHold || any("held")) && action("Release", id, "release"),
    any("failed") && again(id.includes(".") ? "Resubmit" : "Resubmit failed", true),
    !unfinished && any("done", "killed") && again("Run again", false, `Run ${id} again? New outputs replace the old.`),
    unfinished && action("Kill", id, "kill", { question: `Kill ${id}?` }),
  ];
}

export const explanation = ({ lines }) => h("ul.sentences", lines.map((line) => h("li", line)));

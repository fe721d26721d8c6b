// One job: why it failed or waits, its log, its use over time, its history and its files.

import { actions, explanation } from "./actions.js";
import { apiUrl, get, link } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { commandLine, counted, duration, fault, moment, number, percent, reason, size } from "./format.js";
import { badge, card, choice, columns, facts, figures, heading, jobLink, notice, table } from "./widgets.js";

const LOG_KEPT = 200_000; // characters

let tail = {};

// Follows one stream of one attempt, and keeps its end.
async function follow(id, attempt, stream, files) {
  const key = `${id}/${attempt}/${stream}`;
  if (tail.key !== key) {
    const stored = files.find(({ name }) => name === stream)?.size ?? 0;
    const offset = Math.max(0, stored - LOG_KEPT);
    tail = { key, offset, text: "", cut: offset > 0, decoder: new TextDecoder() };
  }
  const mine = tail;
  for (let reads = 0; !mine.complete && attempt && reads < 20; reads++) {
    const { offset } = mine;
    const chunk = await get(`/submissions/${id}/log`, { attempt, stream, offset });
    if (mine.offset !== offset) break; // a later refresh got there first
    const bytes = Uint8Array.from(atob(chunk.data), (character) => character.charCodeAt(0));
    const text = mine.text + mine.decoder.decode(bytes, { stream: true });
    mine.cut ||= text.length > LOG_KEPT;
    Object.assign(mine, { text: text.slice(-LOG_KEPT), offset: chunk.next_offset, complete: chunk.complete });
    if (!chunk.more) break;
  }
  return mine;
}

function log({ text, cut, complete, key }, stream, started) {
  const silence = !started ? "It has not started." : complete ? "It wrote nothing here." : "Nothing yet.";
  const streams = stream === "stderr" ? ["stderr", "stdout"] : ["stdout", "stderr"];
  return card([`Log${cut ? ", its end" : ""}`, choice("stream", streams.map((name) => [name, name]))],
    text ? h("pre.log", { id: key, tabindex: 0 }, text) : h("p.quiet", silence));
}

function curves({ job, curve }) {
  const points = curve.map(([time, cpu, memory], n) => {
    const [before, cpuBefore] = curve[n - 1] ?? [0, 0];
    return { time, memory, cores: Math.max(0, cpu - cpuBefore) / (time - before || 1) };
  });
  const against = (label, colour, field, request) => [
    { label, colour, style: "area", value: (point) => point[field] },
    { label: "Requested", colour: "waiting", style: "limit", value: () => request },
  ];
  const options = { formatTime: duration };
  return points.length > 1 && columns(
    card("CPU", chart("CPU over time", points, against("Cores used", "done", "cores", job.cores), options)),
    card("Memory", chart("Memory over time", points, against("Used", "running", "memory", job.memory_bytes),
      { ...options, format: size, base: 1024 })));
}

const census = ({ programs = [], unseen }) => card("Programs that it ran",
  table(programs.toSorted((a, b) => b.cpu_seconds - a.cpu_seconds).slice(0, 50), [
    ["Program", (each) => h("span.mono", each.name), "clip"],
    ["Runs", (each) => number(each.count), "number"],
    ["CPU time", (each) => duration(each.cpu_seconds), "number"],
    ["Lifetime", (each) => duration(each.lifetime_seconds), "number"],
  ], null), unseen && h("p.quiet", `Not seen: ${unseen}`));

const outputs = ({ job, outputs: files }) => card("Outputs", table(files.slice(0, 200), [
  ["File", ({ name }) => h("a", { href: apiUrl(`/pages/jobs/${job.id}/output`, { name }) }, name), "clip"],
  ["Size", (file) => size(file.size), "number"],
], h("p.quiet", "Its files come back when it ends.")),
files.length > 200 && h("p.quiet", "For all of them, run ", h("code", `pilotage fetch ${job.id}`), "."));

const history = ({ events }) => card("History", h("ol.history", events.map((each) =>
  h("li", h("time.quiet", moment(each.time)), h("div", h("b", each.event), ` ${each.detail}`)))));

const request = ({ job, command, needs, census: recorded }) => card("Request", facts(
  ["Command", h("code.block", commandLine(command))],
  ["TTL", needs.ttl ? duration(needs.ttl) : "None"],
  needs.memory_limit && ["Memory limit", size(needs.memory_limit)],
  needs.sites && ["Sites", needs.sites.join(", ")],
  needs.requirements && ["Requirements", h("code.block", needs.requirements)],
  job.pilot && ["Pilot", h("a.mono", { href: link(`sites/${job.pilot}`) }, job.pilot.slice(0, 8)), ` at ${job.site}`],
  !recorded && ["Programs", h("span.quiet", "Listed after the end, with ", h("code", "Profile = true"))]));

const use = (job) => figures(
  ["Run time", duration(job.wall_seconds), counted(job.attempts, "attempt")],
  ["CPU use", percent(job.cpu_efficiency), `of ${counted(job.cores, "core")}${job.guest ? ", begun as a guest" : ""}`],
  ["Peak memory", size(job.peak_memory_bytes), `of ${size(job.memory_bytes)}`],
  ["Peak disk", size(job.peak_disk_bytes), `of ${size(job.disk_bytes)}`]);

export const job = {
  title: "Job",
  async load({ id, query }) {
    const view = await get(`/pages/jobs/${id}`);
    const { state, attempts } = view.job;
    const complained = view.outputs.some(({ name, size: bytes }) => name === "stderr" && bytes);
    const usual = state === "failed" && complained ? "stderr" : "stdout";
    const files = ["done", "failed", "killed"].includes(state) ? view.outputs : [];
    const why = ["waiting", "held"].includes(state) && await get(`/submissions/${id}/why`);
    return [view, why, usual, await follow(id, attempts, query.stream ?? usual, files)];
  },
  view([view, why, usual, text]) {
    const { job: info } = view;
    const whole = info.id.split(".")[0];
    return [
      heading([`Job ${info.id} `, badge(info.state)], [`${info.name} · `, jobLink(whole, `submission ${whole}`)],
        actions(info.id, { [info.state]: 1 })),
      h("div.stack",
        info.reason && notice(info.state, h("b", reason(info)), info.fault && ` · ${fault(info.fault)}`, h("p", info.message)),
        why && card("Why it waits", explanation(why)),
        info.attempts > 0 && use(info)),
      log(text, usual, info.attempts),
      h("div.stack", curves(view), view.census && census(view.census)),
      columns(history(view), h("div.stack", outputs(view), request(view))),
    ];
  },
};

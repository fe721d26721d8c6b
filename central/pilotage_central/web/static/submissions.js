// The list of submissions, and one submission with its jobs.

import { actions, explanation } from "./actions.js";
import { get, link } from "./api.js";
import { h } from "./dom.js";
import { counted, duration, fault, moment, number, percent, reason, sentence, size } from "./format.js";
import {
  badge, bar, card, choice, empty, heading, jobLink, notice, pager, searchBox, table,
} from "./widgets.js";

const STATES = ["done", "failed", "killed", "running", "assigned", "suspended", "held", "waiting"];

const ended = ({ counts }) => counts.done + counts.failed + counts.killed;
const progress = ({ count, counts }) => bar(count, ...STATES.slice(0, -1).map((state) => [state, counts[state]]));

function stateOf({ status: { counts, ended_at: endedAt }, hold }) {
  if (hold) return hold.kind;
  if (endedAt) return ["failed", "killed"].find((state) => counts[state]) ?? "done";
  return counts.running || counts.assigned ? "running" : "waiting";
}

export const submissions = {
  title: "Jobs",
  load: ({ query }) => get("/pages/submissions", query),
  view: (page, { query }) => [
    heading("Submissions", null, searchBox("Name, owner or group"),
      choice("show", [["", "All"], ["active", "Unfinished"], ["failed", "With failures"]])),
    card(null, table(page.rows, [
      ["Id", ({ status }) => status.id, "tight.quiet"],
      ["Name", ({ status }) => jobLink(status.id, status.name || "Unnamed"), "clip"],
      ["Owner", ({ status }) => status.owner, "wide"],
      ["Group", ({ status }) => status.group, "wide"],
      ["State", (row) => badge(stateOf(row))],
      ["Progress", ({ status }) => progress(status), "meter.wide"],
      ["Ended", ({ status }) => `${number(ended(status))} of ${number(status.count)}`, "number.wide"],
      ["Failed", ({ status: { counts } }) => (counts.failed ? h("b.bad", number(counts.failed)) : "–"), "number"],
      ["Submitted", ({ status }) => moment(status.submitted_at), "number.wide"],
    ], query.text || query.show
      ? empty("No match", page.next ? "None of these thousand submissions matches." : "Try fewer filters.")
      : empty("No submissions yet", h("a", { href: link("submit") }, "Paste a job file"), ", or run ",
        h("code", "pilotage submit FILE"), ".")),
    pager("before", page.next, "Older")),
  ],
};

function outlook(status) {
  const { forecast } = status;
  if (status.ended_at) {
    return `Ended after ${duration(status.ended_at - status.submitted_at)}; kept until ${moment(status.kept_until)}`;
  }
  if (!forecast) return "A forecast comes once some jobs have finished and others run";
  return `Likely to end at ${moment(forecast.likely)} (${moment(forecast.earliest)} to ${moment(forecast.latest)})`;
}

function cause({ ending, example, jobs, sites }) {
  const places = Object.entries(sites).sort((a, b) => b[1] - a[1]).slice(0, 5);
  return h("li",
    h("div", h("b", `${counted(jobs, "job")}: ${reason(ending)}`), h("span.quiet", ` · ${fault(ending.fault)}`),
      h("span.quiet", places.map(([site, count]) => ` · ${number(count)} at ${site}`))),
    h("p", ending.message, " ", jobLink(example, `See job ${example}`)));
}

function causes({ causes: all, status }) {
  const grouped = all.reduce((total, each) => total + each.jobs, 0);
  const partly = grouped < status.counts.failed && h("span.quiet", `the first ${number(grouped)}`);
  return card(["Why jobs failed", partly], h("ul.causes", all.map(cause)));
}

const jobTable = (page) => table(page.jobs, [
  ["Job", (job) => jobLink(job.id), "tight"],
  ["State", (job) => badge(job.state), "tight"],
  ["Name or cause", (job) => (job.reason ? job.message : job.name), "clip"],
  ["Site", (job) => job.site ?? "–", "wide"],
  ["Attempts", (job) => job.attempts, "number.wide"],
  ["Time", (job) => duration(job.wall_seconds), "number"],
  ["CPU use", (job) => percent(job.cpu_efficiency), "number.wide"],
  ["Peak memory", (job) => size(job.peak_memory_bytes), "number.wide"],
], h("p.quiet", page.next ? "None among these thousand jobs." : "No job is in this state."));

export const submission = {
  title: "Submission",
  async load({ id, query }) {
    const [whole, page] = await Promise.all([
      get(`/pages/submissions/${id}`), get(`/pages/submissions/${id}/jobs`, query),
    ]);
    const waits = whole.status.counts.waiting > 0;
    return [whole, page, waits && await get(`/submissions/${id}/why`)];
  },
  view([whole, page, why]) {
    const { status, hold } = whole;
    const present = STATES.filter((state) => status.counts[state]);
    return [
      heading([`${status.name || "Unnamed"} `, badge(stateOf(whole))],
        `Submission ${status.id} · ${status.owner} in ${status.group} · submitted ${moment(status.submitted_at)}`,
        actions(status.id, status.counts, hold)),
      h("div.stack",
        status.notes.map((line, n) => notice(hold && !n ? "held" : "running", line)),
        card([`${number(ended(status))} of ${counted(status.count, "job")} ended`, h("span.quiet", outlook(status))],
          h("div.large", progress(status)),
          h("div.legend", present.map((state) =>
            h("span", h(`i.swatch.${state}`), h("b", number(status.counts[state])), ` ${state}`)))),
        whole.causes.length > 0 && causes(whole),
        why && card("Why jobs wait", explanation(why))),
      card(["Jobs", choice("state", [["", "All"], ...present.map((state) => [state, sentence(state)])])],
        jobTable(page), pager("start", page.next)),
    ];
  },
};

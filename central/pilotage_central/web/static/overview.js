// The grid at a glance.

import { get, link } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { IDLE, clock, counted, duration, fault, number, percent, reason, sum } from "./format.js";
import { bar, card, choice, columns, empty, figures, heading, table } from "./widgets.js";

const SPANS = [["900", "15 min"], ["3600", "1 hour"], ["21600", "6 hours"], ["86400", "1 day"]];

const series = (label, colour, field, style) => ({ label, colour, style, value: (p) => p[field] });

function headline({ total, jobs, succeeded, failures }) {
  const failed = sum(failures.map((each) => each.attempts));
  const share = (cores) => (total.offered ? percent(cores / total.offered) : "–");
  return figures(
    ["Cores allocated", share(total.allocated), `${number(total.allocated)} of ${number(total.offered)}`],
    ["Really used", share(total.used), `${number(total.guests)} lent to guests`],
    ["Running jobs", number(jobs.running), `on ${counted(total.pilots, "pilot")}`],
    ["Waiting jobs", number(jobs.waiting), `${number(jobs.held)} more held`],
    ["Succeeded", number(succeeded), "in the last hour"],
    ["Failed or cut short", number(failed),
      failed ? `${percent(failed / (failed + succeeded))} of attempts` : "in the last hour"]);
}

function attention({ notices, total }) {
  if (!notices.length && !total.pilots) {
    return empty("No pilots yet", "Start one with ", h("code", "pilotage pilot --profile pilot.toml"), ".");
  }
  if (!notices.length) return h("p.all-well", "Nothing needs attention.");
  return h("ul.notices", notices.map(({ serious, text, page }) =>
    h(`li.${serious ? "failed" : "held"}`, h("a", { href: link(page) }, text))));
}

function waste({ total }) {
  const unused = Math.max(0, total.allocated - total.used);
  const causes = Object.entries(total.idle).map(([cause, cores]) => [IDLE[cause], cores]);
  const rows = [...causes, ["Held by jobs, but not used", unused]]
    .filter(([, cores]) => cores >= 0.05).sort((a, b) => b[1] - a[1]);
  return table(rows, [
    ["Cause", ([cause]) => cause],
    ["", ([, cores]) => bar(total.offered, ["held", cores, counted(cores, "core")]), "meter"],
    ["Cores", ([, cores]) => number(cores), "number"],
  ], h("p.quiet", total.offered ? "Every core is at work." : "There are no cores yet."));
}

const queues = (overview) => table(overview.queues.slice(0, 6), [
  ["Group", (queue) => queue.group],
  ["For site", (queue) => queue.site],
  ["Jobs", (queue) => number(queue.waiting), "number"],
  ["Oldest", (queue) => duration(queue.oldest_seconds), "number"],
], h("p.quiet", "No job is waiting. ", h("a", { href: link("submit") }, "Submit one"), "."));

const failures = (overview) => table(overview.failures.slice(0, 6), [
  ["Cause", (each) => reason(each)],
  ["Whose", (each) => h("span.quiet", fault(each.fault))],
  ["Attempts", (each) => number(each.attempts), "number"],
], h("p.quiet", "Nothing has failed in the last hour."));

export const overview = {
  title: "Overview",
  load: ({ query }) => Promise.all([get("/overview"), get("/history", { span: query.span ?? SPANS[0][0] })]),
  view: ([now, points]) => [
    heading("Overview", `As of ${clock(now.time, "medium")}`, choice("span", SPANS)),
    headline(now),
    h("div.columns.lead",
      card("Cores", chart("Cores over time", points, [
        series("Offered", "waiting", "offered", "limit"),
        series("Allocated", "running", "allocated", "area"),
        series("Really used", "done", "used", "area"),
        series("Guests", "guest", "guests"),
      ])),
      card("Needs attention", attention(now))),
    columns(
      card("Queue", chart("Jobs over time", points, [
        series("Waiting", "held", "waiting", "area"),
        series("Running", "running", "running"),
      ])),
      card("Attempts a minute", chart("Throughput over time", points, [
        series("Succeeded", "done", "succeeded", "area"),
        series("Failed", "failed", "failed"),
      ]))),
    columns(
      card("Where cores are wasted", waste(now)),
      card("Who waits", queues(now)),
      card("Failures in the last hour", failures(now))),
  ],
};

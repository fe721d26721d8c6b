// Shares, CPU models and accounts: how the grid is divided, and what it has done.

import { get } from "./api.js";
import { h } from "./dom.js";
import { hours, number, percent, sentence } from "./format.js";
import { bar, card, choice, columns, empty, figures, heading, table } from "./widgets.js";

function account({ account: name, depth }) {
  const own = sentence(name.split(" in group ")[0]).replace("User *", "All users");
  return h("span", { style: `padding-left: ${depth * 1.25}rem` }, own);
}

const againstTarget = ({ target, actual }) => h("div.target",
  bar(1, ["running", actual, percent(actual)]),
  target > 0 && h("i", { style: `left: ${100 * target}%`, title: `Target: ${percent(target)}` }));

export const shares = {
  title: "Shares",
  forAdmins: true,
  load: () => get("/pages/shares"),
  view: (rows) => [
    heading("Shares", "Of the cores in use. The mark is the target: an account’s weight among those that have work."),
    card(null, table(rows, [
      ["Account", account],
      ["Weight", (row) => number(row.weight), "number.wide"],
      ["Target", (row) => percent(row.target), "number"],
      ["Actual", (row) => percent(row.actual), "number"],
      ["", againstTarget, "meter"],
      ["Cores now", (row) => number(row.cores), "number.wide"],
      ["Recent average", (row) => number(row.recent_cores), "number.wide"],
      ["Wants more", (row) => (row.waiting ? "Yes" : "No"), "number.wide"],
    ], empty("Nobody has work here", "Accounts appear once jobs wait or run. Weights are set under ",
      h("code", "[policy]"), " in central’s settings."))),
  ],
};

export const cpus = {
  title: "CPU models",
  forAdmins: true,
  load: () => get("/pages/cpus"),
  view: (rows) => [
    heading("CPU models", "Speed for each core, learned from jobs that ran on several models. A HEPScore of 10 is 1."),
    card(null, table(rows, [
      ["Model", ({ cpu }) => cpu.model],
      ["Factor", ({ cpu }) => h("b", cpu.factor.toFixed(2)), "number"],
      ["", ({ cpu }) => bar(1.1 * rows[0].cpu.factor, ["running", cpu.factor, cpu.factor.toFixed(2)]), "meter.wide"],
      ["Doubt", ({ cpu }) => `± ${percent(cpu.uncertainty)}`, "number"],
      ["From jobs", ({ cpu }) => number(cpu.jobs), "number.wide"],
      ["Seeded score", ({ cpu }) => number(cpu.score), "number.wide"],
      ["Cores now", (row) => number(row.cores), "number.wide"],
    ], empty("No CPU model is known yet", "Each pilot that connects adds its own."))),
  ],
};

const DAYS = [["30", "30 days"], ["7", "7 days"], ["1", "Today"]];

const uses = (title, rows) => card(title, table(rows, [
  ["Name", (row) => row.name],
  ["Submissions", (row) => number(row.submissions), "number"],
  ["Jobs", (row) => number(row.jobs), "number"],
], h("p.quiet", "None in this period.")));

export const accounting = {
  title: "Accounting",
  load({ query: { by = "user", days = DAYS[0][0] } }) {
    const since = new Date(Date.now() - ((Number(days) || 1) - 1) * 86_400_000).toISOString().slice(0, 10);
    return get("/report", { by, since });
  },
  view: ({ rows, total, dialects, features }, { query: { by = "user" } }) => [
    heading("Accounting", "Attempts that have ended, retries included",
      choice("by", ["user", "group", "site"].map((name) => [name, `By ${name}`])), choice("days", DAYS)),
    figures(
      ["Jobs", number(total.jobs), `${number(total.attempts)} attempts`],
      ["Core-hours", hours(total.core_seconds), `${hours(total.normalised_seconds)} normalised`],
      ["Efficiency", percent(total.efficiency), `${hours(total.cpu_seconds)} CPU-hours`],
      ["Wasted core-hours", hours(total.wasted_core_seconds), `in ${number(total.failed_attempts)} attempts`]),
    card(null, table(rows.slice(0, 200), [
      [sentence(by), (row) => row[by]],
      ["Jobs", (row) => number(row.jobs), "number"],
      ["Core-hours", (row) => hours(row.core_seconds), "number"],
      ["", (row) => bar(total.core_seconds, ["running", row.core_seconds, hours(row.core_seconds)]), "meter.wide"],
      ["CPU-hours", (row) => hours(row.cpu_seconds), "number.wide"],
      ["Normalised", (row) => hours(row.normalised_seconds), "number.wide"],
      ["Efficiency", (row) => percent(row.efficiency), "number"],
      ["Wasted", (row) => hours(row.wasted_core_seconds), "number.wide"],
    ], empty("No attempt has ended in this period", "For other periods, and CSV, run ", h("code", "pilotage report"), "."))),
    columns(uses("Dialects in use", dialects), uses("Features in use", features)),
  ],
};

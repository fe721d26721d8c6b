// Sites, their pilots, and a drawing of one pilot's node.

import { get, link, refiltered } from "./api.js";
import { h } from "./dom.js";
import { IDLE, counted, duration, moment, number, percent, sentence, size, sum } from "./format.js";
import {
  badge, bar, card, choice, columns, empty, facts, figures, heading, jobLink, notice, pager, searchBox, table,
} from "./widgets.js";

const STATES = ["busy", "idle", "draining", "quarantined", "away"];
const HUES = 8;

function useBar({ offered, allocated, used }) {
  const reserved = Math.max(0, allocated - used);
  return bar(offered, ["done", used, `${number(used)} used`],
    ["running.pale", reserved, `${number(reserved)} allocated but not used`]);
}

function idleCauses({ idle }) {
  const causes = Object.entries(idle).sort((a, b) => b[1] - a[1]);
  return h("span.quiet", causes.map(([cause, cores]) => `${IDLE[cause]} (${number(cores)})`).join(", "));
}

const legend = (...entries) =>
  h("div.legend", entries.map(([colour, label]) => h("span", h(`i.swatch.${colour}`), label)));

export const sites = {
  title: "Sites",
  load: ({ query }) => Promise.all([get("/overview"), get("/pages/pilots", query)]),
  view: ([{ sites: all, total }, page], { query }) => [
    heading("Sites and pilots",
      `${counted(total.offered, "core")} on ${counted(total.pilots, "pilot")} at ${counted(all.length, "site")}`),
    card(["Sites", legend(["done", "Used"], ["running.pale", "Allocated, not used"])],
      table(all.filter(({ site }) => !query.site || site === query.site), [
        ["Site", ({ site }) => h("a", { href: refiltered({ site }) }, site)],
        ["Pilots", (site) => number(site.pilots), "number.wide"],
        ["Cores", (site) => number(site.offered), "number"],
        ["Use", useBar, "meter"],
        ["Guests", (site) => number(site.guests), "number.wide"],
        ["Idle", (site) => number(site.offered - site.allocated), "number"],
        ["Why idle", idleCauses, "wide"],
      ], empty("No site has a pilot", "Start one with ", h("code", "pilotage pilot --site NAME"), ".")),
      query.site && h("div.pager", h("a.button", { href: refiltered({ site: "" }) }, "All sites"))),
    card([`${counted(page.matches, "pilot")}${query.site ? ` at ${query.site}` : ""}`,
      h("div.tools", searchBox("Host or id"), choice("state", [["", "All"], ...STATES.map((s) => [s, sentence(s)])]))],
    table(page.rows, [
      ["Pilot", ({ id }) => h("a.mono", { href: link(`sites/${id}`) }, id.slice(0, 8))],
      ["Site", (row) => row.site, "wide"],
      ["Host", (row) => row.host, "wide.clip"],
      ["State", (row) => badge(row.state)],
      ["Jobs", (row) => number(row.jobs), "number.wide"],
      ["Cores", (row) => number(row.offered), "number"],
      ["Use", useBar, "meter"],
      ["Memory", (row) => `${size(row.memory_used)} of ${size(row.memory)}`, "number.wide"],
      ["Time left", (row) => duration(row.time_left), "number.wide"],
    ], h("p.quiet", "No pilot matches.")),
    pager("start", page.next)),
  ],
};

const nameOf = ({ job }) => (job ? `${job.id} ${job.name}` : "Someone else’s job");

const tileName = (id) => (id.length > 6 ? `…${id.slice(-5)}` : id);

function tile(label, host, guests) {
  const who = [host ? nameOf(host) : "free", ...guests.map((guest) => `guest ${nameOf(guest)}`)];
  const title = `CPU ${label}: ${who.join(", ")}`;
  return h(`${host?.job ? "a" : "span"}.cpu.${host ? host.hue : "free"}`,
    { href: host?.job && link(`jobs/${host.job.id}`), title, "aria-label": title },
    h("small", String(label)), host?.job && h("b", tileName(host.job.id)),
    guests.length > 0 && h("i.guest-mark"));
}

const grouped = (cpus, field) => [...Map.groupBy(cpus, (cpu) => cpu[field]).values()];

function drawNode({ cpus: places, pilot: { offered } }, occupants) {
  const hosts = occupants.filter((each) => !each.guest && !each.suspended);
  const guests = occupants.filter((each) => each.guest);
  if (places.length !== offered) {
    const owners = hosts.flatMap((host) => Array(host.cores).fill(host));
    return [
      h("p.quiet", "This pilot shares its node, so its cores are counted and jobs are not pinned."),
      h("div.domain", Array.from({ length: Math.min(offered, 1024) }, (_, n) => tile(n, owners[n], []))),
    ];
  }
  const cpus = places.map(([id, core, l3, socket]) => ({ id, core, l3, socket }));
  const on = (id, jobs) => jobs.filter((each) => each.cpus.includes(id));
  const core = (threads) => h("div.core", threads.map(({ id }) => tile(id, on(id, hosts)[0], on(id, guests))));
  return h("div.sockets", grouped(cpus, "socket").map((socket) =>
    h("div.socket", h("h3", `Socket ${socket[0].socket}`), h("div.domains", grouped(socket, "l3").map((l3, n) =>
      h("div.domain", h("h4", `L3 domain ${n}`), grouped(l3, "core").map(core)))))));
}

function memory({ memory: limit, memory_used: used }, occupants) {
  const hosts = occupants.filter((each) => !each.guest);
  return facts(
    ["Used", bar(limit, [used > 0.9 * limit ? "failed" : "done", used, size(used)]), `${size(used)} of ${size(limit)}`],
    ["Reserved", bar(limit, ...hosts.map((each) => [each.hue, each.memory, nameOf(each)])),
      `${size(sum(hosts.map((each) => each.memory)))} of ${size(limit)}`]);
}

const occupantTable = (occupants) => table(occupants, [
  ["Job", (each) => [h(`i.swatch.${each.hue}`), each.job ? jobLink(each.job.id) : "–"]],
  ["Name", ({ job }) => job?.name ?? h("span.quiet", "Someone else’s job"), "clip"],
  ["State", (each) => badge(each.suspended ? "suspended" : each.guest ? "guest" : "running")],
  ["Cores", (each) => each.cores, "number.wide"],
  ["CPU use", ({ job }) => percent(job?.cpu_efficiency), "number.wide"],
  ["Peak memory", (each) => `${size(each.job?.peak_memory_bytes)} of ${size(each.memory)}`, "number.wide"],
  ["Running for", ({ job }) => duration(job?.wall_seconds), "number.wide"],
], h("p.quiet", "No job is here now."));

export const pilot = {
  title: "Pilot",
  load: ({ id }) => get(`/pages/pilots/${id}`),
  view(node) {
    const { pilot: row } = node;
    const occupants = node.occupants.map((each, n) => ({ ...each, hue: each.guest ? "guest" : `hue${n % HUES}` }));
    return [
      heading([`Pilot ${row.id.slice(0, 8)} `, badge(row.state)],
        [h("a", { href: link("sites", { site: row.site }) }, row.site), ` · ${row.host} · ${node.cpu_model} · ${row.mode}`]),
      node.closed_because && notice("held", `It gets no jobs: ${node.closed_because}`),
      figures(
        ["Cores allocated", number(row.allocated), `of ${number(row.offered)}`],
        ["Really used", number(row.used), percent(row.used / row.offered)],
        ["Lent to guests", number(row.guests), "idle cores"],
        ["Time left", row.time_left == null ? "No end" : duration(row.time_left)]),
      card(["Node", legend(["guest.round", "A guest may run here"])], drawNode(node, occupants)),
      card("Jobs", occupantTable(occupants)),
      columns(
        card("Memory", memory(row, occupants)),
        card("Recent preemptions", table(node.preemptions, [
          ["When", (each) => moment(each.time), "tight"],
          ["Job", (each) => (each.job ? jobLink(each.job) : "–"), "tight"],
          ["Why", (each) => each.message],
        ], h("p.quiet", "No job has been cut short here.")))),
    ];
  },
};

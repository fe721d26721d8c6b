// The pieces that pages are made of.

import { link, place, refiltered, reload } from "./api.js";
import { h } from "./dom.js";
import { number, sentence } from "./format.js";

export const heading = (title, subtitle, ...tools) =>
  h("div.heading", h("div", h("h1", title), subtitle && h("p.quiet", subtitle)), h("div.tools", tools));

export const card = (title, ...content) =>
  h("section.card", title && h("div.card-title", [title].flat().map(
    (part, index) => (index ? part : h("h2", part)))), content);

export const columns = (...cards) => h("div.columns", cards);

export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));

export const badge = (state) => h(`span.badge.${state}`, state);

export const jobLink = (id, text = id) => h("a", { href: link(`jobs/${id}`) }, text);

export const figures = (...entries) =>
  h("dl.figures", entries.map(([label, value, note]) =>
    h("div", h("dt", label), h("dd", h("b", value), note && h("span", note)))));

export const facts = (...entries) =>
  h("dl.facts", entries.filter(Boolean).map(([label, ...value]) => [h("dt", label), h("dd", value)]));

// Each column is [heading, cell, classes]: "number" aligns it, and "wide" hides it on a phone.
export function table(rows, cells, ifEmpty) {
  if (!rows.length) return ifEmpty;
  const line = (tag, content) =>
    h("tr", cells.map((column) => h(`${tag}.${column[2] ?? ""}`, content(column))));
  return h("div.scroll", h("table",
    h("thead", line("th", ([title]) => title)),
    h("tbody", rows.map((row) => line("td", ([, cell]) => cell(row))))));
}

// Parts are [colour, value, label].
export function bar(total, ...parts) {
  const shown = parts.filter(([, value]) => value > 0);
  const label = shown.map(([colour, value, text]) => text ?? `${number(value)} ${colour}`).join(", ");
  return h("div.bar", { role: "img", "aria-label": label || "nothing", title: label },
    shown.map(([colour, value]) =>
      h(`span.${colour}`, { style: `width: ${Math.min(100, (100 * value) / total)}%` })));
}

// Links that set one filter. Options are [value, label]; the first is the default.
export function choice(name, options) {
  const current = place().query[name] ?? options[0][0];
  return h("nav.choice", { "aria-label": sentence(name) }, options.map(([value, label]) =>
    h("a", { href: refiltered({ [name]: value }), "aria-current": value === current && "true" }, label)));
}

export function searchBox(label) {
  const oninput = ({ target }) => {
    history.replaceState(null, "", refiltered({ text: target.value }));
    reload();
  };
  const value = place().query.text ?? "";
  return h("input", { type: "search", placeholder: label, "aria-label": label, value, oninput });
}

export function pager(name, next, onward = "Next") {
  const back = place().query[name] && h("a.button", { href: refiltered({}) }, "First");
  const ahead = next != null && h("a.button", { href: refiltered({ [name]: next }) }, onward);
  return (back || ahead) && h("div.pager", back, ahead);
}

export const notice = (kind, ...content) => h(`div.notice.${kind}`, content);

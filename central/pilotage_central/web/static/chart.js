// A chart over time. The legend tells the values under the pointer, or else the latest.

import { redraw } from "./api.js";
import { h } from "./dom.js";
import { clock, compact } from "./format.js";

const pointed = new Map(); // by chart: how far along it the pointer is

function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const tens = 10 ** Math.floor(Math.log10(value / unit));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((step) => step * tens * unit).find((top) => top >= value);
}

// Each series is {label, colour, value: point => number, style: "area" | "line" | "limit"}.
export function chart(name, points, series, options = {}) {
  if (points.length < 2) return h("div.chart-wait.quiet", "Collecting figures…");
  const [from, to] = [points[0].time, points.at(-1).time];
  const timeOfDay = (time) => clock(time, to - from < 300 ? "medium" : "short");
  const { format = compact, formatTime = timeOfDay, base = 10 } = options;
  const top = roundUp(Math.max(1, ...series.flatMap(({ value }) => points.map(value))), base);
  const x = ({ time }) => (100 * (time - from)) / (to - from || 1);
  const along = pointed.get(name);
  const chosen = along == null ? points.at(-1) : points.find((p) => x(p) >= along) ?? points.at(-1);

  const draw = ({ colour, value, style = "line" }) => {
    const line = `M${points.map((p) => `${x(p).toFixed(2)},${(100 - (100 * value(p)) / top).toFixed(2)}`)}`;
    return [
      style === "area" && h(`path.fill.${colour}`, { d: `${line}L100,100H0Z` }),
      h(`path.${style}.${colour}`, { d: line }),
    ];
  };
  const point = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    pointed.set(name, event.type === "pointermove" ? (100 * (event.clientX - box.x)) / box.width : null);
    redraw();
  };
  const drawing = h("svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": name,
      onpointermove: point, onpointerleave: point },
    [0, 50, 100].map((y) => h("line.rule", { x1: 0, x2: 100, y1: y, y2: y })),
    series.map(draw),
    along != null && h("line.cursor", { x1: x(chosen), x2: x(chosen), y1: 0, y2: 100 }));
  return h("figure.chart",
    h("figcaption", series.map(({ label, colour, value, style }) =>
      h("span", h(`i.swatch.${colour}.${style ?? ""}`), `${label} `, h("b", format(value(chosen))))),
    along != null && h("span.quiet", `at ${formatTime(chosen.time)}`)),
    h("div.y-axis", [top, top / 2, 0].map((value) => h("span", format(value)))),
    drawing,
    h("div.x-axis", [from, (from + to) / 2, to].map((time) => h("span", formatTime(time)))));
}

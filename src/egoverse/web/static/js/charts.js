// The dashboard's pictures.

import { el, fill } from "./dom.js";
import { hours } from "./format.js";

const DAY_MS = 86400000;

export const meter = (share, ...label) => el(".meter", { style: { "--share": `${100 * share}%` } }, label);

const TINTS = ["#58b4ff", "#ff9628", "#5ad394", "#c58bff", "#f2d363", "#ff8fc7"];

/** A total over time, as steps, with its `parts` ([name, values]) stacked. Pointing reads off a day. */
export function growth(days, values, parts, show) {
  const times = days.map((day) => Date.parse(day)), end = times.at(-1) + DAY_MS, top = values.at(-1) || 1;
  const start = Math.min(times[0] - DAY_MS, end - 7 * DAY_MS), x = (time) => (100 * (time - start)) / (end - start);
  const steps = (heights) => `M0 100${times.map((time, i) => `H${x(time)}V${100 - (100 * heights[i]) / top}`).join("")}H100`;
  const stacked = (count) => times.map((_, i) => parts.slice(0, count).reduce((sum, [, part]) => sum + part[i], 0));
  const layers = parts.map((_, n) => el("svg:path.part", { d: `${steps(stacked(n + 1))}V100Z`, style: { "--tint": TINTS[n] } })).reverse();
  const key = el(".row.key", parts.map(([name], n) => el("span.text", { style: { "--tint": TINTS[n] } }, name)));
  const day = (time) => new Date(time).toISOString().slice(0, 10), reading = el(".reading");

  function onpointermove({ clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect(), time = start + ((end - start) * (clientX - left)) / width;
    fill(reading, `${day(time)}: ${show(values[times.findLastIndex((at) => at <= time)] ?? 0)}`);
  }
  const picture = el("svg:svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Growth over time", onpointermove, onpointerleave: () => fill(reading) },
    el("svg:path.rules", { d: "M0 0H100M0 50H100M0 100H100" }), el("svg:path.area", { d: `${steps(values)}V100Z` }), layers, el("svg:path.line", { d: steps(values) }));
  const scale = el(".scale", [top, top / 2, 0].map((value) => el("span", show(value))));
  return el(".growth", scale, picture, reading, el(".dates", [start, (start + end) / 2, end - DAY_MS].map((time) => el("span", day(time)))), key);
}

export function matrix({ demonstrators, scenes, hours: grid }, link) {
  const most = Math.max(...grid.flat());
  const cell = (person, value, i) => el("td", value > 0 && el("a", {
    href: link({ operator: person, scene: scenes[i] }), title: `${person} in ${scenes[i]}: ${hours(value)}`,
    "aria-label": `${person} in ${scenes[i]}: ${hours(value)}`, style: { opacity: 0.25 + (0.75 * value) / most },
  }));
  const head = el("tr", el("th"), scenes.map((scene) => el("th", el("span.text", scene))));
  const rows = demonstrators.map((person, n) => el("tr", el("th", el("span.text", person)), grid[n].map((value, i) => cell(person, value, i))));
  return [el(".scroll", el("table.matrix", el("thead", head), el("tbody", rows))), el("p.muted", `The brightest cell is ${hours(most)}. Up to 20 of each are shown.`)];
}

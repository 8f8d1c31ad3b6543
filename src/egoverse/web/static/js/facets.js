// The lists of values beside the episodes, each with its count.

import { api } from "./api.js";
import { el, fill, reported } from "./dom.js";
import * as filters from "./filters.js";
import { number } from "./format.js";

const TITLES = {
  task: "Task", lab: "Lab", embodiment: "Embodiment", scene: "Scene", operator: "Demonstrator",
  quality: "Quality", review: "Review", license: "Licence", published: "Visibility", status: "Status",
};
const LABELS = { review: { "": "unreviewed" }, published: { true: "published", false: "its lab only" } };
const FEW = 5;

export function facets() {
  const parts = Object.keys(TITLES).map(facet);
  return { nodes: parts.map(({ node }) => node), load: (signal) => parts.forEach(({ load }) => load(signal)) };
}

function facet(name) {
  const key = name === "quality" ? "where" : name;
  const list = el(".values", el(".skeleton"));
  const find = el("input", { type: "search", placeholder: "Find…", hidden: true, "aria-label": `Find a ${name}`, oninput: () => load() });
  let expanded = name === "quality", latest = 0;

  function option({ value, label, count }, most) {
    const box = el("input", { type: "checkbox", checked: filters.has(key, value), onchange: () => filters.toggle(key, String(value)) });
    const text = label ?? LABELS[name]?.[value] ?? (value || "none");
    const style = { "--share": `${(100 * count) / most}%` };
    return el("label.value", { style, title: text }, box, el("span.text", text), el("span.count", number(count)));
  }

  function draw(values) {
    const shown = values.filter(({ value }, i) => expanded || i < FEW || filters.has(key, value));
    const expand = () => ((expanded = true), (find.hidden = false), draw(values));
    const most = Math.max(1, ...values.map(({ count }) => count));
    fill(list, shown.map((value) => option(value, most)), shown.length < values.length && el("button.quiet", { onclick: expand }, "More…"));
  }

  const load = reported(async (signal) => {
    const params = filters.current(), turn = ++latest;
    if (find.value) params.set("containing", find.value);
    list.classList.add("stale");
    const values = await api(`facets/${name}?${params}`, { signal }).catch((error) => {
      if (error.status !== 400) throw error;
      return []; // the list of episodes explains a bad filter
    });
    if (turn !== latest) return;
    list.classList.remove("stale");
    draw(values);
  });
  return { node: el("section.facet", { "data-facet": name }, el("h2", TITLES[name]), find, list), load };
}

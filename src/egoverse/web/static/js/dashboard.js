// What a selection is made of, and the state of processing.

import { api, episodePath } from "./api.js";
import { growth, matrix, meter } from "./charts.js";
import { el, empty, fill, panel, reported, table } from "./dom.js";
import * as filters from "./filters.js";
import { hours, number } from "./format.js";

const MEASURES = { hours: "Footage", episodes: "Episodes", tasks: "Tasks", scenes: "Scenes", demonstrators: "Demonstrators" };
const shower = (name) => (name === "hours" ? hours : (value) => number(value, 1));

function link(values, page = "/") {
  const params = filters.current();
  Object.entries(values).forEach((pair) => params.set(...pair));
  return `${page}?${params}`;
}

function overview(data) {
  const chart = el("section.panel");
  function choose(name) {
    tiles.forEach((tile) => tile.setAttribute("aria-pressed", tile.name === name));
    const labs = data.growth_by_lab.map((series, i) => [data.labs[i].lab || "none", series[name]]).filter(([, values]) => values);
    fill(chart, el("h2", `${MEASURES[name]} over time`), growth(data.growth.day, data.growth[name], labs, shower(name)));
  }
  const tiles = Object.entries(MEASURES).map(([name, label]) =>
    el("button.tile", { name, onclick: () => choose(name) }, el("span.muted", label), el("b", shower(name)(data.totals[name]))));
  choose("hours");
  return [el(".tiles", tiles), chart];
}

function tables({ totals, labs, categories }) {
  const share = (row) => meter(row.hours / totals.hours, `${number((100 * row.hours) / totals.hours, 1)}%`);
  const lab = (row) => [el("a", { href: link({ lab: row.lab }, "/dashboard") }, row.lab || "none"), share(row), ...Object.keys(MEASURES).map((name) => shower(name)(row[name]))];
  const category = (row) => [row.category, share(row), hours(row.hours), number(row.episodes), number(row.tasks)];
  return el(".pair",
    panel("Labs", table(["Lab", "Share", ...Object.values(MEASURES).map((name) => `#${name}`)], labs.map(lab))),
    panel("Task categories", table(["Category", "Share", "#Footage", "#Episodes", "#Tasks"], categories.map(category))));
}

function verbs(categories) {
  const list = ({ category, verbs }) => el("div", el("h3", category),
    verbs.map(([verb, count]) => meter(count / verbs[0][1], el("a.text", { href: link({ annotation: verb }) }, verb), el("span.count", number(count)))));
  const lists = categories.filter(({ verbs }) => verbs.length).map(list);
  return panel("Top verbs", lists.length ? el(".verbs", lists) : el("p.muted", "These episodes have no annotations."));
}

function processing({ episodes, jobs, problems }) {
  const tones = { failed: "bad", rejected: "bad", ready: "good" };
  const badge = (state, text = state) => el(`span.badge.${tones[state] ?? "warn"}`, text);
  const tally = (name, counts) => el(".row", el("span.muted", name), Object.entries(counts).map(([state, count]) => badge(state, `${number(count)} ${state}`)), !Object.keys(counts).length && "none");
  const problem = ({ episode_hash: id, state, error }) => [el("a.id", { href: `/${episodePath(id)}` }, id), badge(state), error];
  return panel("Processing", el(".row.tallies", tally("Episodes", episodes), tally("Unfinished jobs", jobs)), problems.length > 0 && table(["Episode", "State", "Cause"], problems.map(problem)));
}

export default function dashboard(main) {
  const chips = el(".row"), body = el(".stack"), queue = el("div");
  fill(main, el(".page", el(".row.between", el(".row", el("h1", "Dashboard"), chips), el("a.button", { href: "/", onclick: (event) => (event.currentTarget.href = link({})) }, "Choose episodes")), body, queue));
  filters.follow(reported(async (signal) => {
    fill(chips, filters.chips());
    fill(body, el(".skeleton.tall"));
    const data = await api(`dashboard?${filters.current()}`, { signal }).finally(() => signal.aborted || fill(body));
    if (!data.labs.length) return fill(body, empty("No episodes", "No usable episode matches."));
    const who = data.matrix.scenes.length ? matrix(data.matrix, link) : el("p.muted", "No episode names both.");
    fill(body, overview(data), tables(data), el(".pair.apart", verbs(data.categories), panel("Demonstrators by scene", who)));
  }));
  const watch = reported(async () => {
    if (!document.hidden) fill(queue, processing(await api("queue")));
    setTimeout(watch, 5000);
  });
  watch();
}

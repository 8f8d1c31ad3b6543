// The grid of episodes, with its search box and facets.

import { api } from "./api.js";
import { card } from "./cards.js";
import { el, empty, fill, form, reported } from "./dom.js";
import { facets } from "./facets.js";
import * as filters from "./filters.js";
import { counted } from "./format.js";
import { actions, amounts, describe } from "./selection.js";

const PAGE = 36;
const SEARCHES = {
  annotation: ["Annotations", "Such as pick up"],
  search: ["Tasks and objects", "Such as pink cup"],
  where: ["Condition", "Such as duration_s>20"],
};

function searchBox() {
  const text = el("input", { name: "text", type: "search", required: true, "aria-label": "Search", placeholder: SEARCHES.annotation[1] });
  const onchange = ({ target }) => (text.placeholder = SEARCHES[target.value][1]);
  const kinds = Object.entries(SEARCHES).map(([value, [name]]) => el("option", { value }, name));
  function search({ kind, text: words }) {
    const params = filters.current();
    params[kind === "where" ? "append" : "set"](kind, words.trim());
    text.value = "";
    filters.go(params);
  }
  return el(".search", form(search, el("select", { name: "kind", "aria-label": "Search in", onchange }, kinds), text));
}

export default function browse(main, me) {
  const side = facets(), grid = el(".grid"), end = el(".end");
  const summary = el(".summary"), buttons = el(".row"), chips = el(".row.chips");
  const aside = el("aside", side.nodes);
  const opener = el("button.narrow-only", { onclick: () => aside.classList.toggle("open") }, "Filters");
  fill(main, el(".browse", el(".tools", el(".row", searchBox(), opener), chips, el(".row.between", summary, buttons)), aside, el(".results", grid, end)));

  async function page(signal, after) {
    const params = new URLSearchParams([...filters.current(), ["limit", PAGE], ["after", after]]);
    const { episodes, next } = await api(`episodes?${params}`, { signal });
    if (!after) fill(grid);
    grid.append(...episodes.map(card));
    const watcher = new IntersectionObserver(reported(async (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      watcher.disconnect();
      await page(signal, next);
    }), { rootMargin: "400px" });
    if (next) watcher.observe(end);
  }

  filters.follow(async (signal) => {
    fill(chips, filters.chips());
    fill(end);
    fill(buttons);
    fill(summary, el(".skeleton"));
    try {
      await page(signal, ""); // first, as the counts of a large catalog take longer
      const asked = describe(signal);
      side.load(signal);
      const selection = await asked, apart = selection.listed - selection.episodes;
      fill(summary, el("h1", amounts(selection)), apart > 0 && el("p.muted", `and ${counted(apart, "other")} that selections leave out: rejected, unprocessed or rollouts`));
      fill(buttons, actions(me, selection));
      if (!selection.listed) fill(end, empty("No episodes", selection.why_none));
    } catch (error) {
      if (signal.aborted) return;
      [grid, summary].forEach((node) => fill(node));
      fill(end, empty("These filters cannot be applied", error.message));
    }
  });
}

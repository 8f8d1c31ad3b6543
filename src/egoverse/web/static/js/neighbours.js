// The way to the episodes before and after this one, among those that the address's filters match.

import { api, episodePath } from "./api.js";
import { el, fill, isTyping } from "./dom.js";
import { number } from "./format.js";

export function neighbours(id) {
  const arrow = (text, label) => el("a.button", { title: label, "aria-label": label }, text);
  const arrows = { p: arrow("‹", "Previous episode (P)"), n: arrow("›", "Next episode (N)") };
  const back = el("a.count.wide-only", { href: `/${location.search}`, title: "Back to the list" });
  api(`${episodePath(id)}/neighbours${location.search}`).then(({ previous, next, place, count }) => {
    for (const [key, to] of [["p", previous], ["n", next]]) if (to) arrows[key].href = `/${episodePath(to)}${location.search}`;
    fill(back, `${place ? number(place) : "none"} of ${number(count)}`);
  }, () => {}); // the episode shows even if the filters are wrong
  addEventListener("keydown", (event) => isTyping(event) || arrows[event.key]?.click());
  return el(".row.neighbours", back, arrows.p, arrows.n);
}

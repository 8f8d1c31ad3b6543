// The review queue: one episode after another, until none of one's labs' is left.

import { api, labsOf } from "./api.js";
import { el, empty, fill, isTyping } from "./dom.js";
import { showEpisode } from "./episode.js";
import * as filters from "./filters.js";
import { number } from "./format.js";

const QUEUES = {
  new: ["Unreviewed", [["review", ""]]],
  failed: ["Rejected by the checks", [["review", "rejected"], ["where", "zarr_processing_error!="]]],
};

export default async function review(main, me) {
  const given = filters.current(), after = given.get("after") ?? "", name = given.get("queue") === "failed" ? "failed" : "new";
  ["after", "queue"].forEach((key) => given.delete(key));
  const labs = labsOf(me, "admin"), own = labs.includes("*") || given.has("lab") ? [] : labs.map((lab) => ["lab", lab]);
  const query = (queue, ...more) => new URLSearchParams([...given, ...own, ["status", "ready"], ...QUEUES[queue][1], ...more]);
  const address = (queue, after = "") => `/review?${new URLSearchParams([...given, ["queue", queue], ["after", after]])}`;
  const [first] = (await api(`episodes?${query(name, ["limit", 1], ["after", after])}`)).episodes;

  function tab(queue) {
    const count = el("span.count");
    api(`selection?${query(queue)}`).then(({ listed }) => fill(count, number(listed)));
    return el("a.button", { href: address(queue), "aria-current": queue === name && "page" }, QUEUES[queue][0], count);
  }

  const body = el("div"), next = first && address(name, first.episode_hash);
  const keys = el("span.muted.wide-only", el("kbd", "A"), " accept ", el("kbd", "R"), " reject ", el("kbd", "S"), " skip");
  fill(main, el(".row.between.queue", el(".row", Object.keys(QUEUES).map(tab)), first && el(".row", keys, el("a.button.skip", { href: next }, "Skip"))), body);
  if (!first) return fill(body, empty("Nothing left to review", after ? el("a", { href: address(name) }, "Go back to any that you skipped") : "New episodes of the labs that you administer appear here."));
  addEventListener("keydown", (event) => {
    const button = { a: ".accept", r: ".reject", s: ".skip" }[event.key];
    if (button && !event.repeat && !isTyping(event)) main.querySelector(button)?.click();
  });
  await showEpisode(body, me, first.episode_hash, { decided: () => location.assign(next) });
}

// The spans as a list, which stays readable where the timeline is crowded.

import { el, fill, panel } from "./dom.js";
import { clock } from "./format.js";

export function transcript(player, draft, editable) {
  const list = el(".transcript"), node = panel("Annotations", list);
  let lines = [];

  function draw() {
    lines = draft.spans.toSorted((a, b) => a.start - b.start).map((span) => {
      const onclick = () => (player.seek(span.start), editable && draft.select(span));
      return [span, el("button.quiet", { onclick }, el("span.count", clock(span.start / player.fps, 1)), span.text || "…")];
    });
    node.hidden = !lines.length;
    fill(list, lines.map(([, line]) => line));
    mark();
  }

  function mark() {
    for (const [{ start, end }, line] of lines) line.classList.toggle("now", start <= player.frame && player.frame < end);
    const now = player.playing && list.querySelector(".now");
    if (now) list.scrollTop = now.offsetTop - list.clientHeight / 3;
  }

  draft.addEventListener("change", draw);
  player.on(mark);
  draw();
  return node;
}

// An episode in the grid. Its preview plays while the pointer is over it.

import { episodePath } from "./api.js";
import { el } from "./dom.js";
import { badges, clock, spaced } from "./format.js";

export const badgeNodes = (row) => badges(row).map(([text, tone]) => el(`span.badge.${tone}`, text));

export function card(row) {
  const path = episodePath(row.episode_hash);
  const blank = el("span.blank", "No picture");
  const still = row.zarr_processed_path &&
    el("img", { src: `/api/${path}/thumbnail?r=${row.revision}`, alt: "", loading: "lazy", onerror: () => still.replaceWith(blank) });
  const cover = el(".cover", still || blank, el(".marks", badgeNodes(row)), row.duration_s > 0 && el("span.length", clock(row.duration_s)));
  let video;

  function play(event) {
    if (event.pointerType === "touch" || !row.zarr_mp4_path || video) return;
    video = el("video", { src: `/api/${path}/video?r=${row.revision}`, loop: true, autoplay: true, playsinline: true });
    video.muted = true;
    cover.append(video);
  }

  function stop() {
    video?.removeAttribute("src");
    video?.load(); // ends the download
    video?.remove();
    video = null;
  }

  return el(
    "a.card", { href: `/${path}${location.search}`, onpointerenter: play, onpointerleave: stop, onfocus: play, onblur: stop },
    cover,
    el("h3.text", spaced(row.task) || "No task"),
    el("p.text", [row.lab, spaced(row.embodiment), row.scene].filter(Boolean).join(" · ")),
    el("p.text.id", row.episode_hash),
  );
}

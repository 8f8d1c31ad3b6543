// Everything that moves with the playhead: cameras, 3D view, controls and timeline.

import { api } from "./api.js";
import { el, fill, isTyping, options, reported } from "./dom.js";
import { clock } from "./format.js";
import { bodies, signals } from "./motion.js";
import { overlay } from "./overlay.js";
import { Player } from "./player.js";
import { plot } from "./plots.js";
import { space } from "./space.js";
import { spanTrack } from "./spans.js";
import { Timeline } from "./timeline.js";

const frameIn = (address) => Number(new URLSearchParams(new URL(address).hash.slice(1)).get("frame")) || 0;

export function stage(path, row, content, draft, editable) {
  const player = new Player(`/api/${path}`, row, content), timeline = new Timeline(player);
  const layers = { hands: true, chunk: true }, signal = signals(`/api/${path}`, row.revision, content.frames);
  const [front, ...others] = player.cameras, room = el(".room", el("span.tag", "3D")), caption = el(".caption");
  for (const node of [room, ...player.cameras.map(({ node }) => node)]) node.append(enlarger(node) || "");
  front?.node.append(caption);
  const said = () => fill(caption, draft.spans.filter(({ text, start, end }) => text && start <= player.frame && player.frame < end).slice(-2).map(({ text }) => el("span.text", text)));
  player.on(said);
  draft.addEventListener("change", said);
  spanTrack(timeline, draft, editable);
  listen(player);

  const shown = player.seek(frameIn(location.href));
  const findings = shown.then(() => api(`${path}/findings`));
  shown.then(reported(async () => {
    const found = await bodies(content, signal);
    overlay(player, found, content.bones, layers);
    room.append(space(player, found, content.bones, layers));
    await tracks(timeline, content, signal, findings);
  }));
  const morePlots = () => plot(timeline, content, signal, content.signals.find(({ kind }) => kind !== "pose")?.key ?? "");
  const views = el(".views", el(".front", front?.node), el(".beside", others.length > 0 && el(".others", { style: { "--count": Math.max(others.length, 2) } }, others.map(({ node }) => node)), room));
  return { player, findings, views, controls: controls(player, timeline, layers, morePlots), timeline: timeline.node };
}

function enlarger(node) {
  const onclick = ({ target }) => (target.blur(), document.fullscreenElement ? document.exitFullscreen() : node.requestFullscreen());
  return document.fullscreenEnabled && el("button.enlarge", { onclick, title: "Full screen", "aria-label": "Full screen" });
}

async function tracks(timeline, content, signal, findings) {
  const keys = content.signals.map(({ key }) => key);
  const masks = [["Left", "left.obs_ee_pose"], ["Right", "right.obs_ee_pose"], ["Head", "obs_head_pose"]].filter(([, key]) => keys.includes(key));
  const lanes = masks.map(([name]) => timeline.track("mask", `${name} tracked`)), marks = timeline.track("findings", "Findings");
  for (const [, key] of masks.slice(0, 2)) plot(timeline, content, signal, key);
  for (const [i, [name, key]] of masks.entries()) timeline.mask(lanes[i], await signal(key), name.toLowerCase());
  const ranges = ({ severity, message, frames }) => frames.map(([start, end]) => timeline.bar(`.range.${severity}`, start, end, { title: message }));
  fill(marks, (await findings).map(ranges), content.breaks.map((at) => timeline.bar(".range.break", at, at + 1, { title: "A break" })));
}

function controls(player, timeline, layers, morePlots) {
  const button = (name, text, label, onclick) => el(name, { onclick, title: label, "aria-label": label }, text);
  const play = button("button.primary.play", "", "Play or pause (space)", () => player.toggle()), place = el("output.place");
  player.on(() => {
    play.classList.toggle("playing", player.playing);
    fill(place, el("b", clock(player.frame / player.fps, 2)), ` frame ${player.frame} of 0–${player.frames - 1}`);
  });
  const layer = (name, text) => el("label.check", el("input", { type: "checkbox", checked: true, onchange({ target }) {
    layers[name] = target.checked;
    target.blur(); // so that the keys go on stepping
    player.dispatchEvent(new Event("change"));
  } }), text);
  const speed = el("select", { "aria-label": "Speed", onchange({ target }) {
    player.speed = parseFloat(target.value);
    if (player.playing) player.play();
    target.blur();
  } }, options(["0.25×", "0.5×", "1×", "2×", "4×"], "1×"));
  const zoom = el("input", { type: "range", min: 0, max: 5, step: 0.1, value: 0, oninput: ({ target }) => timeline.zoom(2 ** target.value), onpointerup: ({ target }) => target.blur() });
  const back = button("button", "‹", "Previous frame (←)", () => player.seek(player.wanted - 1));
  const forth = button("button", "›", "Next frame (→)", () => player.seek(player.wanted + 1));
  return el(".row.between.controls", el(".row", play, back, forth, speed, place), el(".row", layer("hands", "Hands"), layer("chunk", "Action chunk"), el("label.check", "Zoom", zoom), button("button.quiet.wide-only", "+ Plot", "Plot another signal", morePlots)));
}

function listen(player) {
  addEventListener("keydown", (event) => {
    if (isTyping(event) || (event.key === " " && event.target.closest("button, a"))) return;
    const step = event.shiftKey ? Math.round(player.fps) : 1;
    const to = { ArrowLeft: player.wanted - step, ArrowRight: player.wanted + step, Home: 0, End: player.frames }[event.key];
    if (to === undefined && event.key !== " ") return;
    event.preventDefault();
    if (to === undefined) player.toggle();
    else player.seek(to);
  });
  let timer;
  player.addEventListener("change", () => {
    clearTimeout(timer);
    if (!player.playing) timer = setTimeout(() => history.replaceState(null, "", `#frame=${player.wanted}`), 300);
  });
  // The event's own address: the timer above may have rewritten the page's since.
  addEventListener("hashchange", ({ newURL }) => player.seek(frameIn(newURL)));
}

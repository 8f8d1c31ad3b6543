// A signal as a track of the timeline, with its values at the playhead.

import { el, fill, options, reported, surface } from "./dom.js";

const TINTS = ["#ff6b6b", "#4adf7a", "#7c9bff", "#ffd166", "#c58bff", "#4dd8e6", "#ff8fc7"];
const MAX_PIXELS = 8000;

export function plot(timeline, content, load, first) {
  const { player } = timeline, canvas = el("canvas"), legend = el("span.legend"), scale = el(".ends");
  const choices = content.signals.flatMap(({ key, kind }) => (kind === "pose" ? [`${key} position`, `${key} rotation`] : [key]));
  const chooser = el("select", { "aria-label": "Signal", onchange: () => (chooser.blur(), choose()) }, options(choices, choices.find((name) => name.startsWith(first))));
  timeline.track("plot", [chooser, legend]).append(canvas, scale);
  let signal, columns = [];

  const choose = reported(async () => {
    const chosen = chooser.value, info = content.signals.find(({ key }) => [key, `${key} position`, `${key} rotation`].includes(chosen));
    const loaded = await load(info.key);
    if (chosen !== chooser.value) return;
    signal = loaded;
    if (info.kind === "pose") columns = chosen.endsWith("position") ? [["x", 0], ["y", 1], ["z", 2]] : [["qw", 3], ["qx", 4], ["qy", 5], ["qz", 6]];
    else if (info.kind === "keypoints") columns = [["index tip x", 24], ["y", 25], ["z", 26]];
    else columns = Array.from({ length: Math.min(signal.width, 16) }, (_, i) => [signal.width > 1 ? `${i}` : "", i]);
    chooser.title = [info.meaning, info.unit].filter(Boolean).join("; ");
    draw();
    read();
  });

  function draw() {
    if (!signal) return;
    let low = Infinity, high = -Infinity;
    for (let frame = 0; frame < player.frames; frame++) {
      for (const [, i] of columns) {
        const value = signal.values[frame * signal.width + i];
        if (value < low) low = value;
        if (value > high) high = value;
      }
    }
    const { pen, width, height } = surface(canvas, MAX_PIXELS);
    fill(scale, low <= high && [high, low].map((value) => el("span", value.toFixed(2))));
    columns.forEach(([, i], n) => {
      pen.beginPath();
      for (let frame = 0, lifted = true; frame < player.frames; frame++) {
        const share = (signal.values[frame * signal.width + i] - low) / (high - low || 1);
        pen[lifted ? "moveTo" : "lineTo"](((frame + 0.5) / player.frames) * width, height - 4 - share * (height - 8));
        lifted = Number.isNaN(share);
      }
      pen.strokeStyle = TINTS[n % TINTS.length];
      pen.lineWidth = 1.4;
      pen.stroke();
    });
  }

  function read() {
    const row = signal?.at(player.frame);
    const value = ([name, i], n) => el("span", { style: { color: TINTS[n % TINTS.length] } }, `${name} ${Number.isNaN(row[i]) ? "masked" : row[i].toFixed(3)}`);
    fill(legend, columns.every(([, i]) => Number.isNaN(row[i])) ? signal && "masked" : columns.map(value));
  }

  player.on(read);
  new ResizeObserver(draw).observe(canvas);
  choose();
}

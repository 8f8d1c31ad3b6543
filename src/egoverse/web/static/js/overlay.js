// Hands and the coming action chunk, drawn over the front camera.

import { el, surface } from "./dom.js";
import { drawBody } from "./drawing.js";

export function overlay(player, bodies, bones, layers) {
  const camera = player.cameras.find(({ name, K }) => name === "front_1" && K);
  if (!camera) return;
  const canvas = el("canvas.overlay"), [[fx, skew, cx], [, fy, cy]] = camera.K;
  camera.node.append(canvas);

  function draw() {
    const { pen, width } = surface(canvas), zoom = width / camera.width;
    // A pixel's centre has whole coordinates in the intrinsics, and halves on a canvas.
    const project = ([x, y, z]) =>
      z > 1e-3 ? [((fx * x + skew * y) / z + cx + 0.5) * zoom, ((fy * y) / z + cy + 0.5) * zoom] : [NaN, NaN];
    for (const body of bodies) drawBody(pen, project, body.side, body.shapes(player.frame), bones, { ...layers, weight: Math.min(width / 720, 1.4) });
    canvas.dataset.frame = player.frame;
  }
  player.on(draw);
  new ResizeObserver(draw).observe(canvas);
}

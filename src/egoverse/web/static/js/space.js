// The head and hands in 3D. Dragging turns the view, and the wheel zooms.

import { drag, el, surface } from "./dom.js";
import { drawBody, line } from "./drawing.js";
import { COLOURS, into, outOf, valid } from "./motion.js";

const minus = (a, b) => [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const unit = (a) => a.map((value) => value / (Math.hypot(...a) || 1));
const CORNERS = [[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]].map(([x, y]) => [0.07 * x, 0.05 * y, 0.08]);
const TRAIL = 90, START = { yaw: -0.75, pitch: 0.42, zoom: 1 };

/** From the world into axes that go right, forward and up from the first camera pose. */
function upright(pose) {
  const direction = (v) => minus(outOf(pose, v), pose);
  const rough = direction([0, -1, -0.7]); // cameras look down at the hands
  const largest = Math.max(...rough.map(Math.abs));
  const up = unit(rough.map((value) => (Math.abs(value) === largest ? value : 0)));
  const forward = unit(cross(up, direction([1, 0, 0]))), right = cross(forward, up);
  return (point) => [right, forward, up].map((axis) => dot(axis, minus(point, pose)));
}

export function space(player, bodies, bones, layers) {
  const head = bodies[0]?.camera, frames = Array.from({ length: player.frames }, (_, i) => i);
  const first = head && frames.find((frame) => valid(head.at(frame)));
  if (first === undefined) return el("p.muted", "It has no camera pose to place hands by.");
  const level = upright(head.at(first)), view = { ...START };
  const place = (frame, point) => level(outOf(head.at(frame), point));
  const hand = (body, frame) => (body.tool ? place(frame, into(body.camera.at(frame), body.tool.at(frame))) : [NaN]);
  const some = frames.filter((frame) => frame % Math.ceil(frames.length / 400) === 0);
  const reach = bodies.flatMap((body) => some.map((frame) => minus(hand(body, frame), place(frame, [0, 0, 0])))).filter(valid);
  const middle = [0, 1, 2].map((i) => reach.reduce((sum, point) => sum + point[i], 0) / (1.6 * reach.length || 1));
  const extent = Math.max(0.25, 1.15 * Math.hypot(...middle));
  const floor = Math.min(-0.2, ...bodies.flatMap((body) => some.map((frame) => hand(body, frame))).filter(valid).map((p) => p[2])) - 0.03;
  const canvas = el("canvas.space", { "aria-label": "Head and hands in 3D", onpointerdown: turn, ondblclick: () => (Object.assign(view, START), draw()) });
  let centre = middle;

  function draw() {
    const { pen, width, height } = surface(canvas), frame = player.frame, eye = place(frame, [0, 0, 0]);
    // It follows a person who walks, and stays put for one who sits.
    if (valid(eye)) centre = centre.map((value, i) => Math.min(Math.max(value, eye[i] + middle[i] - 0.2), eye[i] + middle[i] + 0.2));
    const project = projection(view, centre, (0.56 * Math.min(width, height)) / extent, width, height);
    const seen = (point) => project(place(frame, point)), [x, y] = centre.map((value) => Math.round(value * 10) / 10);
    for (let i = -0.5; i < 0.55; i += 0.1) {
      line(pen, [[x + i, y - 0.4, floor], [x + i, y + 0.6, floor]].map(project), "#ffffff16", 1);
      line(pen, [[x - 0.5, y + 0.1 + i, floor], [x + 0.5, y + 0.1 + i, floor]].map(project), "#ffffff16", 1);
    }
    const past = frames.slice(Math.max(frame - TRAIL, 0), frame + 1);
    line(pen, past.map((at) => project(place(at, [0, 0, 0]))), "#ffffff55", 1);
    line(pen, CORNERS.map(seen), "#dfe5ee", 1.5);
    for (const corner of CORNERS) line(pen, [[0, 0, 0], corner].map(seen), "#dfe5ee88", 1);
    for (const body of bodies) {
      const now = hand(body, frame);
      line(pen, past.map((at) => project(hand(body, at))), `${COLOURS[body.side]}55`, 1.5);
      line(pen, [now, [now[0], now[1], floor]].map(project), `${COLOURS[body.side]}44`, 1);
      drawBody(pen, seen, body.side, body.shapes(frame), bones, { ...layers, weight: 0.75 });
    }
  }

  function turn(last) {
    drag((event) => {
      view.yaw += (event.clientX - last.clientX) / 150;
      view.pitch = Math.min(Math.max(view.pitch + (event.clientY - last.clientY) / 150, -0.2), 1.55);
      last = event;
      draw();
    });
  }

  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    view.zoom = Math.min(Math.max(view.zoom * 2 ** (-event.deltaY / 600), 0.2), 6);
    draw();
  }, { passive: false });
  player.on(draw);
  new ResizeObserver(draw).observe(canvas);
  return canvas;
}

function projection({ yaw, pitch, zoom }, centre, scale, width, height) {
  return (point) => {
    const [a, b, c] = minus(point, centre);
    const x = a * Math.cos(yaw) - b * Math.sin(yaw), far = a * Math.sin(yaw) + b * Math.cos(yaw);
    const y = c * Math.cos(pitch) + far * Math.sin(pitch), depth = 1 + (far * Math.cos(pitch) - c * Math.sin(pitch)) / 2.5;
    return depth > 0.1 ? [width / 2 + (scale * zoom * x) / depth, height / 2 - (scale * zoom * y) / depth] : [NaN, NaN];
  };
}

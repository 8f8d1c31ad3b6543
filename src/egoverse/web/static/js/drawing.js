// Hands, tools and chunks on a canvas, through any projection. A point at NaN is left out.

import { COLOURS } from "./motion.js";

const AXES = ["#ff5a5a", "#4adf7a", "#6e8cff"];

export function line(pen, pixels, colour, width) {
  pen.beginPath();
  pixels.forEach(([x, y], i) => (i && !Number.isNaN(pixels[i - 1][0]) ? pen.lineTo(x, y) : pen.moveTo(x, y)));
  pen.strokeStyle = colour;
  pen.lineWidth = width;
  pen.stroke();
}

function dot(pen, [x, y], colour, radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fillStyle = colour;
  pen.fill();
}

export function drawBody(pen, project, side, { joints, chunk, axes }, bones, layers) {
  const colour = COLOURS[side], weight = Math.max(layers.weight, 0.6);
  if (layers.chunk && chunk.length) {
    const path = chunk.map(project);
    line(pen, path, "#0007", 5 * weight);
    line(pen, path, colour, 2.5 * weight);
    dot(pen, path.at(-1), colour, 5 * weight);
    dot(pen, path.at(-1), "#fff", 2 * weight);
  }
  if (layers.hands && joints.length) {
    const pixels = joints.map(project);
    for (const [from, to] of bones) line(pen, [pixels[Number.isNaN(joints[from][0]) ? 0 : from], pixels[to]], "#fffd", 1.5 * weight);
    for (const pixel of pixels) dot(pen, pixel, colour, 3 * weight);
  } else if (layers.hands && axes.length) {
    AXES.forEach((tint, i) => line(pen, [project(axes[0]), project(axes[i + 1])], tint, 3 * weight));
  }
}

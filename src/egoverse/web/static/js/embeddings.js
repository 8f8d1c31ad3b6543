// Maps of frames, on which a point opens its frame.

import { api, episodePath } from "./api.js";
import { copyable, el, empty, fill, options, panel, surface, table } from "./dom.js";
import { counted, number } from "./format.js";

const COLOURS = ["#58b4ff", "#f2a65a", "#5ad394", "#f07fc4", "#a996ff", "#e6d95c", "#5fdde0", "#ff8585"];
const MARGIN = 16, REACH = 14;
const colour = (group) => COLOURS[group] ?? `hsl(${(group * 137.5) % 360} ${group % 2 ? 45 : 70}% ${group % 3 ? 55 : 80}%)`;
const percent = (share) => (share === null ? "–" : `${number(100 * share)}%`);

/** Each point's place on a canvas, at one scale for both axes. */
function fitted(xy, width, height) {
  const [xs, ys] = [0, 1].map((axis) => xy.map((point) => point[axis]));
  const [left, right, low, high] = [xs, ys].flatMap((values) => [Math.min(...values), Math.max(...values)]);
  const scale = Math.min((width - 2 * MARGIN) / (right - left || 1), (height - 2 * MARGIN) / (high - low || 1));
  return xy.map(([x, y]) => [width / 2 + scale * (x - (left + right) / 2), height / 2 - scale * (y - (low + high) / 2)]);
}

/** `look` is told of each point that the pointer or the arrow keys reach, and `open` of a choice. */
function plot(map, look, open) {
  let places = [], shown = [], groupOf, only, current = -1;
  const ring = el(".ring", { hidden: true });
  function reach(point) {
    if (point < 0 || point === current) return;
    look((current = point));
    mark();
  }
  function mark() {
    ring.hidden = current < 0;
    if (current >= 0) ring.style.translate = places[current].map((value) => `${value}px`).join(" ");
  }
  function nearest({ offsetX, offsetY }) {
    const gaps = shown.map((point) => Math.hypot(places[point][0] - offsetX, places[point][1] - offsetY));
    const least = Math.min(...gaps);
    return least <= REACH ? shown[gaps.indexOf(least)] : -1;
  }
  function onclick(event) {
    const point = nearest(event);
    if (point >= 0 && point === current) open(point);
    reach(point); // a finger's first tap only shows the frame
  }
  function onkeydown({ key }) {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    if (step && shown.length) reach(shown.at((shown.indexOf(current) + step) % shown.length));
    if (key === "Enter" && current >= 0) open(current);
  }
  const onpointermove = (event) => event.pointerType === "mouse" && reach(nearest(event));
  const canvas = el("canvas", { tabindex: 0, "aria-label": "Map. The arrow keys step through its frames", onclick, onkeydown, onpointermove });
  function draw() {
    const { pen, width, height } = surface(canvas);
    const radius = Math.min(Math.max(Math.sqrt((width * height) / map.xy.length) / 7, 1.6), 5);
    places = fitted(map.xy, width, height);
    const all = [...places.keys()];
    shown = all.filter((point) => only === undefined || groupOf(point) === only);
    // In a scattered order, so that no group lies on top of the others.
    const dots = (points, paint) => points.toSorted((a, b) => ((a * 0.618) % 1) - ((b * 0.618) % 1)).forEach((point) => {
      pen.fillStyle = paint(point);
      pen.beginPath();
      pen.arc(...places[point], radius, 0, 2 * Math.PI);
      pen.fill();
    });
    pen.globalAlpha = 0.8;
    if (only !== undefined) dots(all, () => "#333d4c");
    dots(shown, (point) => colour(groupOf(point)));
    mark();
  }
  new ResizeObserver(draw).observe(canvas);
  return { node: el(".panel.map", canvas, ring), paint: (...choice) => (([groupOf, only] = choice), draw()) };
}

function explore(map) {
  const preview = el(".preview-frame", el("p.muted", "Point at a dot to see its frame, and click to open it."));
  const figures = el("div"), tabs = el(".row");
  const episodeOf = (point) => episodePath(map.episodes[map.owner[point]]);
  const address = (point) => `/${episodeOf(point)}#frame=${map.frame[point]}`;
  const groupIn = (grouping, point) => grouping.of_episode[map.owner[point]];
  function look(point) {
    const labels = Object.values(map.groupings).map((grouping) => grouping.groups[groupIn(grouping, point)].name);
    const picture = el("img", { src: `/api/${episodeOf(point)}/frames/front_1/${map.frame[point]}`, alt: "The frame" });
    fill(preview, el("a", { href: address(point) }, picture, el("span.text", labels.join(" · ")),
      el("span.id.text", `Frame ${map.frame[point]} of ${map.episodes[map.owner[point]]}`)));
  }
  const { node, paint } = plot(map, look, (point) => location.assign(address(point)));
  function choose(by, only) {
    const grouping = map.groupings[by];
    const tab = (name) => el("button.chip", { "aria-pressed": `${name === by}`, onclick: () => choose(name) }, `By ${name}`);
    const row = (group, i) => [
      el("button.quiet.group", { "aria-pressed": `${i === only}`, title: group.name, onclick: () => choose(by, i === only ? undefined : i) },
        el("i", { style: { background: colour(i) } }), el("span.text", group.name)),
      number(group.frames), percent(group.coverage), percent(group.overlap)];
    fill(tabs, Object.keys(map.groupings).map(tab));
    fill(figures, table(["Group", "#Frames", "#Coverage", "#Overlap"], grouping.groups.map(row)));
    paint((point) => groupIn(grouping, point), only);
  }
  choose(Object.keys(map.groupings)[0]);
  const meaning = el("p.muted.count", "Coverage: the share of the map's regions in which the group has a frame. ",
    "Overlap: how far it mixes with the other groups, from 0% (apart) to 100% (alike). Both come from the features, not from the picture.");
  return el(".embedding", node, el(".stack", panel("Frame", preview), el("section.panel", tabs, figures, meaning)));
}

export default async function embeddings(main) {
  const wanted = new URLSearchParams(location.search).get("name") ?? "";
  const { names, name, map } = await api(`embeddings?${new URLSearchParams({ name: wanted })}`);
  if (!map) {
    const none = empty("No maps", "A map shows here if you may see every episode in it. To make one, run this on the server:");
    none.append(copyable("egoverse study embed --out map --share overview"));
    return fill(main, none);
  }
  const onchange = ({ target }) => location.assign(`?${new URLSearchParams({ name: target.value })}`);
  const about = `${map.title} · ${counted(map.frame.length, "frame")} of ${counted(new Set(map.episodes).size, "episode")}`;
  const head = el(".row", el("h1", "Embeddings"), el("select", { "aria-label": "Name", onchange }, options(names, name)), el("span.muted", about));
  fill(main, el(".page", head, explore(map)));
}

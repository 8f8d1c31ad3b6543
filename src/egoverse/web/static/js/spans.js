// The track of spans: drag on empty space to add one, drag one to move it, or its edges to trim it.

import { drag, el, field, fill, isTyping } from "./dom.js";
import { counted } from "./format.js";

const within = (value, low, high) => Math.min(Math.max(Math.round(value), low), high);

export function spanTrack(timeline, draft, editable) {
  const { player } = timeline;
  const label = ["Annotations", editable && el("span.muted", "drag to add, move or trim")];
  const lane = timeline.track("spans", label, (event) => (editable ? create(event) : timeline.scrub(event)));

  function create(event) {
    const from = within(timeline.frameAt(event), 0, player.frames - 1);
    let span;
    drag((now) => {
      if (!span && Math.abs(now.clientX - event.clientX) < 5) return;
      const to = Math.round(timeline.frameAt(now));
      span ??= draft.add(from, from + 1);
      Object.assign(span, { start: Math.min(from, to), end: Math.max(from + 1, to) });
      draft.changed();
      player.seek(to);
    }, () => (span ? document.querySelector(".editor [name=text]").focus() : (draft.select(null), player.seek(from))));
  }

  function grab(event, span) {
    event.stopPropagation();
    const { start, end } = span, edge = event.target.dataset.edge, from = timeline.frameAt(event);
    player.seek(edge === "end" ? end - 1 : start);
    if (!editable) return;
    draft.select(span);
    let moved = false;
    drag((now) => {
      if (!(moved ||= Math.abs(now.clientX - event.clientX) > 3)) return;
      const by = timeline.frameAt(now) - from;
      if (edge === "start") span.start = within(start + by, 0, end - 1);
      else if (edge === "end") span.end = within(end + by, start + 1, player.frames);
      else span.end = (span.start = within(start + by, 0, player.frames - end + start)) + end - start;
      draft.changed();
      player.seek(edge === "end" ? span.end - 1 : span.start);
    });
  }

  function draw() {
    const ends = [];
    const bars = draft.spans.toSorted((a, b) => a.start - b.start).map((span) => {
      const free = ends.findIndex((end) => end <= span.start), row = free < 0 ? ends.length : free;
      ends[row] = span.end;
      const onkeydown = ({ key }) => key === "Enter" && (player.seek(span.start), editable && draft.select(span));
      const attributes = { style: { "--row": row }, title: span.text, tabindex: 0, "aria-selected": String(span === draft.selected), onkeydown, onpointerdown: (event) => grab(event, span) };
      const edges = editable && ["start", "end"].map((edge) => el("i", { "data-edge": edge }));
      return timeline.bar(".span", span.start, span.end, attributes, el("span.text", span.text || "…"), edges);
    });
    lane.style.setProperty("--rows", Math.max(ends.length + Number(editable), 1));
    fill(lane, bars);
  }
  draft.addEventListener("change", draw);
  draw();
}

/** The fields of the selected span, and the buttons that save or discard. */
export function spanEditor(player, draft, save) {
  const edited = (apply) => ({ target }) => (apply(draft.selected, target), draft.changed());
  const text = el("input", { name: "text", placeholder: "What happens", oninput: edited((span, input) => (span.text = input.value)), onkeydown: ({ key, isComposing }) => key === "Enter" && !isComposing && save() });
  const start = el("input", { name: "start", type: "number", onchange: edited((span, input) => (span.start = within(input.value, 0, span.end - 1))) });
  const end = el("input", { name: "end", type: "number", onchange: edited((span, input) => (span.end = within(input.value, span.start + 1, player.frames))) });
  const fields = el(".row.fields", field("Text", text), field("From frame", start), field("Until", end), el("button.danger", { onclick: () => draft.remove(draft.selected) }, "Delete"));
  const add = () => (draft.add(player.frame, Math.min(player.frame + Math.ceil(player.fps), player.frames)), text.focus());
  const saver = el("button.primary", { onclick: save }), discard = el("button", { onclick: () => draft.reset() }, "Discard");

  function draw() {
    const span = draft.selected, count = draft.changes.length;
    fields.hidden = !span;
    fields.classList.toggle("active", Boolean(span || count));
    saver.hidden = discard.hidden = !count;
    saver.textContent = `Save ${counted(count, "change")}`;
    for (const input of span ? [text, start, end] : []) if (input.value !== String(span[input.name])) input.value = span[input.name];
  }
  draft.addEventListener("change", draw);
  draw();
  addEventListener("keydown", (event) => {
    if (event.isComposing) return; // the key is for an input method, as for Chinese
    if (event.key === "Escape") (draft.select(null), text.blur());
    else if (event.key === "Delete" && draft.selected && !isTyping(event)) draft.remove(draft.selected);
  });
  return el(".editor.row", el("button", { onclick: add }, "Add span"), fields, discard, saver);
}

// An episode's metadata, its form, its quality and its history.

import { may } from "./api.js";
import { dialog, el, field, form, panel } from "./dom.js";
import { bytes, clock, moment, number, spaced } from "./format.js";

const FIELDS = {
  task: "Task", task_description: "Description", lab: "Lab", operator: "Demonstrator",
  scene: "Scene", objects: "Objects", tags: "Tags", license: "Licence",
};
const share = (value) => `${number(100 * value)}%`;
const FIGURES = {
  left_tracked: share, right_tracked: share, left_in_view: share, right_in_view: share, idle_share: share,
  jitter_mm: (value) => `${number(value, 1)} mm`, teleports: number, time_gaps: number,
};
const asText = (value) => (Array.isArray(value) ? value.join(", ") : value);
const facts = (pairs) => el("dl", pairs.filter(([, value]) => value).map(([name, value]) => [el("dt", name), el("dd", value)]));

export function about(me, row, save) {
  const link = (name) => row[name] && (["task", "lab", "operator", "scene"].includes(name)
    ? el("a", { href: `/?${new URLSearchParams({ [name]: row[name] })}` }, row[name]) : asText(row[name]));
  const more = [["Embodiment", row.embodiment], ["Rig", row.rig_name], ["Source", row.source], ["Length", row.duration_s > 0 && clock(row.duration_s, 1)], ["Added", moment(row.created_at)], ["Size", row.size_bytes && bytes(row.size_bytes)]];
  const editable = row.revision > 0 && may(me, "contributor", row.lab);
  const title = ["Metadata", editable && el("button", { onclick: () => edit(me, row, save) }, "Edit")];
  return panel(title, facts([...Object.entries(FIELDS).map(([name, label]) => [label, link(name)]), ...more]));
}

function edit(me, row, save) {
  const names = Object.keys(FIELDS).filter((name) => name !== "lab" || may(me, "admin", row.lab));
  const inputs = names.map((name) => (name === "task_description" ? el("textarea", { name }, row[name]) : el("input", { name, value: asText(row[name]) })));
  const initial = inputs.map((input) => input.value), replaced = { ...row };

  async function submit() {
    const touched = inputs.filter((input, i) => input.value !== initial[i]);
    const fields = Object.fromEntries(touched.map(({ name, value }) => [name, { old: replaced[name], new: value }]));
    try {
      await save({ fields });
      box.close();
    } catch (error) {
      Object.assign(replaced, error.row); // having read the other's value, the user may overrule it
      fault.textContent = error.message + (error.row ? ". Save again to replace it with yours." : "");
    }
  }
  const fault = el("p.fault", { role: "alert" });
  const box = dialog("Edit metadata", form(submit, inputs.map((input) => field(FIELDS[input.name], input)), fault, el("button.primary", "Save")));
}

export function quality(row, found, tracking, player) {
  const notes = (tracking?.notes ?? []).map((message) => ({ severity: "warning", message, frames: [] })), findings = [...notes, ...found];
  function finding({ severity, message, frames }) {
    const jump = ([start]) => el("button.quiet", { onclick: () => player.seek(start) }, clock(start / player.fps, 1));
    return el("li", el(`span.badge.${severity === "error" ? "bad" : "warn"}`, severity), " ", message, frames.slice(0, 4).map(jump));
  }
  const figures = Object.entries(FIGURES).map(([name, show]) => [spaced(name.replace(/_(share|mm)$/, "")), row[name] !== null && show(row[name])]);
  const making = tracking ? [["lens from", spaced(tracking.intrinsics)], ["hand size from", spaced(tracking.hand_scale)], ["faces", tracking.faces_blurred ? "blurred" : "not blurred"]] : [];
  return panel("Quality", findings.length ? el("ul.list", findings.map(finding)) : el("p.muted", "The checks found nothing."), facts([...figures, ...making]));
}

export function revisions(history) {
  const item = ({ revision, author, reason, created_at }) =>
    el("li", el("b", `Revision ${revision}`), el("span.muted", ` ${author && `by ${author}, `}${moment(created_at)}`), el("p", reason));
  return history.length > 0 && panel("History", el("ul.list", history.map(item)));
}

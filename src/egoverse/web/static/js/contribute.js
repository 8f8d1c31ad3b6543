// For a phone: choose a task, record it, describe it, upload it, and watch it being processed.

import { api, episodePath, labsOf, post } from "./api.js";
import { el, empty, field, fill, form, options, panel } from "./dom.js";
import { bytes, spaced } from "./format.js";
import { upload } from "./upload.js";

const OUTCOMES = {
  queued: ["warn", "Being processed"], waiting: ["warn", "Waiting"], ready: ["good", "Ready"],
  rejected: ["bad", "Rejected"], failed: ["bad", "Failed"], split: ["good", "Split"],
};
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}. `;
const step = (number, title) => [el("span.step", number), title];

function taskPanel(protocol, chosen) {
  const advice = el("p.instruction"), name = el("input", { name: "task", required: true, maxlength: 200, value: chosen, autocapitalize: "none", oninput: explain });
  const choices = Object.keys(protocol.tasks).map((task) => el("button.chip", { type: "button", value: task, onclick: () => ((name.value = task), explain()) }, spaced(task)));
  function explain() {
    const task = Object.hasOwn(protocol.tasks, name.value) && protocol.tasks[name.value];
    choices.forEach((choice) => choice.setAttribute("aria-pressed", choice.value === name.value));
    fill(advice, task ? `${task.instruction} Use ${task.arms === 1 ? "one hand" : "both hands"}.` : !name.value && "Choose a task, or name your own.");
  }
  explain();
  const { unit_minutes: minutes, demonstrations_per_unit: [few, many], workspace_cm: [deep, wide] } = protocol;
  const tips = ["Wear the phone on your head, on its widest lens, with both hands in view.", "Start by looking left, right, up and down, which calibrates the lens.", "One camera finds a hand's shape to about 1 cm, and its distance to about 5 cm. Hands that point away or hide are placed worse.", `Record about ${minutes} minutes: ${few} to ${many} demonstrations.`, `Move the objects around a space of ${deep} × ${wide} cm between them.`];
  return panel(step(1, "Task"), el(".row", choices), field("Task name", name), advice, el("ul.tips", tips.map((tip) => el("li", tip))));
}

function videoPanel(limit, chosen) {
  const preview = el(".preview");
  function onchange({ target }) {
    const [file] = target.files;
    if (!file) return;
    target.value = "";
    if (file.size > limit) throw new Error(`This video has ${bytes(file.size)}, and the limit is ${bytes(limit)}.`);
    if (!file.size) throw new Error("This file is empty.");
    choose(file);
  }
  function choose(file) {
    const video = el("video", { src: URL.createObjectURL(file), controls: true, playsinline: true, onerror: () => video.remove() });
    fill(preview, video, el("p.muted.text", `${file.name} · ${bytes(file.size)}`));
    chosen(file);
  }
  const picker = (text, capture) => el("label.button", text, el("input.unseen", { type: "file", accept: "video/*", capture, onchange }));
  return { node: panel(step(2, "Video"), el(".row.halves", picker("Record", "environment"), picker("Choose a file", false)), preview), choose, clear: () => fill(preview) };
}

function detailsPanel(labs, last) {
  const text = (name, placeholder, required = true) => el("input", { name, placeholder, required, maxlength: 200, value: last[name] });
  const lab = labs.includes("*") ? text("lab", "") : el("select", { name: "lab" }, options(labs, last.lab));
  return panel(step(3, "Details"), field("Lab", lab), field("Demonstrator", text("operator", "Stored only as a hash")), field("Scene", text("scene", "Such as kitchen")), field("Objects", text("objects", "Such as shirt, towel", false)), field("Licence", text("license", "Such as CC BY-SA 4.0", false)));
}

function trackingPanel(last) {
  const measure = (name, placeholder, more) => el("input", { name, placeholder, type: "number", step: "any", ...more });
  return panel(step(4, "Tracking"),
    field("Hand length in cm, from the wrist's crease to the middle fingertip", measure("hand_cm", "Without it, 18.5 is assumed", { min: 12, max: 25, value: last.hand_cm })),
    field("Focal length in pixels", measure("focal_px", "Without it, found from the head's turns", { min: 12 })),
    el("label.check", el("input", { name: "blur", type: "checkbox", checked: Boolean(last.blur) }), "Blur faces"));
}

/** One line of the list of uploads. */
function entry(name, onFailure = () => {}) {
  const state = el("span"), note = el("p.muted"), bar = el("progress", { max: 1 });
  const node = el("li", el(".row.between", el("b.text", name), state), bar, note);
  const show = (tone, text, ...more) => (fill(state, el(`span.badge.${tone}`, text)), fill(note, more));
  async function watch(id, remark = "") {
    if (node.hidden) return; // the same video was uploaded again
    for (const other of node.parentNode?.children ?? []) if (other !== node && other.dataset.id === id) other.hidden = true;
    node.dataset.id = id;
    const outcome = (await post("outcomes", { ids: [id] }).catch(() => ({ [id]: { status: "queued" } })))[id];
    if (!outcome) return node.remove();
    const busy = ["queued", "waiting"].includes(outcome.status);
    const [tone, text] = outcome.hands === false ? ["warn", "No hands found"] : (OUTCOMES[outcome.status] ?? OUTCOMES.queued);
    show(tone, text, [outcome.message, remark].filter(Boolean).map(sentence), el("a", { href: `/${episodePath(id)}` }, "Open the episode"));
    if (outcome.status === "failed") onFailure();
    bar.removeAttribute("value");
    bar.hidden = !busy;
    if (busy) setTimeout(watch, 1500, id, remark);
  }
  return { node, bar, show, watch };
}

export default async function contribute(main, me) {
  const labs = labsOf(me, "contributor"), memory = `egoverse contribute ${me.name}`;
  if (!labs.length) return fill(main, empty("You cannot upload here", "It needs the role contributor in a lab."));
  const kept = { details: {}, uploads: [], ...JSON.parse(localStorage.getItem(memory)) };
  const remember = () => localStorage.setItem(memory, JSON.stringify(kept));
  const list = el("ul.list.uploads"), go = el("button.primary.large", { disabled: true }, "Upload");
  let file, running = 0;
  const video = videoPanel(me.max_upload_bytes, (chosen) => ((file = chosen), (go.disabled = false)));

  async function submit(said) {
    // A video made with Record may exist nowhere else, so one that fails is offered again.
    const mine = file, line = entry(mine.name, () => file === mine && video.choose(mine));
    const { hand_cm, focal_px, blur, ...details } = said;
    const settings = { hand_length_m: hand_cm / 100 || null, focal_px: Number(focal_px) || null, blur_faces: Boolean(blur) };
    kept.details = said;
    remember();
    go.disabled = true;
    list.prepend(line.node);
    line.node.scrollIntoView({ behavior: "smooth" });
    running++;
    try {
      const added = await upload(mine, details, settings, (sent, waiting) => {
        line.bar.value = sent / mine.size;
        line.show("info", waiting ? "Reconnecting" : sent < mine.size ? "Uploading" : "Checking", `${bytes(sent)} of ${bytes(mine.size)}. If it stops, choose the same file again to resume.`);
      });
      const name = added.new ? mine.name : `${mine.name} (already there)`;
      line.node.querySelector("b").textContent = name;
      kept.uploads = [...kept.uploads.filter(([, id]) => id !== added.episode_hash), [name, added.episode_hash]].slice(-10);
      remember();
      if (file === mine) video.clear();
      line.watch(added.episode_hash, added.message);
    } catch (error) {
      line.bar.hidden = true;
      line.show("bad", "Not uploaded", error.message);
      go.disabled = false;
    } finally {
      running--;
    }
  }

  for (const [name, id] of kept.uploads) {
    const line = entry(name);
    list.prepend(line.node);
    line.watch(id);
  }
  addEventListener("beforeunload", (event) => running && event.preventDefault());
  const steps = form(submit, taskPanel(await api("tasks"), kept.details.task), video.node, detailsPanel(labs, kept.details), trackingPanel(kept.details), go);
  fill(main, el(".page.contribute", el("h1", "Contribute a recording"), steps, panel("Your uploads", list)));
}

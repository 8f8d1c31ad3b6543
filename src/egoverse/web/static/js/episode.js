// The page of one episode.

import { api, episodePath, may, post } from "./api.js";
import { badgeNodes } from "./cards.js";
import { about, quality, revisions } from "./details.js";
import { el, empty, fill, panel, reported, toast } from "./dom.js";
import { Draft } from "./draft.js";
import { spaced } from "./format.js";
import { neighbours } from "./neighbours.js";
import { spanEditor } from "./spans.js";
import { stage } from "./stage.js";
import { transcript } from "./transcript.js";

const UNREAD = { failed: "Its conversion failed", queued: "It is being processed", waiting: "It is waiting for more files", unprocessed: "It has not been processed" };

export default function episode(main, me) {
  const id = decodeURIComponent(location.pathname.split("/")[2]);
  return showEpisode(main, me, id, { beside: neighbours(id) });
}

/** `decided` is called after the user has accepted or rejected it. `beside` goes next to its buttons. */
export async function showEpisode(main, me, id, { decided = () => {}, beside }) {
  const path = episodePath(id), [title, buttons] = [el(".row.title"), el(".row")], [facts, changes] = [el(".slot"), el(".slot")];
  const head = el(".row.between.heading", title, el(".row", beside, buttons)), below = el(".columns", facts, changes);
  let state = await api(path);
  const draft = new Draft(state.content?.spans ?? []);

  async function refresh() {
    state = await api(path);
    draft.rebase(state.content?.spans ?? []);
    draw();
  }

  async function save(edit) {
    const { revision } = await post(path, edit, "PATCH").catch(async (error) => {
      if (error.status !== 409) throw error;
      await refresh();
      throw Object.assign(error, { row: state.row });
    });
    await refresh();
    toast(`Saved as revision ${revision}`);
  }

  let saving = false;
  const saveSpans = reported(async () => {
    if (saving || !draft.changes.length) return;
    saving = true;
    main.classList.add("saving");
    try {
      await save({ spans: draft.changes });
    } catch (error) {
      throw error.row ? new Error(`Not saved: ${error.message}. Your changes are kept beside theirs; check them and save again.`) : error;
    } finally {
      saving = false;
      main.classList.remove("saving");
    }
  });

  function verdicts({ review, published }) {
    const decide = (value) => async () => (await save({ fields: { review: { old: review, new: value } } }), decided());
    const publish = async () => (await post(`publish?${new URLSearchParams({ episode_hash: id })}`, { published: !published }), refresh());
    return [
      el("button.accept", { onclick: decide("accepted"), disabled: review === "accepted" }, "Accept"),
      el("button.danger.reject", { onclick: decide("rejected"), disabled: review === "rejected" && !state.row.zarr_processing_error }, "Reject"),
      el("button", { onclick: publish }, published ? "Make private" : "Publish"),
    ];
  }

  function draw() {
    const { row, history } = state;
    fill(title, el("h1.text", spaced(row.task) || "No task"), el("span.id.text", { title: id }, id), badgeNodes(row));
    fill(buttons, row.revision > 0 && may(me, "admin", row.lab) && verdicts(row));
    fill(facts, about(me, row, save));
    fill(changes, revisions(history));
    document.title = `${row.task || id} · EgoDB`;
  }

  const { row, content, fault } = state, editable = may(me, "contributor", row.lab);
  draw();
  if (!content) {
    if (row.status === "queued") reloadWhenDone(path);
    return fill(main, el(".page", head, empty(fault ? "It cannot be read" : UNREAD[row.status] ?? "It has no files", fault || row.zarr_processing_error), below));
  }
  const { player, findings, views, controls, timeline } = stage(path, row, content, draft, editable);
  const checks = el(".slot", panel("Quality", el(".skeleton")));
  facts.after(transcript(player, draft, editable), checks);
  fill(main, el(".page.episode", head, views, el(".panel.deck", controls, timeline, editable && spanEditor(player, draft, saveSpans)), below));
  addEventListener("beforeunload", (event) => draft.changes.length && event.preventDefault());
  findings.then((found) => fill(checks, quality(row, found, content.tracking, player)), () => fill(checks)); // the timeline reports a failure
}

function reloadWhenDone(path) {
  setTimeout(reported(async () => ((await api(path)).row.status === "queued" ? reloadWhenDone(path) : location.reload())), 2000);
}

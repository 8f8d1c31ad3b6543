// Unsaved changes to an episode's spans. Each span remembers the stored one that it replaces.

/** As the server stores it, so that a saved span is known again. */
const piece = ({ text, start, end }) => ({ text: text.normalize().trim(), start, end });
const same = (a, b) => a.text === b.text && a.start === b.start && a.end === b.end;

export class Draft extends EventTarget {
  selected = null;

  constructor(stored) {
    super();
    this.reset(stored);
  }

  reset(stored = this.stored) {
    this.stored = stored;
    this.spans = stored.map((span) => ({ ...span, old: span }));
    this.select(null);
  }

  get changes() {
    const kept = new Set(this.spans.map(({ old }) => old));
    const deleted = this.stored.filter((old) => !kept.has(old)).map((old) => ({ old }));
    const changed = this.spans.filter((span) => !span.old || !same(span, span.old));
    return [...deleted, ...changed.map((span) => ({ old: span.old, new: piece(span) }))];
  }

  /** Lay the changes over what is stored now. A span that both sides changed stays in both forms. */
  rebase(stored) {
    const changes = this.changes;
    this.reset(stored);
    for (const change of changes) {
      const theirs = change.old && this.spans.find((span) => span.old && same(span.old, change.old) && same(span, span.old));
      if (theirs && change.new) Object.assign(theirs, change.new);
      else if (theirs) this.spans.splice(this.spans.indexOf(theirs), 1);
      else if (change.new && !this.spans.some((span) => same(span, change.new))) this.spans.push(change.new);
    }
    this.changed();
  }

  add(start, end) {
    this.spans.push({ text: "", start, end });
    return this.select(this.spans.at(-1));
  }

  remove(span) {
    this.spans = this.spans.filter((other) => other !== span);
    this.select(null);
  }

  select(span) {
    this.selected = span;
    this.changed();
    return span;
  }

  changed() {
    this.dispatchEvent(new Event("change"));
  }
}

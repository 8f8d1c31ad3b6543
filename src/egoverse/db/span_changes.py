"""Changes to an episode's spans, each of which names the span that it replaces."""

from collections import defaultdict
from collections.abc import Sequence

import pydantic

from egoverse.config import Config
from egoverse.db import rows
from egoverse.episode import Span
from egoverse.errors import UsageError

MAX_SPANS = 10_000
MAX_CHARACTERS = 4_000_000
"""In all of an episode's spans, which every list of its row carries."""


class ConflictError(UsageError):
    """Somebody else changed the same thing first."""


class Piece(Config):
    """A span of frames, without `end`."""

    text: str = pydantic.Field(max_length=rows.MAX_TEXT)
    start: int = pydantic.Field(ge=0)
    end: int = pydantic.Field(ge=0)


class SpanChange(Config):
    """Without `old` it adds a span, and without `new` it deletes one."""

    old: Piece | None = None
    new: Piece | None = None


def changed_spans(before: Sequence[Span], changes: Sequence[SpanChange], frames: int) -> list[Span]:
    alike, added = defaultdict(list), []
    for span in before:
        alike[span.text, span.start, span.end].append(span)
    for change in changes:
        old, new, extra = change.old, change.new, {}
        if old:
            if not (found := alike[old.text, old.start, old.end]):
                raise ConflictError(f"somebody else has changed the span {old.text!r:.200}")
            extra = dict(found.pop(0).extra)
        if new:
            if not (text := rows.clean(new.text)):
                raise UsageError(f"the span from frame {new.start} needs a text")
            if not new.start < new.end <= frames:
                raise UsageError(f"a span must end after it starts, and by frame {frames}")
            added.append(Span(text, new.start, new.end, extra))
    spans = [span for found in alike.values() for span in found]
    spans += [s for s in added if s not in alike[s.text, s.start, s.end]]  # a repeat adds nothing
    if len(spans) > MAX_SPANS or sum(len(span.text) for span in spans) > MAX_CHARACTERS:
        raise UsageError(
            f"an episode has at most {MAX_SPANS:,} spans, with {MAX_CHARACTERS:,} characters in all"
        )
    return sorted(spans, key=lambda span: (span.start, span.end))

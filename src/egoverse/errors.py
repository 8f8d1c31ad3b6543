"""The exceptions that describe a user's mistake or bad data, as opposed to a bug."""

import difflib
from collections.abc import Iterable


class EgoVerseError(Exception):
    """The root. The command line shows its message without a traceback."""


class UsageError(EgoVerseError, ValueError):
    """An argument, filter, setting or config that cannot be honoured."""


class DataError(EgoVerseError, ValueError):
    """A recording, episode or other stored file is damaged or inconsistent. Retrying won't help."""


class MissingExtraError(EgoVerseError, ImportError):
    """A feature's optional dependency is not installed."""


def nearest(value: object, choices: Iterable[object], limit: int = 8) -> str:
    """The `limit` choices most like `value`, best first, quoted and joined for a message."""
    wanted = str(value)[:200].casefold()
    ranked = sorted(
        {str(choice) for choice in choices},
        key=lambda text: (-difflib.SequenceMatcher(None, wanted, text.casefold()).ratio(), text),
    )
    return ", ".join(map(repr, ranked[:limit])) or "none"


def check_choice(what: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a `value` that is not among `choices`, naming the nearest ones."""
    choices = list(choices)
    if value not in choices:
        raise UsageError(f"unknown {what} {value!r}; choose from {nearest(value, choices, 12)}")

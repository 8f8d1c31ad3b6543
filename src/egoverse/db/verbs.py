"""The verbs of annotations. Each distinct text is read once."""

import re
import threading
from collections import defaultdict
from itertools import count

import numpy as np
import sqlalchemy as sa

from egoverse.db.catalog import rows_of
from egoverse.db.egodb import EgoDB
from egoverse.db.tables import texts

_NOT_VERBS = (
    "the|an?|my|their|left|right|both|hands?|arm|person|s?he|they|i|is|are|then|and|with|using"
    "|slowly|carefully|gently|quickly"
)
_VERB = re.compile(rf"^(?:[^\w\n]|\d|(?:{_NOT_VERBS})(?![^\W\d]))*+([^\W\d]+)", re.MULTILINE)
"""Annotations are commands or short sentences, so this is a line's first word after a subject."""


class Verbs:
    """A text's id is a digest of it, so what is known of one never goes out of date."""

    def __init__(self, db: EgoDB) -> None:
        self._db, self._lock = db, threading.Lock()
        self._codes: dict[str, int] = defaultdict(count().__next__)
        self._known = np.zeros(1, np.int64)
        self._pairs = np.zeros((2, 0), np.int64)
        """A text's id above one of its verbs, in order of id."""

    def tally(self, text_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Verbs, and how many lines of these texts have each. A text may come many times."""
        ids, uses = np.unique(text_ids, return_counts=True)
        with self._lock:
            self._learn(np.setdiff1d(ids, self._known, assume_unique=True))
            (owners, verbs), names = self._pairs, np.array(list(self._codes), object)
        places = np.minimum(ids.searchsorted(owners), len(ids) - 1)
        weights = np.where(ids[places] == owners, uses[places], 0)
        return names, np.bincount(verbs, weights, len(names)).astype(int)

    def _learn(self, ids: np.ndarray) -> None:
        if not len(ids):
            return
        with self._db.catalog.read() as connection:
            found = rows_of(connection, sa.select(texts), texts.c.id, ids.tolist())
            new = ((id, self._codes[verb]) for id, text in found for verb in _VERB.findall(text))
            pairs = np.hstack([self._pairs, np.fromiter(new, (np.int64, 2)).T])
        self._pairs = pairs[:, pairs[0].argsort(kind="stable")]
        self._known = np.concatenate([self._known, ids])

"""Names as people write them, in any script."""

import unicodedata


def composed(name: str) -> str:
    """As a keyboard types it. A Mac's file names can hold each accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def slug(name: str) -> str:
    """Its words, joined by underscores. Many scripts write vowels as marks, so those are kept."""
    kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in composed(name))
    return "_".join("".join(kept).split())

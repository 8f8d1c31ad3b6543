"""Names as people write them, in any script."""

import unicodedata


def composed(name: str) -> str:
    """As a keyboard types it. A Mac's file names can hold each accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def decomposed(name: str) -> str:
    """As a Mac may have renamed a folder while copying it."""
    return unicodedata.normalize("NFD", name)


def encodable(text: str) -> str:
    """JSON can hold half a character, such as of an emoji that was cut, and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def slug(name: str) -> str:
    """Its words, joined by underscores. Many scripts write vowels as marks, so those are kept."""
    kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in composed(name))
    return "_".join("".join(kept).split())

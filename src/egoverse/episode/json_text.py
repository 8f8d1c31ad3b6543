"""JSON from outside, read as values that can be copied, shown and written again."""

import json
import math
from typing import Any

MAX_DEPTH = 100


def parse_json(text: bytes) -> Any:
    """Numbers that are not finite, which Python writes though JSON has none, become None.

    Every fault is a `ValueError`.
    """
    too_deep = ValueError(f"it is nested over {MAX_DEPTH} deep")
    try:
        value = json.loads(text, parse_constant=lambda _: None, parse_float=_finite)
    except RecursionError:
        raise too_deep from None
    if text.count(b"[") + text.count(b"{") > MAX_DEPTH:
        level = [value] if isinstance(value, dict | list) else []
        for _ in range(MAX_DEPTH):
            parts = (item.values() if isinstance(item, dict) else item for item in level)
            level = [item for part in parts for item in part if isinstance(item, dict | list)]
        if level:
            raise too_deep
    return value


def _finite(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None

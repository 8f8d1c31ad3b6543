"""Checking many episodes, and comparing them with each other."""

from collections.abc import Iterable

from egoverse.episode.folder import find_episodes
from egoverse.episode.quality.duplicates import near_duplicates
from egoverse.episode.quality.report import Report, assess
from egoverse.episode.reader import open_episode
from egoverse.episode.validate import Finding
from egoverse.errors import EgoVerseError
from egoverse.paths import exists, is_dir, user_path
from egoverse.progress import progress


def assess_paths(paths: Iterable[str], *, pictures: bool = True) -> dict[str, Report]:
    """A report for each episode at or below `paths`. One that cannot be read stops no other."""
    reports: dict[str, Report] = {}
    episodes: list[str] = []
    for path in paths:
        found = list(find_episodes(path)) if is_dir(user_path(path)) else []
        if not found:
            there = exists(user_path(path))
            reason = "it holds no episode; raw recordings go through `egoverse add`"
            reports[path] = _unreadable(reason if there else "no such folder")
        episodes += found
    for path in progress(dict.fromkeys(episodes), "Validating", unit="episode"):
        try:
            reports[path] = assess(open_episode(path), pictures=pictures)
        except (EgoVerseError, OSError) as error:
            reports[path] = _unreadable(str(error))
    for path, other in near_duplicates({path: r.fingerprint for path, r in reports.items()}):
        finding = Finding("warning", "duplicate", f"it repeats the motion of {other}")
        reports[path].findings.append(finding)
    return reports


def _unreadable(reason: str) -> Report:
    return Report([Finding("error", "format", reason)])

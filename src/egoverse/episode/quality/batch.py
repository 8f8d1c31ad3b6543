"""Checking many episodes, and comparing them with each other."""

from collections.abc import Iterable

from egoverse.episode.folder import find_episodes
from egoverse.episode.quality.duplicates import near_duplicates
from egoverse.episode.quality.report import Report, assess
from egoverse.episode.reader import open_episode
from egoverse.episode.validate import Finding
from egoverse.errors import EgoVerseError
from egoverse.paths import user_path
from egoverse.progress import progress


def assess_paths(paths: Iterable[str], *, pictures: bool = True) -> dict[str, Report]:
    """A report for each episode at or below `paths`. One that cannot be read stops no other."""
    reports: dict[str, Report] = {}
    episodes: list[str] = []
    for path in paths:
        found = list(find_episodes(path)) if user_path(path).is_dir() else []
        if not found:
            exists = user_path(path).exists()
            reason = "it holds no episode; raw recordings go through `egoverse add`"
            reports[path] = _unreadable(reason if exists else "no such folder")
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

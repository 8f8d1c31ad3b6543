"""What the recorded results say, task by task."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from egoverse.db.results import Recorded
from egoverse.db.rows import fold
from egoverse.errors import UsageError, nearest
from egoverse.study.statistics import Estimate, mean_interval
from egoverse.study.trials.comparisons import Comparison, compare


@dataclass(frozen=True)
class Cell:
    lab: str
    """With its robot."""
    domain: str
    method: str
    score: Estimate
    """By the task's metric."""
    mean_points: float
    normalised_score: float
    stages: dict[str, float]
    """The mean of each kind of point."""
    failures: dict[str, int]
    stopped: dict[str, int]


@dataclass(frozen=True)
class Sheet:
    sheet: str
    lab: str
    scored: int
    planned: int


@dataclass(frozen=True)
class TaskSummary:
    task: str
    protocol: str
    metric: str
    methods: list[str]
    sheets: list[Sheet]
    cells: list[Cell]
    between_methods: list[Comparison]
    between_labs: list[Comparison]


def choose(results: Sequence[Recorded], **wanted: Sequence[str]) -> list[Recorded]:
    """Those whose fields have one of the `wanted` values. Each value must match something."""
    if not results:
        raise UsageError("there are no results that you may see; 'egoverse study score' adds them")
    for field, values in wanted.items():
        known = {getattr(result, field) for result in results}
        if lost := [value for value in values if fold(value) not in map(fold, known)]:
            raise UsageError(
                f"no results for the {field} {lost[0]!r}; try {nearest(lost[0], known)}"
            )
        if keep := set(map(fold, values)):
            results = [result for result in results if fold(getattr(result, field)) in keep]
    return list(results)


def summarise(results: Sequence[Recorded], baseline: str | None = None) -> list[TaskSummary]:
    """Results under different rules stay apart. A `baseline` is compared with each other method."""
    if baseline:
        choose(results, method=[baseline])
    tasks = _grouped(_one_spelling(results), lambda r: (r.task, r.protocol, r.metric))
    return [_summarise_task(tasks[name], baseline) for name in sorted(tasks)]


def _summarise_task(results: list[Recorded], baseline: str | None) -> TaskSummary:
    results = _one_scale(results)
    ranked = sorted({(result.method_rank, result.method) for result in results})
    methods = list(dict.fromkeys(method for _, method in ranked))
    pairs = [(later, earlier) for earlier, later in combinations(methods, 2)]
    if base := next((name for name in methods if fold(name) == fold(baseline or "")), None):
        pairs = [(name, base) for name in methods if name != base]
    domains = list(dict.fromkeys(r.domain for r in sorted(results, key=lambda r: r.start)))
    results.sort(key=lambda r: (domains.index(r.domain), _site(r), methods.index(r.method)))
    cells = _grouped(results, lambda r: (_site(r), r.domain, r.method))
    scores = {name: {(r.sheet, r.start): r.score for r in rows} for name, rows in cells.items()}
    sheets = _grouped(results, lambda r: (r.sheet, _site(r)))
    return TaskSummary(
        results[0].task,
        results[0].protocol,
        results[0].metric,
        methods,
        [Sheet(*name, len(rows), rows[0].planned) for name, rows in sheets.items()],
        [_cell(name, rows) for name, rows in cells.items()],
        *compare(scores, pairs),
    )


def _cell(name: tuple[str, str, str], rows: Sequence[Recorded]) -> Cell:
    return Cell(
        *name,
        mean_interval([row.score for row in rows]),
        fmean(row.points for row in rows),
        fmean(row.points / row.possible for row in rows),
        {stage: fmean(row.stages.get(stage, 0) for row in rows) for stage in rows[0].stages},
        dict(Counter(row.failure for row in rows if row.failure).most_common()),
        dict(Counter(row.stopped for row in rows if row.stopped).most_common()),
    )


def _site(result: Recorded) -> str:
    return f"{result.lab}, robot {result.robot}"


def _one_spelling(results: Iterable[Recorded]) -> list[Recorded]:
    """One lab's `Robot_only` is another's `robot only`."""
    first: dict[tuple[str, str], str] = {}

    def spell(result: Recorded, field: str) -> str:
        return first.setdefault((field, fold(text := getattr(result, field))), text)

    fields = ("method", "robot", "failure", "stopped")
    return [r.model_copy(update={field: spell(r, field) for field in fields}) for r in results]


def _one_scale(results: list[Recorded]) -> list[Recorded]:
    """A robot's scores out of different possible points stay apart, and are not averaged."""
    scales = Counter(site for site, _ in {(_site(r), r.possible) for r in results})
    return [
        r.model_copy(update={"robot": f"{r.robot} (out of {r.possible})"})
        if scales[_site(r)] > 1
        else r
        for r in results
    ]


def _grouped[K: Hashable](
    results: Iterable[Recorded], by: Callable[[Recorded], K]
) -> dict[K, list[Recorded]]:
    groups = defaultdict(list)
    for result in results:
        groups[by(result)].append(result)
    return groups

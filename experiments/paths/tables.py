"""Markdown tables of a section's timings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

from experiments.paths.timing import OURS, Timing

# Growth counts as an excess beyond this many times what the cost allows: caches and sweep counts move it that much.
_SLACK = 1.5
# Less than this is lost in the noise of the clock or the allocator, so growth is measured from here.
_LEAST_SECONDS, _LEAST_MEGABYTES = 1e-4, 10.0
_MEASURES = ("seconds", "cpu_seconds", "peak_megabytes", "added_megabytes", "score")


def section_tables(timings: Sequence[Timing], use_cpu_time: bool = False) -> str:
    timings = medians(timings)
    if use_cpu_time:
        timings = [replace(own, seconds=own.cpu_seconds or own.seconds) for own in timings]
    rows: dict[tuple[str, str], list[Timing]] = {}
    for timing in timings:
        rows.setdefault((timing.operation, timing.case), []).append(timing)
    speeds, growths = [], []
    for row in rows.values():
        usual = [own for own in row if not own.growth]
        ours = next((own for own in usual if own.by == OURS), Timing(row[0].operation, row[0].case))
        grown = [own for own in row if own.growth]
        others = sorted((own for own in usual if own.by != OURS), key=_fastest_peer_first)
        growths += [_growth_line(ours, own) for own in grown if ours.seconds]
        if others or not grown:
            speeds += _speed_lines(ours, others)
    return "\n\n".join(_markdown(lines) for lines in (speeds, growths) if lines)


def medians(timings: Iterable[Timing]) -> list[Timing]:
    """One timing for the repeats of each. It is a lower bound if any of them was."""
    repeats: dict[tuple, list[Timing]] = {}
    for timing in timings:
        repeats.setdefault((timing.operation, timing.case, timing.by, timing.growth), []).append(timing)
    merged = []
    for runs in repeats.values():
        values = {name: [getattr(run, name) for run in runs if getattr(run, name) is not None] for name in _MEASURES}
        middles = {name: median(own) for name, own in values.items() if own}
        merged.append(replace(runs[0], **middles, is_lower_bound=any(run.is_lower_bound for run in runs)))
    return merged


def _fastest_peer_first(timing: Timing) -> tuple[bool, bool, float]:
    return timing.seconds is None, timing.is_floor, timing.seconds or 0


def _speed_lines(ours: Timing, others: Sequence[Timing]) -> list[dict[str, str]]:
    score = "" if ours.score is None else f"{ours.metric} {_score(ours)}"
    first = {"Operation": ours.operation, "Case": ours.case, "Time": _time(ours), "Score": score, "MB": _memory(ours)}
    lines = [
        {
            "Beside": f"Floor: {other.by}" if other.is_floor else other.by,
            "Its time": _time(other),
            "Its score": _score(other),
            "Its MB": _memory(other),
            "Ratio": _ratio(ours, other),
        }
        for other in others
    ]
    return [first | (lines[0] if lines else {}), *lines[1:]]


def _ratio(ours: Timing, other: Timing) -> str:
    """How many times as fast as a peer we are, in bold if we lose; or how many floors we take."""
    if not ours.seconds or not other.seconds:
        return ""
    if other.is_floor:
        return f"{_figure(ours.seconds / other.seconds)} floors"
    ratio = other.seconds / ours.seconds
    text = f"{'> ' * other.is_lower_bound}{_figure(ratio)}×"
    return f"**{text}**" if ratio < 1 and not other.is_lower_bound else text


def _growth_line(usual: Timing, grown: Timing) -> dict[str, str]:
    assert grown.growth
    line = {"Operation": usual.operation, "Usual case": usual.case, "Ten times": grown.growth.axis}
    line |= {"Stated cost": grown.growth.cost, "Time": f"{_time(usual)} → {_time(grown)}"}
    line["Growth (allowed)"] = _growth(usual.seconds, grown.seconds, _LEAST_SECONDS, grown.growth.time)
    if usual.added_megabytes is not None and grown.added_megabytes is not None:
        line["MB added"] = f"{usual.added_megabytes:,.0f} → {grown.added_megabytes:,.0f}"
        line["Its growth (allowed)"] = _growth(
            usual.added_megabytes, grown.added_megabytes, _LEAST_MEGABYTES, grown.growth.memory
        )
    return line


def _growth(usual: float | None, grown: float | None, least: float, allowed: float) -> str:
    if usual is None or grown is None:
        return ""
    factor = max(grown, least) / max(usual, least)
    text = f"{_figure(factor)} ({allowed:,g})"
    return f"**{text}, in excess**" if factor > _SLACK * allowed else text


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def _time(timing: Timing) -> str:
    if timing.seconds is None:
        return timing.note
    time = f"{_figure(timing.seconds)} s" if timing.seconds >= 0.1 else f"{_figure(1e3 * timing.seconds)} ms"
    return "> " * timing.is_lower_bound + time + (f" ({timing.note})" if timing.note else "")


def _score(timing: Timing) -> str:
    return "" if timing.score is None else f"{timing.score:#.4g}".removesuffix(".").replace("-", "−", 1)


def _memory(timing: Timing) -> str:
    if timing.peak_megabytes is None:
        return ""
    added = "" if timing.added_megabytes is None else f" (+{timing.added_megabytes:,.0f})"
    return f"{timing.peak_megabytes:,.0f}{added}"


def _markdown(lines: Sequence[dict[str, str]]) -> str:
    """Columns that no line fills are left out."""
    headings = dict.fromkeys(heading for line in lines for heading in line)
    filled = [heading for heading in headings if any(line.get(heading) for line in lines)]
    cells = [filled, ["---"] * len(filled), *([line.get(heading, "") for heading in filled] for line in lines)]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)

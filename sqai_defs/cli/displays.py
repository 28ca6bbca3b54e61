"""Reports, as people read them."""

import re
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from sqai_defs.cli.terminal import counted, flag, painted, plain, say, short, size, table
from sqai_defs.host.declarations.partitions import as_options

if TYPE_CHECKING:
    from sqai_defs.host.checking import CheckReport
    from sqai_defs.host.evidence.collecting import Collected
    from sqai_defs.host.evidence.history import History
    from sqai_defs.host.publishing.diffing import Diff, PartitionDiff, RowChange
    from sqai_defs.host.reports import PartitionReport, Report
    from sqai_defs.protocol.dataset import SlotCoverage

Gap = tuple[str, str, str, str]
"""Its partition, slot, coverage and cause."""

_MOST_LINES = 30
_SLOT_MARKS = {"complete": "█", "partial": "▒", "unavailable": "·", "failed": "x", "excluded": "-", "not_captured": "+"}
_STATUS_MARKS = {"integrated": "I", "sealed": "S", "running": "R", "failed": "F", "blocked": "B", "missing": "?"}


def launched(report: "Report") -> None:
    if len(report.partitions) == 1:
        _partition(report.partitions[0])
    elif report.partitions:
        rows = [(each.partition, each.status, f"{each.rows:,}", _coverage_line(each)) for each in report.partitions]
        table(("partition", "status", "rows", "coverage"), rows)
        for label, note in _alike((each.partition, note) for each in report.partitions for note in each.notes):
            say(f"{label}: {note}")
        _problems(report.partitions)
    for note in report.notes:
        say(note)
    if report.error:
        flag("error", report.error.message, report.error.code)
    _next_steps(report.partitions)


def status(report: "Report") -> None:
    if not report.partitions:
        say("No partition is expected yet.")
    for name, group in groupby(report.partitions, key=lambda each: each.collection):
        partitions = list(group)
        if len(partitions) == 1:
            _partition(partitions[0], as_error=False)
        else:
            tally = Counter(each.status for each in partitions)
            say(f"{name}: {', '.join(f'{count} {word}' for word, count in tally.most_common())}", bold=True)
            _grid(partitions)
            _gaps(partitions)
            _problems([each for each in partitions if not _is_among_gaps(each)], as_error=False)
        _next_steps(partitions, to_capture=("missing", "failed"))
    for note in report.notes:
        flag("warning", note)


def _is_among_gaps(report: "PartitionReport") -> bool:
    error = report.error
    return bool(error and any((slot.source, slot.reason) == (error.slot, error.code) for slot in report.coverage))


def _alike(said: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Of texts about partitions that differ only in their numbers, the first, labelled with how many there are."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for key, text in said:
        groups.setdefault(re.sub("[0-9]+", "0", text), []).append((key, text))
    return [
        (key + f" (and {len(others):,} more like it)" * bool(others), text) for (key, text), *others in groups.values()
    ]


def _runs(keys: Sequence[str], gaps: Iterable[Gap]) -> list[Gap]:
    """A gap that goes on over neighbours among `keys` becomes one, of FIRST..LAST. They come in the order of `keys`."""
    before = dict(zip(keys[1:], keys, strict=False))
    runs: list[list[Gap]] = []
    ending: dict[tuple[str | None, ...], list[Gap]] = {}
    for gap in gaps:
        run = ending.pop((before.get(gap[0]), *gap[1:]), [])
        if not run:
            runs.append(run)
        run.append(gap)
        ending[gap] = run
    return [(run[0][0] + f"..{run[-1][0]}" * (len(run) > 1), *run[0][1:]) for run in runs]


def _coverage_line(report: "PartitionReport") -> str:
    gaps = [f"{slot.source} {slot.standing}" for slot in report.coverage if not slot.complete]
    line = f"{len(report.coverage) - len(gaps)} of {counted(len(report.coverage), 'slot')} complete"
    return f"{line}: {', '.join(gaps[:4])}{', …' * (len(gaps) > 4)}" if gaps and report.execution_cid else line


def _why(report: "PartitionReport", slot: "SlotCoverage") -> str:
    return ": ".join(filter(None, (slot.reason, report.details.get(slot.source))))


def _partition(report: "PartitionReport", *, as_error: bool = True) -> None:
    click.echo(f"{click.style(plain(f'{report.collection} {report.partition}'), bold=True)}: {painted(report.status)}")
    if report.execution_cid:
        say(f"  {counted(report.rows, 'row')}, {_coverage_line(report).partition(':')[0]}")
        shown = [slot for slot in report.coverage if len(report.coverage) <= _MOST_LINES or not slot.complete]
        rows = [(s.source, s.standing, None if s.rows is None else f"{s.rows:,}", _why(report, s)) for s in shown]
        if rows:
            table(("slot", "coverage", "rows", "why" * any(row[-1] for row in rows)), rows[: 3 * _MOST_LINES])
        if len(rows) > 3 * _MOST_LINES:
            say(f"  … and {len(rows) - 3 * _MOST_LINES:,} more. --json lists them all.")
        used = report.usage
        metered = [counted(used.tokens, "token"), counted(used.cost_units, "cost unit")] * bool(used.tokens)
        spent = [counted(used.requests, "request"), size(used.bytes), f"{used.duration_ms / 1000:.1f} s", *metered]
        cids = [
            f"{name} {short(cid)}"
            for name, cid in (("evidence", report.evidence_cid), ("binding", report.binding_cid))
            if cid
        ]
        say("  " + "; ".join([f"used {', '.join(spent)}", *cids]))
    for name, result in report.results.items():
        say(f"  result {name}", bold=True)
        answer(result, with_coverage=False)
    for note in report.notes:
        say(note)
    if report.error:
        flag("error" if as_error else report.status, report.error.message, report.error.code)


def _grid(partitions: Sequence["PartitionReport"]) -> None:
    """A line for each slot and a column for each partition, in as many bands as the terminal needs."""
    words = [
        {slot.source: slot.standing for slot in each.coverage} if each.execution_cid else {} for each in partitions
    ]
    slots = sorted({name for column in words for name in column})
    healthy = {name for name in slots if all(column.get(name, "complete") == "complete" for column in words)}
    shown = [name for name in slots if len(slots) <= _MOST_LINES or name not in healthy]
    margin = max(map(len, [*shown, "status"])) + 4
    span = max(20, shutil.get_terminal_size((120, 24)).columns - margin - 1)
    marks = {word: painted(mark, word) for word, mark in (_SLOT_MARKS | _STATUS_MARKS | {"failed": "x"}).items()}
    for start in range(0, len(partitions), span):
        band = partitions[start : start + span]
        lines = [" " * margin + plain(f"{band[0].partition} … {band[-1].partition}")]
        lines.append("  status".ljust(margin) + "".join(painted(_STATUS_MARKS[p.status], p.status) for p in band))
        for name in shown if any(words[start : start + span]) else ():
            cells = (marks.get(column.get(name, ""), " ") for column in words[start : start + span])
            lines.append(f"  {name}".ljust(margin) + "".join(cells).rstrip())
        click.echo("\n".join(lines))
    if len(shown) < len(slots):
        say(f"  Not shown: {counted(len(slots) - len(shown), 'slot')} with no gap.")
    used = {word for column in words for word in column.values()}
    legend = [f"{mark} {word}" for word, mark in _STATUS_MARKS.items() if any(p.status == word for p in partitions)]
    legend += [f"{mark} {word.replace('_', ' ')}" for word, mark in _SLOT_MARKS.items() if word in used]
    click.secho("  " + "  ".join(legend), dim=True)


def _gaps(partitions: Sequence["PartitionReport"]) -> None:
    each_gap = (
        (each.partition, slot.source, slot.standing, _why(each, slot))
        for each in partitions
        for slot in each.coverage
        if each.execution_cid and not slot.complete
    )
    gaps = _runs([each.partition for each in partitions], each_gap)
    if gaps:
        say()
        table(("partition", "slot", "coverage", "why"), gaps[-_MOST_LINES:])
    if len(gaps) > _MOST_LINES:
        say(f"  … and {len(gaps) - _MOST_LINES:,} earlier gaps. Narrow the range with -p.")


def _problems(partitions: Sequence["PartitionReport"], *, as_error: bool = True) -> None:
    by_kind: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for each in partitions:
        if each.error:
            kind = "error" if as_error else each.status, each.error.code
            by_kind.setdefault(kind, []).append((each.partition, each.error.message))
    failed = [(*kind, *line) for kind, said in by_kind.items() for line in _alike(said)]
    for word, code, label, message in failed[:_MOST_LINES]:
        flag(word, f"{label}: {message}", code)
    if len(failed) > _MOST_LINES:
        say(f"… and {len(failed) - _MOST_LINES:,} more. --json lists them all.")


def _next_steps(partitions: Sequence["PartitionReport"], to_capture: Sequence[str] = ()) -> None:
    def step(purpose: str, verb: str, found: Sequence["PartitionReport"], for_several: str) -> None:
        if found:
            key = found[0].partition
            which = f" {for_several}" if len(found) > 1 else as_options([key]) * (key != "all")
            say(f"To {purpose}: sqai-defs {verb} {found[0].collection}{which}".rstrip())

    fine = [each for each in partitions if not each.error]
    step("capture what is missing", "capture", [each for each in partitions if each.status in to_capture], "--missing")
    step("read the gaps again", "recapture", [each for each in fine if each.can_be_recaptured], "")
    lacking = (
        (each.partition, "", "", "")
        for each in fine
        if each.evidence_cid and any(slot.status == "not_captured" for slot in each.coverage)
    )
    if which := as_options(run[0] for run in _runs([each.partition for each in partitions], lacking)):
        say(f"To take in the slots that were added since: sqai-defs capture {partitions[0].collection}{which}")
    step("publish", "integrate", [each for each in fine if each.status == "sealed"], "--pending")


def history(report: "History") -> None:
    if not report.partitions:
        say("Nothing has been captured.")
    for each in report.partitions:
        say(each.partition, bold=True)
        rows = [(e.at, e.execution, e.event, e.slot, short(e.cid), e.summary) for e in each.events]
        table(("at", "execution", "event", "slot", "cid", ""), rows)


def diff(report: "Diff") -> None:
    if not report.partitions:
        say("No partition has evidence that isn't published.")
    for each in report.partitions:
        evidence = f"{short(each.before_evidence_cid) or 'nothing published'} to {short(each.after_evidence_cid)}"
        say(
            f"{each.partition}: {each.added:,} added, {each.removed:,} removed, {each.changed:,} changed ({evidence})",
            bold=True,
        )
        if each.before_evidence_cid is None and len(report.partitions) > 1:
            continue  # every row is new, and a backfill's would bury the changes
        for name, (before, after) in each.fields.items():
            say(f"  field {name}: {before or 'absent'} to {after or 'absent'}")
        differing = [s for s in each.slots if s.before != s.after or s.added or s.removed or s.changed]
        if differing:
            rows = [(s.source, s.before, s.after, s.added, s.removed, s.changed, s.unchanged) for s in differing]
            table(("slot", "before", "after", "added", "removed", "changed", "same"), rows)
        if examples := [(s.source, row.change, _row(each, row)) for s in differing for row in s.examples]:
            say()
            table(("slot", "change", "row"), examples[: 3 * _MOST_LINES])


def _row(partition: "PartitionDiff", row: "RowChange") -> str:
    def text(value: object) -> str:
        return "null" if value is None else f"{value!s:.60}"

    values = row.after or row.before or {}
    names = [*partition.identity, *(name for name in values if name not in partition.identity)]
    if row.before is None or row.after is None:
        return " ".join(f"{name}={text(values[name])}" for name in names[:12])
    changes = [
        f"{name}: {text(row.before[name])} → {text(values[name])}" for name in names if row.before[name] != values[name]
    ]
    return " ".join(f"{name}={text(values[name])}" for name in partition.identity) + "  " + ", ".join(changes)


def collected(report: "Collected") -> None:
    say(f"{'Would remove' if report.dry_run else 'Removed'} {counted(report.files, 'file')}, {size(report.bytes)}.")
    if report.written_off:
        say(f"{'Would write' if report.dry_run else 'Wrote'} off {counted(len(report.written_off), 'lost file')}.")


def checked(report: "CheckReport") -> None:
    if not report.collections:
        say("There is no collection in sources/ yet.")
    for each in report.collections:
        if not each.problems:
            counts = (counted(each.slots, "slot"), counted(each.fields, "field"), counted(each.partitions, "partition"))
            flag("ok", f"{each.collection}: {', '.join(counts)}")
        for problem in each.problems:
            flag("error", f"{each.collection}: " * bool(problem.slot) + problem.message, problem.code)
        for warning in each.warnings:
            flag("warning", f"{each.collection}: {warning}")


def answer(reply: dict[str, Any], *, with_coverage: bool = True) -> None:
    """An engine's answer that is `ok`."""
    if "rows" in reply:
        table(reply["columns"], [["null" if cell is None else cell for cell in row] for row in reply["rows"]])
    elif isinstance(reply["value"], dict):
        table(("name", "value"), list(reply["value"].items()))
    else:
        say(f"  {reply['value']}")
    if reply["truncated"]:
        say(f"  Cut short: there are {reply['total_rows']:,} in all, kept as {reply['result_id']}.")
    if not with_coverage:
        return
    coverage = reply["coverage"]
    if coverage["complete"]:
        flag("complete", f"{coverage['available']:,} of {coverage['expected']:,} slots")
    else:
        flag("partial", f"{coverage['available']:,} of {coverage['expected']:,} slots available, with these gaps:")
        by_cause: dict[tuple[str, ...], list[str]] = {}
        for gap in coverage["gaps"]:
            by_cause.setdefault((gap["source"], gap["status"], gap["reason"]), []).append(gap["partition_key"])
        shown = list(by_cause.items())[:_MOST_LINES]
        table(("slot", "gap", "reason", "partitions"), [(*cause, _some(keys)) for cause, keys in shown])
        if (more := coverage["total_gaps"] - sum(len(keys) for _, keys in shown)) > 0:
            say(f"  … and {more:,} more.")
    if coverage["stale_partitions"]:
        flag("warning", f"newer evidence awaits integration in {_some(coverage['stale_partitions'])}")
    click.secho(f"computation {reply['computation_hash']}", dim=True)


def _some(keys: Sequence[str]) -> str:
    return ", ".join(keys) if len(keys) <= 3 else f"{keys[0]} and {len(keys) - 1:,} more, up to {keys[-1]}"

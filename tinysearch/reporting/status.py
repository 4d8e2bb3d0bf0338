"""What a workdir holds, and what to run next. It only reads."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tinysearch.architectures import Architecture
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.errors import InputError
from tinysearch.exporting.records import ExportRecord
from tinysearch.profiling.pricing import Profile
from tinysearch.reporting.damage import damage_in
from tinysearch.results import ExportResult, SearchResult, StatusResult
from tinysearch.study.winners import Winners
from tinysearch.supernet.records import TRAIN_COMMAND, Supernet, refinetune_cure
from tinysearch.units import format_ms
from tinysearch.workdir import WEIGHTS, Workdir, retrain_cure
from tinysearch.workdir.data_files import changed_data
from tinysearch.workdir.paths import DEFAULT_WORKDIR
from tinysearch.workdir.tensor_files import load_arrays


def status(workdir: Workdir) -> StatusResult:
    stages: dict[str, str | None] = {}
    damaged: dict[str, None] = {}
    describers: dict[str, Callable[[Supernet], str | None]] = {
        "train": _trained, "search": _searched, "finetune": _finetuned, "export": _exported
    }  # fmt: skip
    for name in ("train", "profile", "search", "finetune", "export"):
        try:
            supernet = None if name == "profile" else Supernet.current(workdir)
            stages[name] = _profiled(workdir) if name == "profile" else describers[name](supernet) if supernet else None
        except InputError as error:
            stages[name], damaged[str(error)] = "damaged", None
    # A record that cannot be read has been named above.
    with suppress(InputError):
        for fault in damage_in(supernet) if (supernet := Supernet.current(workdir)) else ():
            named = fault.partition(" is missing")[0]
            damaged |= {} if any(each.startswith(named) for each in damaged) else {fault: None}
    unfinished = tuple(workdir.unfinished_verbs())
    following = next(iter(damaged), None) or changed_data(workdir) or _next(workdir, stages, unfinished)
    return StatusResult(workdir.root, stages, unfinished, tuple(damaged), _size(workdir.root), following)


def _next(workdir: Workdir, stages: dict[str, str | None], unfinished: tuple[str, ...]) -> str:
    if unfinished:
        return f"Repeat the command that broke off in {' and '.join(unfinished)}, unless it still runs."
    place = "" if workdir.root == DEFAULT_WORKDIR else f" --workdir {shlex.quote(str(workdir.root))}"
    if stages["export"]:
        return f"tinysearch report{place}"
    if stages["finetune"] and not stages["search"]:
        return f"tinysearch export --arch {shlex.quote(_subnets(Supernet.required(workdir))[0][0].written)}{place}"
    if stages["search"] and all(shape == NO_ENCODER for shape, _, _ in _subnets(Supernet.required(workdir))):
        return f"tinysearch export{place}"
    commands = {"train": TRAIN_COMMAND, "search": "tinysearch search --latency 20ms", "finetune": "tinysearch finetune"}
    return next((command for name, command in commands.items() if not stages[name]), "tinysearch export") + place


def _trained(supernet: Supernet) -> str:
    record, student = supernet.record, supernet.student
    for folder in (supernet.student_folder, *[supernet.folder] * bool(record.history.steps)):
        load_arrays(folder / WEIGHTS, retrain_cure(folder))
    what = f"{student.model} ({student.shape.architecture}) for {student.problem.task_spec.task}"
    others = sum(not key.startswith(f"{supernet.key}-") for key in supernet.workdir.supernets_newest_first()) - 1
    if supernet.is_stand_in:
        how = "cut with no supernet"
    elif steps := record.history.steps:
        best = record.history.best.score
        how = f"{steps:,} steps, validation {record.metric} {best:.3f}, teacher {record.teacher_score:.3f}"
    else:
        how = f"solved with no training, teacher's validation {record.metric} {record.teacher_score:.3f}"
    return f"{what}: {how}; {others} more are kept" if others else f"{what}: {how}"


def _profiled(workdir: Workdir) -> str | None:
    profiles = map(Profile.read, sorted(workdir.profile("").parent.glob("*.json")))
    return "\n".join(f"{each.table.device} at {each.table.settings}" for each in profiles if each.precisions) or None


def _searched(supernet: Supernet) -> str | None:
    if (winners := Winners.of(supernet)) is None:
        return None
    lines = (f"{each.budget}: {each.arch}, {each.precision}, {_latency(each)}" for each in winners.results)
    return "\n".join(lines) or f"evolved: {winners.unbudgeted}"


def _subnets(supernet: Supernet) -> list[tuple[Architecture, int | None, Supernet]]:
    """The winners, or with none, whatever was trained further."""
    if (winners := Winners.of(supernet)) is None:
        return [(record.result.arch, vocab_size, supernet) for record, vocab_size in supernet.subnets()]
    if winners.unbudgeted:
        return [(winners.unbudgeted, None, supernet)]
    return [(each.arch, each.vocab_size, supernet.of_winner(each)) for each in winners.results]


def _finetuned(supernet: Supernet) -> str | None:
    results = [record.result for shape, size, source in _subnets(supernet) if (record := source.subnet(shape, size))]
    for each in results:
        load_arrays(each.path / WEIGHTS, refinetune_cure(each.path))
    return "\n".join(f"{each.arch}: {each.steps:,} steps, validation {each.score:.3f}" for each in results) or None


def _exported(supernet: Supernet) -> str | None:
    wanted = [architecture for architecture, _, _ in _subnets(supernet)]
    results = [
        each.result
        for each in ExportRecord.all_of(supernet)
        if not wanted or not each.search or each.search.arch in wanted
    ]
    return "\n".join(f"{each.path}: test {each.metric} {each.score:.3f}, {_latency(each)}" for each in results) or None


def _latency(result: SearchResult | ExportResult) -> str:
    return format_ms(result.measured_ms or result.predicted_ms or 0)


def _size(root: Path) -> int:
    total = 0
    for path in root.rglob("*"):
        # Another command may be at work here.
        with suppress(OSError):
            total += path.stat().st_size if path.is_file() else 0
    return total

"""Which model teaches a job and which is cut, from what the user named, if anything."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tinysearch.architectures import Architecture
from tinysearch.dataset.language import language_of
from tinysearch.dataset.reading import Dataset
from tinysearch.errors import InputError
from tinysearch.model import hub
from tinysearch.model.checkpoint import task_export
from tinysearch.model.families import FAMILIES
from tinysearch.model.pretrained import can_be_cut, cutting_fault, trained_tasks
from tinysearch.problem.entailment import hypotheses_for, is_nli_model
from tinysearch.profiling.workload import USUAL_PERCENTILE
from tinysearch.progress import say
from tinysearch.table import sample_of
from tinysearch.tasks import TASKS
from tinysearch.teacher.catalogue import Start, listed_starts
from tinysearch.training.accelerator import Accelerator
from tinysearch.units import format_seconds
from tinysearch.workdir import Workdir, fingerprint, read_record, write_record

# What learns from a --model that cannot be cut. A vocabulary this large is a multilingual model's.
STUDENT = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_STUDENT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MULTILINGUAL_VOCABULARY = 200_000
# Work that had less than this share of the time now on offer was only a first look.
BRIEF_SHARE = 0.15
_USUAL_SECONDS = 600.0
_CURE = "Delete it and repeat the command."
# A teacher should have time to read its rows this often, a step of training being three readings.
_READINGS, _FEWEST_TOKENS, _MOST_TOKENS, _CHARACTERS_IN_A_TOKEN = 9, 400_000, 4_000_000, 4
# Of the time, and of a large matrix product's speed.
_TEACHERS_SHARE, _EFFICIENCY = 0.35, 0.5


@dataclass(frozen=True)
class Roles:
    """With `new_head`, a head that the model came with is of no use. An NLI teacher has `hypotheses`."""

    model: str
    teacher: str
    new_head: bool = False
    hypotheses: dict[str, str] = field(default_factory=dict)
    chosen: Start | None = None


@dataclass(frozen=True)
class _Choice:
    model: str
    seconds: float
    # A choice that was made without an audition stands, since the workdir's training rests on it.
    auditions: bool = False


class Audition(NamedTuple):
    """`hold` chooses between a model and its rivals, on the rows and labels that `key` fingerprints."""

    key: str
    hold: Callable[[str, Sequence[str]], str]


@dataclass(frozen=True)
class _Length:
    tokens: int
    seconds: float


def assign_roles(model: str | None, teacher: str | None, dataset: Dataset, classes: Mapping[str, str]) -> Roles:
    """At least one of the two is named. `classes` are those to be taught by their names."""
    named = teacher or model
    assert named
    if classes and is_nli_model(named):
        return replace(assign_roles(teacher and model, named, dataset, {}), hypotheses=hypotheses_for(classes))
    if classes and teacher and model:
        raise InputError(
            f"With --classes, --teacher must be an NLI model, and {teacher!r} has no class called entailment. "
            "Give an embedder as --model alone, or leave out --classes to use this model's own."
        )
    if classes:
        return Roles(named, named, new_head=True)
    if model is None:
        start = _small_start(language := language_of(dataset.examples.texts))
        say(f"No --model is given, so {start.model} is cut: it is small, and reads the text's language ({language}).")
        return Roles(start.model, named, chosen=start)
    if (export := task_export(model)) and not export.manifest.best_arch.layers:
        say(f"{model} has no layers to cut, so the job starts again from {export.manifest.base_model}.")
        base = export.manifest.base_model
        return Roles(base, teacher or (base if dataset.examples.labels else model))
    if teacher or not (fault := cutting_fault(model)) or not trained_tasks(model):
        return Roles(model, named)
    vocabulary = getattr(hub.load_config(model), "vocab_size", 0)
    student = MULTILINGUAL_STUDENT if vocabulary >= _MULTILINGUAL_VOCABULARY else STUDENT
    say(
        f"{model} {fault}, which cannot be cut, so it becomes the teacher of {student}. "
        "For another student, give that as --model and this one as --teacher."
    )
    return Roles(student, model)


def choose_teacher(
    dataset: Dataset, seconds: float | None, accelerator: str, workdir: Workdir, audition: Audition | None
) -> Roles:
    """Choose from the list of starts, by the time and then by any audition.

    The workdir keeps both choices, since they rest on a timing.
    """
    texts = dataset.examples.texts
    listed = listed_starts(language := language_of(texts))
    role = "pairs" if texts[0][1:] else "texts"
    role = dataset.task if any(dataset.task in each.teaches for each in listed) else role
    if not (suited := [each.model for each in listed if role in each.teaches]):
        raise InputError(f"No listed model teaches {role} in the text's language ({language}). Give --model.")
    path = workdir.teacher_choice(fingerprint(role, sample_of(texts)))
    if (kept := _stored(path)) is None or kept.model not in suited or kept.seconds < BRIEF_SHARE * (seconds or 0):
        seconds = seconds or _USUAL_SECONDS
        tokens = sum(len(text) for row in texts for text in row) / _CHARACTERS_IN_A_TOKEN
        model = next(_affordable(suited[:0:-1], tokens, seconds, accelerator), suited[0])
        write_record(path, kept := _Choice(model, seconds, auditions=True))
    rivals = [each.model for each in listed if each.auditions and each.model != kept.model]
    if audition and kept.auditions and rivals:
        kept = _auditioned(kept, rivals, audition, accelerator, workdir)
    larger = suited[suited.index(kept.model) + 1 :] if kept.model in suited else []
    say(
        f"No --model is given, so {kept.model} teaches: it suits {dataset.task}, the text's language ({language}) "
        f"and {format_seconds(kept.seconds)} on this machine."
        + "".join(f" With much more --time it would be {each}." for each in larger[:1])
    )
    chosen = next(each for each in listed if each.model == kept.model)
    return Roles(kept.model, kept.model, new_head=role != dataset.task, chosen=chosen)


def _auditioned(usual: _Choice, rivals: list[str], audition: Audition, accelerator: str, workdir: Workdir) -> _Choice:
    path = workdir.teacher_choice(fingerprint("audition", usual.model, usual.seconds, audition.key))
    if (kept := _stored(path)) is None or kept.model not in (usual.model, *rivals):
        # A rival that wins needs little fine-tuning, so it need not have time to read all the rows.
        heard = list(_affordable(rivals, 0, usual.seconds, accelerator))
        if unheard := [each for each in rivals if each not in heard]:
            say(f"No audition is held for {', '.join(unheard)}. That takes its files, and enough --time to train it.")
        write_record(path, kept := replace(usual, model=audition.hold(usual.model, heard) if heard else usual.model))
    return kept


def affordable_length(
    dataset: Dataset, shape: Architecture, seconds: float | None, accelerator: Accelerator, workdir: Workdir
) -> int:
    """Double the task's usual length while texts run longer and there is time to train on them.

    The workdir keeps the choice, since it rests on a timing.
    """
    texts, length = sample_of(dataset.examples.texts), TASKS[dataset.task].usual_length
    longest = np.quantile([sum(map(len, row)) for row in texts], USUAL_PERCENTILE / 100) / _CHARACTERS_IN_A_TOKEN
    if longest <= length:
        return length
    path = workdir.teacher_choice(fingerprint("length", shape.key, texts))
    kept = read_record(path, _Length, _CURE) if path.exists() else None
    if kept is None or kept.seconds < BRIEF_SHARE * (seconds or 0):
        seconds, speed = seconds or _USUAL_SECONDS, _EFFICIENCY * accelerator.multiply_adds_a_second
        rows = min(_READINGS * len(dataset.examples), _MOST_TOKENS / length)
        affordable = _TEACHERS_SHARE * seconds * speed / max(shape.matrix_weights, 1) / rows
        while length < longest and 2 * length <= affordable:
            length *= 2
        write_record(path, kept := _Length(length, seconds))
    return kept.tokens


def _small_start(language: str) -> Start:
    if found := [each for each in listed_starts(language) if each.races]:
        return found[0]
    raise InputError(f"No listed model reads the text's language ({language}). Give --model.")


def _stored(path: Path) -> _Choice | None:
    return read_record(path, _Choice, _CURE) if path.exists() else None


def _affordable(names: list[str], tokens: float, seconds: float, accelerator: str) -> Iterator[str]:
    """Yield those of these models that there is time to train on so many tokens."""
    speed = _EFFICIENCY * Accelerator.choose(accelerator, 768).multiply_adds_a_second
    most_weights = _TEACHERS_SHARE * seconds * speed / min(max(_READINGS * tokens, _FEWEST_TOKENS), _MOST_TOKENS)
    for name in names:
        try:
            config = hub.load_config(name)
        except InputError as error:
            say(f"{name} is passed over. {error}")
            continue
        if can_be_cut(config) and matrix_weights_of(config) <= most_weights:
            yield name


def matrix_weights_of(config: Any) -> int:
    """Count them for a model that can be cut, from its config alone."""
    return FAMILIES[config.model_type].describe(config)[1].matrix_weights

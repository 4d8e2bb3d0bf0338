"""A checkpoint as a teacher. Our reading is the quicker, and stands only where the model's own library agrees."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tinysearch.config.sizes import BATCH_TOKENS
from tinysearch.errors import InputError
from tinysearch.model import repository
from tinysearch.model.checkpoint import task_export
from tinysearch.model.libraries import SENTENCE_TRANSFORMERS
from tinysearch.model.pretrained import Pretrained, can_teach, load_pretrained
from tinysearch.problem.networks import OwnNetwork, TextNetwork, run_cut
from tinysearch.problem.readings import BY_LIBRARY, BY_TRANSFORMERS, ONE_SEGMENT, Readings, untrained
from tinysearch.problem.records import Shape
from tinysearch.problem.teachers import Trained
from tinysearch.progress import warn
from tinysearch.runtime.model import Model
from tinysearch.table import sample_of
from tinysearch.tasks import TASKS, Outputs, Texts, TokenTask
from tinysearch.tokenization import cutting_at
from tinysearch.training.accelerator import Accelerator

_CHECKED_ROWS = 6
# In fp32, the same model in another library gives outputs that differ by at most this share.
LIBRARY_TOLERANCE = 2e-3


def load_trained(
    name: str,
    task: str,
    max_length: int,
    accelerator: Accelerator,
    loaded: Pretrained | None = None,
    *,
    texts: Texts = (),
    prefixes: Collection[str] = (),
    departures: Collection[str] = (),
) -> Trained:
    """A model of any family that is trained for this task. Any encoder can embed.

    It is checked on some of the `texts`. With none, the `departures` of an earlier check are followed.
    `prefixes` are any that an embedder will meet beside its own.
    """
    if TASKS[task].output != "embedding" and not can_teach(name, task):
        raise untrained(name, task)
    if export := task_export(name):
        manifest, goal = export.manifest, export.manifest.goal
        network: OwnNetwork | TextNetwork
        if manifest.ngrams or manifest.arch.length:
            # Its encoder alone would not give its answers.
            served = Model.of(export.for_serving)
            network = TextNetwork(lambda rows: served.run(rows)[0], manifest.spec.head, manifest.size_bytes)
        else:
            network = OwnNetwork((loaded or load_pretrained(name)).encoder.to(accelerator.device), accelerator)
        tokenizer = cutting_at(export.tokenizer, min(max_length, manifest.spec.backbone.positions))
        trained = Trained(
            name, network, tokenizer, goal.classes, goal.prefixes, shape=Shape(manifest.spec, manifest.best_arch)
        )
        return replace(trained, has_sigmoid=goal.sigmoid, embedder_settings=goal.embedder_settings)
    checkpoint = Readings(name, task, max_length, accelerator, loaded, prefixes)
    if faults := checkpoint.embedder.faults:
        by_library = checkpoint.by_library(f"it has {', '.join(faults)}")
        if texts:
            warn(f"{name} has {', '.join(faults)}, which an export cannot hold. {_taught_by(SENTENCE_TRANSFORMERS)}")
        return by_library
    if not texts:
        if BY_LIBRARY in departures:
            return checkpoint.by_library("its outputs differed")
        return next(checkpoint.on_tokens(skip_own=BY_TRANSFORMERS in departures))
    trained = _checked(checkpoint, texts)
    # A single text has one segment anyway.
    return replace(
        trained, departures=tuple(each for each in trained.departures if texts[0][1:] or each != ONE_SEGMENT)
    )


def _checked(checkpoint: Readings, texts: Texts) -> Trained:
    name, readings = checkpoint.name, checkpoint.on_tokens()
    first = next(readings)
    if (original := checkpoint.original) is None:
        if checkpoint.saver:
            warn(
                f"{name} was saved by {SENTENCE_TRANSFORMERS}, which is not installed, so its outputs cannot be "
                f"compared with that library's. {repository.installing(SENTENCE_TRANSFORMERS)}"
            )
        return first
    rows = _checked_rows(texts, checkpoint.limit, first.prefixes if checkpoint.embeds else {})
    expected = checkpoint.expected(rows)
    if (gap := _gap(first, rows, expected)) <= LIBRARY_TOLERANCE:
        return first
    fault = f"On {len(rows)} rows, tinysearch's reading of {name} differs from that of {original.library}"
    fault += f" by {gap:.1%}" if np.isfinite(gap) else " in its tokens or outputs"
    second = next((each for each in readings if _gap(each, rows, expected) <= LIBRARY_TOLERANCE), None)
    if second is None and issubclass(TASKS[checkpoint.task], TokenTask):
        raise InputError(
            f"{fault}, and a {checkpoint.task} teacher has to be read token by token. Check the settings in its "
            "tokenizer_config.json, or label your rows with it and give those as --data."
        )
    warn(f"{fault}. {_taught_by(original.library)}")
    return second or checkpoint.by_library("its outputs differ")


def _taught_by(library: str) -> str:
    return f"So {library} runs it as the teacher, and the student learns its outputs."


def _checked_rows(texts: Texts, limit: int, prefixes: dict[str, str]) -> Texts:
    """Pick a few rows and the longest, and add one that is long enough to be cut or to fill a batch."""
    rows = [*sample_of(list(texts))[:_CHECKED_ROWS], max(texts, key=lambda row: sum(map(len, row)))]
    words = [word for row in rows for word in row[-1].split()[: 2 * limit]] or ["a"]
    rows.append((*rows[0][:-1], " ".join((words * limit)[: min(limit, BATCH_TOKENS)])))
    starts = [*prefixes.values()] or [""]
    return [(starts[place % len(starts)] + row[0], *row[1:]) for place, row in enumerate(rows)]


def _gap(trained: Trained, rows: Texts, expected: Outputs) -> float:
    """In fp32, as a share of the outputs' size."""
    network = trained.network
    if not isinstance(network, TextNetwork):
        network = replace(network, accelerator=replace(network.accelerator, bf16=False))
    actual = run_cut(network, trained.tokenizer, rows)
    if [each.shape for each in actual] != [each.shape for each in expected]:
        return np.inf
    ours, theirs = (np.vstack(list(each)) for each in (actual, expected))
    return float(np.nan_to_num(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 0.01), nan=np.inf))

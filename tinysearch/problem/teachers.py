"""Teachers: a trained model with its own tokenizer, and its answers for as many rows as there is time for."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.model import hub
from tinysearch.problem.networks import Network, OwnNetwork, TextNetwork, TransformersNetwork, run_cut
from tinysearch.problem.records import Shape, TeacherRecord
from tinysearch.progress import Progress
from tinysearch.runtime.batches import leading
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.runtime.windows import encode
from tinysearch.tasks import Fit, Outputs, Task, Texts

# Rows are answered in chunks: large ones batch with little padding, and small ones stop near a deadline.
_FIRST_CHUNK_ROWS = 32
_MOST_CHUNK_ROWS, _MOST_CHUNK_CHARACTERS = 2048, 60_000
# An int8 teacher stands in if its outputs shift by less than this. For classes, that is in probability.
_MOST_INT8_SHIFT = 0.05


@dataclass(frozen=True)
class Teacher:
    network: Network | TextNetwork
    tokenizer: Tokenizer
    task: Task

    def answer(self, texts: Texts) -> Outputs:
        if isinstance(self.network, TextNetwork):
            if self.task.spec.windows:
                raise InputError(
                    "Only its own library can run the teacher, and that cannot read in windows. "
                    "Leave out --long-text max, or give another --teacher."
                )
            return run_cut(self.network, self.tokenizer, texts)
        encoded = encode(self._splitter, self.task, texts)
        return encoded.gather(self.network.run_by_length(encoded.windows))

    @cached_property
    def _splitter(self) -> SplitterV0:
        return SplitterV0(self.tokenizer, counts_cut=False)

    def quickened(self, texts: Texts, exact: Outputs) -> "Teacher":
        """On a CPU, the teacher as an int8 graph, if that gives nearly its `exact` answers for these texts."""
        if not isinstance(self.network, OwnNetwork) or self.network.accelerator.device.type != "cpu":
            return self
        quick = replace(self, network=self.network.in_int8(encode(self._splitter, self.task, texts).windows))
        return quick if self.task.shift(quick.answer(texts), exact) < _MOST_INT8_SHIFT else self


@dataclass(frozen=True)
class Trained:
    """A checkpoint under its own head, whose outputs are `classes`.

    `departures` are the settings in which it is not read as usual, for the keys of stored work.
    """

    name: str
    network: OwnNetwork | TransformersNetwork | TextNetwork
    tokenizer: Tokenizer
    classes: tuple[str, ...]
    prefixes: dict[str, str]
    _: KW_ONLY
    has_sigmoid: bool = False
    embedder_settings: dict[str, Any] = field(default_factory=dict)
    departures: tuple[str, ...] = ()
    # For timing one whose network is not our own encoder.
    shape: Shape | None = None

    def teacher(self, task: Task, fit: Fit) -> Teacher:
        return Teacher(self.network.fitted(fit), self.tokenizer, task)

    def outputs(self, task: Task, fit: Fit, texts: Texts) -> Outputs:
        return self.teacher(task, fit).answer(texts)

    def record(self, fit: Fit) -> TeacherRecord:
        own = self.network.encoder if isinstance(self.network, OwnNetwork) else None
        shape = Shape(own.spec, own.architecture) if own else self.shape
        return TeacherRecord(
            self.name, fit, self.network.size_bytes, shape, hub.revision(self.name), departures=self.departures
        )


def answer_in_time(title: str, teacher: Teacher, texts: Texts, first: int, allowance: Allowance) -> Iterator[Outputs]:
    """The teacher's outputs from row `first` on, for as long as time allows, and at least a few.

    Without a deadline a chunk depends only on where it starts, so a restart repeats the outputs exactly.
    """
    done, seconds = first, allowance.seconds_left
    most = _MOST_CHUNK_ROWS if seconds is None else _FIRST_CHUNK_ROWS
    with Progress(title) as progress:
        while done < len(texts) and most > 0:
            chunk = texts[done : done + most]
            chunk = chunk[: len(leading(np.array([sum(map(len, row)) for row in chunk]), _MOST_CHUNK_CHARACTERS, 1))]
            yield teacher.answer(chunk)
            done += len(chunk)
            used, left = (done - first) / (len(texts) - first), allowance.seconds_left
            if seconds is not None and left is not None:
                most = min(4 * most, _MOST_CHUNK_ROWS, int((done - first) * left / max(seconds - left, 1e-9)))
                used = max(used, 1 - left / max(seconds, 1e-9))
            progress.update(used, f"{done:,} rows")

"""What the rest of tinysearch needs to know about a task."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tinysearch.architectures import Head, Pooling
from tinysearch.architectures.backbone import Output
from tinysearch.errors import InputError, did_you_mean, first_few
from tinysearch.runtime.arrays import Floats, Indices, Outputs, Targets
from tinysearch.runtime.decoders import Decoder
from tinysearch.runtime.spec import TaskSpec
from tinysearch.tasks.examples import Chances, Examples, Texts, label_names
from tinysearch.tasks.labels import Clues, LabelColumn
from tinysearch.tasks.layout import Layout
from tinysearch.tasks.losses import Tensor
from tinysearch.tasks.spec import Fit, SavedHead, TaskConfig
from tinysearch.tasks.tallies import Tally

# A class, and where it is: a row, or more.
Finding: TypeAlias = tuple[str, *tuple[int, ...]]


MOST_CLASSES = 10_000
MEANS_OVER_CLASSES = ("macro_f1", "balanced_accuracy")
# A teacher's outputs are matched to the labels on this many rows.
EVIDENCE_ROWS = 128
# It suits them if it closes this share of the gap from chance to perfect, as a kappa or a correlation measures it.
LEAST_LEAD = 0.25


class TrainedModel(Protocol):
    """A checkpoint under its own head, which may become the teacher."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def prefixes(self) -> dict[str, str]: ...

    @property
    def has_sigmoid(self) -> bool: ...

    @property
    def embedder_settings(self) -> dict[str, Any]: ...

    def outputs(self, task: "Task", fit: Fit, texts: Texts) -> Outputs: ...


@dataclass(frozen=True)
class Task(Decoder):
    """All that differs by task. Other code asks a task, and never tests its name.

    A new task extends its decoder, gives the four attributes that have no default, implements the abstract methods,
    and is listed in `TASKS`. The class methods come into play first: they recognise a file, read its labels and make
    the `spec`.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    # What a web page says of it, with {kinds} for the classes. A model of single texts offers the last example.
    purpose: ClassVar[str]
    example: ClassVar[tuple[str, ...]] = (
        "My order is late.",
        "I ordered this last week, and it has not come.",
    )
    # The first is the usual one. Higher is better.
    metrics: ClassVar[tuple[str, ...]]
    card_note: ClassVar[str | None] = None
    # The fields of `TaskConfig` that only some tasks take.
    options: ClassVar[tuple[str, ...]] = ()
    output: ClassVar[Output] = "logits"
    # As transformers names it in a config.
    problem_type: ClassVar[str | None] = None
    text_counts: ClassVar[tuple[int, ...]] = (1, 2)
    usual_length: ClassVar[int] = 128
    has_labels: ClassVar[bool] = True
    # Then the splits are stratified by it.
    one_class_per_row: ClassVar[bool] = False
    # Whether a row means nothing apart from the others of its group.
    scored_by_group: ClassVar[bool] = False
    # Whether `fit_teacher` fits numbers, which it must never do to test rows.
    rescales_teacher: ClassVar[bool] = False
    # Whether a linear head on one vector of a text can do it. It then implements `baselines`.
    suits_linear_models: ClassVar[bool] = False

    @staticmethod
    def find_layout(stated: Layout) -> Layout | None:
        """The table as this task reads it, if it is laid out for this task. Stated columns always stand."""
        return None

    @classmethod
    def claims(cls, clues: Clues) -> bool:
        """Whether a file of no stated task is for this one."""
        return clues.cells is None and cls.name in clues.hints

    @staticmethod
    @abstractmethod
    def read_labels(column: LabelColumn) -> list[str]:
        """Each cell as text, in the one form that `targets` takes. An empty one skips its row."""

    @staticmethod
    def names_in(labels: Iterable[str]) -> Iterable[str]:
        """Each mention of a class in these labels."""
        return ()

    @classmethod
    def learning_fault(cls, texts: Texts, labels: list[str]) -> tuple[str, str] | None:
        """What keeps these labels from being learnt, and the cure."""
        names = label_names(cls.names_in(labels))
        if len(names) > MOST_CLASSES:
            return f"has {len(names):,} classes, and the limit is {MOST_CLASSES:,}", "Merge the rare ones"
        if len(names) == 1 and cls.problem_type != "multi_label_classification":
            return f"has a single class ({first_few(names)})", "Add rows of at least one other class"
        if len(set(labels)) == 1:
            return f"is the same in every row ({first_few(labels[:1])})", "Add rows with other labels"
        return None

    @staticmethod
    @abstractmethod
    def reads(head: SavedHead) -> bool:
        """Whether a checkpoint with this head can teach the task."""

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        """`known` are the rows with labels, if any have them."""
        metric = cls.checked_metric(config.metric or cls.metrics[0])
        return TaskSpec(cls.name, metric, windows=config.long_text == "max")

    @classmethod
    def checked_metric(cls, name: str) -> str:
        return checked_metric(name, cls.metrics, cls.name)

    def fit_teacher(self, teacher: TrainedModel, known: Examples, config: TaskConfig, *, must: bool) -> Fit | None:
        """None if it was trained for other labels than those of `known`. With `must`, no other model can teach."""
        return Fit()

    def notes(self) -> Iterator[str]:
        """What the user should know of the spec before training starts."""
        yield from ()

    def training_texts(self, texts: Texts) -> list[tuple[str, ...]]:
        """The rows to learn from. Only a task without labels may change them."""
        return list(texts)

    @abstractmethod
    def loss(self, torch: ModuleType, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
        """Of a batch. `taught` holds the teacher's outputs, or NaN. A token task gets lists, by row."""

    @abstractmethod
    def new_head(self, pooling: Pooling) -> Head: ...

    @abstractmethod
    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        """What the loss and the metric compare outputs with."""

    @abstractmethod
    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        """The targets that these outputs would get entirely right."""

    @abstractmethod
    def _measure(self, outputs: Outputs, targets: Targets) -> Tally | float:
        """Compute the metric, as a tally if it is an average of marks."""

    def tally(self, outputs: Outputs, targets: Targets) -> Tally | None:
        """The marks behind the score, if the metric is an average of them."""
        with warnings.catch_warnings(action="ignore"):
            measured = self._measure(outputs, targets)
        return measured if isinstance(measured, Tally) else None

    def score(self, outputs: Outputs, targets: Targets) -> float:
        """The metric, or 0 where it is undefined, as a correlation with a constant is."""
        with warnings.catch_warnings(action="ignore"):
            measured = self._measure(outputs, targets)
            score = measured.score if isinstance(measured, Tally) else measured
        return score if math.isfinite(score) else 0.0

    def _by_class(
        self, marks: ArrayLike, rows: ArrayLike, row_count: int, classes: ArrayLike, known: Collection[object]
    ) -> Tally:
        """Tally marks for the metric. An F1 has one for each thing that is there and each that is found: 1 if both.

        Labels that lack a `known` class do not show that it is learnt, so it counts as 0. A teacher's answers lack a
        class only because it is not the answer, so agreement leaves it out.
        """
        if self.spec.metric not in MEANS_OVER_CLASSES:
            classes, known = 0, [0]
        return Tally.of(marks, rows, row_count, classes, known if self.spec.labelled else ())

    def untested(self, outputs: Outputs, targets: Targets) -> list[str]:
        """The classes that count as 0 in the score because no row has them."""
        if not (self.spec.labelled and self.spec.metric in MEANS_OVER_CLASSES):
            return []
        return sorted({*self.kinds} - {each[0] for each in self.findings(outputs, targets)[0]})

    @property
    def kinds(self) -> Collection[str]:
        """The names that its findings can have."""
        return self.spec.classes

    @property
    def metric(self) -> str:
        """The name under which scores are reported."""
        if self.spec.labelled:
            return self.spec.metric
        return "agreement" if self.spec.metric == self.metrics[0] else f"agreement_{self.spec.metric}"

    def findings(self, outputs: Outputs, targets: Targets) -> tuple[set[Finding], set[Finding]]:
        """What is there to find, and what the outputs find. Both are empty for a task with no classes."""
        return set(), set()

    def baselines(self, features: Any, targets: Targets, unseen: Any) -> tuple[Outputs, Outputs]:
        """Outputs for the `unseen` rows: the best constant's, and a linear model's on these sparse features."""
        raise NotImplementedError

    def doubts(self, outputs: Outputs, targets: Targets) -> Floats:
        """Say how far each row's outputs speak against its label, for a task that suits linear models.

        Above 0, they give another answer. At 1, they are sure of it.
        """
        raise NotImplementedError

    def margins(self, outputs: Outputs) -> Floats:
        """Say how far each row is from getting another answer, or 0 for all where that has no meaning."""
        return np.zeros(len(outputs), np.float32)

    def reported_rates(self, outputs: Outputs, targets: Targets) -> dict[str, float]:
        """What its thresholds come to on these rows, if it has any."""
        return {}

    def calibrating_gain(self, outputs: Outputs, targets: Targets, taught: Outputs | None = None) -> float:
        """The factor on outputs that makes their probabilities truest: to the targets, or else to those `taught`."""
        return 1.0

    def calibration_error(
        self, outputs: Outputs, targets: Targets, chances: list[Chances] | None = None
    ) -> float | None:
        """How far its probabilities are, on average, from how often it is right, or from the file's `chances`."""
        return None

    def shift(self, first: Outputs, second: Outputs) -> float:
        """How far apart two models' outputs are, from 0 for the same to about 1 for unrelated."""
        ours, theirs = (np.vstack(list(each)) for each in (first, second))
        return float(np.abs(ours - theirs).mean() / (np.abs(theirs - theirs.mean(0)).mean() + 1e-9) / 4)


@dataclass(frozen=True)
class TokenTask(Task):
    """A task whose head reads every token, and whose decoder so `reads_tokens`."""

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        return replace(super().specify(known, teacher, config), windows=True)

    @abstractmethod
    def align(
        self, spans: Indices, target: object, taught: Floats | None, temperature: float
    ) -> tuple[Indices, Floats]:
        """A row's target and the teacher's logits (NaN if it gave none), for tokens at these places."""

    def shift(self, first: Outputs, second: Outputs) -> float:
        ours, theirs = (np.vstack(list(each))[:, 2:] for each in (first, second))
        return super().shift(ours, theirs)


def checked_metric(name: str, metrics: Sequence[str], task: str) -> str:
    if name not in metrics:
        raise InputError(
            f"--metric {name} is not one for {task}.{did_you_mean(name, metrics)} Use {', '.join(metrics)}."
        )
    return name

"""A model with all that it would ship with, and its marks on the validation rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from tokenizers import Tokenizer

from tinysearch.architectures import Architecture, ModelSpec, Precision
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.config.sizes import FEWEST_ROWS
from tinysearch.graph.builder import SecondStage, build_graph
from tinysearch.graph.cascade import Gate
from tinysearch.graph.dialect import Dialect
from tinysearch.graph.ngrams import Ngrams
from tinysearch.graph.words import WordStorage
from tinysearch.model.encoder import Encoder
from tinysearch.profiling.targets import Fleet
from tinysearch.runtime.spec import Cutoff
from tinysearch.study.calibration import blend, erring_alike, likeliest_temperature
from tinysearch.study.cascade import harmless
from tinysearch.study.judge import Marks, judging_rows
from tinysearch.study.ngrams import beside_teacher, validation_outputs
from tinysearch.study.scoring import assess_graph, graph_weights, window_outputs
from tinysearch.study.second_stage import deferring, whole_outputs
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.tasks import Detector, Outputs
from tinysearch.tokenization import cutting_at
from tinysearch_latency import Graph

UNCUT, NGRAMS = "uncut", "n-grams alone"


@dataclass(frozen=True, eq=False)
class Shippable:
    """Its `name` says where its weights come from. `outputs` are its own for the validation rows of a task."""

    name: str
    loaded: LoadedSupernet
    subnet: Encoder
    precision: Precision
    max_length: int
    marks: Marks
    outputs: Outputs | None = None
    # What calibration divided the encoder's logits by, unless the model keeps the user's own outputs.
    temperature: float | None = None
    ngrams: Ngrams | None = None
    words: WordStorage = field(default_factory=WordStorage)
    gate: Gate | None = None
    # The encoder's outputs for each validation window, before any calibration.
    windows: Outputs | None = None
    # Where validation rows have no labels, the marks that it is likely to get on labelled rows that are new to it.
    foreseen: Marks | None = None
    # The multilabel threshold at which it gets those.
    cutoff: Cutoff | None = None

    @classmethod
    def of(cls, name: str, loaded: LoadedSupernet, subnet: Encoder, precision: Precision, fleet: Fleet) -> "Shippable":
        """Calibrate an encoder and mark it, both through its graph."""
        student, batch = loaded.supernet.student, fleet.first.serving.batch
        length = min(subnet.architecture.length or student.max_length, student.max_length)
        if not isinstance(loaded, TaskSupernet):
            marks = Marks(assess_graph(subnet, precision, fleet.dialect, loaded.judge, batch))
            return cls(name, loaded, subnet, precision, length, marks, temperature=1.0)
        windows = window_outputs(subnet, precision, fleet.dialect, loaded.validation, batch)
        outputs = loaded.validation.encoded.gather(windows)
        temperature = None if name == UNCUT and student.is_teacher else likeliest_temperature(loaded, outputs)
        if temperature and temperature != 1:
            subnet, outputs = subnet.rescaled(1 / temperature, 0.0), outputs / np.float32(temperature)
        marks = Marks.of(judging_rows(loaded), outputs)
        return cls(name, loaded, subnet, precision, length, marks, outputs, temperature, windows=windows)

    @classmethod
    def of_ngrams(cls, loaded: TaskSupernet, ngrams: Ngrams, max_length: int) -> "Shippable":
        head = replace(loaded.spec.head, pooling="mean", dense=None, normed=False)
        nothing = Encoder(replace(loaded.spec, head=head), NO_ENCODER, {})
        blank = np.zeros((len(loaded.validation), head.outputs), np.float32)
        empty = cls(NGRAMS, loaded, nothing, "int8", max_length, Marks(loaded.validation.assess_rows(blank)), blank)
        return empty.with_ngrams(ngrams, max_length)

    def with_ngrams(
        self, ngrams: Ngrams, max_length: int, most_deferred: float | None = None, most_rows: float = 1.0
    ) -> "Shippable":
        """Add n-grams that read this many tokens, with the gains that suit the validation rows.

        Where those have no labels, it imitates the blend of the teacher and the n-grams that cross-validates best.
        With `most_deferred` they answer alone where that loses nothing, or where they must to keep to that share
        of the work, and to `most_rows`.
        """
        assert isinstance(self.loaded, TaskSupernet) and self.outputs is not None
        rows, linear, subnet = (
            judging_rows(self.loaded),
            validation_outputs(self.loaded, ngrams, max_length),
            self.subnet,
        )
        foreseen = cutoff = None
        if self.loaded.rows.valid.labels:
            gains = blend(rows, self.outputs, linear)
            if self.loaded.teacher_knows_validation and rows.task.one_class_per_row:
                # Rows that the teacher has learnt by heart are no reason to be surer.
                gains = gains._replace(encoder=min(gains.encoder, 1.0))
        else:
            labelled, teachers, folded = beside_teacher(self.loaded, ngrams, max_length)
            gains = blend(labelled, teachers if self.has_encoder else 0 * teachers, folded)
            if self.has_encoder:
                # An encoder that falls short of its teacher must not be given the teacher's say.
                blank = labelled.task.targets(self.loaded.rows.valid.texts, [None] * len(rows))
                gains = blend(replace(rows, targets=blank, taught=gains.of(rows.taught, linear)), self.outputs, linear)
            foreseen = Marks.of(labelled, likely := gains.of(erring_alike(teachers, self.outputs, rows), folded))
            if isinstance(labelled.task, Detector) and len(labelled) >= FEWEST_ROWS:
                cutoff = labelled.task.tuned(likely, labelled.targets).spec.cutoff
        if self.has_encoder:
            reads_on = max_length > self.max_length
            shape = replace(self.architecture, length=self.max_length) if reads_on else self.architecture
            subnet = replace(subnet.rescaled(gains.encoder, 0.0), architecture=shape)
        outputs, gate = gains.of(self.outputs, linear), None
        if most_deferred and (cascade := harmless(rows, linear, outputs, most_deferred, most_rows)).gate:
            outputs, gate = cascade.outputs, cascade.gate.after(gains.ngrams)
        return replace(
            self,
            gate=gate,
            foreseen=foreseen,
            cutoff=cutoff,
            subnet=subnet,
            max_length=max_length,
            marks=Marks.of(rows, outputs),
            outputs=outputs,
            temperature=(self.temperature or 1) / gains.encoder if self.has_encoder else None,
            ngrams=ngrams.times(gains.ngrams, gains.shift),
        )

    def with_second_stage(self, dialect: Dialect, work: float, rows: float = 1) -> "Shippable":
        """Have the whole model read the windows of most doubt again, up to these shares of the work and the windows."""
        assert isinstance(self.loaded, TaskSupernet) and self.windows is not None
        second = whole_outputs(self.loaded, self.precision, dialect)
        gate, outputs = deferring(self.loaded, self.windows, second, work, rows)
        marks = Marks.of(judging_rows(self.loaded), outputs)
        return replace(self, gate=gate if gate.rows else None, outputs=outputs, marks=marks)

    @property
    def second_work(self) -> float:
        """The share of the text that the whole model reads again."""
        return self.gate.work if self.gate and not self.ngrams else 0.0

    @property
    def deferred(self) -> float | None:
        return self.gate.rows if self.gate else None

    @property
    def architecture(self) -> Architecture:
        return self.subnet.architecture

    @property
    def has_encoder(self) -> bool:
        return self.architecture != NO_ENCODER

    @cached_property
    def shipped(self) -> Encoder:
        return self.loaded.judge.shipped(self.subnet)

    @property
    def spec(self) -> ModelSpec:
        return self.shipped.spec

    @cached_property
    def tokenizer(self) -> Tokenizer:
        is_own = self.max_length == self.loaded.supernet.student.max_length
        return self.loaded.tokenizer if is_own else cutting_at(self.loaded.tokenizer, self.max_length)

    def graph(self, dialect: Dialect) -> Graph:
        tokens, second = self.loaded.judge.validation_tokens, None
        weights = graph_weights(self.shipped, self.precision, tokens)
        if self.second_work:
            whole = self.loaded.pretrained
            second = SecondStage(whole.spec, whole.architecture, graph_weights(whole, self.precision, tokens))
        parts = self.words, self.ngrams, self.gate, second
        return build_graph(self.spec, self.architecture, weights, self.precision, dialect, *parts)

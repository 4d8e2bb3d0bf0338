"""An NLI model as the teacher of classes that it never saw: a text's class is the claim that it most entails."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinysearch.dataset.class_names import in_words
from tinysearch.model import hub
from tinysearch.problem.networks import run_cut
from tinysearch.problem.records import TeacherRecord
from tinysearch.problem.teachers import Teacher, Trained
from tinysearch.tasks import Fit, Outputs, Task, Texts


def is_nli_model(name: str) -> bool:
    return _entailment(hub.class_names(hub.load_config(name))) is not None


def hypotheses_for(classes: Mapping[str, str]) -> dict[str, str]:
    """A description that is a whole sentence is the claim itself."""
    return {
        name: description if description.endswith((".", "!")) else f"This text is about {in_words(name, description)}."
        for name, description in classes.items()
    }


@dataclass(frozen=True)
class _EntailmentTeacher(Teacher):
    hypotheses: Sequence[str]
    output: int
    contradiction: int

    def answer(self, texts: Texts) -> Outputs:
        """Classes compete by entailment. A label that stands alone is weighed against its own contradiction."""
        pairs = [(row[0], claim) for row in texts for claim in self.hypotheses]
        logits = run_cut(self.network, self.tokenizer, pairs)
        against = 0 if self.task.one_class_per_row else logits[:, self.contradiction]
        return np.asarray(logits[:, self.output] - against).reshape(len(texts), -1)


@dataclass(frozen=True)
class ZeroShot(Trained):
    """Its `classes` are the user's. `output` is the model's for entailment, and `contradiction` for its opposite."""

    hypotheses: dict[str, str]
    output: int
    contradiction: int

    @classmethod
    def of(cls, nli: Trained, hypotheses: dict[str, str]) -> "ZeroShot":
        parts = nli.name, nli.network, nli.tokenizer, tuple(hypotheses)
        output = _entailment(nli.classes) or 0
        opposites = (at for at, name in enumerate(nli.classes) if name.lower().startswith("contra"))
        return cls(*parts, {}, hypotheses, output, next(opposites, int(not output)), departures=nli.departures)

    def teacher(self, task: Task, fit: Fit) -> Teacher:
        claims = list(self.hypotheses.values())
        kept = [claims[index] for index in fit.kept or range(len(claims))]
        return _EntailmentTeacher(self.network, self.tokenizer, task, kept, self.output, self.contradiction)

    def record(self, fit: Fit) -> TeacherRecord:
        """It runs once for each class, so one run's latency is not its own."""
        return replace(super().record(fit), shape=None, hypotheses=self.hypotheses)


def _entailment(classes: Sequence[str]) -> int | None:
    return next((index for index, name in enumerate(classes) if name.lower().startswith("entail")), None)

"""An NLI model as the teacher of classes that it never saw: a text's class is the claim that it most entails."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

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

    def answer(self, texts: Texts) -> Outputs:
        pairs = [(row[0], claim) for row in texts for claim in self.hypotheses]
        return run_cut(self.network, self.tokenizer, pairs)[:, self.output].reshape(len(texts), -1)


@dataclass(frozen=True)
class ZeroShot(Trained):
    """Its `classes` are the user's. `output` is the model's for entailment."""

    hypotheses: dict[str, str]
    output: int

    @classmethod
    def of(cls, nli: Trained, hypotheses: dict[str, str]) -> "ZeroShot":
        parts = nli.name, nli.network, nli.tokenizer, tuple(hypotheses)
        return cls(*parts, {}, hypotheses, _entailment(nli.classes) or 0, departures=nli.departures)

    def teacher(self, task: Task, fit: Fit) -> Teacher:
        claims = list(self.hypotheses.values())
        kept = [claims[index] for index in fit.kept or range(len(claims))]
        return _EntailmentTeacher(self.network, self.tokenizer, task, kept, self.output)

    def record(self, fit: Fit) -> TeacherRecord:
        """It runs once for each class, so one run's latency is not its own."""
        return replace(super().record(fit), shape=None, hypotheses=self.hypotheses)


def _entailment(classes: Sequence[str]) -> int | None:
    return next((index for index, name in enumerate(classes) if name.lower().startswith("entail")), None)

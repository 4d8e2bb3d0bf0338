"""Scoring an exported graph on the test rows, and the detail of it that a report shows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

from tinysearch.exporting.evidence import Evidence, gather_evidence
from tinysearch.exporting.thresholds import with_cutoffs
from tinysearch.graph.runtime import Runner
from tinysearch.model.encoder import Encoder
from tinysearch.progress import Progress
from tinysearch.stages.task_materials import TaskMaterials
from tinysearch.stages.text_materials import TextMaterials
from tinysearch.supernet.loaded import Materials
from tinysearch.tasks import Task, Texts
from tinysearch.tasks.arrays import Outputs
from tinysearch.tasks.spec import TaskSpec
from tinysearch.tasks.thresholds import Detector
from tinysearch.tokenization.windows import encode


@dataclass(frozen=True)
class Verdict:
    metric: str
    score: float
    teacher_score: float
    rows: int
    rates: dict[str, float] = field(default_factory=dict)
    evidence: Evidence | None = None


class Examiner(ABC):
    @property
    @abstractmethod
    def goal(self) -> TaskSpec:
        """With any thresholds fitted to this graph."""

    @abstractmethod
    def verdict(self) -> Verdict: ...


def examiner(materials: Materials, subnet: Encoder, runner: Runner, batch: int) -> Examiner:
    if isinstance(materials, TextMaterials):
        return _TextExaminer(materials, subnet, runner, batch)
    assert isinstance(materials, TaskMaterials)
    return _TaskExaminer(materials, runner, batch)


@dataclass
class _TextExaminer(Examiner):
    materials: TextMaterials
    subnet: Encoder
    runner: Runner
    batch: int

    @property
    def goal(self) -> TaskSpec:
        return self.materials.supernet.teacher.goal

    def verdict(self) -> Verdict:
        judge = self.materials.judge_of("test")
        score = judge.assess_graph(self.subnet, self.runner, self.batch).score
        return Verdict(self.goal.metric, score, self.materials.teacher_score("test"), len(judge.held_out))


@dataclass
class _TaskExaminer(Examiner):
    materials: TaskMaterials
    runner: Runner
    batch: int

    @property
    def goal(self) -> TaskSpec:
        return self._tasks[0].goal

    def verdict(self) -> Verdict:
        (task, teachers_task), test, answers = self._tasks, self.materials.rows.test, self.materials.answered("test")
        outputs, targets = self._outputs(test.texts), answers.targets("test")
        return Verdict(
            task.metric,
            task.score(outputs, targets),
            answers.score("test", teachers_task),
            len(test),
            task.rates(outputs, targets) if isinstance(task, Detector) and task.goal.cutoff else {},
            gather_evidence(test, targets, (task, outputs), (teachers_task, answers.outputs["test"])),
        )

    @cached_property
    def _tasks(self) -> tuple[Task, Task]:
        return with_cutoffs(self.materials.answered("valid"), self._outputs, self.materials.settings)

    def _outputs(self, texts: Texts) -> Outputs:
        encoded = encode(self.materials.tokenizer, self.materials.validation.task, texts)
        with Progress("Scoring the exported file") as progress:
            return encoded.gather(self.runner.run_all(encoded.windows, self.batch, progress))

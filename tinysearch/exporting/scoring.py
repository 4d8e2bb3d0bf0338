"""Scoring an exported graph on the test rows, and the detail of it that a report shows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tinysearch.exporting.baselines import baseline_outputs, shortfalls, thin_evidence
from tinysearch.exporting.evidence import Evidence, gather_evidence
from tinysearch.exporting.thresholds import ThresholdConfig, with_cutoffs
from tinysearch.model.encoder import Encoder
from tinysearch.progress import Progress
from tinysearch.results import Baseline
from tinysearch.runtime.session import Runner
from tinysearch.serving.intervals import estimate
from tinysearch.supernet.loaded import GeneralSupernet, LoadedSupernet, TaskSupernet
from tinysearch.tasks import Outputs, Task, TaskSpec, Texts
from tinysearch.tokenization import encode


@dataclass(frozen=True)
class Scores:
    metric: str
    score: float
    teacher_score: float
    rows: int
    rates: dict[str, float] = field(default_factory=dict)
    evidence: Evidence | None = None
    calibration_error: float | None = None
    interval: tuple[float, float] | None = None
    baselines: tuple[Baseline, ...] = ()
    warnings: tuple[str, ...] = ()
    # The warning that --min-score makes an error.
    defeat: str | None = None


def plan_scoring(
    loaded: LoadedSupernet, subnet: Encoder, runner: Runner, batch: int, config: ThresholdConfig
) -> tuple[TaskSpec, Callable[[], Scores]]:
    """The spec, with any thresholds fitted to this graph, and what scores it once the cheaper checks have passed."""
    if isinstance(loaded, GeneralSupernet):
        return loaded.supernet.problem.task_spec, partial(_on_text, loaded, subnet, runner, batch)
    assert isinstance(loaded, TaskSupernet)

    def outputs_of(texts: Texts) -> Outputs:
        encoded = encode(loaded.tokenizer, loaded.validation.task, texts)
        with Progress("Scoring the exported file") as progress:
            return encoded.gather(runner.run_all(encoded.windows, batch, progress))

    task, teachers_task = with_cutoffs(loaded.answered("valid"), outputs_of, config)
    return task.spec, partial(_on_task, loaded, task, teachers_task, outputs_of)


def _on_text(loaded: GeneralSupernet, subnet: Encoder, runner: Runner, batch: int) -> Scores:
    judge, metric = loaded.judge_of("test"), loaded.supernet.record.metric
    return Scores(
        metric, judge.assess_graph(subnet, runner, batch).score, loaded.teacher_score("test"), len(judge.held_out)
    )


def _on_task(loaded: TaskSupernet, task: Task, teachers_task: Task, outputs_of: Callable[[Texts], Outputs]) -> Scores:
    test, answers = loaded.rows.test, loaded.answered("test")
    outputs, targets = outputs_of(test.texts), answers.targets("test")
    score, teacher_score, plain = (
        task.score(outputs, targets),
        answers.score("test", teachers_task),
        baseline_outputs(loaded),
    )
    ours, teachers = (task, outputs), (teachers_task, answers.held_out("test"))
    models = [ours, teachers, *((answers.task("test"), each) for each in plain.values())]
    own, teacher, *others = estimate([(*each, targets) for each in models], test.texts)
    baselines = tuple(Baseline(name, *each) for name, each in zip(plain, others, strict=True))
    faults = dict(shortfalls(loaded, score, teacher_score, baselines))
    return Scores(
        task.metric,
        score,
        teacher_score,
        len(test),
        task.reported_rates(outputs, targets),
        gather_evidence(test, targets, ours, teachers, teacher),
        task.calibration_error(outputs, targets, test.chances),
        own.interval,
        baselines,
        (*faults, *thin_evidence(loaded)),
        next((fault for fault, is_certain in faults.items() if is_certain), None),
    )

"""Scoring an exported graph on the test rows, and the detail of it that a report shows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from tinysearch.exporting.baselines import shortfalls, thin_evidence
from tinysearch.exporting.coverage import Unseen, coverage_table, vouching_rows, with_precision
from tinysearch.exporting.evaluation import untested_note
from tinysearch.exporting.evidence import Evidence, gather_evidence
from tinysearch.exporting.intervals import estimate
from tinysearch.exporting.scored_rows import ScoredRows
from tinysearch.exporting.thresholds import ThresholdConfig, with_cutoffs
from tinysearch.model.encoder import Encoder
from tinysearch.papers.general import GeneralSupernet
from tinysearch.problem.teacher_outputs import FOLDS
from tinysearch.progress import Progress
from tinysearch.results import Baseline, Coverage
from tinysearch.runtime.session import Runner
from tinysearch.study.shippable import Shippable
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Detector, Outputs, Task, TaskSpec, Texts, ragged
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
    coverage: tuple[Coverage, ...] = ()

    @property
    def has_no_gain(self) -> bool:
        """Whether the score itself, whatever its interval, is no higher than that of one answer for every row."""
        return bool(self.baselines) and self.score <= self.baselines[0].score


def plan_scoring(
    model: Shippable, runner: Runner, batch: int, config: ThresholdConfig, rows: ScoredRows | None
) -> tuple[TaskSpec, Callable[[], Scores]]:
    """The spec, with any thresholds fitted to this graph, and what scores it once the cheaper checks have passed."""
    if isinstance(loaded := model.loaded, GeneralSupernet):
        return loaded.supernet.problem.task_spec, partial(_on_text, loaded, model.subnet, runner, batch)
    assert isinstance(loaded, TaskSupernet) and rows

    def outputs_of(texts: Texts) -> Outputs:
        encoded = encode(model.tokenizer, loaded.validation.task, texts)
        with Progress("Scoring the exported file") as progress:
            return encoded.gather(runner.run_all(encoded.windows, batch, progress))

    task, teachers_task = with_cutoffs(loaded.answered("valid"), outputs_of, config)
    if model.foreseen:
        # With few labels, n-grams take its probabilities away from the teacher's, which set that threshold.
        task = replace(task, spec=replace(task.spec, cutoff=model.cutoff))
    unseen = None
    if config.min_precision:
        unseen = vouching_rows(loaded, outputs_of, config.min_precision)
        assert isinstance(task, Detector)
        task = with_precision(task, unseen, config.min_precision)
    elif model.outputs is not None and (loaded.rows.valid.labels or FOLDS not in loaded.answered("valid").outputs):
        # The judge's outputs give the table at no cost. Where labels are few, they show only agreement.
        unseen = model.outputs, loaded.validation.targets
    return task.spec, partial(_on_task, loaded, rows, task, teachers_task, outputs_of, unseen)


def _on_text(loaded: GeneralSupernet, subnet: Encoder, runner: Runner, batch: int) -> Scores:
    judge, metric = loaded.judge_of("test"), loaded.supernet.record.metric
    return Scores(
        metric, judge.assess_graph(subnet, runner, batch).score, loaded.teacher_score("test"), len(judge.held_out)
    )


def _on_task(
    loaded: TaskSupernet,
    rows: ScoredRows,
    task: Task,
    teachers_task: Task,
    outputs_of: Callable[[Texts], Outputs],
    unseen: Unseen | None,
) -> Scores:
    test, plain_task = loaded.rows.test.take(rows.kept.tolist()), loaded.answered("valid").task("test")
    outputs = outputs_of(test.texts)
    targets = (
        plain_task.targets(test.texts, test.labels) if test.labels else plain_task.imitating(test.texts, rows.outputs)
    )
    plain = {name: each[rows.kept] for name, each in rows.baselines.items()}
    if task.reads_tokens:
        # With no line for any token, a tagger tags every word O, and a question has no answer.
        plain = {"empty answer": ragged(lines[:1] for lines in outputs)} | plain
    own, *others = estimate([(task, outputs, targets), *((plain_task, each, targets) for each in plain.values())])
    baselines = tuple(Baseline(name, *each) for name, each in zip(plain, others, strict=True))

    compared, wanted = test.take(rows.answered.tolist()), targets[rows.answered]
    ours, teachers = (task, outputs[rows.answered]), (teachers_task, rows.outputs)
    teacher = estimate([(*ours, wanted), (*teachers, wanted)])[1]
    faults = dict(shortfalls(loaded, own.score, teacher.score, baselines, len(test)))
    notes = filter(None, [untested_note(task, outputs, targets), rows.note])
    return Scores(
        task.metric,
        own.score,
        teacher.score,
        len(test),
        task.reported_rates(outputs, targets),
        gather_evidence(compared, wanted, ours, teachers, teacher),
        task.calibration_error(outputs, targets, test.chances),
        own.interval,
        baselines,
        (*faults, *notes, *thin_evidence(plain_task, outputs, targets)),
        next((fault for fault, is_certain in faults.items() if is_certain), None),
        coverage_table(task, unseen, (outputs, targets)) if unseen and isinstance(task, Detector) else (),
    )

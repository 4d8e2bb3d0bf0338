"""The sentences that a report opens with. They claim only what an export's record shows."""

from dataclasses import dataclass

from tinysearch.errors import counted
from tinysearch.exporting.records import ExportRecord
from tinysearch.results import ExportResult
from tinysearch.tasks import TASKS

_METRIC_NAMES = {
    "f1": "F1",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "entity_f1": "entity F1",
    "matthews": "Matthews correlation",
    "spearman": "Spearman correlation",
    "pearson": "Pearson correlation",
    "roc_auc": "ROC AUC",
    "r2": "R²",
    "ndcg@10": "nDCG@10",
    "mrr@10": "MRR@10",
    "map": "mean average precision",
}
# Timings vary by more than this, so a smaller change is none.
_SAME_SPEED = 1.05


@dataclass(frozen=True)
class Speeds:
    """An export's time and its teacher's, both of whole requests or both of the bare graph."""

    ms: float | None
    teacher_ms: float | None
    of_requests: bool = False
    is_predicted: bool = False

    @classmethod
    def of(cls, result: ExportResult) -> "Speeds":
        """Requests are what a user waits for, but they are timed on a CPU here, whatever device it is meant for."""
        ms, is_predicted = result.measured_ms or result.predicted_ms, result.measured_ms is None
        if (
            result.requests
            and result.teacher_requests
            # An earlier release's record may have timed the two on different texts.
            and result.requests.rows == result.teacher_requests.rows
            and (_is_timed_on_a_cpu(result) or not (ms and result.teacher_ms))
        ):
            ours, theirs = result.requests, result.teacher_requests
            # A cascade's median request may never run its costly stage, which would flatter it.
            if result.deferred is not None:
                return cls(ours.mean_ms, theirs.mean_ms, of_requests=True)
            return cls(ours.median_ms, theirs.median_ms, of_requests=True)
        return cls(ms, result.teacher_ms, is_predicted=is_predicted)

    @property
    def ratio(self) -> float | None:
        return self.teacher_ms / self.ms if self.ms and self.teacher_ms else None


@dataclass(frozen=True)
class Style:
    """How one report writes its scores: a share of rows as a percentage, and any other to three decimals."""

    is_share: bool

    @classmethod
    def of(cls, result: ExportResult | None) -> "Style":
        if result is None or not is_agreement(result):
            return cls(result is not None and result.metric == "accuracy")
        task = TASKS.get(result.task)
        return cls(result.metric in ("agreement", "agreement_accuracy") and bool(task and task.one_class_per_row))

    def score(self, score: float) -> str:
        return f"{score:.1%}" if self.is_share else f"{score:.3f}"

    def lead(self, lead: float) -> str:
        return f"{100 * lead:+z.1f}" if self.is_share else f"{lead:+z.3f}"


def headline(record: ExportRecord, subject: str = "The new model") -> str:
    result, lead = record.result, record.evidence.lead if record.evidence else None
    speeds, size = Speeds.of(result), _size(result.size_bytes / result.teacher_size_bytes)
    if speeds.ratio is None:
        return f"{subject} is {size} its teacher, whose speed was not compared, and {_score(result, lead)}."
    if speeds.is_predicted:
        return (
            f"{subject} is {size} its teacher and predicted to be {_speed(speeds.ratio)}, and {_score(result, lead)}."
        )
    # Timed here, a request says nothing of another device.
    is_elsewhere = speeds.of_requests and not (_is_timed_on_a_cpu(result) and result.teacher_ms)
    where = " on the exporting machine's CPU" * is_elsewhere
    return f"{subject} is {_speed(speeds.ratio)}{where} and {size} its teacher, and {_score(result, lead)}."


def verdict(result: ExportResult, subject: str = "The new model") -> str | None:
    """Say whether the model beats the best of its baselines, if it has any."""
    if not result.baselines:
        return None
    best, style = max(result.baselines, key=lambda each: each.score), Style.of(result)
    rival = f"the best baseline, {best.name}"
    if best.lead[0] > 0 or best.lead[1] < 0:
        said = f"beats {rival}" if best.lead[0] > 0 else f"loses to {rival}"
    else:
        said = f"cannot be told from {rival}"
    name = "agreement with the teacher" if is_agreement(result) else metric_name(result.metric)
    return f"{subject} {said}: its {name} is {style.score(result.score)} against {style.score(best.score)}."


def is_agreement(result: ExportResult) -> bool:
    """Whether the teacher's answers stood in for labels."""
    return result.metric.startswith("agreement")


def metric_name(metric: str) -> str:
    if metric.startswith("agreement_"):
        return f"agreement in {metric_name(metric.removeprefix('agreement_'))}"
    return _METRIC_NAMES.get(metric, metric.replace("_", " "))


def _is_timed_on_a_cpu(result: ExportResult) -> bool:
    return result.measured_ms is not None and result.serving.device == "cpu"


def _speed(ratio: float) -> str:
    if 1 / _SAME_SPEED < ratio < _SAME_SPEED:
        return "about equally fast"
    return f"{_times(ratio)} faster" if ratio > 1 else f"{_times(1 / ratio)} slower"


def _times(ratio: float) -> str:
    return f"{ratio:,.0f} times" if ratio >= 9.95 else f"{ratio:.1f} times"


def _size(share: float) -> str:
    if round(share, 2) == 1:
        return "about the same size as"
    if share > 1:
        return f"{share - 1:,.0%} larger than"
    return f"{1 - share:.0%} smaller than" if share > 0.01 else f"{_times(1 / share)} smaller than"


def _score(result: ExportResult, lead: tuple[float, float] | None) -> str:
    if result.metric == "negative_loss":
        return _loss(result)
    return _agreement(result) if is_agreement(result) else _difference(result, lead)


def _loss(result: ExportResult) -> str:
    # A teacher has no loss in imitating itself.
    against = f" against the teacher's {-result.teacher_score:.3f}" if result.teacher_score else ""
    return (
        f"its loss on held-out text is {abs(result.score):.3f}{against} (lower is better); "
        "it has no task yet, and so no accuracy"
    )


def _agreement(result: ExportResult) -> str:
    task, rows = TASKS.get(result.task), counted(result.rows, "test row")
    metric = task.metrics[0] if task and result.metric == "agreement" else result.metric.removeprefix("agreement_")
    score, *ends = map((style := Style.of(result)).score, (result.score, *(result.interval or ())))
    interval = f" (95% interval: {' to '.join(ends)})" if ends else ""
    if task and task.output == "embedding":
        return f"its vectors have a mean cosine of {score} with the teacher's{interval}, where 1 is the same direction"
    said = (
        f"it gives the teacher's answer on {score} of {rows}"
        if style.is_share
        else f"its {metric_name(metric)} against the teacher's own answers is {score}"
    )
    return f"{said}{interval}; with no test labels, that is agreement, not accuracy"


def _difference(result: ExportResult, lead: tuple[float, float] | None) -> str:
    name, change = metric_name(result.metric), result.score - result.teacher_score
    is_share = (style := Style.of(result)).is_share
    both = f"{style.score(result.score)} against {style.score(result.teacher_score)}"

    def moved(by: float, unit: str = "") -> str:
        least, size = ("0.1", f"{100 * abs(by):.1f}") if is_share else ("0.001", f"{abs(by):.3f}")
        if abs(by) < 1e-9:
            return "the same"
        return f"{size if float(size) else f'under {least}'}{unit * is_share} {'higher' if by > 0 else 'lower'}"

    has_moved = round(change, 3) != 0
    said = f"its {name} is {moved(change, ' points') if has_moved or not change else 'about the same'}"
    if lead is None:
        return f"{said} ({both}; no interval was kept)"
    # Every draw of the rows came out alike, which is too little to go on, not certainty.
    if lead[1] - lead[0] < 1e-9:
        return f"{said} ({both} on {counted(result.rows, 'test row')}, which give no interval)"
    doubt = ", which may be chance" * (lead[0] <= 0 <= lead[1] and has_moved)
    return f"{said}{doubt} ({both}; 95% interval: {moved(lead[0], ' points')} to {moved(lead[1])})"

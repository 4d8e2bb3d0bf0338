"""Finding the GLUE tasks in a folder, and fine-tuning and scoring a checkpoint on one."""

import re
from pathlib import Path

from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.results import GlueScore
from tinysearch.supernet.job import TaskJob
from tinysearch.supernet.top_layer import sliced
from tinysearch.tasks import task_for
from tinysearch.tokenization import encode
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import Unfinished

# Where GLUE gives two metrics, the one that BERT's paper reports.
_METRICS = {
    "cola": "matthews", "sst2": "accuracy", "mrpc": "f1", "stsb": "spearman", "qqp": "f1",
    "mnli": "accuracy", "qnli": "accuracy", "rte": "accuracy", "wnli": "accuracy",
}  # fmt: skip
_EPOCHS, _FEWEST_STEPS = 3, 100
_RATE_FACTOR = 0.5


def find_glue_tasks(folder: Path) -> dict[str, tuple[Path, Path]]:
    """Each task's training file and development file."""
    tasks = {}
    for inner in sorted(folder.iterdir()) if folder.is_dir() else ():
        if (name := re.sub(r"[\W_]", "", inner.name.lower())) in _METRICS and inner.is_dir():
            tasks[name] = _split_file(inner, "train"), _split_file(inner, "dev|validation")
    if not tasks:
        raise InputError(f"{folder} holds no GLUE task. Give a folder with folders such as {', '.join(_METRICS)}.")
    return tasks


def _split_file(folder: Path, split: str) -> Path:
    named = [path for path in folder.iterdir() if re.search(f"(?<![a-z])({split})(?![a-z])", path.name.lower())]
    found = [path for path in named if path.is_file() and not re.search("mismatched|out_of_domain|_ids", path.name)]
    found = [path for path in found if re.fullmatch(split, path.name.partition(".")[0])] or found
    if len(found) != 1:
        raise InputError(
            f"{folder} holds {len(found)} files with {split.replace('|', ' or ')} in their name. Keep one."
        )
    return found[0]


def glue_settings(name: str) -> dict[str, str]:
    return {"task": "regression" if name == "stsb" else "classification", "metric": _METRICS[name]}


def tune_and_score(
    name: str, job: TaskJob, shape: Architecture, rate: float | None, allowance: Allowance, unfinished: Unfinished
) -> GlueScore:
    """The checkpoint is chosen on rows held out of the training file, so the development rows only report."""
    job.student.check(shape)
    trainer, encoder = job.trainer(), sliced(job.encoder, job.student, shape)
    steps, rate = max(trainer.steps_in(_EPOCHS), _FEWEST_STEPS), rate or _RATE_FACTOR * usual_rate(shape.hidden)
    allowance, checkpoint = allowance.or_else(usual_steps=steps, most_steps=steps), unfinished.checkpoint("tuning")
    history = trainer.fit(f"Fine-tuning on {name}", encoder, allowance, rate=rate, new_head=True, checkpoint=checkpoint)
    scorer, test = task_for(job.problem.task_spec), job.rows.test
    if test.labels is None:
        raise InputError(f"{job.config.data.test} has no labels. Check it with `tinysearch data`.")
    encoded = encode(job.tokenizer, scorer, test.texts)
    outputs = encoded.gather(job.accelerator.outputs(encoder, shape, encoded.windows))
    return GlueScore(
        name, scorer.metric, scorer.score(outputs, scorer.targets(test.texts, test.labels)), len(test), history.steps
    )

"""`tinysearch glue`: fine-tune and score one checkpoint on each GLUE task that a folder holds."""

import re
import statistics
from pathlib import Path

from tinysearch.config.clock import Allowance
from tinysearch.config.settings import Settings
from tinysearch.errors import InputError
from tinysearch.model import hub
from tinysearch.problem.corpus import content_hash
from tinysearch.progress import say
from tinysearch.results import GlueResult, GlueScore
from tinysearch.stages.tuning import prepare_tuning
from tinysearch.study.winners import check_architecture
from tinysearch.supernet.job import require_model_and_data
from tinysearch.supernet.loaded import holding
from tinysearch.tasks import task_for
from tinysearch.tokenization.windows import encode
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import Unfinished, Workdir, fingerprint, read_record, write_record

# Where GLUE gives two metrics, the one that BERT's paper reports.
_METRICS = {
    "cola": "matthews", "sst2": "accuracy", "mrpc": "f1", "stsb": "spearman", "qqp": "f1",
    "mnli": "accuracy", "qnli": "accuracy", "rte": "accuracy", "wnli": "accuracy",
}  # fmt: skip
_EPOCHS, _FEWEST_STEPS = 3, 100
_RATE_FACTOR = 0.5


def glue(workdir: Workdir, settings: Settings, allowance: Allowance) -> GlueResult:
    model, tasks = require_model_and_data(settings), _find_tasks(settings.data or Path())
    how = settings.model_dump(
        include={"time", "steps", "learning_rate", "token_budget", "seed", "max_length", "pooling"}
    )
    inputs = hub.revision(model), settings.arch, how, settings.chunk_count
    paths = {
        name: workdir.root / "glue" / f"{name}-{fingerprint(inputs, [*map(content_hash, files)])}.json"
        for name, files in tasks.items()
    }
    waiting = [name for name, path in paths.items() if not path.exists()]
    for index, name in enumerate(waiting):
        say(f"GLUE task {name}.")
        unfinished, share = (
            workdir.unfinished("glue", paths[name].name),
            allowance.share_of_time(1 / (len(waiting) - index)),
        )
        write_record(paths[name], _score(name, *tasks[name], settings, share, unfinished))
        unfinished.end()
    scores = tuple(read_record(path, GlueScore, "Delete it and repeat the command.") for path in paths.values())
    return GlueResult(statistics.fmean(each.score for each in scores), scores)


def _find_tasks(folder: Path) -> dict[str, tuple[Path, Path]]:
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


def _score(
    name: str, train: Path, dev: Path, settings: Settings, allowance: Allowance, unfinished: Unfinished
) -> GlueScore:
    """The checkpoint is chosen on rows held out of the training file, so the development rows only report."""
    task = "regression" if name == "stsb" else "classification"
    job, trainer = prepare_tuning(
        settings, model=settings.model, data=train, test=dev, task=task, metric=_METRICS[name]
    )
    shape, steps = settings.arch or job.encoder.architecture, max(trainer.steps_in(_EPOCHS), _FEWEST_STEPS)
    check_architecture(job.record, shape)
    encoder, rate = (
        holding(job.encoder, shape).extract(shape),
        settings.learning_rate or _RATE_FACTOR * usual_rate(shape.hidden),
    )
    allowance, checkpoint = allowance.or_else(usual_steps=steps, most_steps=steps), unfinished.checkpoint("tuning")
    history = trainer.fit(f"Fine-tuning on {name}", encoder, allowance, rate=rate, new_head=True, checkpoint=checkpoint)
    scorer, test = task_for(job.record.goal), job.rows.test
    if test.labels is None:
        raise InputError(f"{dev} has no labels. Check it with `tinysearch data`.")
    encoded = encode(job.tokenizer, scorer, test.texts)
    outputs = encoded.gather(job.accelerator.outputs(encoder, shape, encoded.windows))
    return GlueScore(
        name, scorer.metric, scorer.score(outputs, scorer.targets(test.texts, test.labels)), len(test), history.steps
    )

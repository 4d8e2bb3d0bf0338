"""`tinysearch glue`: fine-tune and score one checkpoint on each GLUE task that a folder holds."""

import statistics
from pathlib import Path

from tinysearch.config.clock import Allowance
from tinysearch.config.settings import Settings
from tinysearch.model import hub
from tinysearch.papers.glue import find_glue_tasks, glue_settings, tune_and_score
from tinysearch.pipeline.task_job import prepare_task_job
from tinysearch.problem.corpus import content_hash
from tinysearch.progress import say
from tinysearch.results import GlueResult, GlueScore
from tinysearch.supernet.job import JobConfig, require_model_and_data
from tinysearch.workdir import Workdir, fingerprint, named, read_record, write_record


def glue(workdir: Workdir, settings: Settings, allowance: Allowance) -> GlueResult:
    model, tasks = require_model_and_data(settings.model, settings.data), find_glue_tasks(settings.data or Path())
    how = named(settings, "time steps learning_rate token_budget seed max_length pooling")
    inputs = hub.revision(model), settings.arch and str(settings.arch), how, settings.chunk_count
    paths = {
        name: workdir.root / "glue" / f"{name}-{fingerprint(inputs, [*map(content_hash, files)])}.json"
        for name, files in tasks.items()
    }
    waiting = [name for name, path in paths.items() if not path.exists()]
    for index, name in enumerate(waiting):
        say(f"GLUE task {name}.")
        unfinished = workdir.unfinished("glue", paths[name].name)
        share = allowance.share_of_time(1 / (len(waiting) - index))
        tuning = settings.for_tuning(model=model, data=tasks[name][0], test=tasks[name][1], **glue_settings(name))
        job = prepare_task_job(tuning.select(JobConfig))
        shape = settings.arch or job.encoder.architecture
        write_record(paths[name], tune_and_score(name, job, shape, settings.learning_rate, share, unfinished))
        unfinished.end()
    scores = tuple(read_record(path, GlueScore, "Delete it and repeat the command.") for path in paths.values())
    return GlueResult(statistics.fmean(each.score for each in scores), scores)

"""Plain fine-tuning of a general model on a task's own labels, by which such models are judged."""

from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.supernet.job import TaskJob, prepare_task_job
from tinysearch.training.task_trainer import TaskTrainer

_SHARED = {"seed", "accelerator", "token_budget", "chunks", "max_length", "pooling"}


def prepare_tuning(settings: Settings, **task: object) -> tuple[TaskJob, TaskTrainer]:
    """`task` holds the settings that name the model and the data. There is no teacher, and no altered row."""
    shared = settings.model_dump(include=_SHARED & settings.model_fields_set)
    own = Settings.model_validate(shared | task | {"new_head": True, "augment": False})
    own = own.model_copy(update={"checkpoint_every": settings.checkpoint_every})
    job = prepare_task_job(own)
    return job, TeacherOutputs.none_yet(Path(), job.record, job.rows).trainer(job.tokenizer, 0, job.accelerator, own)

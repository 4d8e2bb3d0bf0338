"""Opening a stored supernet of either kind: a task's, or a general model's."""

from collections.abc import Collection

from tinysearch.papers.general import GeneralSupernet
from tinysearch.papers.text_job import refuse_task_options
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.training.accelerator import return_freed_memory
from tinysearch.training.loop import TrainerConfig


def load_supernet(
    supernet: Supernet, config: TrainerConfig, stated: Collection[str] = (), vocab_size: int | None = None
) -> LoadedSupernet:
    """`stated` names the command's options, of which a general supernet refuses some."""
    return_freed_memory()
    if not supernet.student.is_general:
        return TaskSupernet(supernet, config, vocab_size)
    refuse_task_options(stated)
    return GeneralSupernet(supernet, config, None)

"""Which subnets `finetune` and `export` act on."""

from dataclasses import dataclass

from tinysearch.architectures import Architecture, Attention, Space
from tinysearch.config.settings import Settings
from tinysearch.errors import InputError
from tinysearch.results import SearchResult
from tinysearch.supernet.records import Supernet, TeacherRecord


@dataclass(frozen=True)
class Choice:
    """`search` is the search that chose it, or None for one given by --arch."""

    architecture: Architecture
    vocab_size: int | None
    search: SearchResult | None


def read_choices(supernet: Supernet, settings: Settings) -> list[Choice]:
    """The architecture given, or else the last search's winner for each of its budgets."""
    if settings.arch:
        check_architecture(supernet.teacher, settings.arch)
        return [Choice(settings.arch, settings.vocab_size, None)]
    winners = supernet.winners()
    if winners.unbudgeted:
        return [Choice(winners.unbudgeted, settings.vocab_size, None)]
    return [Choice(winner.arch, settings.vocab_size or winner.vocab_size, winner) for winner in winners.results]


def check_architecture(record: TeacherRecord, architecture: Architecture) -> None:
    Space(record.spec, record.shape.architecture).check(architecture)
    if record.goal.task == "kd" and record.teacher_shape:
        require_heads_like(record.teacher_shape.architecture, architecture)


def require_heads_like(teacher: Architecture, student: Architecture) -> None:
    theirs, ours = teacher.last_mixing_layer.mixer, student.last_mixing_layer.mixer
    if not (isinstance(theirs, Attention) and isinstance(ours, Attention) and theirs.heads == ours.heads):
        raise InputError(
            f"--objective kd matches the last layers' attention head by head, but the teacher's heads are {theirs} and "
            f"the student's {ours}. Give both the same number, or use --objective mlm."
        )

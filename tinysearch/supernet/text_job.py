"""Everything that training on plain text needs, read and checked before any long work starts."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from tokenizers import Tokenizer

from tinysearch.architectures import Head
from tinysearch.architectures.grid import PAPER_DEPTH, PAPER_SPACES, space_named
from tinysearch.config.settings import Settings
from tinysearch.dataset.columns import Columns
from tinysearch.errors import InputError, flag
from tinysearch.model import hub
from tinysearch.model.encoder import Encoder
from tinysearch.model.pretrained import can_be_cut, load_pretrained, under_word_head
from tinysearch.problem.corpus import content_hash, pack
from tinysearch.progress import say
from tinysearch.study.winners import require_heads_like
from tinysearch.supernet.job import Job, as_it_starts, job_key, require_embeddings, require_model_and_data
from tinysearch.supernet.records import OutsideTeacher, Shape, TeacherRecord
from tinysearch.tasks.spec import Fit, TaskSpec
from tinysearch.tokenization.tokens import cutting_at
from tinysearch.training.accelerator import Accelerator
from tinysearch.workdir import Workdir, fingerprint

METRIC = "negative_loss"

_FOR_TASKS = (
    "unlabeled", "label", "group", "label_map", "task", "metric", "negative",
    "vocab_size", "max_drop", "max_fpr", "min_recall",
)  # fmt: skip
_HELD_OUT_SHARE, _MOST_HELD_OUT_TOKENS = 0.05, 16_000


@dataclass(frozen=True)
class TextJob(Job):
    """Distillation has a `teacher`. Otherwise the whole model as it came is the `rival`, scored in its place."""

    teacher: Encoder | None
    rival: Encoder | None


def prepare_text_job(workdir: Workdir, settings: Settings) -> TextJob:
    model = require_model_and_data(settings)
    refuse_task_options(settings)
    assert settings.objective != "task"
    own_tokenizer, pretrained = hub.load_tokenizer(model), load_pretrained(model)
    require_embeddings(model, own_tokenizer.backend_tokenizer, pretrained)
    length = settings.within("max_length", pretrained.encoder.spec.backbone.positions)
    tokenizer, whole = cutting_at(own_tokenizer.backend_tokenizer, length), pretrained.encoder
    if settings.objective == "mlm":
        if settings.teacher or own_tokenizer.mask_token is None:
            fault = "takes no --teacher" if settings.teacher else f"needs a mask token, which {model!r} lacks"
            raise InputError(f"--objective mlm {fault}. Use --objective kd.")
        teacher, (rival, has_head) = None, under_word_head(model, whole)
        if not has_head and settings.init != "random":
            say(f"{model} has no head that predicts tokens, so it gets a new one.")
        encoder = as_it_starts(rival, settings)
    else:
        rival, teacher = None, _teacher(settings.teacher, tokenizer) if settings.teacher else whole.headless()
        encoder = _as_student(as_it_starts(whole, settings), teacher, settings)
    is_deeper = settings.arch and settings.arch.layers[-1].source >= PAPER_DEPTH
    if settings.space_name in PAPER_SPACES and not is_deeper:
        encoder = encoder.extract(replace(encoder.architecture, layers=encoder.architecture.layers[:PAPER_DEPTH]))
    if not settings.arch or settings.space:
        space_named(settings.space_name, encoder.spec, encoder.architecture)
    if teacher and length > teacher.spec.backbone.positions:
        raise InputError(f"The teacher reads at most {teacher.spec.backbone.positions} tokens. Lower --max-length.")

    corpora, counts = _pack(workdir, settings, tokenizer, length)
    sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    say(f"Objective: {settings.objective}, scored by held-out loss. Rows of up to {length} tokens: {sizes}.")
    compared = teacher or whole.headless()
    size_bytes = sum(weight.nbytes for weight in compared.weights.values())
    record = TeacherRecord(
        model=hub.public_name(model),
        model_settings=hub.model_settings(hub.load_config(model)),
        tokenizer_settings=hub.tokenizer_settings(own_tokenizer),
        shape=Shape(encoder.spec, encoder.architecture),
        outside=OutsideTeacher(
            settings.teacher or model, Fit(), size_bytes, Shape(compared.spec, compared.architecture)
        ),
        goal=TaskSpec(settings.objective, METRIC, labelled=False),
        columns=Columns(("text",), None),
        max_length=length,
        row_counts=counts,
        rows_cut=0,
        lengths=(),
        tuning=None,
        from_random=settings.init == "random",
        corpora=corpora,
    )
    key = job_key(record, [*map(hub.revision, (model, settings.teacher or model))], settings.seed)
    accelerator = Accelerator.choose(settings.accelerator, encoder.architecture.hidden)
    return TextJob(key, record, encoder, tokenizer, accelerator, teacher, rival)


def refuse_task_options(settings: Settings) -> None:
    if stated := [flag(name) for name in _FOR_TASKS if settings.states(name)]:
        raise InputError(f"{stated[0]} is for a task, and this model is trained on plain text. Leave it out.")


def _teacher(name: str, tokenizer: Tokenizer) -> Encoder:
    if not can_be_cut(config := hub.load_config(name)):
        raise InputError(f"The attention scores of a {config.model_type} model cannot be read. Give another --teacher.")
    if hub.load_tokenizer(name).backend_tokenizer.get_vocab() != tokenizer.get_vocab():
        raise InputError(
            f"--objective kd compares the two models token by token, but {name!r} has another vocabulary. "
            "Give a --teacher with the tokenizer of --model, or use --objective mlm."
        )
    return load_pretrained(name).encoder.headless()


def _as_student(encoder: Encoder, teacher: Encoder, settings: Settings) -> Encoder:
    """Under the projection to the teacher's width, which all subnets share."""
    if settings.space_name != "kd":
        raise InputError("--objective kd matches every head's scores, so its space is kd. Leave out --space.")
    require_heads_like(teacher.architecture, encoder.architecture)
    hidden, wanted = encoder.architecture.hidden, teacher.architecture.hidden
    weights = {"head/out": torch.eye(hidden, wanted), "head/out_bias": torch.zeros(wanted)}
    return encoder.under(Head(wanted, "none", dense=None), weights)


def _pack(
    workdir: Workdir, settings: Settings, tokenizer: Tokenizer, length: int
) -> tuple[dict[str, str], dict[str, int]]:
    """Each split's corpus and its rows. A split with no file of its own is held out of the end of the training text."""
    files: dict[str, Path | None] = {"train": settings.data, "valid": settings.valid, "test": settings.test}
    keys, rows = {}, {}
    for split, path in files.items():
        if path:
            keys[split] = fingerprint(content_hash(path), settings.text, tokenizer.to_str())
            rows[split] = pack(path, settings.text, tokenizer, length, workdir.corpus(keys[split])).rows
    most = max(1, _MOST_HELD_OUT_TOKENS // length)
    held_out = {
        split: min(most, rows.get(split) or max(1, round(_HELD_OUT_SHARE * rows["train"])))
        for split in ("valid", "test")
    }
    training = rows["train"] - sum(count for split, count in held_out.items() if split not in keys)
    if training < 1:
        raise InputError(
            f"{settings.data} fills only {rows['train']} rows of {length} tokens, too few to split. Give more text."
        )
    return keys, {"train": training} | held_out

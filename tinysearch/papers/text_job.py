"""Everything that training on plain text needs, read and checked before any long work starts."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from tokenizers import Tokenizer

from tinysearch.architectures import Head
from tinysearch.architectures.backbone import Output
from tinysearch.architectures.grid import PAPER_DEPTH, PAPER_SPACES, space_named
from tinysearch.dataset.columns import Columns
from tinysearch.errors import InputError, flag
from tinysearch.model import hub
from tinysearch.model.encoder import Encoder
from tinysearch.model.pretrained import Pretrained, cutting_fault, load_pretrained, under_word_head
from tinysearch.model.tokenizer import backend_of, load_tokenizer
from tinysearch.problem.corpus import held_out_rows, open_corpus, pack_splits
from tinysearch.problem.records import Problem, Shape, TeacherRecord
from tinysearch.progress import say
from tinysearch.supernet.job import (
    Job,
    JobConfig,
    StudentConfig,
    as_it_starts,
    describe_student,
    load_start,
    require_model_and_data,
)
from tinysearch.supernet.records import Student, require_heads_like
from tinysearch.tasks import Fit, TaskSpec
from tinysearch.tokenization import cutting_at, within_positions
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.text_trainers import DistillingTrainer, MaskingTrainer, TextTrainer
from tinysearch.workdir import Workdir, fingerprint

METRIC = "negative_loss"

_FOR_TASKS = (
    "unlabeled", "label", "group", "label_map", "task", "metric", "negative",
    "vocab_size", "max_drop", "max_fpr", "min_recall", "students", "classes", "reject", "min_score",
    "min_precision",
)  # fmt: skip


@dataclass(frozen=True)
class TextJob(Job):
    """Distillation has a `teacher`. Otherwise the whole model as it came is the `rival`, scored in its place."""

    teacher: Encoder | None
    rival: Encoder | None


def prepare_text_job(workdir: Workdir, config: JobConfig) -> TextJob:
    options, model = config.student, require_model_and_data(config.student.model, config.data.data)
    refuse_task_options(options.stated)
    pretrained, own_tokenizer = load_start(model)
    length = within_positions(
        "max_length", options.max_length, pretrained.encoder.spec.backbone.positions, options.given
    )
    tokenizer, whole = cutting_at(backend_of(own_tokenizer), length), pretrained.encoder
    if options.objective == "mlm":
        teacher, rival = None, _under_word_head(model, whole, own_tokenizer.mask_token, options)
        encoder = as_it_starts(rival, options)
    else:
        rival, teacher = None, _teacher(options.teacher, tokenizer) if options.teacher else whole.headless()
        encoder = _as_student(as_it_starts(whole, options), teacher, options)
    encoder = _within_space(encoder, options)
    if teacher and length > teacher.spec.backbone.positions:
        raise InputError(f"The teacher reads at most {teacher.spec.backbone.positions} tokens. Lower --max-length.")
    corpora, counts = pack_splits(workdir, config.data, tokenizer, length)
    sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    say(f"Objective: {options.objective}, scored by held-out loss. Rows of up to {length} tokens: {sizes}.")

    compared, revisions = teacher or whole.headless(), [*map(hub.revision, (model, options.teacher or model))]
    size_bytes = sum(weight.nbytes for weight in compared.weights.values())
    record = TeacherRecord(options.teacher or model, Fit(), size_bytes, Shape(compared.spec, compared.architecture))
    problem = Problem(
        TaskSpec(options.objective, METRIC, labelled=False), Columns(("text",), None), counts, record, corpora
    )
    problem = replace(problem, key=fingerprint(problem.key_inputs, revisions[1]))
    student = describe_student(problem, model, own_tokenizer, encoder, length, from_random=options.init == "random")
    if teacher and _is_self_distilled(pretrained, options):
        encoder = _as_student(whole, teacher, options, output="embedding")
        student = replace(
            student, shape=Shape(encoder.spec, encoder.architecture), is_self_distilled=True, ends_in_last_layer=True
        )
    accelerator = Accelerator.choose(config.trainer.accelerator, encoder.architecture.hidden)
    key = student.key(revisions, options.seed)
    return TextJob(config, key, student, encoder, tokenizer, accelerator, teacher, rival)


def refuse_task_options(stated: Collection[str]) -> None:
    if names := [name for name in _FOR_TASKS if name in stated]:
        raise InputError(f"{flag(names[0])} is for a task, and this model is trained on plain text. Leave it out.")


def text_trainer(
    workdir: Workdir,
    student: Student,
    tokenizer: Tokenizer,
    teacher: Encoder | None,
    accelerator: Accelerator,
    config: TrainerConfig,
) -> TextTrainer:
    problem = student.problem
    corpus, held_out = open_corpus(workdir.corpus(problem.corpora["train"])), held_out_rows(workdir, problem, "valid")
    corpus = replace(corpus, held_out=corpus.rows - problem.row_counts["train"])
    shared: dict[str, Any] = {"corpus": corpus, "held_out": held_out, "accelerator": accelerator, "config": config}
    if teacher:
        return DistillingTrainer(teacher=teacher.to(accelerator.device), **shared)
    tokens = {role: token for role, token in student.tokenizer_settings.items() if role.endswith("_token")}
    ids = {role: found for role, token in tokens.items() if (found := tokenizer.token_to_id(token)) is not None}
    return MaskingTrainer(
        mask_id=ids["mask_token"], special_ids=tuple(ids.values()), vocabulary=tokenizer.get_vocab_size(), **shared
    )


def _under_word_head(model: str, whole: Encoder, mask_token: str | None, config: StudentConfig) -> Encoder:
    if config.teacher or mask_token is None:
        fault = "takes no --teacher" if config.teacher else f"needs a mask token, which {model!r} lacks"
        raise InputError(f"--objective mlm {fault}. Use --objective kd.")
    encoder, has_head = under_word_head(model, whole)
    if not has_head and config.init != "random":
        say(f"{model} has no head that predicts tokens, so it gets a new one.")
    return encoder


def _within_space(encoder: Encoder, config: StudentConfig) -> Encoder:
    is_deeper = config.arch and config.arch.layers[-1].source >= PAPER_DEPTH
    if config.space_name in PAPER_SPACES and not is_deeper:
        encoder = encoder.extract(replace(encoder.architecture, layers=encoder.architecture.layers[:PAPER_DEPTH]))
    if not config.arch or config.space:
        space_named(config.space_name, encoder.spec, encoder.architecture)
    return encoder


def _teacher(name: str, tokenizer: Tokenizer) -> Encoder:
    if fault := cutting_fault(name):
        raise InputError(f"{name!r} {fault}, so its attention scores cannot be read. Give another --teacher.")
    if load_tokenizer(name).backend_tokenizer.get_vocab() != tokenizer.get_vocab():
        raise InputError(
            f"--objective kd compares the two models token by token, but {name!r} has another vocabulary. "
            "Give a --teacher with the tokenizer of --model, or use --objective mlm."
        )
    return load_pretrained(name).encoder.headless()


def _is_self_distilled(pretrained: Pretrained, config: StudentConfig) -> bool:
    """A refit moves the last layer down, which needs layers that differ in nothing but their weights."""
    backbone, shape = pretrained.encoder.spec.backbone, pretrained.encoder.architecture
    are_alike = len({(layer.mixer, layer.ffn) for layer in shape.layers}) == 1
    is_plain = are_alike and not (backbone.pre_norm or backbone.rotary_bases or backbone.windows or shape.is_evolved)
    return is_plain and not (config.teacher or config.init == "random" or pretrained.is_supernet)


def _as_student(encoder: Encoder, teacher: Encoder, config: StudentConfig, output: Output = "logits") -> Encoder:
    """Under the projection to the teacher's width, which all subnets share."""
    if config.space_name != "kd":
        raise InputError("--objective kd matches every head's scores, so its space is kd. Leave out --space.")
    require_heads_like(teacher.architecture, encoder.architecture)
    hidden, wanted = encoder.architecture.hidden, teacher.architecture.hidden
    weights = {"head/out": torch.eye(hidden, wanted), "head/out_bias": torch.zeros(wanted)}
    return encoder.under(Head(wanted, "none", dense=None, output=output), weights)

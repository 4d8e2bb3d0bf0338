"""Small pretrained models as further students of a stored problem."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tinysearch.architectures import Head
from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import FEWEST_TOKENS, VALIDATION_ROWS, VALIDATION_TOKENS
from tinysearch.dataset.splits import needs_test
from tinysearch.errors import InputError
from tinysearch.model import hub
from tinysearch.model.checkpoint import task_export
from tinysearch.model.encoder import Encoder
from tinysearch.model.tokenizer import backend_of
from tinysearch.profiling.lengths import TextLengths
from tinysearch.supernet.checkpoints import save_student
from tinysearch.supernet.job import describe_student, load_start
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.new_tokens import add_unknown_characters
from tinysearch.supernet.ordering import order_by_importance
from tinysearch.supernet.records import UNSHARED, Supernet
from tinysearch.supernet.refit import regress
from tinysearch.table import SAMPLE_ROWS
from tinysearch.tasks import Outputs, TokenTask
from tinysearch.teacher.catalogue import SAME_STUDENT, Start
from tinysearch.teacher.probe import with_identity_head
from tinysearch.tokenization import Encoded, cutting_at, encode
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.history import Check, History
from tinysearch.workdir import RECORD, atomic, fingerprint, write_record

# Teachers rule some tokens out altogether, which a linear fit cannot follow.
_MOST_LOGIT = 20.0


def require_starts(names: Sequence[str]) -> None:
    """Refuse a misspelt name before any long work."""
    for name in sorted({*names} - {SAME_STUDENT}):
        try:
            hub.load_config(name)
        except InputError as error:
            raise refused_start(name, error) from error


def require_unseen_test(names: Sequence[str], *, is_test_given: bool) -> None:
    """Refuse an export as a start unless --test is given, since the rows are held out with no regard to it."""
    if not is_test_given and (export := next(filter(task_export, names), None)):
        raise needs_test(export)


def refused_start(name: str, error: InputError) -> InputError:
    return InputError(f"--students {name}: {error}")


def store_other_start(lead: TaskSupernet, start: Start) -> Supernet:
    """Under a head that is solved for the teacher's outputs, and sorted. This is done once for a problem."""
    require_unseen_test([start.model], is_test_given=lead.supernet.problem.is_test_given)
    workdir, key = lead.supernet.workdir, f"{lead.supernet.key}-{fingerprint(hub.revision(start.model))[:8]}-{UNSHARED}"
    if not (folder := workdir.student(key)).exists():
        _prepare(lead, start, folder)
    if not workdir.supernet(key).exists():
        history = History((Check(0, lead.supernet.record.teacher_score, 0.0),), 0)
        record = replace(
            lead.supernet.record, student_key=key, lead_key=lead.supernet.key, history=history, space="full"
        )
        with atomic(workdir.supernet(key)) as staging:
            write_record(staging / RECORD, record)
    return Supernet(workdir, key)


def _prepare(lead: TaskSupernet, start: Start, folder: Path) -> None:
    (pretrained, own_tokenizer), first, task = load_start(start.model), lead.supernet.student, lead.validation.task
    if first.max_length > (positions := pretrained.encoder.spec.backbone.positions):
        raise InputError(f"It reads at most {positions} tokens, and --max-length is {first.max_length}.")
    tokenizer, answers = cutting_at(backend_of(own_tokenizer), first.max_length), lead.answered("valid")
    encoder, _ = add_unknown_characters(pretrained.encoder, tokenizer, lead.rows.given_texts)
    head = replace(task.new_head("mean"), outputs=first.spec.head.outputs, unit_length=first.spec.head.unit_length)
    if not len(answers.outputs["train"]):
        # The plan saw no use for the teacher's answers, but this head is solved from them.
        answers.extend("train", lead.teacher(), Allowance(), VALIDATION_ROWS)
    taught = answers.outputs["train"][: VALIDATION_TOKENS // 4]
    encoded = encode(tokenizer, task, answers.texts("train")[: len(taught)])
    encoder = _under_solved_head(encoder.to(lead.accelerator.device), head, encoded, taught, lead.accelerator)
    sorting = encoded.windows.take(encoded.windows.leading(FEWEST_TOKENS)).batches(lead.accelerator.token_budget)
    encoder = order_by_importance(encoder, map(lead.accelerator.inputs, sorting), bf16=lead.accelerator.bf16)
    student = describe_student(first.problem, start.model, own_tokenizer, encoder, first.max_length)
    lengths = TextLengths().reading(encode(tokenizer, task, lead.rows.real_texts[:SAMPLE_ROWS]).windows).lengths
    save_student(folder, replace(student, lengths=lengths), encoder, tokenizer)


def _under_solved_head(
    encoder: Encoder, head: Head, encoded: Encoded, taught: Outputs, accelerator: Accelerator
) -> Encoder:
    """A ridge regression from the frozen model's states to the teacher's outputs."""
    hidden, task, kept = encoder.architecture.hidden, encoded.task, encoded.leading(VALIDATION_TOKENS)
    reader = with_identity_head(encoder.under(head, {}))
    encoded, taught = encoded.take(kept), taught[kept]
    states = accelerator.outputs(reader, reader.architecture, encoded.windows)
    if isinstance(task, TokenTask):
        rows = encoded.gather(states)
        aligned = (
            task.align(row[:, :2].astype(np.int64), None, each, 1.0)[1] for row, each in zip(rows, taught, strict=True)
        )
        given = np.vstack([row[:, 2:] for row in rows])
        wanted = np.vstack(list(aligned)).clip(-_MOST_LOGIT, _MOST_LOGIT)
    else:
        given, wanted = states[encoded.bounds[:-1]], taught
    known = np.isfinite(wanted).all(1)
    features, outputs = (torch.from_numpy(each[known]) for each in (given, wanted / np.float32(head.scale)))
    matrix, bias = regress(
        features, outputs, torch.full((len(features),), 1 / len(features)), torch.zeros(hidden, head.outputs)
    )
    return encoder.under(head, {"head/out": matrix, "head/out_bias": bias}).to(encoder.device)

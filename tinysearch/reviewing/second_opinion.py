"""Outputs for labelled rows from models that did not learn them, since an export agrees with the labels it learnt."""

from dataclasses import replace

import numpy as np
import torch

from tinysearch.architectures import WORDS
from tinysearch.config.clock import Allowance
from tinysearch.dataset.language import language_of
from tinysearch.dataset.splits import deal_folds
from tinysearch.errors import InputError
from tinysearch.model.checkpoint import task_export
from tinysearch.model.pretrained import can_teach
from tinysearch.model.tokenizer import backend_of
from tinysearch.ngrams.folds import FoldedNgrams
from tinysearch.progress import say
from tinysearch.study.calibration import blend
from tinysearch.study.ngrams import MOST_TOKENS
from tinysearch.supernet.job import load_start
from tinysearch.tasks import Examples, Floats, Task, task_for
from tinysearch.teacher.catalogue import listed_starts
from tinysearch.teacher.cross_validation import FOLD_COUNT, FewLabels
from tinysearch.teacher.linear_head import LinearHead
from tinysearch.teacher.probe import frozen_vectors
from tinysearch.tokenization import cutting_at, encode, tokenize
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.objectives import LabelledRows
from tinysearch.workdir.export_folder import Manifest


def cross_validated(examples: Examples, manifest: Manifest, start: str | None) -> Floats:
    """Blend n-grams with a linear head on a frozen model's vectors, each fitted without the row's own fold."""
    task = task_for(replace(manifest.goal, labelled=True, windows=False, cutoff=None))
    name = _untaught_model(start, task, examples)
    say(f"Cross-validating {len(examples):,} rows on n-grams and on {name}, which has learnt none of their labels.")
    try:
        pretrained, loaded_tokenizer = load_start(name)
    except InputError as error:
        raise InputError(f"Rows that the export may have learnt are judged with {name}, or --model. {error}") from error
    accelerator = Accelerator.choose("auto", pretrained.encoder.architecture.hidden)
    encoder = pretrained.with_new_head(task.new_head("mean"), task.spec.centre).to(accelerator.device)
    length, tokenizer = min(task.usual_length, encoder.spec.backbone.positions), backend_of(loaded_tokenizer)
    targets, width = task.targets(examples.texts, examples.labels or ()), encoder.spec.head.outputs
    untaught = np.full((len(examples), width), np.nan, np.float32)
    rows = LabelledRows(encode(cutting_at(tokenizer, length), task, examples.texts), targets, untaught)
    folds = deal_folds(examples, FOLD_COUNT, task)
    if folds.max() < FOLD_COUNT - 1:
        raise InputError(
            f"{len(examples):,} labelled rows are too few to judge each by the others. Give more rows, or the "
            "--workdir that made the export, which knows the rows that it learnt."
        )
    vectors = frozen_vectors(encoder, accelerator, rows.tokens, len(rows), Allowance())[0]
    heads = FewLabels(rows, torch.from_numpy(vectors), LinearHead.of(encoder), folds).best().folds
    whole, words = tokenize(cutting_at(tokenizer, MOST_TOKENS), examples.texts), encoder.weights[WORDS].cpu().numpy()
    linear = FoldedNgrams.fit(whole, targets, task, words, folds).outputs(whole, width)
    held = np.flatnonzero(folds >= 0)
    outputs = blend(rows.take(held), heads[held], linear[held]).of(heads, linear)
    # Nothing else teaches a class's only row, so the head that learnt it gives it the benefit of the doubt.
    return np.where(folds[:, None] >= 0, outputs, heads)


def _untaught_model(start: str | None, task: Task, examples: Examples) -> str:
    """Name the `start`, or a listed model if that is not known or may have learnt these labels itself."""
    if start and not (task_export(start) or can_teach(start, task.name)):
        return start
    if listed := [each.model for each in listed_starts(language_of(examples.texts)) if "texts" in each.teaches]:
        return listed[0]
    raise InputError("Rows that the export may have learnt are judged with a pretrained model. Give one as --model.")

"""Choose between pretrained models for a job's labels, by cross-validating a head on each one's frozen vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tokenizers import Tokenizer

from tinysearch.architectures import WORDS
from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import CHECK_ROWS, CHECK_TOKENS, CHUNK_CHARACTERS, FEWEST_ROWS, VALIDATION_ROWS
from tinysearch.dataset.splits import deal_folds
from tinysearch.errors import InputError
from tinysearch.model.encoder import Encoder
from tinysearch.model.tokenizer import backend_of
from tinysearch.ngrams.folds import FoldedNgrams
from tinysearch.problem.rows import cut_to, part_read, row_sizes
from tinysearch.progress import say
from tinysearch.runtime.batches import leading
from tinysearch.study.calibration import blend
from tinysearch.study.judge import Marks
from tinysearch.supernet.job import load_start
from tinysearch.tasks import Examples, Floats, Indices, Task
from tinysearch.teacher.cross_validation import FOLD_COUNT, FewLabels
from tinysearch.teacher.linear_head import LinearHead
from tinysearch.teacher.probe import frozen_vectors
from tinysearch.tokenization import cutting_at, encode, tokenize
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.objectives import LabelledRows

# A rival may have to be cut further, and train for fewer steps, so it must lower the loss by this share.
_LEAST_GAIN = 0.1
# A sample with fewer rows for each class cannot tell two models apart, and its heads would take minutes to solve.
_ROWS_FOR_AN_OUTPUT = 4


def audition(train: Examples, task: Task, accelerator: str, usual: str, rivals: Sequence[str]) -> str:
    """Give the usual model, unless a rival is clearly better on the leading training rows.

    Each is judged beside n-grams, since fine-tuning would teach any of them what those have learnt.
    """
    first = frozen_start(usual, task)
    if (sample := _Sample.of(train, task, *first)) is None:
        return usual
    marks = {usual: sample.marks(*first, accelerator)}
    for name in rivals:
        try:
            marks[name] = sample.marks(*frozen_start(name, task), accelerator)
        except InputError as error:
            say(f"{name} is passed over. {error}")
    losses = {name: each.whole.loss for name, each in marks.items()}
    if len(marks) > 1:
        listed = ", and ".join(f"{loss:.3f} for {name}" for name, loss in losses.items())
        say(f"With each model frozen, the cross-validated loss on {len(sample.folds):,} training rows is {listed}.")
    best = min(losses, key=losses.__getitem__)
    return best if losses[best] < (1 - _LEAST_GAIN) * losses[usual] and marks[best].beats(marks[usual]) else usual


def frozen_start(name: str, task: Task) -> tuple[Encoder, Tokenizer]:
    """Load a start under a new head for this task, with a tokenizer that reads the task's usual length."""
    pretrained, tokenizer = load_start(name)
    encoder = pretrained.with_new_head(task.new_head("mean"), task.spec.centre)
    return encoder, cutting_at(backend_of(tokenizer), min(task.usual_length, encoder.spec.backbone.positions))


@dataclass(frozen=True)
class _Sample:
    """The rows that every model reads, their folds, and the outputs of n-grams that have not learnt from them."""

    examples: Examples
    task: Task
    folds: Indices
    linear: Floats

    @classmethod
    def of(cls, train: Examples, task: Task, encoder: Encoder, tokenizer: Tokenizer) -> "_Sample | None":
        """Draw the sample, or give None if too few of its rows can be held out to judge by."""
        part = part_read(tokenizer, in_windows=False)
        train = train.take(leading(row_sizes(train.texts, part), CHUNK_CHARACTERS // 2, CHECK_ROWS).tolist())
        folds, tokens = deal_folds(train, FOLD_COUNT, task), tokenize(tokenizer, cut_to(train.texts, part))
        count = min(len(tokens.leading(2 * CHECK_TOKENS, CHECK_ROWS)), 2 * VALIDATION_ROWS)
        if np.count_nonzero(folds[:count] >= 0) < max(FEWEST_ROWS, _ROWS_FOR_AN_OUTPUT * encoder.spec.head.outputs):
            return None
        # The n-grams learn from many more rows than the models read, so two folds are enough for them.
        targets, halves = task.targets(train.texts, train.labels or ()), np.where(folds < 0, folds, folds % 2)
        ngrams = FoldedNgrams.fit(tokens, targets, task, encoder.weights[WORDS].numpy(), halves)
        linear = ngrams.outputs(tokens, encoder.spec.head.outputs)
        return cls(train.take(range(count)), task, folds[:count], linear[:count])

    def marks(self, encoder: Encoder, tokenizer: Tokenizer, accelerator_name: str) -> Marks:
        """Mark the blend of the n-grams and of heads on this model's vectors, on the rows that each did not see."""
        texts, accelerator = self.examples.texts, Accelerator.choose(accelerator_name, encoder.architecture.hidden)
        targets = self.task.targets(texts, self.examples.labels or ())
        rows = LabelledRows(encode(tokenizer, self.task, texts), targets, np.full_like(self.linear, np.nan))
        vectors = frozen_vectors(encoder.to(accelerator.device), accelerator, rows.tokens, len(rows), Allowance())[0]
        own = FewLabels(rows, torch.from_numpy(vectors), LinearHead.of(encoder), self.folds).best().folds
        held = np.flatnonzero(self.folds >= 0)
        rows, parts = rows.take(held), (own[held], self.linear[held])
        return Marks.of(rows, blend(rows, *parts).of(*parts))

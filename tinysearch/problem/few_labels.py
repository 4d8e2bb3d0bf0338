"""Rows for a job whose labels are too few to spare any for validation.

The teacher is cross-validated on them instead, and students are validated by how well they agree with it.
"""

import random
from dataclasses import replace

import numpy as np
from tokenizers import Tokenizer

from tinysearch.config.sizes import TRIAL_ROWS, VALIDATION_ROWS
from tinysearch.dataset.augment import augment
from tinysearch.dataset.reading import Dataset
from tinysearch.problem.records import Rows
from tinysearch.problem.rows import DataConfig, cut_to
from tinysearch.runtime.batches import leading
from tinysearch.table import SAMPLE_ROWS
from tinysearch.tasks import TASKS, Examples
from tinysearch.tokenization.vocabulary import words_like

_FEW_ROWS, _FEW_IN_A_CLASS, _NEVER_FEW = 1000, 20, 5000
_VALIDATION_SHARE = 0.2
# The teacher must answer every validation row, which for long ones would take most of a short run.
_VALIDATION_CHARACTERS = 150_000
_ALTERED_PER_ROW, _MOST_ALTERED, _MOST_WORDS = 100, 50_000, 20_000


def has_few_labels(dataset: Dataset) -> bool:
    examples, kind = dataset.examples, TASKS[dataset.task]
    classes = len({*kind.names_in(examples.labels or ())})
    is_few = len(examples) < min(max(_FEW_ROWS, _FEW_IN_A_CLASS * classes), _NEVER_FEW)
    return is_few and kind.suits_linear_models and bool(examples.labels) and len(examples.texts[0]) == 1


def with_text_to_teach(rows: Rows, config: DataConfig, tokenizer: Tokenizer, part: slice) -> Rows:
    """With validation rows if it has none, and many altered rows.

    Those hold words of the teacher's vocabulary that the file lacks, so that a student learns what it knew of them.
    """
    extra, labelled = list(dict.fromkeys(rows.unlabeled)), {*rows.train.texts}
    extra = [row for row in extra if row not in labelled]
    random.Random(config.seed).shuffle(extra)
    count = min(int(_VALIDATION_SHARE * len(extra)), VALIDATION_ROWS)
    if not rows.valid and count >= TRIAL_ROWS:
        rows, extra = replace(rows, valid=Examples(extra[:count], None)), extra[count:]
        extra = rows.learnable(extra)
    real = cut_to(rows.train.texts + extra, part)
    if not rows.valid:
        altered = rows.learnable(augment(real, VALIDATION_ROWS, config.seed + 1)) or real
        sizes = np.array([len(text) for (text,) in altered])
        altered = altered[: len(leading(sizes, _VALIDATION_CHARACTERS, TRIAL_ROWS))]
        rows = replace(rows, valid=Examples(altered, None), valid_is_altered=True)
    count = 0 if config.augment is False else min(_ALTERED_PER_ROW * len(real), _MOST_ALTERED)
    words = words_like(tokenizer, real[:SAMPLE_ROWS], _MOST_WORDS) if count else []
    altered = rows.learnable(augment(real, count, config.seed, words))
    return replace(rows, unlabeled=extra + altered, requested=len(extra), lent_words=words)

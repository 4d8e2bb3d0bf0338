"""Which word embeddings may learn from a problem's rows."""

import random

import torch
from tokenizers import Tokenizer
from torch import Tensor

from tinysearch.problem.records import Rows
from tinysearch.tokenization import tokenize
from tinysearch.tokenization.frequency import texts_holding


def learnt_words(tokenizer: Tokenizer, rows: Rows, vocabulary: int) -> Tensor:
    """Mark the tokens that enough rows hold, and some of those that altered rows were lent.

    Anyone who has the pretrained model can see which vectors have moved, so a rare token's must not.
    """
    marks = torch.zeros(vocabulary, dtype=torch.bool)
    if rows.lent_words:
        # Half stay still by a lot that only the rows' owner can draw, so the rare ones do not stand out among them.
        lot = random.Random(repr(rows.train.texts))
        lent = [(f" {word}",) for word in rows.lent_words if lot.random() < 0.5]
        for texts, may_learn in ((lent, True), (rows.given_texts, False)):
            marks[[token for row in tokenize(tokenizer, texts).ids for token in row.tolist()]] = may_learn
    marks[texts_holding(tokenizer, rows.given_texts).nonzero()[0]] = True
    return marks

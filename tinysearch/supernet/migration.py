"""Word embeddings that an earlier release stored, in the form that this one gives them."""

from dataclasses import replace

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from tinysearch.architectures import WORDS
from tinysearch.model.encoder import Encoder
from tinysearch.problem.records import Rows
from tinysearch.tasks import Indices
from tinysearch.tokenization import tokenize
from tinysearch.tokenization.vocabulary import keep_tokens


def format_2_vocabulary(tokenizer: Tokenizer, rows: Rows, size: int) -> Indices:
    """List the tokens that --vocab-size kept up to format 2, which counted every use in any row."""
    ids = np.concatenate(tokenize(tokenizer, rows.train.texts + rows.unlabeled).ids)
    return keep_tokens(tokenizer, np.bincount(ids, minlength=max(tokenizer.get_vocab().values()) + 1), size)[1]


def in_whole_vocabulary(subnet: Encoder, kept: Indices, words: Tensor) -> Encoder:
    """Give a subnet that has only the `kept` tokens all the others, with their vectors from `words`."""
    own = subnet.weights[WORDS]
    table = words[:, : own.shape[1]].index_copy(0, torch.from_numpy(kept).to(own.device), own)
    return Encoder(subnet.spec.with_vocabulary(len(table)), subnet.architecture, subnet.weights | {WORDS: table})


def without_rare_words(subnet: Encoder, may_learn: Tensor, words: Tensor) -> Encoder:
    """Undo what training up to format 2 did to the vectors of rare tokens, which began as `words`."""
    own = subnet.weights[WORDS]
    return replace(subnet, weights=subnet.weights | {WORDS: own.where(may_learn[:, None], words[:, : own.shape[1]])})

"""Text to tokens, windows and batches."""

from tinysearch.runtime.batches import Batch, Tokens, in_row_order
from tinysearch.runtime.tokenizer import cutting_at
from tinysearch.tokenization.shuffling import shuffled_batches
from tinysearch.tokenization.tokens import Encoded, encode, read_tokenizer, report_cut, tokenize, within_positions
from tinysearch.tokenization.vocabulary import trim_vocabulary

__all__ = [
    "Batch", "Encoded", "Tokens", "cutting_at", "encode", "in_row_order", "read_tokenizer", "report_cut",
    "shuffled_batches", "tokenize", "trim_vocabulary", "within_positions",
]  # fmt: skip

"""Text to tokens, windows and batches."""

from tinysearch.tokenization.batches import Batch, Tokens, in_row_order, shuffled_batches
from tinysearch.tokenization.tokens import cutting_at, read_tokenizer, report_cut, tokenize, within_positions
from tinysearch.tokenization.vocabulary import trim_vocabulary
from tinysearch.tokenization.windows import Encoded, encode

__all__ = [
    "Batch", "Encoded", "Tokens", "cutting_at", "encode", "in_row_order", "read_tokenizer", "report_cut",
    "shuffled_batches", "tokenize", "trim_vocabulary", "within_positions",
]  # fmt: skip

"""Text to tokens, windows and batches."""

from tinysearch.tokenization.batches import Batch, Tokens
from tinysearch.tokenization.tokens import cutting_at, tokenize
from tinysearch.tokenization.windows import Encoded, encode

__all__ = ["Batch", "Encoded", "Tokens", "cutting_at", "encode", "tokenize"]

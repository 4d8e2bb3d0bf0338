"""Where each token stands in its text, from the tokens' spelling alone. tokenizers 1.x no longer says.

Text and tokens are both brought to letters without case or compatibility forms, and walked together. The tokenizer may
have dropped some of the text's characters, such as accents, and may have an unknown token for others.
"""

import json
import re
import string
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

Offsets: TypeAlias = list[tuple[int, int]]

_WORD_START = "\u2581"
_SHOWN_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
# A byte-level vocabulary writes each other byte as a character from 256 up.
_BYTE_OF = {256 + at: byte for at, byte in enumerate(each for each in range(256) if each not in _SHOWN_BYTES)}
_ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002ceaf\U0002f800-\U0002fa1f]")


@dataclass(frozen=True)
class Aligner:
    # What marks a token that continues a word. With it, an unknown token stands for a whole word.
    prefix: str
    unknown: str | None
    added: frozenset[str]
    is_byte_level: bool
    # Then a token that only marks a word's start lies on the word's first character, and not on the space before it.
    drops_spaces: bool
    splits_han: bool
    # Unicode categories that the tokenizer removes.
    dropped: tuple[str, ...]

    @classmethod
    def of(cls, tokenizer_json: str) -> "Aligner":
        written = json.loads(tokenizer_json)
        model, steps = written["model"], _steps([written.get("normalizer"), written.get("pre_tokenizer")])
        bert = steps.get("BertNormalizer", {})
        strips = bert.get("lowercase") if bert.get("strip_accents") is None else bert["strip_accents"]
        return cls(
            model.get("continuing_subword_prefix") or "",
            model.get("unk_token") if model.get("unk_id") is None else model["vocab"][model["unk_id"]][0],
            frozenset(each["content"] for each in written["added_tokens"]),
            "ByteLevel" in steps,
            "WhitespaceSplit" in steps,
            bert.get("handle_chinese_chars", False),
            ("Mn",) * bool(strips or "StripAccents" in steps) + ("Cc", "Cf", "Co") * bert.get("clean_text", False),
        )

    def offsets(self, text: str, tokens: list[str]) -> Offsets:
        """A token with no visible character gets an empty span."""
        folded = [_fold(each, self.dropped) for each in text]
        letters, places = "".join(folded), [at for at, each in enumerate(folded) for _ in each] + [len(text)]
        spelt, spans, at = [*self._spellings(tokens), ("", False)], Offsets(), 0
        for number, token in enumerate(tokens):
            (spelling, is_continued), before = spelt[number], places[at - 1]
            if token == self.unknown and not text.startswith(token, places[at]):
                first, at = self._unknown(text, letters, places, at, spelt[number + 1][0])
            else:
                first, at = _match(letters, spelling, at)
            start, end = (places[first], places[at - 1] + 1) if at > first else (places[at], places[at])
            if is_continued:
                start, end = before, places[at - 1] + 1
            elif spans and tokens[number - 1] == _WORD_START and at > first and (self.drops_spaces or not start):
                spans[-1] = start, start + 1
            spans.append((start, end))
        return spans

    def _spellings(self, tokens: list[str]) -> Iterator[tuple[str, bool]]:
        """The letters that begin in each token, and whether it also holds the rest of a letter from the one before."""
        contents = list(map(self._bytes, tokens))
        whole, end, done, last = b"".join(contents), 0, 0, ""
        for content in contents:
            is_continued, start, end = done > end and bool(_fold(last, self.dropped)), done, end + len(content)
            done = max(done, end)
            # In UTF-8, the later bytes of a character begin with the bits 10.
            while done < len(whole) and whole[done] >> 6 == 2:
                done += 1
            begun = whole[start:done].decode(errors="ignore")
            last = begun[-1:] or last
            yield "".join(_fold(each, self.dropped) for each in begun), is_continued

    def _bytes(self, token: str) -> bytes:
        if token in self.added:
            return token.encode()
        if self.is_byte_level:
            return token.translate(_BYTE_OF).encode("latin-1", "ignore")
        if byte := _ONE_BYTE.fullmatch(token):
            return bytes.fromhex(byte[1])
        return (token.removeprefix(self.prefix) if self.prefix else token.replace(_WORD_START, "")).encode()

    def _unknown(self, text: str, letters: str, places: list[int], at: int, following: str) -> tuple[int, int]:
        """It takes a whole word, or else runs up to the `following` token."""

        def goes_on(end: int) -> bool:
            before, place = places[end - 1], places[end]
            if any(map(str.isspace, text[before:place])):
                return False
            if self.prefix:
                return before == place or not any(map(self._stands_alone, (text[places[at]], text[place])))
            return not (following and letters.startswith(following, end))

        end = min(at + 1, len(letters))
        while end < len(letters) and goes_on(end):
            end += 1
        return at, end

    def _stands_alone(self, character: str) -> bool:
        is_sign = character in string.punctuation or unicodedata.category(character)[0] == "P"
        return is_sign or bool(self.splits_han and _HAN.match(character))


def _steps(written: list[Any]) -> dict[str, dict[str, Any]]:
    """By type, with those inside sequences."""
    steps: dict[str, dict[str, Any]] = {}
    for each in filter(None, written):
        steps |= {each["type"]: each} | _steps(each.get("normalizers") or each.get("pretokenizers") or [])
    return steps


def _match(letters: str, spelling: str, at: int) -> tuple[int, int]:
    """The first and last places of a spelling's letters, passing over any that the tokenizer dropped."""
    if letters.startswith(spelling, at):
        return at, at + len(spelling)
    first = None
    for letter in spelling:
        found = at
        while found < len(letters) and letters[found] != letter and not letters[found].isalnum():
            found += 1
        if found < len(letters):
            first, at = found if first is None else first, found + 1
    return at if first is None else first, at


@lru_cache(maxsize=2**16)
def _fold(character: str, dropped: tuple[str, ...]) -> str:
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    # BERT's cleaning also removes the replacement character.
    plain = plain.replace("\ufffd", "") if "Cc" in dropped else plain
    return "".join(each for each in plain if not each.isspace() and unicodedata.category(each) not in dropped)

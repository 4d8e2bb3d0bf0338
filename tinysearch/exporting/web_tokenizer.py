"""What the web page must know to tokenise as `tokenizers` does, and which tokenizers it can follow."""

import json
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate, groupby
from typing import Any

from tokenizers import Tokenizer, normalizers, pre_tokenizers

from tinysearch.errors import InputError
from tinysearch.runtime.tokenizer import SplitterV0

# Those that page/normalizers.js and page/tokens.js apply.
_KNOWN_STEPS = {
    "normalizer": "BertNormalizer Lowercase NFC NFD NFKC NFKD Precompiled Prepend Replace Strip StripAccents",
    "pre_tokenizer": "BertPreTokenizer ByteLevel Metaspace Whitespace WhitespaceSplit",
    "model": "BPE Unigram WordPiece",
}
_UNKNOWN_BPE_OPTIONS = ("continuing_subword_prefix", "end_of_word_suffix", "dropout")


def require_web_tokenizer(tokenizer: Tokenizer) -> None:
    written = json.loads(tokenizer.to_str())
    unknown = [
        f"the {part.replace('_', '-')} {kind}"
        for part, known in _KNOWN_STEPS.items()
        for kind in _kinds(written[part])
        if kind not in known.split()
    ]
    if written["model"]["type"] == "BPE":
        unknown += [f"BPE with {option}" for option in _UNKNOWN_BPE_OPTIONS if written["model"].get(option)]
    if written["model"].get("byte_fallback") and not _spells_everything(written["model"]):
        unknown.append(f"{written['model']['type']} with this fallback to bytes")
    if unknown:
        raise InputError(
            f"This tokenizer uses {unknown[0]}, which the web page cannot follow exactly. "
            "Leave web out of --format, or give another --model."
        )


def template(tokenizer: Tokenizer, text_count: int) -> list[dict[str, int | None]]:
    """The special tokens of a row, and where each of its texts goes, as the post-processor is seen to put them."""
    slots = SplitterV0(tokenizer).templates[text_count - 1]
    segments = accumulate((int(slot.segment == 1) for slot in slots), max)
    return [
        {"id": special[0] if special else None, "text": None if special else owner, "segment": segment}
        for (owner, special, _), segment in zip(slots, segments, strict=True)
    ]


@cache
def character_classes() -> dict[str, str]:
    """JavaScript patterns. `tokenizers` goes by older Unicode tables than a browser's, so it is asked for them."""
    of_kind: defaultdict[str, str] = defaultdict(str)
    for kind, run in groupby(map(chr, range(sys.maxunicode + 1)), unicodedata.category):
        of_kind[kind] += "".join(run)
    asked = "".join(members for kind, members in of_kind.items() if kind not in ("Cn", "Cs", "Co"))
    decomposed = "".join(sorted(set(normalizers.NFD().normalize_str(asked))))

    def dropped(step: normalizers.Normalizer, text: str) -> set[str]:
        return set(text) - set(step.normalize_str(text))

    cleaning = normalizers.BertNormalizer(True, False, False, False)
    words = pre_tokenizers.BertPreTokenizer().pre_tokenize_str(
        " ".join(f"aa{each}aa" for each in asked if not each.isalnum())
    )
    classes: dict[str, Iterable[str]] = {
        "control": [*(each for each in asked if not (each.isalnum() or cleaning.normalize_str(each))), *of_kind["Co"]],
        "accent": dropped(normalizers.BertNormalizer(False, False, True, False), decomposed),
        "mark": dropped(normalizers.StripAccents(), asked),
        "punctuation": [word for word, _ in words if len(word) == 1],
        "unassigned": of_kind["Cn"],
    }
    return {name: _pattern(members) for name, members in classes.items()}


def _spells_everything(model: dict[str, Any]) -> bool:
    """Where unknown tokens and bytes meet, `tokenizers` orders and places them in its own way."""
    known = model["vocab"]
    return model["type"] == "BPE" and all(
        f"<0x{byte:02X}>" in known or (byte < 128 and chr(byte) in known) for byte in range(256)
    )


def _kinds(step: dict[str, Any] | None) -> Iterator[str]:
    if step and step["type"] == "Sequence":
        for inner in step.get("normalizers") or step.get("pretokenizers") or ():
            yield from _kinds(inner)
    elif step:
        yield step["type"]


def _pattern(members: Iterable[str]) -> str:
    numbered = enumerate(sorted(map(ord, members)))
    ranges = ([code for _, code in run] for _, run in groupby(numbered, lambda each: each[1] - each[0]))
    return "[" + "".join(f"\\u{{{codes[0]:x}}}-\\u{{{codes[-1]:x}}}" for codes in ranges) + "]"

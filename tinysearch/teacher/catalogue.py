"""The list of starts: pretrained models that race, or that teach when no --model is given."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import yaml
from pydantic import TypeAdapter, ValidationError
from tokenizers import Tokenizer

from tinysearch.architectures.notation import PRESETS
from tinysearch.dataset.language import ENGLISH, language_of
from tinysearch.errors import InputError
from tinysearch.table import sample_of
from tinysearch.tasks import Texts

STARTS = PRESETS / "starts.yaml"
# As --students, it rules out other starts.
SAME_STUDENT = "same"
# No vocabulary of one language is this large.
MULTILINGUAL_VOCABULARY = 100_000
_ENGLISH_WORDS = "although already because between enough himself nothing perhaps several therefore whatever yourself"
_MOST_UNKNOWN, _OPENING_CHARACTERS = 0.2, 300
_EMOJI = re.compile("[\u2600-\u27bf\ufe0f\U0001f000-\U0001faff]")


@dataclass(frozen=True)
class Start:
    model: str
    language: Literal["english", "multilingual"] = "multilingual"
    licence: str | None = None
    races: bool = True
    teaches: tuple[str, ...] = ()
    auditions: bool = False


def listed_starts(language: str | None = None) -> list[Start]:
    """All, or those that suit this language."""
    try:
        listed = TypeAdapter(list[Start]).validate_python(yaml.safe_load(STARTS.read_bytes()))
    except (OSError, yaml.YAMLError, ValidationError) as error:
        raise InputError(
            f"Cannot read {STARTS}. Give each entry a model, a language (english or multilingual) and a licence."
        ) from error
    return [each for each in listed if language is None or (each.language == "english") == (language == ENGLISH)]


def listed_licence(model: str) -> str | None:
    return next((each.licence for each in listed_starts() if each.model == model), None)


def choose_starts(names: Sequence[str], texts: Texts) -> list[Start]:
    """For a race: those named, or else the listed ones that suit the text's language."""
    if not names:
        return [each for each in listed_starts(language_of(texts)) if each.races]
    listed = {each.model: each for each in listed_starts()}
    return [listed.get(name, Start(name)) for name in dict.fromkeys(names) if name != SAME_STUDENT]


def reading_fault(name: str, tokenizer: Tokenizer, texts: Texts) -> str | None:
    """Why this model cannot read these texts, if it cannot, and which can."""
    openings = [" ".join(row)[:_OPENING_CHARACTERS] for row in sample_of(list(texts))]
    # Emoji say nothing of the language, and training gives them tokens.
    rows = tokenizer.encode_batch([_EMOJI.sub(" ", each) for each in openings], add_special_tokens=False)
    unknown = {index for index, each in tokenizer.get_added_tokens_decoder().items() if "unk" in each.content.lower()}
    share = sum(index in unknown for row in rows for index in row.ids) / max(sum(map(len, rows)), 1)
    is_english = tokenizer.get_vocab_size() < MULTILINGUAL_VOCABULARY and all(
        len(tokenizer.encode(f" {word}", add_special_tokens=False)) == 1 for word in _ENGLISH_WORDS.split()
    )
    if not (share > _MOST_UNKNOWN or is_english):
        return None
    if (language := language_of(texts)) == ENGLISH and share <= _MOST_UNKNOWN:
        return None
    fault = f"knows none of {share:.0%} of the text's tokens" if share > _MOST_UNKNOWN else "has an English vocabulary"
    others = [each.model for each in listed_starts(language) if each.model != name]
    cure = f"Give --model {others[0]}" if others else "Give a --model for that language"
    return f"{name} {fault}, and the text's language seems to be {language!r}, so it will learn little. {cure}."

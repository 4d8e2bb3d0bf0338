"""What a column's name says of it: a field of a document, one side of a pair, or no input at all."""

import re
from collections.abc import Sequence

from tinysearch.table import name_key

_FIELDS = re.compile(r"\b(title|subject|headline|heading|summary|abstract|body|description|details|steps|message)$")
# What is written after the text or about it may give the label away, and will be missing when the model is served.
_LATER = re.compile(
    r"\b(explanation|rationale|reason(ing)?|justification|why|note|comment|remark|annotat\w+|label\w*|tag|gold"
    r"|answer|response|reply|replie|resolution|solution|outcome|output|completion|predict\w+|selected"
    r"|translat\w+|clean\w*|normali[sz]ed|(pre)?processed|lemma\w*|stemmed|token\w*)s?\b"
)
_HEADINGS = re.compile(r"\b(title|subject|headline|heading)$")
_BODIES = re.compile(r"comments?( text)?|(clean(ed)?|normali[sz]ed|(pre)?processed) (text|content|body)")
_METADATA = re.compile(r"\b(url|link|path|date|time|timestamp|at|by|author|user|name|address|location|agent|source)s?$")
_SIDES = re.compile(
    r"(.*)1 \1[2]|(.*)a \2b|(.*)left(.*) \3right\4|first(.*) second\5|claim evidence|evidence claim|anchor \w+"
    r"|(?:q|question|query)(.*) (?:a|answer|passage|doc|document)\6"
)
_REPLIES = re.compile(r"\b(answer|response|reply|completion|output)s?\b")
_QUESTIONS = re.compile(r"^q(text)?$|\b(questions?|query|prompt|search term)\b")
_COMPARISONS = frozenset(("same", "similarity", "isduplicate", "paraphrase", "isparaphrase", "entailment"))


def names_a_field(name: str) -> bool:
    return _FIELDS.search(_words(name)) is not None


def names_a_question(name: str) -> bool:
    return _QUESTIONS.search(_words(name)) is not None


def names_a_reply(name: str) -> bool:
    return _REPLIES.search(_words(name)) is not None


def is_left_out(name: str, texts: Sequence[str]) -> bool:
    """Say whether it names metadata, something written later, or a version of one of `texts`, as text_en does."""
    words = _words(name)
    is_version = any(_words(text) in words.split() for text in texts) and not names_a_field(name)
    return is_version or bool(_LATER.search(words) or _METADATA.search(words))


def names_the_body(name: str, fields: Sequence[str]) -> bool:
    """Say whether it is the text under these fields. Beside headings alone, `comments` is no remark on a body."""
    are_headings = bool(fields) and all(_HEADINGS.search(_words(each)) for each in fields)
    return are_headings and _BODIES.fullmatch(_words(name)) is not None


def are_named_as_pair(first: str, second: str, header: Sequence[str]) -> bool:
    if name_key(first) == "query":
        return not is_left_out(second, ())
    has_sides = _SIDES.fullmatch(f"{name_key(first)} {name_key(second)}") is not None
    return has_sides or not (_COMPARISONS.isdisjoint(map(name_key, header)) or names_a_field(second))


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).casefold().strip()

"""CoNLL and CoNLL-U: a word and its tag on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from tinysearch.errors import InputError, counted
from tinysearch.files.records import Reading, Record, Request, Tally
from tinysearch.files.text_files import TextFile
from tinysearch.table import is_number, name_key

CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_UNIVERSAL_WIDTH = 10
_DOCUMENT_START = "-DOCSTART-"
_SPAN_TAG = re.compile(r"O|[BIESLU][-_]\S+")
# Not str.split(), since a word may hold a no-break space.
_FIELD = re.compile(r"[^ \t\n]+")
_WORD_NAMES = frozenset({"token", "tokens", "word", "words", "form"})
_UNIVERSAL_ID = re.compile(r"\d+([-.]\d+)?")


def read_conll(file: TextFile, request: Request) -> Reading | None:
    """One row for each sentence, or None if neither the suffix nor the content says CoNLL."""
    lines = [line for line in file.head_lines() if not line.startswith(("#", _DOCUMENT_START))]
    has_tabs = 2 * sum("\t" in line.strip() for line in lines) > sum(bool(line.strip()) for line in lines)
    sentences = [
        [_fields(line, has_tabs) for line in group]
        for is_filled, group in groupby(lines, key=lambda line: bool(line.strip()))
        if is_filled
    ]
    if not sentences:
        return None
    width = Counter(len(word) for sentence in sentences for word in sentence).most_common(1)[0][0]
    first = [name_key(field) for field in sentences[0][0]]
    has_header = not _WORD_NAMES.isdisjoint(first) and first[-1].endswith(("tag", "tags", "label", "labels", "ner"))
    if has_header:
        del sentences[0][0]
    words = [word for sentence in sentences for word in sentence]
    is_universal = width == _UNIVERSAL_WIDTH and all(_UNIVERSAL_ID.fullmatch(word[0]) for word in words)
    tag_at = 3 if is_universal else -1
    tags = Counter(word[tag_at] for word in words if len(word) == width and (is_universal or " " not in word[0]))

    notes: list[str] = []
    if file.suffix not in CONLL_SUFFIXES:
        # Most lines, not all: a broken one should be reported, not turn the file into another format.
        if not (is_universal or 2 <= width <= 4) or tags.total() <= 0.9 * len(words):
            return None
        has_spans = sum(count for tag, count in tags.items() if _SPAN_TAG.fullmatch(tag)) > 0.9 * tags.total()
        if has_spans and not is_universal:
            # Without empty lines, a long file or one with a header marks its sentences in some column.
            if len(sentences) == 1 and (len(words) > 200 or not _SPAN_TAG.fullmatch(sentences[0][0][-1]) or has_header):
                return None
        elif _are_tags(tags) and len(sentences) > 1 and (is_universal or len(request.header_names & set(first)) < 2):
            if not is_universal:
                notes.append(f"{file.path} was read as CoNLL, one tagged word a line. If it is not, add a header.")
        elif not (is_universal and file.head.startswith("#")):
            return None
    elif not is_universal and not 2 <= width <= 4:
        raise InputError(
            f"{file.path} has {counted(width, 'column')}, where CoNLL has 2 to 4 and CoNLL-U has 10. "
            "Put one word on each line, with its tag last."
        )
    is_numbered = is_universal or (
        width > 2 and all(word[0].isdecimal() for word in words) and any(len(each) > 1 for each in sentences)
    )

    def is_word(fields: list[str]) -> bool:
        """Whether a line that starts with "#" is a word, such as a hashtag, and no comment."""
        tag = fields[-1]
        looks_tagged = has_tabs or tag in tags or tag == "#" or tag.isupper() or bool(_SPAN_TAG.fullmatch(tag))
        return not is_numbered and len(fields) == width and looks_tagged and "=" not in fields[1:-1]

    def records() -> Iterator[Record]:
        skipped, awaits_header = Tally(), has_header
        numbered = enumerate(file.lines(), start=1)
        for is_filled, group in groupby(numbered, key=lambda pair: bool(pair[1].strip())):
            sentence: list[tuple[int, str, str]] = []
            for number, line in group if is_filled else ():
                fields = _fields(line, has_tabs)
                fields = fields if len(fields) == width or "\t" in line else _fields(line, False)
                is_comment = line.startswith("#") and (not sentence or line.startswith("# "))
                if line.startswith(_DOCUMENT_START) or (is_comment and not is_word(_fields(line, has_tabs))):
                    skipped.add(number)
                elif awaits_header:
                    awaits_header = False
                elif len(fields) != width or not fields[tag_at]:
                    raise InputError(
                        f"{file.path}, line {number} has {counted(len(fields), 'column')} where {width} are expected. "
                        "Give each word a tag, and leave an empty line after each sentence."
                    )
                # In CoNLL-U, 1-2 and 1.1 are a contraction and an elided word, beside the words themselves.
                elif fields[is_numbered] and (not is_universal or fields[0].isdecimal()):
                    sentence.append((number, fields[is_numbered], fields[tag_at]))
                else:
                    skipped.add(number)
            if sentence:
                starts, *columns = zip(*sentence, strict=True)
                yield starts[0], request.cells(columns, file.path, starts[0])
        notes.extend(skipped.skipped(file.path, "comment or other wordless line"))

    return Reading(("tokens", "tags"), records(), notes)


def _fields(line: str, has_tabs: bool) -> list[str]:
    return [field.strip(" ") for field in line.rstrip("\n\t ").split("\t")] if has_tabs else _FIELD.findall(line)


def _are_tags(tags: Counter[str]) -> bool:
    """Whether these are parts of speech or entity types without B- and I-, rather than classes of single words."""
    are_capitals = all(tag == tag.upper() and not is_number(tag) for tag in tags) and any(map(str.isalpha, tags))
    return 2 * tags["O"] > tags.total() or (are_capitals and 3 < len(tags) < tags.total())

"""CoNLL and CoNLL-U: a word and its tags on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby

from tinysearch.errors import InputError, counted
from tinysearch.files.records import Reading, Record, Request, distinct_names, skipped_note
from tinysearch.files.text_files import TextFile
from tinysearch.table import is_number, name_key

CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
_UNIVERSAL = ("id", "tokens", "lemma", "tags", "xpos", "feats", "head", "deprel", "deps", "misc")
_DOCUMENT_START = "-DOCSTART-"
_SPAN_TAG, _SURE_TAG = re.compile(r"O|[A-Zbiesmlu][-_]\S+|\S+[-_][BIESM]"), re.compile(r"O$|B-[^\W\d]")
# Not str.split(), since a word may hold a no-break space.
_FIELD = re.compile(r"[^ \t\n]+")
_WORD_NAMES = frozenset({"token", "tokens", "word", "words", "form"})
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")


def read_conll(file: TextFile, request: Request) -> Reading | None:
    """Give a row for each sentence and a list for each column, or None if neither suffix nor content says CoNLL."""
    lines = [line for line in file.head_lines() if not line.startswith(("#", _DOCUMENT_START))]
    has_tabs = 2 * sum("\t" in line.strip() for line in lines) > sum(bool(line.strip()) for line in lines)
    groups = groupby(lines, key=lambda line: bool(line.strip()))
    if not (sentences := [[_fields(line, has_tabs) for line in group] for is_filled, group in groups if is_filled]):
        return None
    width = Counter(len(word) for sentence in sentences for word in sentence).most_common(1)[0][0]
    first = [name_key(field) for field in sentences[0][0]]
    has_header = not _WORD_NAMES.isdisjoint(first) and first[-1].endswith(("tag", "tags", "label", "labels", "ner"))
    header, count = sentences[0].pop(0) if has_header else [], sum(map(len, sentences))
    whole = [[word for word in sentence if len(word) == width] for sentence in sentences]
    columns = [Counter(word[at] for sentence in whole for word in sentence) for at in range(width)]
    is_universal = width == len(_UNIVERSAL) and all(map(_WORD_NUMBER.fullmatch, columns[0]))
    spans = [at for at, own in enumerate(columns) if any(map(_SURE_TAG.match, own)) and _mostly(own, _SPAN_TAG, count)]
    named = [at for at, name in enumerate(first[:width]) if name in _WORD_NAMES and has_header]
    worded = (at for at in range(width) if at not in spans and (at < width - 1 or spans) and _holds_words(whole, at))
    word_at = 1 if is_universal else next(chain(named, worded), 0)

    notes: list[str] = []
    if file.suffix not in CONLL_SUFFIXES and not is_universal:
        if (
            width < 2
            or not _mostly(columns[word_at], _FIELD, count)
            or (not has_header and request.count_names(first) > 1)
        ):
            return None
        # Without empty lines, a long file or one with a header marks its sentences in some column.
        if not sentences[1:] and (count > 200 or has_header or not _SPAN_TAG.fullmatch(sentences[0][0][-1])):
            return None
        if not spans and (width > 4 or not sentences[1:] or not _are_tags(columns[-1])):
            return None
        if not spans:
            notes.append(f"{file.path} was read as CoNLL, one tagged word a line. If it is not, add a header.")
    elif width < 2:
        raise InputError(f"{file.path} has 1 column, where CoNLL has 2 or more. Put a word and its tag on each line.")
    elif file.suffix not in CONLL_SUFFIXES and not (_are_tags(columns[3]) or file.head.startswith("#")):
        return None
    names = [*header] if len(header) == width > 2 else [str(at + 1) for at in range(width)]
    # Noun phrases are chunks, which stand beside the entities in CoNLL-2003. Of other rivals, none is named the tags.
    likeliest = [at for at in spans if not {"B-NP", "I-NP"} & {*columns[at]}] or [width - 1][: width < 5] or spans
    if len(likeliest) == 1 and names[likeliest[0]].isdecimal():
        names[likeliest[0]] = "tags"
    names = ["tokens" if at == word_at else "id" if name == "1" else name for at, name in enumerate(names)]

    def is_word(fields: list[str]) -> bool:
        """Whether a line that starts with "#" is a word, such as a hashtag, and no comment."""
        tag = fields[-1]
        looks_tagged = has_tabs or tag in columns[-1] or tag == "#" or tag.isupper() or bool(_SPAN_TAG.fullmatch(tag))
        return not word_at and len(fields) == width and looks_tagged and "=" not in fields[1:-1]

    def records() -> Iterator[Record]:
        skipped, awaits_header = list[int](), has_header
        for is_filled, group in groupby(enumerate(file.lines(), start=1), key=lambda pair: bool(pair[1].strip())):
            sentence: dict[int, list[str]] = {}
            for number, line in group if is_filled else ():
                fields = _fields(line, has_tabs)
                fields = fields if len(fields) == width or "\t" in line else _fields(line, False)
                is_comment = line.startswith("#") and (not sentence or line.startswith("# "))
                if line.startswith(_DOCUMENT_START) or (is_comment and not is_word(_fields(line, has_tabs))):
                    skipped.append(number)
                elif awaits_header:
                    awaits_header = False
                elif len(fields) != width or not all(fields[at] for at in likeliest if not is_universal):
                    raise InputError(
                        f"{file.path}, line {number} has {counted(len(fields), 'column')} where {width} are expected. "
                        "Give each word a tag, and leave an empty line after each sentence."
                    )
                # In CoNLL-U, 1-2 and 1.1 are a contraction and an elided word, beside the words themselves.
                elif fields[word_at] and (not is_universal or fields[0].isdecimal()):
                    sentence[number] = fields
                else:
                    skipped.append(number)
            if sentence:
                yield min(sentence), request.cells(zip(*sentence.values(), strict=True), file.path, min(sentence))
        notes.extend(skipped_note(skipped, file.path, "comment or other wordless line"))

    return Reading(_UNIVERSAL if is_universal else distinct_names(names), records(), notes)


def _fields(line: str, has_tabs: bool) -> list[str]:
    return [field.strip(" ") for field in line.rstrip("\n\t ").split("\t")] if has_tabs else _FIELD.findall(line)


def _mostly(values: Counter[str], pattern: re.Pattern[str], lines: int) -> bool:
    """Most lines are enough, since a broken one should be reported, and not turn the file into another format."""
    return sum(count for value, count in values.items() if pattern.fullmatch(value)) > 0.9 * lines


def _holds_words(sentences: list[list[list[str]]], at: int) -> bool:
    """Columns before the words count them, or name their document."""
    return any(len(values := {word[at] for word in each}) > 1 and not all(map(is_number, values)) for each in sentences)


def _are_tags(tags: Counter[str]) -> bool:
    """Whether these are parts of speech or entity types without B- and I-, rather than classes of single words."""
    are_capitals = all(tag == tag.upper() and not is_number(tag) for tag in tags) and any(map(str.isalpha, tags))
    return 2 * tags["O"] > tags.total() or (are_capitals and 3 < len(tags) < tags.total())

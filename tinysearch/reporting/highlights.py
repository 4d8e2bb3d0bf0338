"""An explanation on a terminal: the text with its weightiest words marked, and their weights."""

import itertools

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from tinysearch.progress import printable
from tinysearch.results import Explanation
from tinysearch.runtime.predictions import Word

# Words that weigh less than this share of the weightiest are listed, but would only blur the text if they were marked.
_MARKED_SHARE = 0.2


def print_explanation(explanation: Explanation) -> None:
    """Print, for each label, the words that speak for it in green and those against it in red."""
    console = Console(highlight=False)
    for label, group in itertools.groupby(explanation.words, key=lambda word: word.label):
        words = list(group)
        marked = [each for each in words if abs(each.weight) >= _MARKED_SHARE * abs(words[0].weight)]
        weights = Text(", ").join(Text(f"{printable(each.text)} {each.weight:+.3g}", _style(each)) for each in words)
        lines = [Text.assemble(f"{printable(label)}: " if label else "", weights)]
        # Without colours, the text again would say nothing new.
        for part, text in enumerate(explanation.texts if console.is_terminal else ()):
            lines.insert(part, _highlighted(text, [each for each in marked if each.part == part]))
        for line in lines:
            console.print(
                Padding.indent(line, 2) if console.is_terminal else Text("  ") + line, soft_wrap=not console.is_terminal
            )


def _highlighted(text: str, words: list[Word]) -> Text:
    shown, done = Text(), 0
    for word in sorted(words, key=lambda each: each.start):
        shown.append(printable(text[done : word.start])).append(printable(word.text), f"{_style(word)} reverse")
        done = word.end
    return shown.append(printable(text[done:]))


def _style(word: Word) -> str:
    return "green" if word.weight > 0 else "red"

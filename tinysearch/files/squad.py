"""SQuAD's nested JSON."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tinysearch.errors import InputError


def is_article(item: dict[str, Any]) -> bool:
    paragraphs = item.get("paragraphs")
    return isinstance(paragraphs, list) and all(isinstance(each, dict) and "qas" in each for each in paragraphs)


def questions_in(articles: Sequence[dict[str, Any]], path: Path) -> Iterator[dict[str, Any]]:
    """SQuAD's nested form as the Hub's flat one."""
    for number, article in enumerate(articles, start=1):
        try:
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    answers = [] if question.get("is_impossible") is True else question.get("answers")
                    yield {
                        "id": question.get("id"),
                        "title": article.get("title"),
                        "question": question["question"],
                        "context": paragraph["context"],
                        # No answers at all, as in a file to predict, is not the same as an impossible question.
                        "answers": None
                        if answers is None
                        else {
                            "text": [answer["text"] for answer in answers],
                            "answer_start": [int(answer["answer_start"]) for answer in answers],
                        },
                    }
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{path}, article {number} is not in SQuAD's form ({error!r}). Give each paragraph a context and "
                "qas, each of those a question, and each answer a text and an answer_start."
            ) from None

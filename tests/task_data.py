"""Small files for each task, whose labels a tiny model can learn."""

import json
import random

from support import BAD, FILLER, GOOD, write_csv


def sentence(rng, *words, length=(3, 6)):
    mixed = [*rng.choices(FILLER, k=rng.randint(*length)), *words]
    rng.shuffle(mixed)
    return " ".join(mixed)


def multilabel(folder, rng):
    chosen = [[kind for kind in ("praise", "blame") if rng.random() < 0.5] for _ in range(400)]
    words = {"praise": GOOD, "blame": BAD}
    rows = [(sentence(rng, *(rng.choice(words[kind]) for kind in kinds)), ";".join(kinds)) for kinds in chosen]
    return write_csv(folder / "moods.csv", rows)


def regression(folder, rng):
    """Prices far from zero, which a head that starts at zero would never reach."""
    kinds = [rng.randrange(3) for _ in range(400)]
    rows = [(sentence(rng, (BAD, FILLER, GOOD)[kind][0]), round(5000 + 300 * kind + rng.random(), 2)) for kind in kinds]
    return write_csv(folder / "prices.csv", rows, ("text", "score"))


def ranking(folder, rng):
    queries = dict.fromkeys(sentence(rng) for _ in range(100))
    rows = [
        (query, sentence(rng, rng.choice((BAD, GOOD)[place == 3])), int(place == 3))
        for query in queries
        for place in range(6)
    ]
    return write_csv(folder / "pairs.csv", rows, ("query", "passage", "label"))


def tagging(folder, rng):
    """Some sentences are longer than the model reads at once, and "zzfine" takes several tokens."""
    tags = dict.fromkeys([*GOOD, "zzfine"], "B-good") | dict.fromkeys(BAD, "B-bad")
    texts = (sentence(rng, *rng.sample(list(tags), 2), length=(3, 60 if row % 10 == 0 else 6)) for row in range(300))
    path = folder / "words.conll"
    path.write_text("\n\n".join("\n".join(f"{word}\t{tags.get(word, 'O')}" for word in text.split()) for text in texts))
    return path


def qa(folder, rng):
    """SQuAD 2.0. The answer is the word of praise, if the context has one."""

    def paragraph(number):
        answer = rng.choice(GOOD) if number % 4 else None
        context = sentence(rng, answer or "dull", length=(5, 70 if number % 5 == 0 else 10))
        answers = [{"text": answer, "answer_start": context.index(answer)}] if answer else []
        return {
            "context": context,
            "qas": [{"id": str(rng.random()), "question": "was the film so", "answers": answers}],
        }

    articles = [{"title": f"article {title}", "paragraphs": list(map(paragraph, range(10)))} for title in range(30)]
    path = folder / "squad.json"
    path.write_text(json.dumps({"version": "v2.0", "data": articles}))
    return path


def embedding(folder, rng):
    path = folder / "lines.txt"
    path.write_text("\n".join(sentence(rng, rng.choice(GOOD + BAD)) for _ in range(300)))
    return path


def write(task, folder):
    return globals()[task](folder, random.Random(0))

"""`tinysearch eval`: score an export on a labelled file, or compare it with another model."""

from dataclasses import replace
from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.dataset.reading import ReadOptions
from tinysearch.errors import InputError
from tinysearch.exporting.comparison import Difference, compare
from tinysearch.exporting.evaluation import evaluate, read_examples
from tinysearch.exporting.model import Model
from tinysearch.reporting.sheets import Piece, require_sheet, write_sheet
from tinysearch.results import EvalResult
from tinysearch.table import Table
from tinysearch.tasks import Examples
from tinysearch.workdir import Workdir
from tinysearch.workdir.export_folder import Export


def eval(folder: Path, settings: Settings) -> EvalResult:
    model, out = Model(Export(folder)), settings.out if "out" in settings.stated else None
    if settings.data is None:
        raise InputError("There is nothing to score. Give a labelled file as --data.")
    reading = ReadOptions(settings.text, settings.label, encoding=settings.encoding, split="test")
    if settings.against is None:
        if out:
            raise InputError("In `eval`, --out is for the disagreements with another model. Name that with --against.")
        return evaluate(model, settings.data, reading, settings.metric)
    if out:
        require_sheet(out, source=settings.data, overwrite=settings.overwrite)
    examples = read_examples(model, settings.data, reading)
    result, differences = compare(model, settings.against, examples, settings.metric, Workdir(settings.workdir))
    if out:
        write_sheet(out, [_sheet(examples, differences)])
    return replace(result, path=out)


def _sheet(examples: Examples, differences: list[Difference]) -> Piece:
    texts, labels = ("text", "text_pair")[: len(examples.texts[0])], examples.labels
    rows = [
        [*examples.texts[each.row], *([labels[each.row]] if labels else []), each.theirs.answer_text()]
        for each in differences
    ]
    table = Table((*texts, *["label"] * bool(labels), "against"), rows, [each.row for each in differences])
    return Piece(table, texts, [each.ours.best(3) for each in differences])

"""`tinysearch eval`: score an export on a labelled file, or compare it with another model."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.dataset.reading import ReadOptions
from tinysearch.errors import BudgetError, InputError
from tinysearch.exporting.comparison import Difference, compare
from tinysearch.exporting.evaluation import evaluate, read_examples, read_pairs
from tinysearch.exporting.model import Model
from tinysearch.progress import say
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
        result = evaluate(model, settings.data, reading, settings.metric)
        if not model.task.has_labels:
            say("To see whether an index of the teacher's vectors can be kept, give --against teacher, or its name.")
        return _gated(result, model, settings)
    if out:
        require_sheet(out, source=settings.data, overwrite=settings.overwrite)
    examples = _rows_to_compare(model, settings.data, reading)
    result, differences = compare(model, settings.against, examples, settings.metric, Workdir(settings.workdir))
    if out:
        write_sheet(out, [_sheet(examples, differences)])
    return _gated(replace(result, path=out), model, settings)


def _rows_to_compare(model: Model, path: Path, reading: ReadOptions) -> Examples:
    if not model.task.has_labels:
        # A file of single texts may have columns that are no scores, and is then read as it was in training.
        with suppress(InputError):
            if (pairs := read_pairs(path, reading)) and len(pairs.texts[0]) == 2:
                return pairs
    return read_examples(model, path, reading)


def _gated(result: EvalResult, model: Model, settings: Settings) -> EvalResult:
    """Fail below --min-score, or past --max-drop from the other model's score, or else from the export's own."""
    fact, manifest = f"The {result.metric} is {result.score:.4f} on {result.rows:,} rows", model.export.manifest
    cure = "`tinysearch review` lists the mistakes." if model.task.suits_linear_models else "Train it on such rows."
    if settings.min_score is not None and result.score < settings.min_score:
        raise BudgetError(f"{fact}, below --min-score {settings.min_score:g}. {cure}")
    if settings.max_drop is None:
        return result
    if not result.against and manifest.metric != result.metric:
        raise InputError(
            f"--max-drop needs a score to start from, and the export's own is {manifest.metric}, not {result.metric}. "
            "Give --against, or --min-score."
        )
    # With no labels the score is agreement, which the other model has in full.
    before = manifest.score if not result.against else 1.0 if result.against_score is None else result.against_score
    if (drop := round(before - result.score, 9)) > settings.max_drop:
        whose = result.against or "the export on its test rows"
        raise BudgetError(
            f"{fact}, {100 * drop:.1f} points below the {before:.4f} of {whose}, and past --max-drop "
            f"{100 * settings.max_drop:g}%. {cure}"
        )
    return result


def _sheet(examples: Examples, differences: list[Difference]) -> Piece:
    texts, labels = ("text", "text_pair")[: len(examples.texts[0])], examples.labels
    rows = [
        [*examples.texts[each.row], *([labels[each.row]] if labels else []), each.theirs.answer_text()]
        for each in differences
    ]
    table = Table((*texts, *["label"] * bool(labels), "against"), rows, [each.row for each in differences])
    return Piece.of(table, texts, [each.ours.best(3) for each in differences])

"""The n-grams that may ship beside an encoder or alone: fitting them once, and how much text they get to read."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tinysearch.architectures import WORDS, ModelSpec
from tinysearch.architectures.architecture import LEAST_LENGTH, NO_ENCODER
from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import CHUNK_CHARACTERS
from tinysearch.dataset.splits import deal_folds
from tinysearch.graph.builder import build_graph
from tinysearch.graph.ngrams import Ngrams
from tinysearch.ngrams.fitting import fit_ngrams
from tinysearch.ngrams.folds import FoldedNgrams
from tinysearch.problem.rows import part_read, row_sizes
from tinysearch.problem.teacher_outputs import FOLDS
from tinysearch.profiling.workload import reading
from tinysearch.progress import Progress, say
from tinysearch.runtime.batches import leading
from tinysearch.runtime.session import Runner
from tinysearch.study.budget import LENGTH_STEP, Budget, PricedSpace
from tinysearch.study.calibration import blend
from tinysearch.study.judge import Marks, first_unbeaten, judging_rows
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Floats
from tinysearch.teacher.cross_validation import FOLD_COUNT
from tinysearch.tokenization import Tokens, tokenize
from tinysearch.tokenization.tokens import joined
from tinysearch.training.objectives import LabelledRows
from tinysearch.workdir import fingerprint
from tinysearch.workdir.tensor_files import load_arrays, save_arrays

MOST_TOKENS = 4096
# The encoder keeps at least the rest of a budget's time, and of its size.
_MOST_TIME, _MOST_SIZE = 0.8, 0.3


def stored_ngrams(loaded: TaskSupernet, max_bytes: int | None, allowance: Allowance) -> Ngrams | None:
    """Give the n-grams of this start's tokens, fitted if need be.

    None means that they cannot serve this job.
    """
    task, train, lead = loaded.answered("valid").labelled_task, loaded.rows.train, loaded.supernet.lead
    can_be_weighed = loaded.rows.valid.labels or FOLDS in loaded.answered("valid").outputs
    if not (lead.record.races and task.suits_linear_models and train.labels and can_be_weighed) or task.spec.windows:
        return None
    # Most starts of one language share a vocabulary, and so the ids of these rows.
    key = fingerprint([row.tolist() for row in loaded.validation.tokens.ids], max_bytes)
    if not (path := lead.folder / "ngrams" / f"{key}.safetensors").exists():
        # Fitting takes about as long as tokenising.
        tokens = loaded.whole_tokens = _tokens_in_time(loaded, allowance.share(1 / 2))
        train, words = train.take(range(len(tokens))), loaded.pretrained.weights[WORDS].cpu().numpy()
        room, merit = int(_MOST_SIZE * max_bytes) if max_bytes else None, _merit(loaded)
        targets = task.targets(train.texts, train.labels or ())
        fitted = fit_ngrams(tokens, targets, task, allowance, room, words, merit, are_pairs=len(train.texts[0]) == 2)
        save_arrays(path, fitted.arrays() if fitted else {})
    arrays = load_arrays(path, "Delete it and repeat the command.")[0]
    return Ngrams.of(arrays) if arrays else None


def beside_teacher(loaded: TaskSupernet, ngrams: Ngrams, max_length: int) -> tuple[LabelledRows, Floats, Floats]:
    """Give labelled rows with the teacher's outputs and the n-grams', neither of which has learnt from them.

    Where labels are too few for validation rows, both come from the same cross-validation.
    """
    answers = loaded.answered("valid")
    if loaded.rows.valid.labels:
        return judging_rows(loaded), answers.held_out("valid"), validation_outputs(loaded, ngrams, max_length)
    folded, teachers = _folded(loaded), answers.outputs[FOLDS]
    with reading(loaded.tokenizer, max_length):
        rows = answers.learnt_rows(loaded.tokenizer, np.arange(len(loaded.rows.train)), teachers[:0])
    linear, held = folded.outputs(rows.tokens, teachers.shape[1]), np.flatnonzero(folded.fold_of_row >= 0)
    return rows.take(held), teachers[held], linear[held]


def _folded(loaded: TaskSupernet) -> FoldedNgrams:
    """Cross-validate the n-grams once, on the teacher's folds."""
    if loaded.folded_ngrams is None:
        task, train = loaded.answered("valid").labelled_task, loaded.rows.train
        tokens = _tokens_in_time(loaded, Allowance())
        targets, words = task.targets(train.texts, train.labels or ()), loaded.pretrained.weights[WORDS].cpu().numpy()
        folds = deal_folds(train, FOLD_COUNT, task)
        loaded.folded_ngrams = FoldedNgrams.fit(tokens, targets, task, words, folds)
    return loaded.folded_ngrams


def validation_outputs(loaded: TaskSupernet, ngrams: Ngrams, max_length: int) -> Floats:
    with reading(loaded.tokenizer, max_length):
        return ngrams.outputs(tokenize(loaded.tokenizer, loaded.rows.valid.texts))


def with_ngrams(budget: Budget, loaded: TaskSupernet, priced: PricedSpace, ngrams: Ngrams) -> Budget:
    """Keep room in a budget for the n-grams, and settle how far they read on where the encoder stops.

    They may take half of the time, and more only where the judge sees a gain from that beside the teacher. They
    never take what the whole model needs if that fits, nor what the smallest does.
    """
    workload = priced.fleet.workload
    assert budget.request and workload
    runner, length = ngram_runner(loaded.spec, ngrams), budget.request.max_length
    options = {length: replace(budget, request=workload.request(length, budget.ms, runner))}
    # Another device times the graph only at the encoder's length, so it could not vouch for reading on.
    if workload.may_read_less and priced.fleet.is_here:
        # Altered validation rows were cut short, so they cannot show how long a request is.
        texts = workload.texts[:: max(len(workload.texts) // len(loaded.rows.valid), 1)]
        with reading(loaded.tokenizer, MOST_TOKENS):
            longest = np.quantile(tokenize(loaded.tokenizer, texts).lengths, 0.99)
        while length < longest:
            length = min(round(length * LENGTH_STEP), MOST_TOKENS)
            if (longer := replace(budget, request=workload.request(length, budget.ms, runner))).outside_share > 1:
                break
            options[length] = longer
    shapes = priced.space.largest, replace(priced.space.smallest, length=budget.lengths[-1])
    precision = priced.roomiest_precision(budget)
    kept = priced.price(shapes[not priced.fits(priced.price(shapes[0], precision), budget)], precision)
    reserving = {at: replace(each, ngram_bytes=ngrams.size_bytes) for at, each in options.items()}
    roomy = {at: each for at, each in reserving.items() if each.outside_share < _MOST_TIME and priced.fits(kept, each)}
    has_labels = bool(loaded.rows.valid.labels)
    if not (roomy or has_labels) and priced.fits(kept, budget):
        # With few labels, the judge can weigh n-grams alone only against an encoder that has them too.
        return budget
    roomy = roomy or {min(options): budget}
    cheap = max((at for at, each in roomy.items() if each.outside_share <= 1 / 2), default=min(roomy))
    lengths = [each for each in roomy if each >= cheap]
    held_out = [beside_teacher(loaded, ngrams, each) for each in lengths]
    chosen = first_unbeaten([Marks.of(rows, blend(rows, *both).of(*both)) for rows, *both in held_out])
    score = Marks.of(held_out[chosen][0], held_out[chosen][2]).whole.score
    say(f"For {budget.name}, n-grams read up to {lengths[chosen]:,} tokens. Alone they validate at {score:.3f}.")
    budget = replace(roomy[lengths[chosen]], ngram_length=max(options), ngram_score=score if has_labels else None)
    if workload.holds_for_most and workload.may_read_less and budget.ms and workload.shape[0] < workload.max_length:
        # Few rows go further, and the n-grams read those. The budget then holds even if later texts run longer.
        budget = replace(
            budget, lengths=(budget.lengths[0] or max(workload.shape[0], LEAST_LENGTH), *budget.lengths[1:])
        )
    return budget


def ngram_runner(spec: ModelSpec, ngrams: Ngrams) -> Runner:
    return Runner(build_graph(spec, NO_ENCODER, {}, "int8", ngrams=ngrams).model, cores=1)


def _merit(loaded: TaskSupernet) -> Callable[[Ngrams], float] | None:
    """Give what rates n-grams on the validation rows, if those have labels."""
    if not loaded.rows.valid.labels:
        return None
    with reading(loaded.tokenizer, MOST_TOKENS):
        rows, tokens = judging_rows(loaded), tokenize(loaded.tokenizer, loaded.rows.valid.texts)

    def merit(ngrams: Ngrams) -> float:
        outputs = ngrams.outputs(tokens)
        return Marks.of(rows, blend(rows, 0 * outputs, outputs).of(0 * outputs, outputs)).whole.merit

    return merit


def _tokens_in_time(loaded: TaskSupernet, allowance: Allowance) -> Tokens:
    """Tokenise the leading training rows whole, on from those that have been, for as long as time allows."""
    texts, parts = loaded.rows.train.texts, [loaded.whole_tokens] if loaded.whole_tokens else []
    done = sum(map(len, parts))
    with reading(loaded.tokenizer, MOST_TOKENS), Progress("Reading the rows for n-grams") as progress:
        sizes = row_sizes(texts, part_read(loaded.tokenizer, in_windows=False))
        while done < len(texts) and not (parts and allowance.expired):
            count = len(leading(sizes[done:], CHUNK_CHARACTERS, 1))
            parts.append(tokenize(loaded.tokenizer, texts[done : done + count]))
            progress.update((done := done + count) / len(texts))
    return joined(parts)

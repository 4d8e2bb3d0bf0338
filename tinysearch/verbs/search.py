"""`tinysearch search`: the most accurate subnet that measures within each budget.

What needs torch is imported late, so that a search with no supernet answers without it.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tinysearch.architectures import WORDS, weight_shapes
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.architectures.grid import space_named
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import SERVING_SETTINGS, WINNER_SETTINGS, Settings
from tinysearch.errors import InputError
from tinysearch.pipeline.plan import Plan
from tinysearch.problem.records import Shape
from tinysearch.profiling.devices import DeviceConfig, open_fleet
from tinysearch.profiling.lengths import TextLengths, generic_spec
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import say
from tinysearch.results import SearchResult, first_of_several
from tinysearch.study.budget import Budget, BudgetConfig, PricedSpace, read_budgets
from tinysearch.study.finalists import Timer
from tinysearch.study.searches import SearchConfig, open_database, search_path, search_result, searched_space
from tinysearch.study.unscored import BERT_BASE, what_fits
from tinysearch.study.winners import Winners
from tinysearch.supernet.records import TRAIN_COMMAND, Student, Supernet
from tinysearch.teacher.catalogue import MULTILINGUAL_VOCABULARY, SAME_STUDENT
from tinysearch.workdir import Unfinished, Workdir, write_record

if TYPE_CHECKING:
    from tinysearch.study.scoring import SubnetScorer, TuningScorer
    from tinysearch.study.trials import Study
    from tinysearch.supernet.loaded import LoadedSupernet

# Of --max-size, in int8.
_WORDS_SHARE, _FEWEST_WORDS = 0.65, 4000


def search(workdir: Workdir, settings: Settings, allowance: Allowance) -> SearchResult:
    """Search the workdir's supernet, or if it has none, list the shapes that fit."""
    settings.select(SearchConfig).require_possible_race()
    if (supernet := Supernet.current(workdir)) and _needs_first_token(supernet, settings):
        from tinysearch.verbs.train import train

        say("--space stock needs a head that reads the first token, so the teacher is made again with one.")
        train(workdir, settings.model_copy(update={"seed": workdir.remembered().get("seed", 0)}), allowance)
        supernet = Supernet.required(workdir)
    if supernet is None or settings.score_on:
        settings.select(BudgetConfig).require_any()
    if supernet is None:
        return first_of_several(_what_fits(workdir, settings))

    from tinysearch.supernet.starts import require_starts
    from tinysearch.training.loop import TrainerConfig
    from tinysearch.verbs.loading import load_supernet

    settings = with_vocabulary_to_fit(settings, supernet.student)
    require_starts(settings.students)
    loaded = load_supernet(supernet, settings.select(TrainerConfig), settings.stated, settings.vocab_size)
    return search_supernet(loaded, settings, Plan.of(allowance, ("n-grams", "study", "race")))


def with_vocabulary_to_fit(settings: Settings, student: Student) -> Settings:
    """A multilingual model's word embeddings alone can exceed --max-size, though most are of other languages."""
    words, width = weight_shapes(student.spec, student.shape.architecture)[WORDS]
    is_settled = settings.vocab_size or settings.students or student.is_general
    if is_settled or words < MULTILINGUAL_VOCABULARY or not settings.max_size or words * width < settings.max_size:
        return settings
    kept = max(int(_WORDS_SHARE * settings.max_size / width), _FEWEST_WORDS)
    say(f"To fit --max-size, the vocabulary keeps the {kept:,} tokens that suit this text best (--vocab-size).")
    return settings.model_copy(update={"vocab_size": kept})


def _needs_first_token(supernet: Supernet, settings: Settings) -> bool:
    """Say whether `train` chose the mean unasked, as it does for a sentence embedder, and that will not serve."""
    is_mean = supernet.student_shape.spec.head.pooling == "mean" and "pooling" not in settings.given
    return settings.space == "stock" and is_mean and not (supernet.student.is_teacher or supernet.student.is_general)


def search_supernet(loaded: "LoadedSupernet", settings: Settings, plan: Plan, *, reuse: bool = False) -> SearchResult:
    """Find and store each budget's winner. With `reuse`, a budget that was searched in this way keeps its own."""
    from tinysearch.study.searcher import Searcher, search_budgets
    from tinysearch.study.trials import Study

    supernet = loaded.supernet
    database = open_database(config := settings.select(SearchConfig), supernet)
    space = searched_space(supernet.space_for(settings.space, loaded.spec), settings.strategy)
    workload = loaded.workload(is_length_fixed=bool(config.keeps_plain))
    with open_fleet(config.devices, loaded.text_lengths, workload) as fleet:
        settings.remember(SERVING_SETTINGS)
        scorer = _scorer(loaded, fleet, settings)
        fleet.cover(space.spec, space.largest, settings.probes, plan.peek("study"))
        budgets = read_budgets(config.budget, supernet.student.teacher_shape, fleet)
        if fleet.workload and not fleet.is_here:
            say("Only this machine's CPU is sent text, so the time to tokenise and decode is estimated here.")
        timer = Timer(PricedSpace(space.spec, space, fleet, settings.max_size))
        budgets = _with_ngrams(loaded, budgets, timer.priced, config, plan.begin("n-grams"))
        # Starts that were asked for by name must get their race, which n-grams alone would skip.
        timer.require_possible(budgets, has_ngrams=all(each.ngram_length for each in budgets) and not config.students)
        plan.note_score(budgets[0].ngram_score)
        studying = plan.begin("study")
        # The whole model's states are read only if a subnet needs them.
        loaded.calibrating = studying
        study = Study(
            timer.priced,
            scorer.quickly,
            settings.strategy,
            config.trial_count,
            settings.seed,
            database,
            loaded.block_errors,
        )
        may_stay_whole = bool(workload) and not config.space
        searcher = Searcher(study, timer, scorer, may_stay_whole, config.asks_for_a_study, plan.cuts)
        results, unfinished = search_budgets(loaded, searcher, budgets, config, studying, reuse=reuse)
        with TemporaryDirectory() as private:
            # The workers of a shared study may share the workdir too, and each holds its own race.
            rounds = Unfinished(Path(private)) if database else unfinished
            results = _raced(loaded, results, budgets, study, config, plan.begin("race"), rounds)
    Winners(tuple(results), settings.remembered(WINNER_SETTINGS)).save(supernet)
    unfinished.end()
    return first_of_several(results)


def _with_ngrams(
    loaded: "LoadedSupernet", budgets: list[Budget], priced: PricedSpace, config: SearchConfig, allowance: Allowance
) -> list[Budget]:
    from tinysearch.study.ngrams import stored_ngrams, with_ngrams
    from tinysearch.supernet.loaded import TaskSupernet

    is_ruled_out = config.keeps_plain or SAME_STUDENT in config.students
    if is_ruled_out or not (priced.fleet.workload and isinstance(loaded, TaskSupernet)):
        return budgets
    ngrams = stored_ngrams(loaded, config.budget.max_size, allowance)
    return [with_ngrams(each, loaded, priced, ngrams) for each in budgets] if ngrams else budgets


def _raced(
    loaded: "LoadedSupernet",
    found: list[SearchResult],
    budgets: list[Budget],
    study: "Study",
    config: SearchConfig,
    allowance: Allowance,
    unfinished: Unfinished,
) -> list[SearchResult]:
    """A result that already names its student has been through here."""
    from tinysearch.study.entrants import OtherStarts
    from tinysearch.study.race import Race, needs_race, record_race
    from tinysearch.supernet.loaded import TaskSupernet

    fleet = study.priced.fleet
    results = [replace(each, student=each.student or loaded.supernet.student.model) for each in found]
    if config.keeps_to_model or config.budget.is_open or not isinstance(loaded, TaskSupernet):
        return results
    unraced = ((at, each) for at, each in enumerate(found) if not each.student and each.arch != NO_ENCODER)
    racing = [at for at, each in unraced if needs_race(loaded, each, config.students)]
    race = Race(OtherStarts(loaded, fleet, config), unfinished)
    for done, at in enumerate(racing):
        results[at] = race.hold(results[at], budgets[at], partial(allowance.share, 1 / (len(racing) - done)))
        write_record(path := search_path(loaded.supernet, budgets[at].name, config, fleet), results[at])
        if results[at].race:
            with study.opened(f"{budgets[at].name}-race", path.with_suffix(".journal")) as stored:
                record_race(stored, results[at].race)
    # The losers' weights would otherwise stay in memory to the end.
    loaded.others = {key: each for key, each in loaded.others.items() if key in {one.supernet for one in results}}
    return results


def _scorer(loaded: "LoadedSupernet", fleet: Fleet, settings: Settings) -> "SubnetScorer | TuningScorer":
    from tinysearch.pipeline.task_job import prepare_task_job
    from tinysearch.study.scoring import SubnetScorer, TuningScorer
    from tinysearch.supernet.job import JobConfig

    if not settings.score_on:
        return SubnetScorer(loaded.inherited, loaded.judge, fleet.first.serving.batch, fleet.dialect)
    is_ready = loaded.supernet.record.history.steps or (loaded.solves and not loaded.supernet.is_stand_in)
    if not (loaded.supernet.student.is_general and is_ready):
        raise InputError("--score-on is for a supernet from `train --objective mlm` or kd. Leave it out.")
    tunings = (settings.for_tuning(model=loaded.supernet.folder, data=path) for path in settings.score_on)
    jobs = (prepare_task_job(each.select(JobConfig)) for each in tunings)
    return TuningScorer(loaded.inherited, [(job.encoder, job.trainer()) for job in jobs], settings.score_steps)


def _what_fits(workdir: Workdir, settings: Settings) -> list[SearchResult]:
    if (limits := settings.select(BudgetConfig)).seeks_fastest:
        raise InputError(f"--max-drop needs scores, and {workdir.root} holds no supernet. Run `{TRAIN_COMMAND}` first.")
    say(f"{workdir.root} holds no supernet, so BERT-base stands in for the teacher and nothing is scored.")
    with open_fleet(settings.select(DeviceConfig), TextLengths()) as fleet:
        settings.remember(SERVING_SETTINGS)
        spec = generic_spec(max(target.serving.seq_len for target in fleet))
        spec = spec.with_vocabulary(settings.vocab_size) if settings.vocab_size else spec
        fleet.cover(spec, BERT_BASE, settings.probes, Allowance())
        budgets = read_budgets(limits, Shape(spec, BERT_BASE), fleet)
        timer = Timer(
            PricedSpace(spec, space_named(settings.space or "full", spec, BERT_BASE), fleet, settings.max_size)
        )
        results = [search_result(each, *what_fits(timer, each), timer.priced, workdir) for each in budgets]
    say(f"To score these on your data, run `{TRAIN_COMMAND}` and search again.")
    return [replace(each, max_drop=settings.max_drop, vocab_size=settings.vocab_size) for each in results]

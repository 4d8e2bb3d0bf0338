"""`tinysearch run`: every step in turn, inside one allowance of time, reusing what is finished."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer

from tinysearch.architectures.grid import space_named
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import SERVING_SETTINGS, Settings
from tinysearch.errors import InputError
from tinysearch.exporting.baselines import baseline_outputs
from tinysearch.exporting.coverage import require_vouching_rows
from tinysearch.exporting.exporter import ExportConfig, export_folders
from tinysearch.exporting.records import ExportRecord
from tinysearch.exporting.thresholds import ThresholdConfig, wanted_detector
from tinysearch.exporting.web import require_web
from tinysearch.pipeline.needs import follow_search, planned
from tinysearch.pipeline.plan import LEAST_SHARE, MOST_OF_IT, STEPS, TRAIN_STEPS, Plan
from tinysearch.pipeline.room import Room
from tinysearch.pipeline.supernet_training import finished_supernet, train_or_reuse
from tinysearch.profiling.devices import DeviceConfig, open_fleet
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import breaking_silence
from tinysearch.results import ExportResult
from tinysearch.study.budget import BudgetConfig, PricedSpace, read_budgets
from tinysearch.study.finalists import FULL_ENOUGH, Timer
from tinysearch.study.searches import SearchConfig, open_database, read_search, search_path, searched_space
from tinysearch.supernet.job import Job, TaskJob
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.supernet.starts import require_starts, require_unseen_test
from tinysearch.tasks import task_for
from tinysearch.teacher.catalogue import SAME_STUDENT
from tinysearch.tokenization import tokenize, trim_vocabulary
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.export import export_winners, patience
from tinysearch.verbs.finetune import train_winners
from tinysearch.verbs.loading import load_supernet
from tinysearch.verbs.search import search_supernet, with_vocabulary_to_fit
from tinysearch.verbs.train import make_current, prepare_job, prepare_student
from tinysearch.workdir import Workdir, fingerprint
from tinysearch.workdir.export_folder import Manifest, different_export, existing_manifest


def run(workdir: Workdir, settings: Settings, allowance: Allowance) -> ExportResult:
    """Export the best model that meets each budget, found within the time allowed."""
    _check_settings(settings)
    plan = Plan.of(allowance, STEPS)
    if settings.arch:
        plan.skip("profile", "n-grams", "study", "race")
    with breaking_silence(plan.report_progress), ExitStack() as stack:
        supernet, settings, tokenizer = _teach(workdir, settings, plan, stack)
        loaded = load_supernet(supernet, settings.select(TrainerConfig), settings.stated, settings.vocab_size)
        loaded.known_tokenizer = tokenizer
        if not plan.cuts and isinstance(loaded, TaskSupernet):
            # The teacher read only the rows' openings, and a later command may need its true answers.
            stack.callback(loaded.forget_validation_answers)
        if not settings.arch:
            follow_search(plan, loaded, search_supernet(loaded, settings, plan, reuse=True))

        training = replace(plan.begin("training"), least_seconds=LEAST_SHARE * (settings.time or 0))
        if isinstance(loaded, TaskSupernet):
            # Its time is hard to foresee, so it is spent where the training can make up for it.
            baseline_outputs(loaded, has_time=plan.cuts or not patience(allowance).expired)
        # A whole model that was fine-tuned as the teacher, or came as one, has nothing to learn from itself.
        spare = training.reserving(plan.needs.get("training", 0))
        can_learn = supernet.student.is_only_probed and not spare.expired
        whole = None if settings.arch or settings.steps or can_learn else supernet.student.shape.architecture
        trains = plan.retrains or can_learn or not spare.reserving(training.least_seconds).expired
        # An export that is to stay may be of an untrained refit, which more training would only contradict.
        trains = trains and not all(_existing_exports(settings).values())
        if trains and (trained := train_winners(loaded, settings, training, reuse=True, spared=whole)):
            plan.note_score(trained[0].score)

        if settings.select(BudgetConfig).seeks_fastest:
            # --max-drop has held on validation rows, so the test rows only report.
            settings = settings.model_copy(update={"max_drop": None})
        return export_winners(loaded, settings, plan.begin("comparison"), allowance)


def _teach(workdir: Workdir, settings: Settings, plan: Plan, stack: ExitStack) -> tuple[Supernet, Settings, Tokenizer]:
    """Read the job, plan it and make its supernet. The job ends here, since it holds a second copy of the weights."""
    job, reuse = prepare_job(workdir, settings, room=_room(settings, plan)), _reuse(settings)
    if is_finished := bool(finished_supernet(workdir, job, **reuse)):
        plan.skip(*TRAIN_STEPS)
    budgets = len(settings.select(BudgetConfig).names)
    settings = with_vocabulary_to_fit(settings, job.student)
    stack.enter_context(planned(plan, job, budgets=budgets, warns=not is_finished))
    kept = _check_before_training(workdir, job, settings, Allowance() if settings.arch else plan.begin("profile"))
    limits, must_cut = settings.select(BudgetConfig), is_finished or not _may_skip_cutting(job, settings)
    if limits.is_open and not (settings.arch or settings.steps) and isinstance(job, TaskJob):
        # No cut can be better than the whole model, so that comes first.
        plan.follow_fit(MOST_OF_IT, learns_from_answers=bool(job.other_teacher), must_cut=must_cut)
        plan.skip("race")
        if plan.cuts and not (job.other_teacher or job.rows.requested):
            plan.cut_last()
    elif not (settings.steps or limits.seeks_fastest) and isinstance(job, TaskJob):
        plan.follow_fit(kept, learns_from_answers=bool(job.other_teacher), must_cut=must_cut)
        if not must_cut and budgets == 1 and job.can_train_once:
            plan.train_once_if_it_pays(kept)
        if not (job.other_teacher or job.rows.requested or settings.select(SearchConfig).asks_for_a_study):
            plan.cut_last_if_it_pays(kept)
    plan.announce()
    supernet, _ = train_or_reuse(workdir, job, prepare_student, plan, **reuse)
    make_current(supernet, job, settings, plan)
    return supernet, settings, job.tokenizer


def _room(settings: Settings, plan: Plan) -> Room | None:
    """Give the limits by which a start may be chosen. A speed-up or a drop is from the start itself, so is none."""
    limits = settings.select(BudgetConfig)
    if limits.speedup or limits.seeks_fastest or not limits.has_limit:
        return None
    key = fingerprint(limits.names, limits.max_size, settings.remembered(SERVING_SETTINGS))
    return Room(key, limits, settings.select(DeviceConfig), settings.probes, plan.allowance)


def _reuse(settings: Settings) -> dict[str, bool]:
    """Say which stored supernets serve. A drop that was measured from a frozen teacher would mean little."""
    return {"any_length": settings.steps is None, "may_be_frozen": settings.max_drop is None}


def _may_skip_cutting(job: Job, settings: Settings) -> bool:
    """Say whether a short job may go without a cut. A finished teacher's refit can be far better than n-grams."""
    has_no_teacher = isinstance(job, TaskJob) and job.needs_tuning and not job.other_teacher
    return has_no_teacher and _may_ship_ngrams(job, settings) and not settings.select(SearchConfig).asks_for_a_study


def _may_ship_ngrams(job: Job, settings: Settings) -> bool:
    """Say whether the job and its settings allow a model that is n-grams alone."""
    needs_encoder = settings.arch or settings.students or settings.steps or "seq_len" in settings.given
    if needs_encoder or settings.max_drop is not None or settings.select(SearchConfig).keeps_plain:
        return False
    # With few labels, a threshold is set by the teacher's probabilities.
    has_threshold = settings.select(ThresholdConfig).is_given
    return isinstance(job, TaskJob) and job.suits_ngrams and not (has_threshold and not job.rows.valid.labels)


def _check_settings(settings: Settings) -> None:
    if settings.arch is None and settings.objective != "task":
        settings.select(BudgetConfig).require_any()
    if settings.arch and settings.select(BudgetConfig).has_limit:
        raise InputError("--arch skips the search, so a budget would not be kept. Give one or the other.")
    if settings.word_bits and settings.max_size:
        raise InputError("--max-size chooses the word embeddings' bits. Leave out --word-bits.")
    if settings.score_on and settings.objective == "task":
        raise InputError("--score-on is for --objective mlm or kd. Leave it out.")
    if absent := [path for path in settings.score_on if not path.exists()]:
        raise InputError(f"--score-on: {absent[0]} does not exist. Check the path.")
    if settings.arch and {*settings.students} - {SAME_STUDENT}:
        raise InputError("--arch and --students cannot be combined. Give one of the two.")
    settings.select(SearchConfig).require_possible_race()
    require_starts(settings.students)
    require_unseen_test(settings.students, is_test_given=settings.test is not None)
    open_database(settings.select(SearchConfig), None)


def _check_before_training(workdir: Workdir, job: Job, settings: Settings, allowance: Allowance) -> float:
    """Refuse now whatever would otherwise fail after all the training. Gives the share of the model that will fit."""
    spec, largest, lengths = job.student.spec, job.encoder.architecture, job.student.text_lengths
    if "web" in settings.format:
        require_web(job.problem.task_spec, job.tokenizer)
    if isinstance(job, TaskJob):
        wanted_detector(task := task_for(job.problem.task_spec), job.rows, settings.select(ThresholdConfig))
        if settings.min_precision:
            require_vouching_rows(task, job.rows, settings.min_precision, has_folds=job.problem.has_few_labels)
    workload = job.workload(is_length_fixed=bool(settings.select(SearchConfig).keeps_plain))
    if isinstance(job, TaskJob) and workload and settings.vocab_size:
        trimmed, kept = trim_vocabulary(job.tokenizer, job.rows.given_texts, settings.vocab_size)
        spec, lengths = spec.with_vocabulary(len(kept)), lengths.reading(tokenize(trimmed, job.rows.real_texts))
        workload = replace(workload, tokenizer=trimmed)
    with open_fleet(settings.select(DeviceConfig), lengths, workload) as fleet:
        settings.remember(SERVING_SETTINGS)
        _check_out(workdir, job, settings, fleet)
        if settings.arch:
            job.student.check(settings.arch)
            return settings.arch.matrix_weights / largest.matrix_weights
        fleet.cover(spec, largest, settings.probes, allowance)
        budgets = read_budgets(settings.select(BudgetConfig), job.student.teacher_shape, fleet)
        space = searched_space(space_named(settings.space_name, spec, largest), settings.strategy)
        timer = Timer(priced := PricedSpace(spec, space, fleet, settings.max_size))
        if settings.select(BudgetConfig).is_open:
            return 1.0
        timer.require_possible(budgets, has_ngrams=_may_ship_ngrams(job, settings))
        if all(map(timer.uncut_within, budgets)) and not settings.select(SearchConfig).asks_for_a_study:
            return 1.0
        return min(FULL_ENOUGH, *(1 / priced.use(largest, priced.roomiest_precision(each), each) for each in budgets))


def _existing_exports(settings: Settings) -> dict[tuple[str, Path], Manifest | None]:
    """Give each budget's name and folder, with any export there that is not to be overwritten."""
    names = [""] if settings.arch else settings.select(BudgetConfig).names
    places = zip(names, export_folders(settings.select(ExportConfig), names), strict=True)
    return {(name, folder): existing_manifest(folder, overwrite=settings.overwrite) for name, folder in places}


def _check_out(workdir: Workdir, job: Job, settings: Settings, fleet: Fleet) -> None:
    """An export already in --out may stay only if this run will reuse all that led to it."""
    supernet = finished_supernet(workdir, job, **_reuse(settings))
    for (name, folder), existing in _existing_exports(settings).items():
        if existing is None:
            continue
        if supernet is None or supernet.key != existing.supernet:
            raise different_export(folder)
        path = search_path(supernet, name, settings.select(SearchConfig), fleet)
        search = read_search(path) if path.exists() and not settings.arch else None
        # The judge may have changed the search's shape, and the record says to what.
        record = ExportRecord.last_of(supernet, search)
        if existing.arch != (record.result.arch if record else search.arch if search else settings.arch):
            raise different_export(folder)

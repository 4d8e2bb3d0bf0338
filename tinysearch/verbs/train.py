"""`tinysearch train`: one supernet, from which every budget's model is cut."""

from dataclasses import replace

from tinysearch.config.clock import Allowance
from tinysearch.config.settings import FILE_SETTINGS, INCIDENTAL_SETTINGS, TRAINING_SETTINGS, Settings
from tinysearch.errors import InputError
from tinysearch.papers.general import prepare_general
from tinysearch.papers.text_job import TextJob, prepare_text_job
from tinysearch.pipeline.needs import planned
from tinysearch.pipeline.plan import TRAIN_STEPS, Plan
from tinysearch.pipeline.preparation import Prepared, prepare_task
from tinysearch.pipeline.room import Room
from tinysearch.pipeline.supernet_training import finished_supernet, restore_student, train_or_reuse, untrained_supernet
from tinysearch.pipeline.task_job import prepare_task_job
from tinysearch.reporting.review_sheet import write_rows_to_label
from tinysearch.results import TrainResult
from tinysearch.supernet.job import Job, JobConfig, TaskJob
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir
from tinysearch.workdir.data_files import note_data_files


def train(workdir: Workdir, settings: Settings, allowance: Allowance) -> TrainResult:
    if settings.arch and settings.init != "random":
        if "arch" in settings.flagged:
            raise InputError("In `train`, --arch is the shape of random weights. Give --init random, or leave it out.")
        settings = settings.model_copy(update={"arch": None})
    job, any_length = prepare_job(workdir, settings), settings.time is None and settings.steps is None
    with planned(
        plan := Plan.of(allowance, TRAIN_STEPS), job, warns=not finished_supernet(workdir, job, any_length=any_length)
    ):
        supernet, reused = train_or_reuse(workdir, job, prepare_student, plan, any_length=any_length)
        make_current(supernet, job, settings, plan)
    record, student = supernet.record, supernet.student
    return TrainResult(
        path=supernet.folder,
        arch=student.shape.architecture,
        task=student.problem.task_spec.task,
        metric=record.metric,
        score=record.history.best.score,
        teacher_score=record.teacher_score,
        rows=student.problem.row_counts,
        rows_cut=student.rows_cut,
        rows_taught=record.rows_taught,
        steps=record.history.steps,
        reused=reused,
        to_label=supernet.rows_to_label if supernet.rows_to_label.exists() else None,
    )


def prepare_job(workdir: Workdir, settings: Settings, earlier: Supernet | None = None, room: Room | None = None) -> Job:
    remembered, is_new_shape = workdir.remembered(), "init" in settings.stated and settings.arch
    was_random = (remembered.get("init"), remembered.get("model")) == ("random", settings.model)
    # Random weights took their shape from --arch, which is never remembered.
    current = Supernet.current(workdir) if was_random and settings.init == "random" and not is_new_shape else None
    if current and current.student_folder.exists():
        settings = settings.model_copy(update={"arch": current.student_shape.architecture})
    config = settings.select(JobConfig)
    return (
        prepare_task_job(config, workdir, earlier, room)
        if settings.objective == "task"
        else prepare_text_job(workdir, config)
    )


def prepare_student(supernet: Supernet, job: Job, plan: Plan) -> Prepared:
    if isinstance(job, TextJob):
        return prepare_general(supernet, job)
    assert isinstance(job, TaskJob)
    return prepare_task(supernet, job, plan)


def make_current(supernet: Supernet, job: Job, settings: Settings, plan: Plan) -> None:
    restore_student(supernet, job, prepare_student, plan)
    is_unlabelled = settings.classes and job.problem.columns.label is None
    if is_unlabelled and isinstance(job, TaskJob) and not supernet.rows_to_label.exists():
        answers = job.teacher_outputs(supernet.workdir.teacher_outputs(supernet.record.outputs_key))
        write_rows_to_label(supernet.rows_to_label, answers)
    settings.remember(TRAINING_SETTINGS, supernet.key)
    note_data_files(supernet.workdir, supernet.key, (getattr(settings, name) for name in FILE_SETTINGS))
    supernet.workdir.unfinished("train", supernet.key).end()


def supernet_or_model(workdir: Workdir, settings: Settings, allowance: Allowance, *, may_skip: bool) -> Supernet:
    """The supernet of these settings. If there is none and it `may_skip` that, the model stands in as it is."""
    current, remembered = Supernet.current(workdir), workdir.remembered()
    stated = settings.stated.intersection(TRAINING_SETTINGS).difference(INCIDENTAL_SETTINGS)
    if not (stated or (current is None and may_skip and settings.model)):
        return Supernet.required(workdir)
    is_same = all(value == remembered.get(name) for name, value in settings.remembered(tuple(stated)).items())
    if current and is_same:
        # Another seed is for this verb, and must not split the rows anew.
        settings = settings.model_copy(update={"seed": remembered.get("seed", 0)})
    # Only reading the model and the data shows whether they have changed.
    job = prepare_job(workdir, settings, current if current and is_same and current.is_whole else None)
    supernet = finished_supernet(workdir, replace(job, config=replace(job.config, time=None)), any_length=True)
    if current and current.key.startswith(job.key) and not (may_skip and current.is_stand_in):
        supernet = current
    if supernet is None and not may_skip:
        raise InputError(
            f"{workdir.root} holds no supernet for this model and data, as they are now. "
            "Run `tinysearch train`, or give --arch to cut one model with no supernet."
        )
    with planned(plan := Plan.of(allowance, ("teacher", "answers", "training")), job, warns=False):
        supernet = supernet or untrained_supernet(workdir, job, prepare_student, plan, settings.arch)
        make_current(supernet, job, settings, plan)
    return supernet

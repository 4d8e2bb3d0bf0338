"""A general model's supernet, which learns plain text and has no task yet."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

from tinysearch.config.sizes import CHECK_TOKENS
from tinysearch.model.encoder import Encoder
from tinysearch.papers.text_job import TextJob, text_trainer
from tinysearch.pipeline.preparation import Prepared, untrained_record
from tinysearch.problem.corpus import held_out_rows
from tinysearch.problem.records import TEACHER_WEIGHTS
from tinysearch.supernet.calibration import corpus_rows
from tinysearch.supernet.checkpoints import save_student
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.supernet.ordering import order_by_importance
from tinysearch.supernet.records import Supernet
from tinysearch.tokenization import Tokens
from tinysearch.training.text_trainers import TextTrainer
from tinysearch.workdir import RECORD, WEIGHTS, atomic, retrain_cure, write_record


@dataclass
class GeneralSupernet(LoadedSupernet):
    @cached_property
    def trainer(self) -> TextTrainer:
        student, folder, teacher = self.supernet.student, self.supernet.problem_folder, None
        if student.problem.task_spec.task == "kd" and (shape := student.teacher_shape):
            teacher = Encoder.load(folder / TEACHER_WEIGHTS, shape.spec, shape.architecture, retrain_cure(folder))
        return text_trainer(self.supernet.workdir, student, self.tokenizer, teacher, self.accelerator, self.config)

    def judge_of(self, split: str) -> TextTrainer:
        return replace(self.trainer, held_out=held_out_rows(self.supernet.workdir, self.supernet.problem, split))

    def teacher_score(self, split: str) -> float:
        record = self.supernet.record
        return record.teacher_score if split == "valid" else record.teacher_test_score or 0.0

    def _calibrating_rows(self, tokens: int) -> Tokens:
        return corpus_rows(self.trainer.corpus, tokens)


def prepare_general(supernet: Supernet, job: TextJob) -> Prepared:
    """Store the problem and the student, reusing whatever is stored, and score the model as it came."""
    workdir = supernet.workdir
    if not workdir.problem(job.problem.key).exists():
        with atomic(workdir.problem(job.problem.key)) as staging:
            write_record(staging / RECORD, job.problem)
            if job.teacher:
                job.teacher.save(staging / TEACHER_WEIGHTS)
    folder = workdir.student(job.key)
    trainer = text_trainer(workdir, job.student, job.tokenizer, job.teacher, job.accelerator, job.config.trainer)
    if not folder.exists():
        encoder = job.encoder
        if job.student.is_self_distilled:
            tokens = corpus_rows(trainer.corpus, CHECK_TOKENS)
            batches = map(job.accelerator.inputs, tokens.batches(job.accelerator.token_budget))
            # Each head must still match the teacher's of the same number.
            encoder = order_by_importance(
                encoder.to(job.accelerator.device), batches, bf16=job.accelerator.bf16, moves_heads=False
            )
        save_student(folder, job.student, encoder, job.tokenizer)
    encoder = Encoder.load(folder / WEIGHTS, job.encoder.spec, job.encoder.architecture, retrain_cure(folder))
    encoder = encoder.to(job.accelerator.device)
    valid = test = 0.0
    if job.rival:
        judges = trainer, replace(trainer, held_out=held_out_rows(workdir, job.problem, "test"))
        valid, test = (each.assess(job.rival.to(encoder.device), job.rival.architecture).score for each in judges)
    record = untrained_record(job, job.key, "", job.problem.task_spec.metric, valid)
    rows = partial(corpus_rows, trainer.corpus)
    record = replace(record, teacher_test_score=test)
    return Prepared(encoder, lambda: trainer, trainer, record, job.student.is_self_distilled, rows)

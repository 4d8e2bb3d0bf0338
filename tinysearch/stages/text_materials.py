"""The materials of a general supernet, and the files that make a folder of its weights a checkpoint."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from tinysearch.config.settings import Settings
from tinysearch.exporting.descriptions import as_json
from tinysearch.model.checkpoint import DESCRIPTION, Description
from tinysearch.model.encoder import Encoder
from tinysearch.problem.corpus import Corpus
from tinysearch.stages.pace import pace
from tinysearch.stages.task_materials import TaskMaterials
from tinysearch.supernet.loaded import Materials
from tinysearch.supernet.records import TEACHER_WEIGHTS, TOKENIZER, Supernet, TeacherRecord, retrain_cure
from tinysearch.supernet.text_job import refuse_task_options
from tinysearch.tokenization.batches import Tokens
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.text_trainers import DistillingTrainer, MaskingTrainer, TextTrainer
from tinysearch.workdir import Workdir, record_text


def open_materials(supernet: Supernet, settings: Settings, vocab_size: int | None = None) -> Materials:
    if not supernet.teacher.goal.is_general:
        return TaskMaterials(supernet, settings, vocab_size)
    refuse_task_options(settings)
    return TextMaterials(supernet, settings, None)


@dataclass
class TextMaterials(Materials):
    @cached_property
    def trainer(self) -> TextTrainer:
        record, folder, teacher = self.supernet.teacher, self.supernet.teacher_folder, None
        if record.goal.task == "kd" and (shape := record.teacher_shape):
            teacher = Encoder.load(folder / TEACHER_WEIGHTS, shape.spec, shape.architecture, retrain_cure(folder))
        return text_trainer(self.supernet.workdir, record, self.tokenizer, teacher, self.accelerator, self.settings)

    def judge_of(self, split: str) -> TextTrainer:
        return replace(self.trainer, held_out=held_out_rows(self.supernet.workdir, self.supernet.teacher, split))

    def teacher_score(self, split: str) -> float:
        record = self.supernet.record
        return record.teacher_score if split == "valid" else record.teacher_test_score or 0.0


def text_trainer(
    workdir: Workdir,
    record: TeacherRecord,
    tokenizer: Tokenizer,
    teacher: Encoder | None,
    accelerator: Accelerator,
    settings: Settings,
) -> TextTrainer:
    corpus, held_out = Corpus.open(workdir.corpus(record.corpora["train"])), held_out_rows(workdir, record, "valid")
    corpus = replace(corpus, held_out=corpus.rows - record.row_counts["train"])
    if teacher:
        return DistillingTrainer(
            corpus=corpus, held_out=held_out, teacher=teacher.to(accelerator.device), **pace(settings, accelerator)
        )
    tokens = {role: token for role, token in record.tokenizer_settings.items() if role.endswith("_token")}
    named = {role: found for role, token in tokens.items() if (found := tokenizer.token_to_id(token)) is not None}
    return MaskingTrainer(
        corpus=corpus,
        held_out=held_out,
        mask_id=named["mask_token"],
        special_ids=tuple(named.values()),
        vocabulary=tokenizer.get_vocab_size(),
        **pace(settings, accelerator),
    )


def checkpoint_files(
    record: TeacherRecord, tokenizer: Tokenizer, encoder: Encoder, *, is_supernet: bool = False
) -> dict[str, bytes]:
    """What must lie beside a general model's weights."""
    description = Description(encoder.spec, encoder.architecture, record.model_settings, is_supernet)
    return {
        DESCRIPTION: record_text(description).encode(),
        TOKENIZER: tokenizer.to_str().encode(),
        "tokenizer_config.json": as_json(record.tokenizer_settings),
    }


def describe_checkpoint(
    folder: Path, record: TeacherRecord, tokenizer: Tokenizer, encoder: Encoder, *, is_supernet: bool = False
) -> None:
    if record.goal.is_general:
        for name, content in checkpoint_files(record, tokenizer, encoder, is_supernet=is_supernet).items():
            (folder / name).write_bytes(content)


def held_out_rows(workdir: Workdir, record: TeacherRecord, split: str) -> Tokens:
    counts, own = record.row_counts, record.corpora.get(split)
    first = 0 if own else counts["train"] + counts["valid"] * (split == "test" and "valid" not in record.corpora)
    return Corpus.open(workdir.corpus(own or record.corpora["train"])).take(range(first, first + counts[split]))

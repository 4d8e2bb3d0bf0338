"""A supernet's or subnet's weights as a folder."""

from pathlib import Path

from tokenizers import Tokenizer

from tinysearch.model.checkpoint import DESCRIPTION, Description
from tinysearch.model.encoder import Encoder
from tinysearch.model.licences import WEIGHTS_LICENCE, standard_text
from tinysearch.model.tokenizer import settings_that_rebuild
from tinysearch.supernet.records import TOKENIZER, Student
from tinysearch.teacher.catalogue import listed_licence
from tinysearch.workdir import RECORD, WEIGHTS, atomic, record_text, write_record
from tinysearch.workdir.records import as_json


def licence_files(student: Student) -> dict[str, bytes]:
    """Return the licence of the student's weights, if it is known. An earlier release's workdir holds no text."""
    text = student.licence_text or standard_text(student.licence or listed_licence(student.model))
    return {WEIGHTS_LICENCE: text.encode()} if text else {}


def checkpoint_files(
    student: Student, tokenizer: Tokenizer, encoder: Encoder, *, is_supernet: bool = False
) -> dict[str, bytes]:
    """What must lie beside a general model's weights."""
    ends_in_last = student.ends_in_last_layer and encoder.architecture == student.shape.architecture
    description = Description(
        encoder.spec, encoder.architecture, student.model_settings, is_supernet, ends_in_last, student.licence
    )
    return licence_files(student) | {
        DESCRIPTION: record_text(description).encode(),
        TOKENIZER: tokenizer.to_str().encode(),
        "tokenizer_config.json": as_json(
            settings_that_rebuild(tokenizer, student.tokenizer_settings, student.model_settings["model_type"])
        ),
    }


def save_checkpoint(
    folder: Path, student: Student, tokenizer: Tokenizer, encoder: Encoder, *, is_supernet: bool = False
) -> None:
    """The weights, and for a general model, all that makes the folder a --model."""
    encoder.save(folder / WEIGHTS)
    if student.is_general:
        for name, content in checkpoint_files(student, tokenizer, encoder, is_supernet=is_supernet).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)


def save_student(folder: Path, student: Student, encoder: Encoder, tokenizer: Tokenizer) -> None:
    with atomic(folder) as staging:
        write_record(staging / RECORD, student)
        encoder.save(staging / WEIGHTS)
        (staging / TOKENIZER).write_text(tokenizer.to_str(), encoding="utf-8")

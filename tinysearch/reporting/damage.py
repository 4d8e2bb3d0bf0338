"""Every stored file that later commands would read, checked now."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tinysearch.errors import InputError
from tinysearch.exporting.records import ExportRecord
from tinysearch.problem.corpus import open_corpus
from tinysearch.problem.records import ROWS
from tinysearch.supernet.records import TOKENIZER, Supernet, refinetune_cure
from tinysearch.workdir import RECORD, WEIGHTS, retrain_cure
from tinysearch.workdir.export_folder import MANIFEST, Export
from tinysearch.workdir.tensor_files import load_arrays


def damage_in(supernet: Supernet) -> Iterator[str]:
    """Name each damaged file that this supernet needs, with its cure."""
    folders = supernet.problem_folder, supernet.student_folder
    files = {path: retrain_cure(folder) for folder in folders for path in _files_in(folder)}
    if not supernet.student.is_general:
        files[supernet.problem_folder / ROWS] = retrain_cure(supernet.problem_folder)
    files[supernet.student_folder / TOKENIZER] = retrain_cure(supernet.student_folder)
    for path in _files_in(supernet.folder):
        files[path] = _cure_in(supernet, path)
    if (answers := supernet.workdir.teacher_outputs(supernet.record.outputs_key)).exists():
        files[answers] = "Delete it and repeat the command: the teacher answers again."
    for path, cure in files.items():
        yield from _fault_of(partial(_read, path, cure))
    for key in supernet.problem.corpora.values():
        yield from _fault_of(partial(open_corpus, supernet.workdir.corpus(key)))
    for folder in {each.result.path for each in ExportRecord.all_of(supernet)}:
        if (folder / MANIFEST).exists():
            yield from list(_fault_of(partial(getattr, Export(folder), "model"))) or Export(folder).faults


def _files_in(folder: Path) -> list[Path]:
    """A hidden folder is one that a command is still writing."""
    found = (path for path in sorted(folder.rglob("*")) if path.suffix in (".json", ".safetensors"))
    return [path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts)]


def _cure_in(supernet: Supernet, path: Path) -> str:
    if path.parent.parent.name == "subnets":
        return refinetune_cure(path.parent)
    if path.parent == supernet.folder and path.name in (RECORD, WEIGHTS):
        return retrain_cure(supernet.folder)
    return "Delete it and repeat the command that wrote it."


def _read(path: Path, cure: str) -> None:
    if path.suffix == ".safetensors":
        load_arrays(path, cure)
        return
    try:
        json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is missing or damaged. {cure}") from error


def _fault_of(read: Callable[[], object]) -> Iterator[str]:
    try:
        read()
    except InputError as error:
        yield str(error)

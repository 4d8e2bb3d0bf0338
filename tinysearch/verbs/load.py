"""`tinysearch.load`: an export, ready to predict."""

from pathlib import Path

from tinysearch.errors import InputError
from tinysearch.exporting.model import Model
from tinysearch.workdir.export_folder import SUBNET, Export


def load(folder: Path, backend: str, device: str) -> Model:
    export = Export(folder)
    if backend == "onnx":
        return Model(export, device=device)
    if device != "cpu":
        raise InputError("Only the onnx backend takes a device. Leave out one of the two.")
    if backend != "torch" or SUBNET not in export.manifest.files:
        raise InputError(f"{folder} has no {backend!r} backend. Use onnx, or torch after `export --format onnx,hf`.")
    from tinysearch.model.encoder import Encoder
    from tinysearch.problem.networks import OwnNetwork
    from tinysearch.training.accelerator import Accelerator

    encoder = Encoder.load(
        folder / SUBNET, export.manifest.spec, export.manifest.arch, "Export it again with --overwrite."
    )
    return Model(export, OwnNetwork(encoder, Accelerator(encoder.weights["head/out"].device, bf16=False)))

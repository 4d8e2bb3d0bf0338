"""What lets an export run with no tinysearch: a copy of the runtime, with its licence and requirements."""

from importlib import resources

from tinysearch.model.licences import standard_text
from tinysearch.runtime.model import DECODERS
from tinysearch.workdir.export_folder import PACKAGE, REQUIREMENTS, SERVER_REQUIREMENTS, Manifest

_SERVER_NEEDS = (
    "httptools>=0.6.4,<1",
    "prometheus-client>=0.21.0,<1",
    "pydantic>=2.10.0,<3",
    "starlette>=1.0.0,<2",
    "uvicorn>=0.34.0,<1",
)
_BUILDS = {
    "cuda": "onnxruntime-gpu[cuda,cudnn]",
    "tensorrt": "onnxruntime-gpu[cuda,cudnn]",
    "openvino": "onnxruntime-openvino",
    "dml": "onnxruntime-directml",
    "qnn": "onnxruntime-qnn",
}


def runtime_files(manifest: Manifest) -> dict[str, bytes]:
    package = resources.files("tinysearch.runtime")
    sources = {
        f"{PACKAGE}/{prefix}{each.name}": each.read_bytes()
        for prefix, folder in (("", package), ("server/", package / "server"))
        for each in folder.iterdir()
        if each.name.endswith(".py")
    }
    sources["licences/tinysearch.txt"] = standard_text("Apache-2.0").encode()
    lists = {REQUIREMENTS: requirements(manifest), SERVER_REQUIREMENTS: (f"-r {REQUIREMENTS}", *_SERVER_NEEDS)}
    return dict(sorted(sources.items())) | {name: "\n".join([*lines, ""]).encode() for name, lines in lists.items()}


def requirements(manifest: Manifest) -> tuple[str, ...]:
    tokenizers = "tokenizers>=0.22.1,<2"
    if DECODERS[manifest.goal.task].reads_tokens:
        tokenizers = "tokenizers>=0.22.1,<1  # 1.x does not say where a token stands in its text"
    return "numpy>=2.0.2,<3", f"{_BUILDS.get(manifest.serving.device, 'onnxruntime')}>=1.21.1,<2", tokenizers

"""Settings: flags beat the config file, which beats what the workdir remembers, which beats defaults."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from tinysearch.architectures.notation import PRESETS
from tinysearch.config.settings import (
    DATA_SETTINGS,
    DEVICE_NAMES,
    DEVICE_SETTINGS,
    FILE_SETTINGS,
    MODEL_SETTINGS,
    Settings,
)
from tinysearch.errors import InputError, did_you_mean, flag
from tinysearch.progress import warn
from tinysearch.workdir import Workdir

_ALTERNATIVES = (
    ("latency", "speedup"),
    ("time", "steps"),
    *combinations(("max_fpr", "min_recall", "reject", "min_precision"), 2),
)
# Any of these, given as a flag, sets aside the others in a config file.
_RIVALS = (*_ALTERNATIVES, ("arch", "latency", "speedup"))


class _ConfigLoader(yaml.SafeLoader):
    """A loader that leaves yes, no and true as words, since they may be labels. A switch still takes them."""


_ConfigLoader.add_constructor("tag:yaml.org,2002:bool", lambda _, node: node.value)


def resolve_settings(
    options: Mapping[str, Any],
    allowed: frozenset[str],
    *,
    remember: bool = True,
    superseded: Collection[str] = (),
    locate: Callable[[str, object, Path], Path] | None = None,
) -> Settings:
    """Combine a verb's options with its config file and its workdir, reporting every fault at once.

    `superseded` names the file's keys that the verb's arguments take the place of. `locate` turns a source
    of rows into a path, given the setting's name and the workdir.
    """
    given = {name: value for name, value in options.items() if value is not None}
    faults = [f"{name}: not an option here.{did_you_mean(name, allowed)}" for name in given if name not in allowed]
    given = {name: value for name, value in given.items() if name in allowed}
    faults += _faults(given, flag)
    from_file = _read_config(str(given["config"])) if "config" in given else {}
    faults += _faults(from_file, lambda name: f"{name} (in {given['config']})")
    if faults:
        raise InputError(
            faults[0] if len(faults) == 1 else "\n  ".join([f"{len(faults)} settings are wrong:", *faults])
        )

    replaced = {*superseded, *(name for names in _RIVALS if given.keys() & names for name in names)}
    replaced |= {*DEVICE_SETTINGS} if given.keys() & DEVICE_NAMES else set()
    from_file = {name: value for name, value in from_file.items() if name not in replaced}
    stated = {name: value for name, value in from_file.items() if name in allowed} | given
    workdir = Workdir(Settings.model_validate(_without_sources(stated)).workdir)
    stated |= {name: locate(name, stated[name], workdir.root) for name in FILE_SETTINGS if locate and name in stated}
    settings = Settings.model_validate(
        (_still_relevant(_usable(workdir.remembered()), stated) if remember else {}) | stated
    )
    settings._flagged, settings._stated = frozenset(given), frozenset(stated)
    return settings


def _without_sources(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in FILE_SETTINGS}


def _usable(remembered: dict[str, Any]) -> dict[str, Any]:
    faults = {name: fault for name, value in remembered.items() for fault in _faults({name: value}, flag)}
    for fault in faults.values():
        warn(f"A setting that the workdir remembers is passed over. {fault}")
    return {name: value for name, value in remembered.items() if name not in faults}


def _still_relevant(remembered: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
    """Another data file or model must not inherit what described the last one, such as its test file."""
    now, stale = Settings.model_validate(stated).remembered(("data", "model")), set[str]()
    for name, companions in (("data", DATA_SETTINGS), ("model", MODEL_SETTINGS)):
        if now[name] not in (None, remembered.get(name)):
            stale.update(companions)
    objective = remembered.get("objective", "task")
    if stated.get("objective", "task" if "objective" in stale else objective) != objective:
        stale.update(("space", "teacher", "draws"))
    if stated.keys() & DEVICE_NAMES:
        stale.update(DEVICE_SETTINGS)
    return {name: value for name, value in remembered.items() if name not in stale}


def _faults(values: dict[str, Any], describe: Callable[[str], str]) -> Iterator[str]:
    for first, second in _ALTERNATIVES:
        if first in values and second in values:
            yield f"{describe(first)} and {describe(second)}: give only one of the two."
    try:
        Settings.model_validate(_without_sources(values))
    except ValidationError as report:
        for error in report.errors():
            name = str(error["loc"][0])
            if error["type"] == "extra_forbidden":
                yield f"{describe(name)}: no such setting.{did_you_mean(name, Settings.model_fields)}"
            elif error["type"] == "value_error":
                yield f"{describe(name)}: {error['ctx']['error']}"
            else:
                yield f"{describe(name)}: {error['msg']}, not {error['input']!r}."


def _read_config(name: str) -> dict[str, Any]:
    presets = {entry.name.removesuffix(".yaml"): entry for entry in (PRESETS / "settings").iterdir()}
    path = Path(name).expanduser()
    source = path if path.is_file() else presets.get(name)
    if source is None:
        raise InputError(f"--config: {name!r} is neither a file nor a preset ({', '.join(sorted(presets))}).")
    try:
        content = source.read_bytes()
        values, document = yaml.load(content, _ConfigLoader), yaml.compose(content, _ConfigLoader)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        # The parser's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        cause = f"{getattr(error, 'problem', '')}, in line {mark.line + 1}" if mark else " ".join(str(error).split())
        raise InputError(
            f"Cannot read {name} as YAML: {cause}. Write one option a line, such as `latency: 20ms`."
        ) from None
    if document is None or values is None:
        return {}
    if not isinstance(values, dict):
        raise InputError(f"{name} must hold one option a line, such as `latency: 20ms`.")
    keys = [str(key.value).replace("-", "_") for key, _ in document.value]
    if repeated := sorted({key for key in keys if keys.count(key) > 1}):
        raise InputError(f"{name} gives {', '.join(repeated)} more than once. Keep one of each.")
    if "config" in keys:
        raise InputError(f"{name} names another config, which is not followed. Put all the options in one file.")
    return {str(key).replace("-", "_"): value for key, value in values.items() if value is not None}

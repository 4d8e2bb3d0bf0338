"""Every name, field, keyword, flag and JSON key of a release is still there, with its default.

To pin a new release: python tests/test_public_surface.py > tests/fixtures/public-surface.txt
"""

import dataclasses
import inspect
import sys
import typing
from pathlib import Path

import click

import tinysearch
from tinysearch.cli.program import build_cli

PINNED = Path(__file__).with_name("fixtures") / "public-surface.txt"


def parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            (options,) = typing.get_args(each.annotation)
            yield from (f"{name}({keyword}=)" for keyword in options.__annotations__)
        else:
            position = "" if each.kind is each.KEYWORD_ONLY else f" at {place}"
            yield f"{name}({each.name}{'' if each.default is each.empty else f'={each.default!r}'}){position}"


def json_keys(name, kind, within=()):
    """Nested records are named by their path, since their classes are not public."""
    if dataclasses.is_dataclass(kind) and kind not in (*within, tinysearch.Architecture):
        for key, inner in typing.get_type_hints(kind).items():
            yield f"{name}.{key}"
            yield from json_keys(f"{name}.{key}", inner, (*within, kind))
    for inner in typing.get_args(kind):
        yield from json_keys(name, inner, within)


def members(name, kind):
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:] if base.__name__ in tinysearch.__all__)
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}({each.name}) at {place}" for place, each in enumerate(dataclasses.fields(kind)))
        if name.endswith("Result") and name != "PredictResult":
            yield from json_keys(f"json {name}", kind)
    for member, value in inspect.getmembers(kind):
        if not member.startswith("_") and not hasattr(Exception, member):
            yield f"{name}.{member}" + (f" = {value}" if member == "exit_code" else "")
            if inspect.isfunction(value) or inspect.ismethod(value):
                yield from parameters(f"{name}.{member}", value)


def flags():
    group = build_cli()
    context = click.Context(group)
    for verb in group.list_commands(context):
        for each in group.get_command(context, verb).params:
            default = (getattr(each, "help", "") or "").partition("  [")[2].rstrip("]")
            yield from (f"$ {verb} {flag} {default}".rstrip() for flag in (*each.opts, *each.secondary_opts))


def surface():
    lines = set(flags())
    for name in tinysearch.__all__:
        value = getattr(tinysearch, name)
        lines |= {name, *(members if inspect.isclass(value) else parameters)(name, value)}
    return lines


def test_nothing_that_was_released_has_gone_or_changed():
    assert sorted({*PINNED.read_text().splitlines()} - surface()) == []


if __name__ == "__main__":
    sys.stdout.writelines(f"{line}\n" for line in sorted(surface()))

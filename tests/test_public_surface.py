"""Every flag and keyword of a release, and every name and JSON key that its manual shows, is still there.

To pin a new release: python tests/test_public_surface.py > tests/fixtures/public-surface.txt
"""

import dataclasses
import inspect
import re
import sys
import typing
from pathlib import Path

import click

import tinysearch
from tinysearch.cli.program import build_cli

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests/fixtures/public-surface.txt"


def parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            for options in typing.get_args(each.annotation):
                yield from (f"{name}({keyword}=)" for keyword in getattr(options, "__annotations__", ()))
        elif each.name != "self":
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
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    if name.endswith("Result"):
        yield from json_keys(f"json {name}", kind)
    else:
        yield from (f"{name}({field}) at {place}" for place, field in enumerate(fields))
    for member, value in inspect.getmembers(kind):
        if not (member.startswith("_") or member in fields or hasattr(Exception, member)):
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


def shown(lines, pages):
    """Keep the lines whose names these pages show as code. They leave the list of flags and keywords to --help."""
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", "\n".join(pages), re.DOTALL))
    for line in lines:
        # The manual names results by a rule, and not one by one.
        names = re.findall(r"\w+", re.sub(r"^(json )?\w+Result|[ =].*", "", line))
        member = re.match(r"\w+\.(\w+)", line)
        is_shown = all(re.search(rf"\b{name}\b", code) for name in names)
        if line.endswith("=)") or (is_shown and (not member or re.search(rf"[.`]{member[1]}[(`]", code))):
            yield line


def test_nothing_that_was_released_has_gone_or_changed():
    assert sorted({*PINNED.read_text().splitlines()} - surface()) == []


if __name__ == "__main__":
    manual = [path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if path.stem != "contributing"]
    sys.stdout.writelines(f"{line}\n" for line in sorted(shown(surface(), manual)))

"""One command for each verb of the API, with flags generated from that verb's options."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any, get_args

import click

from tinysearch import api
from tinysearch.config.ranks import own_rank
from tinysearch.config.settings import DEVICE_SETTINGS, Settings
from tinysearch.errors import flag
from tinysearch.results import Result

_FOLDER = click.Argument(["folder"], metavar="DIR")
_ARGUMENTS = {
    "bench": (click.Argument(["folder"], metavar="[DIR|FILE]", required=False),),
    "eval": (_FOLDER,),
    "review": (_FOLDER,),
    "serve": (_FOLDER,),
    "predict": (_FOLDER, click.Argument(["texts"], metavar="[TEXT]...", nargs=-1)),
    "data": (click.Argument(["file"]),),
}


def _option(name: str) -> click.Option:
    """Values stay strings: `Settings` validates them all at once."""
    field = Settings.model_fields[name]
    if not field.title:
        switches = flag(name) + (f"/{flag(f'no_{name}')}" if name != "overwrite" else "")
        return click.Option([switches], is_flag=True, default=None, help=field.description)
    default = (
        ""
        if field.default in (None, ()) or name in ("timeout", "checkpoint_every", "out", "format", "max_body")
        else f"  [default: {field.default}]"
    )
    return click.Option(
        [flag(name)], metavar=field.title, multiple=name in DEVICE_SETTINGS, help=f"{field.description}{default}"
    )


def command(name: str) -> click.Command:
    verb: Callable[..., Result] = getattr(api, name)
    (kind,) = get_args(verb.__annotations__["options"])

    def call(as_json: bool, **values: Any) -> None:
        with redirect_stdout(sys.stderr):
            result = verb(**{name: value for name, value in values.items() if value != ()})
        if own_rank():
            return
        if as_json:
            print(json.dumps(result.to_json()))
        else:
            from tinysearch.reporting.summaries import print_summary

            print_summary(result)

    flags = [_option(name) for name in Settings.model_fields if name in kind.__annotations__]
    as_json = click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON object.")
    return click.Command(name, callback=call, params=[*_ARGUMENTS.get(name, ()), *flags, as_json], help=verb.__doc__)

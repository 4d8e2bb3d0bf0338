"""One command for each verb of the API, with flags generated from that verb's options."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn

import click

from tinysearch import api, options
from tinysearch.errors import InputError, TinysearchError
from tinysearch.progress import say
from tinysearch.results import Result
from tinysearch.settings import DEVICE_SETTINGS, Settings, flag

_INTERRUPTED = 130
_FOLDER = click.Argument(["folder"], metavar="DIR")
_VERBS: Sequence[tuple[Callable[..., Result], type, Sequence[click.Argument]]] = (
    (api.run, options.RunOptions, ()),
    (api.train, options.TrainOptions, ()),
    (api.profile, options.ProfileOptions, ()),
    (api.search, options.SearchOptions, ()),
    (api.finetune, options.FinetuneOptions, ()),
    (api.export, options.ExportOptions, ()),
    (api.bench, options.BenchOptions, (click.Argument(["folder"], metavar="[DIR|FILE]", required=False),)),
    (api.eval, options.EvalOptions, (_FOLDER,)),
    (api.predict, options.PredictOptions, (_FOLDER, click.Argument(["texts"], metavar="[TEXT]...", nargs=-1))),
    (api.data, options.DataOptions, (click.Argument(["file"]),)),
)


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of the work, not of the alphabet."""
        return list(self.commands)


def _option(name: str) -> click.Option:
    """Values stay strings: `Settings` validates them all at once."""
    field = Settings.model_fields[name]
    if not field.title:
        switches = flag(name) + (f"/{flag(f'no_{name}')}" if name != "overwrite" else "")
        return click.Option([switches], is_flag=True, default=None, help=field.description)
    default = "" if field.default in (None, ()) or name in ("timeout", "out") else f"  [default: {field.default}]"
    return click.Option(
        [flag(name)], metavar=field.title, multiple=name in DEVICE_SETTINGS, help=f"{field.description}{default}"
    )


def _command(verb: Callable[..., Result], kind: type, arguments: Sequence[click.Argument]) -> click.Command:
    def call(as_json: bool, **values: Any) -> None:
        with redirect_stdout(sys.stderr):
            result = verb(**{name: value for name, value in values.items() if value != ()})
        if as_json:
            print(json.dumps(result.to_json()))
        else:
            from tinysearch.reporting.summaries import print_summary

            print_summary(result)

    flags = [_option(name) for name in Settings.model_fields if name in kind.__annotations__]
    as_json = click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON object.")
    summary = (verb.__doc__ or "").split(". ")[0]
    return click.Command(
        verb.__name__,
        callback=call,
        params=[*arguments, *flags, as_json],
        help=verb.__doc__,
        short_help=summary.rstrip("."),
    )


def build_cli() -> click.Group:
    group = _Verbs(
        "tinysearch",
        commands=[_command(*verb) for verb in _VERBS],
        help="The most accurate Hugging Face encoder that fits your latency budget, as ONNX.",
        epilog="Start with: tinysearch run --model MODEL --data FILE --latency 20ms",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    return click.version_option(package_name="tinysearch-nas")(group)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments)

    def fail(message: str, code: int) -> NoReturn:
        say(f"Error: {message}")
        if "--json" in arguments:
            print(json.dumps({"error": message, "exit_code": code}))
        sys.exit(code)

    try:
        build_cli().main(
            arguments or ["--help"], prog_name="tinysearch", standalone_mode=False, windows_expand_args=False
        )
    except click.UsageError as error:
        fail(
            f"{error.format_message()} See `{error.ctx.command_path if error.ctx else 'tinysearch'} --help`.",
            InputError.exit_code,
        )
    except TinysearchError as error:
        fail(str(error), error.exit_code)
    except OSError as error:
        fail(f"{error}. Check the path, its permissions and the free space, then repeat the command.", 1)
    except click.Abort:
        fail("Interrupted. Finished stages are kept; repeat the command to carry on.", _INTERRUPTED)
    sys.exit(0)

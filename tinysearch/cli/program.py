"""The `tinysearch` program. It loads a verb only when that is called, so that --help answers at once."""

import atexit
import errno
import gc
import io
import json
import signal
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

import click

from tinysearch.config.ranks import own_rank
from tinysearch.errors import InputError, TinysearchError, did_you_mean, without_passwords
from tinysearch.progress import LOGGER, printable

_INTERRUPTED = 130
# In the order of the work, not of the alphabet.
_VERBS = {
    "run": "Train, profile, search, finetune and export",
    "train": "Make the teacher and the supernet, which every budget shares",
    "profile": "Time probe graphs on the device, and fit the latency predictor",
    "search": "Find the most accurate subnet that measures within the budget",
    "evolve": "Evolve what each layer computes, after AutoBERT-Zero",
    "finetune": "Copy the chosen subnet out of the supernet and train it further",
    "export": "Write the chosen subnet as ONNX, checked, timed and scored",
    "status": "Say what the workdir holds, and what to run next",
    "report": "Write one HTML page on the result",
    "bench": "Time an export, an architecture or any ONNX text encoder",
    "eval": "Score an export on a labelled file, or compare it with another model",
    "review": "List likely wrong labels, and the rows most worth labelling",
    "predict": "Run an export on texts, or on a file's rows",
    "serve": "Answer HTTP requests with an export",
    "glue": "Fine-tune and score a model on the GLUE tasks in a folder",
    "data": "Show how a file will be read",
}


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, _VERBS)}")
        from tinysearch.cli.commands import command

        return command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_VERBS.items()))


def build_cli() -> click.Group:
    group = _Verbs(
        "tinysearch",
        help="The most accurate Hugging Face encoder that fits your latency budget, as ONNX.",
        epilog="Start with: tinysearch run --data FILE --latency 20ms",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    return click.version_option(package_name="tinysearch-nas")(group)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments)

    def fail(message: str, code: int) -> NoReturn:
        message = without_passwords(message)
        LOGGER.error(printable(message))
        if "--json" in arguments and not own_rank():
            print(json.dumps({"error": message, "exit_code": code}))
        sys.exit(code)

    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has a code page, which lacks most letters. stderr escapes them already.
        sys.stdout.reconfigure(errors="backslashreplace")
    # The last collection would walk through all of torch's and transformers' objects, which takes a second or more.
    atexit.register(gc.freeze)
    status = [_INTERRUPTED]

    def stop(number: int, _: object) -> NoReturn:
        """As Ctrl-C does, so that nothing is left half written and no timing worker lives on."""
        status[0] = 128 + number
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGTERM, stop) if threading.current_thread() is threading.main_thread() else None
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
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or "os error 28" in str(error):
            fail(f"The disk is full ({error}). Free space, then repeat the command: finished work is kept.", 1)
        fail(f"{error}. Check the path, its permissions and the free space, then repeat the command.", 1)
    except click.Abort:
        fail("Interrupted. Repeat the command to carry on from its last checkpoint.", status[0])
    finally:
        if earlier is not None:
            signal.signal(signal.SIGTERM, earlier)
    sys.exit(0)

"""Answer HTTP requests with an export, as `tinysearch serve` does."""

import argparse
import logging
import signal
from pathlib import Path

from pydantic import ByteSize, SecretStr, TypeAdapter

from .. import InputError, load
from .app import ServerConfig
from .listening import serve


def main() -> None:
    parser = argparse.ArgumentParser(
        f"python -m {__package__}", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("folder", nargs="?", default=Path(__file__).parents[2], help="the export")
    parser.add_argument("--device", default="cpu", help="an execution provider, such as cuda")
    parser.add_argument("--host", default="127.0.0.1", help="where to listen; 0.0.0.0 is everywhere")
    parser.add_argument("--port", type=int, default=8080, help="0 takes any free one")
    parser.add_argument("--api-key", type=SecretStr, help="ask clients for it; TINYSEARCH_API_KEY gives it unseen")
    parser.add_argument("--allow-no-key", action="store_true", help="listen beyond loopback with no key")
    parser.add_argument("--allow-origin", type=lambda text: text.split(","), default=(), help="sites that may call it")
    parser.add_argument("--max-body", type=size, default="2MB", help="the largest request")
    parser.add_argument("--max-queue", type=count, default=256, help="the most requests in hand at once")
    parser.add_argument("--max-rows", type=count, default=256, help="the most rows in a request")
    flags = vars(parser.parse_args())
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tinysearch").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        serve(load(flags.pop("folder"), device=flags.pop("device")), ServerConfig(**flags))
    except InputError as error:
        parser.exit(error.exit_code, f"Error: {error}\n")


def size(text: str) -> int:
    return count(TypeAdapter(ByteSize).validate_python(text))


def count(text: str | int) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is too low. Give 1 or more.")
    return int(text)


if __name__ == "__main__":
    main()

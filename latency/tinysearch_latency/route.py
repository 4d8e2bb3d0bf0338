"""How a device is reached: here, over ssh, or through any command."""

import re
import shlex
import sys
from dataclasses import dataclass, field
from urllib.parse import quote

_SSH = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?P<host>\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?"
    r"(?:/(?P<provider>\w*))?",
    re.ASCII,
)
_PYTHON = re.compile(r"(?:.*[/\\])?python[0-9.]*(?:\.exe)?")
_NODE = re.compile(r"(?:.*[/\\])?node(?:js)?(?:\.exe)?")
# Imports the module whose address is the first line of input. The runtime's threads start with the same flag.
_NODE_START = (
    "import{isMainThread}from'worker_threads';import{readSync}from'fs';"
    "if(isMainThread){let line='',byte=Buffer.alloc(1);"
    "while(readSync(0,byte)&&byte[0]!=10)line+=byte;await import(line)}"
)
# No prompt may wait for an answer, and a link that drops must be noticed.
_SSH_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=10")


@dataclass(frozen=True)
class Route:
    """`via` runs on the ssh `host` if there is one. A device may stay silent for `timeout` seconds."""

    host: str = ""
    user: str = ""
    port: str = ""
    via: tuple[str, ...] = ()
    python: str = ""
    timeout: float = field(default=45.0, compare=False)

    def __post_init__(self) -> None:
        if self.python and self._via_names_python:
            raise ValueError(f"Two Pythons are named: {self.via[-1]!r} and {self.python!r}. Keep one.")
        # Some commands, such as adb shell, hand their words to a shell, and we cannot tell which.
        if self.via and self.python and shlex.quote(self.python) != self.python:
            raise ValueError(f"{self.python!r} may need quoting. Make it the last word of the command instead.")

    def __str__(self) -> str:
        """Empty for this machine's own Python."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        address = f"ssh://{self.user + '@' if self.user else ''}{host}{':' + self.port if self.port else ''}"
        return " ".join(filter(None, (self.host and address, shlex.join(filter(None, (*self.via, self.python))))))

    @property
    def _via_names_python(self) -> bool:
        return bool(self.via and _PYTHON.fullmatch(self.via[-1]))

    def command(self) -> list[str]:
        """Starts a Python prompt on the device. Its one flag reads the same with or without a shell between."""
        python = self.python or ("python3" if self.host or self.via else sys.executable)
        # An ssh command starts in the home folder, and a quoted ~ would not be expanded.
        python = "./" + python[2:] if self.host and python.startswith("~/") else python
        return self._on_host([*self.via, *(() if self._via_names_python else (python,)), "-qi"])

    def node_command(self) -> list[str]:
        """Starts Node on the device, in Python's place. Its flag is encoded, so that a shell leaves it alone too."""
        via = self.via[:-1] if self._via_names_python else self.via
        node = () if via and _NODE.fullmatch(via[-1]) else ("node",)
        return self._on_host([*via, *node, f"--import=data:text/javascript,{quote(_NODE_START)}", "--eval=0"])

    def _on_host(self, words: list[str]) -> list[str]:
        if not self.host:
            return words
        login = [*(("-l", self.user) if self.user else ()), *(("-p", self.port) if self.port else ())]
        return ["ssh", *_SSH_OPTIONS, *login, "--", self.host, shlex.join(words)]


def parse_device(text: str) -> tuple[str, Route]:
    """The execution provider's short name, and the route, from `cuda` or `ssh://user@host:port/cuda`."""
    if re.fullmatch(r"\w+", text, re.ASCII):
        return short_name(text), Route()
    if match := _SSH.fullmatch(text):
        route = Route(match["host"].strip("[]"), match["user"] or "", match["port"] or "")
        return short_name(match["provider"] or "cpu"), route
    if re.match(r"ssh://[^/@]*:[^/]*@", text):
        raise ValueError("An ssh address may not hold a password. Log in with a key.")
    raise ValueError(
        f"{text!r} is not a device. Write cpu, wasm, cuda, another provider, or ssh://user@host[:port][/cuda]."
    )


def short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")

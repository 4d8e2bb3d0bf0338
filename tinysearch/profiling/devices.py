"""From the flags that name devices and profiles to a fleet that is ready to time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from tinysearch.architectures import Precision
from tinysearch.errors import InputError, TinysearchError, flag
from tinysearch.graph.dialect import CPU_PROVIDERS, Dialect, Timed
from tinysearch.profiling.lengths import TextLengths
from tinysearch.profiling.npm import web_runtime
from tinysearch.profiling.pricing import Profile, stored_profiles
from tinysearch.profiling.profiler import Profiler
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.progress import say, warn
from tinysearch.workdir import Workdir
from tinysearch_latency import WASM, Device, DeviceError, Route, Serving, UnusableDeviceError, WasmDevice, parse_device

_WORKLOAD = ("batch", "seq_len", "percentile")


@dataclass(frozen=True)
class DeviceConfig:
    workdir: Path
    device: tuple[str, ...]
    via: tuple[tuple[str, ...], ...]
    python: tuple[str, ...]
    profile: tuple[Path, ...]
    timeout: float
    threads: int
    batch: int
    seq_len: int | Literal["auto"]
    percentile: float
    precisions: tuple[Precision, ...]
    predictor: str
    headroom: float | None
    portable: bool
    stated: frozenset[str]
    given: frozenset[str]


@contextmanager
def open_fleet(config: DeviceConfig, lengths: TextLengths, also_for: Sequence[Timed] = ()) -> Iterator[Fleet]:
    """Every device is reached and checked before the block begins. Graphs must suit `also_for` too."""
    workdir, routes = Workdir(config.workdir), _routes(config)
    shared = [_read_shared(Profile.read(path), config, lengths, has_live=bool(routes)) for path in config.profile]
    try:
        with ExitStack() as stack:
            targets = []
            if routes:
                inherited = {name: getattr(each.table.serving, name) for each in shared[:1] for name in _WORKLOAD}
                live = replace(config, **{name: each for name, each in inherited.items() if name not in config.stated})
                seq_len = lengths.seq_len(live.seq_len, live.given)
                serving = Serving("cpu", live.threads, live.batch, seq_len, live.percentile)
                lengths.report_longer(seq_len)
            for provider, route in routes:
                device = stack.enter_context(_open_device(replace(serving, device=provider), route))
                targets.append(_live_target(device, workdir))
            profilers = [each.profiler for each in targets if each.profiler]
            for profile in shared:
                if not any(each.adopt(profile.table, profile.path.name) for each in profilers):
                    targets.append(Target(profile.path.name, profile))
            for target in targets:
                if config.predictor == "mlp" and not target.profiler:
                    raise InputError(
                        f"--predictor mlp errs too much to promise for the absent {target.name}. Leave it out."
                    )
                target.profile.uses_mlp, target.profile.headroom = config.predictor == "mlp", config.headroom
            dialect = Dialect.suiting([*(each.profile.table for each in targets), *also_for], portable=config.portable)
            if dialect.portable and any(not each.profiler and each.serving.device in CPU_PROVIDERS for each in targets):
                warn(
                    "A CPU's profile prices ONNX Runtime's own operators, and this graph is portable. Confirm it there."
                )
            yield Fleet(tuple(targets), _common_precisions(targets, config), dialect)
    except UnusableDeviceError as error:
        raise InputError(f"{error}{_absent_advice(config)}") from error
    except DeviceError as error:
        raise TinysearchError(str(error)) from error


def shape_of(serving: Serving) -> dict[str, object]:
    """The serving settings that do not say where."""
    return {name: value for name, value in asdict(serving).items() if name != "device"}


def _routes(config: DeviceConfig) -> list[tuple[str, Route]]:
    """--device, --via and --python pair up in order. One that is given once applies to all."""
    given = {"device": config.device, "via": config.via, "python": config.python}
    count = max(map(len, given.values())) or int(not config.profile)
    if uneven := [name for name, values in given.items() if len(values) not in (0, 1, count)]:
        raise InputError(
            f"There are {count} devices, so give {flag(uneven[0])} once for all of them, or once for each."
        )
    routes = []
    for index in range(count):
        provider, route = parse_device(config.device[index % len(config.device)] if config.device else "cpu")
        via = config.via[index % len(config.via)] if config.via else ()
        python = config.python[index % len(config.python)] if config.python else ""
        try:
            routes.append((provider, replace(route, via=via, python=python, timeout=config.timeout)))
        except ValueError as error:
            raise InputError(f"--python with --via: {error}") from error
    return list(dict.fromkeys(routes))


def _open_device(serving: Serving, route: Route) -> Device:
    if serving.device == WASM:
        return WasmDevice(serving, route, web_runtime("--device wasm"))
    return Device(serving, route)


def _live_target(device: Device, workdir: Workdir) -> Target:
    if str(device.route):
        say(f"Reached {device.name}: {device.info}.")
    if device.serving.threads > device.cores:
        warn(f"--threads is {device.serving.threads}, but {device.name} may use only {device.cores} of its cores.")
    profiler = Profiler(workdir, device)
    return Target(device.name, profiler.profile, profiler)


def _read_shared(profile: Profile, config: DeviceConfig, lengths: TextLengths, *, has_live: bool) -> Profile:
    """A profile fixes its device's serving settings. Stating others is a mistake, but for a live device's threads."""
    timed = {name: getattr(profile.table.serving, name) for name in (*_WORKLOAD, *(() if has_live else ("threads",)))}
    stated = {name: getattr(config, name) for name in timed if name in config.stated}
    if "seq_len" in stated:
        stated["seq_len"] = lengths.seq_len(config.seq_len, config.given)
    say(f"{profile.path.name}: {profile.table.device} at {profile.table.serving}. Those settings apply to it.")
    if clashes := [
        f"{flag(name)} {timed[name]:g}, not {each:g}" for name, each in stated.items() if each != timed[name]
    ]:
        raise InputError(
            f"{profile.path} was timed with {' and '.join(clashes)}. Leave that out, or profile again with it."
        )
    if profile.table.serving.seq_len > lengths.positions:
        raise InputError(
            f"{profile.path} was timed at {profile.table.serving.seq_len} tokens, but the model reads at most "
            f"{lengths.positions}. Profile the device again with a lower --seq-len."
        )
    lengths.report_longer(profile.table.serving.seq_len)
    return profile


def _common_precisions(targets: Sequence[Target], config: DeviceConfig) -> tuple[Precision, ...]:
    refusals: dict[Precision, str] = {}
    for target in targets:
        for precision in config.precisions:
            if target.profiler and (refusal := target.profiler.precision_refusal(precision)):
                providers = ", ".join(target.profiler.device.providers)
                refusals[precision] = f"{refusal} The providers there are {providers}."
            elif not target.profiler and precision not in target.profile.precisions:
                refusals[precision] = f"{target.name} holds no finished timings in {precision}."
    if len(refusals) == len(config.precisions):
        raise InputError(f"{next(iter(refusals.values()))} Choose another device or --precision.")
    for precision, refusal in refusals.items():
        say(f"{precision} is not considered. {refusal}")
    return tuple(precision for precision in config.precisions if precision not in refusals)


def _absent_advice(config: DeviceConfig) -> str:
    """Names the stored profiles of a device that cannot be reached now."""
    keys = {Profiler.route_key(route) for _, route in _routes(config)} - {""}
    stored = [
        str(each.path)
        for each in stored_profiles(Workdir(config.workdir))
        if each.table.route in keys and each.precisions
    ]
    return f" To do without it, give --profile {' or '.join(stored)}." if stored else ""

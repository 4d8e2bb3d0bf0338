"""From the flags that name devices and profiles to a fleet that is ready to time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from tinysearch.architectures import Precision
from tinysearch.errors import InputError, TinysearchError, flag
from tinysearch.graph.dialect import CPU_PROVIDERS, Dialect, Timed
from tinysearch.profiling.lengths import TextLengths
from tinysearch.profiling.npm import web_runtime
from tinysearch.profiling.pricing import Profile, stored_profiles
from tinysearch.profiling.profiler import Profiler
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.profiling.workload import USUAL_PERCENTILE, Workload
from tinysearch.progress import say, warn
from tinysearch.results import Latency, Percentile
from tinysearch.workdir import Workdir
from tinysearch_latency import WASM, Device, DeviceError, Route, Serving, UnusableDeviceError, WasmDevice, parse_device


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
    seq_len: int | Literal["auto"] | None
    percentile: Percentile | None
    speedup: tuple[float, ...]
    precisions: tuple[Precision, ...]
    predictor: str
    headroom: float | None
    portable: bool
    stated: frozenset[str]
    given: frozenset[str]


@contextmanager
def open_fleet(
    config: DeviceConfig, lengths: TextLengths, workload: Workload | None = None, also_for: Sequence[Timed] = ()
) -> Iterator[Fleet]:
    """Reach and check every device. Budgets are for the `workload` if they can be. Graphs must suit `also_for` too."""
    workdir, routes, shared = Workdir(config.workdir), _routes(config), list(map(Profile.read, config.profile))
    for profile in shared:
        _check_shared(profile, config, lengths, has_live=bool(routes), times_graph=workload is None)
    config = _like(config, shared[0]) if shared else config
    if workload and config.seq_len is None and all(each.table.covers_lengths for each in shared):
        percentile = config.percentile or ("mean" if config.speedup else USUAL_PERCENTILE)
        is_fixed = workload.is_length_fixed or "max_length" in config.given
        workload = replace(workload, is_length_fixed=is_fixed, batch=config.batch, percentile=percentile)
        serving = Serving("cpu", config.threads, config.batch, workload.shape[0])
    elif config.percentile == "mean" and "percentile" in config.stated:
        raise InputError("--percentile mean is for whole requests, and here only the graph is timed. Give a number.")
    else:
        workload, seq_len = None, lengths.seq_len(config.seq_len, config.given)
        of_runs = config.percentile if isinstance(config.percentile, float) else Serving.percentile
        serving = Serving("cpu", config.threads, config.batch, seq_len, of_runs)
        lengths.report_longer(seq_len)
    for profile in shared:
        if profile.table.covers_lengths:
            profile.serving = replace(profile.serving, seq_len=serving.seq_len)
    try:
        with ExitStack() as stack:
            targets = []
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
                target.profile.is_relative = bool(config.speedup)
            dialect = Dialect.suiting([*(each.profile.table for each in targets), *also_for], portable=config.portable)
            if dialect.portable and any(not each.profiler and each.serving.device in CPU_PROVIDERS for each in targets):
                warn(
                    "A CPU's profile prices ONNX Runtime's own operators, and this graph is portable. Confirm it there."
                )
            yield Fleet(tuple(targets), _common_precisions(targets, config), dialect, workload)
    except UnusableDeviceError as error:
        raise InputError(f"{error}{_absent_advice(config)}") from error
    except DeviceError as error:
        raise TinysearchError(str(error)) from error


def shape_of(serving: Serving) -> dict[str, object]:
    """The serving settings that do not say where."""
    return {name: value for name, value in asdict(serving).items() if name != "device"}


def as_searched(latency: Latency) -> dict[str, object]:
    """Give the settings under which a search's budget was held."""
    whole = {"seq_len": None, "percentile": latency.request.percentile} if latency.request else {}
    return shape_of(latency.serving) | whole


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


def _fixed_by(profile: Profile) -> dict[str, Any]:
    """Give the settings that a profile holds for alone. One that prices all lengths at the median serves requests."""
    serving, covers = profile.table.serving, profile.table.covers_lengths
    if covers and serving.percentile == Serving.percentile:
        return {"batch": serving.batch}
    return {"batch": serving.batch, "seq_len": serving.seq_len, "percentile": serving.percentile}


def _like(config: DeviceConfig, profile: Profile) -> DeviceConfig:
    return replace(config, **{name: each for name, each in _fixed_by(profile).items() if name not in config.stated})


def _check_shared(
    profile: Profile, config: DeviceConfig, lengths: TextLengths, *, has_live: bool, times_graph: bool
) -> None:
    """A profile fixes its device's serving settings. Stating others is a mistake, but for a live device's threads."""
    serving, timed = profile.table.serving, _fixed_by(profile)
    timed |= {} if has_live else {"threads": serving.threads}
    timed |= {"percentile": serving.percentile} if times_graph or config.seq_len else {}
    stated = {name: getattr(config, name) for name in timed if name in config.stated}
    if "seq_len" in stated:
        stated["seq_len"] = lengths.seq_len(config.seq_len, config.given)
    say(f"{profile.path.name}: {profile.table.device} at {profile.table.settings}. Those settings apply to it.")
    if clashes := [f"{flag(name)} {timed[name]:g}, not {each}" for name, each in stated.items() if each != timed[name]]:
        raise InputError(
            f"{profile.path} was timed with {' and '.join(clashes)}. Leave that out, or profile again with it."
        )
    if timed.get("seq_len", 0) > lengths.positions:
        raise InputError(
            f"{profile.path} was timed at {serving.seq_len} tokens, but the model reads at most "
            f"{lengths.positions}. Profile the device again with a lower --seq-len."
        )
    if "seq_len" in timed and not (times_graph or config.seq_len):
        warn(
            f"{profile.path.name} prices only {serving.seq_len} tokens, so budgets are for the graph alone at that "
            "length. To hold them for whole requests, profile the device again."
        )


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

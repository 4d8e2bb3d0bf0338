"""Settings, and the quantities and architectures that people write."""

import json
from contextlib import suppress
from importlib import resources

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import call
from tinysearch import Architecture, Attention, InputError, Layer, units
from tinysearch.architectures import Backbone
from tinysearch.architectures.notation import read_architecture
from tinysearch.architectures.weights import count_parameters
from tinysearch.config.keywords import ReportOptions, RunOptions, SearchOptions, ServeOptions
from tinysearch.config.resolve import resolve_settings
from tinysearch.config.settings import Settings
from tinysearch.workdir import Workdir

PARSERS = (units.parse_latency, units.parse_duration, units.parse_size, units.parse_speedup, units.parse_percentage)


def resolve(kind=RunOptions, **options):
    return resolve_settings(options, frozenset(kind.__annotations__))


def test_every_setting_is_an_option_of_some_verb():
    assert set(Settings.model_fields) == {
        *RunOptions.__annotations__,
        *ReportOptions.__annotations__,
        *ServeOptions.__annotations__,
        "role",
        "top",
        "against",
        "explain",
        "rows",
    }


def test_flags_beat_the_file_which_beats_the_workdir_which_beats_defaults(tmp_path):
    Workdir(tmp_path / "tinysearch-run").remember({"threads": 2, "batch": 2, "seq_len": 2})
    (tmp_path / "my.yaml").write_text("batch: 3\nseq-len: 3\ntime: 1m\nlatency: [5ms, 1s]\n")
    settings = resolve(config="my.yaml", seq_len="4", steps=9)
    assert (settings.percentile, settings.threads, settings.batch, settings.seq_len) == (None, 2, 3, 4)
    assert (settings.time, settings.steps, settings.latency) == (None, 9, ((5,), (1000,)))
    assert resolve(SearchOptions, config="my.yaml").time is None
    assert resolve(config="my.yaml", arch="s4").latency == ()


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my.yaml").write_text("out: ~/model")
    settings = resolve(config="~/my.yaml", workdir="~/work")
    assert (settings.out, settings.workdir) == (tmp_path / "model", tmp_path / "work")


def test_new_data_forgets_the_last_datas_test_file_and_columns(tmp_path):
    remembered = {"data": str(tmp_path / "a.csv"), "test": "/a-test.csv", "label": "y", "model": "some/model"}
    Workdir(tmp_path / "tinysearch-run").remember(remembered)
    assert resolve(data="a.csv").label == "y"
    other = resolve(data="b.csv")
    assert (other.test, other.label, other.model) == (None, None, "some/model")


def test_all_faults_are_reported_at_once(tmp_path):
    (tmp_path / "my.yaml").write_text("latncy: 5ms\nthreads: 0\ntime: 5\ntrials: yes\n")
    with pytest.raises(InputError) as caught:
        resolve(config="my.yaml", precision="int4", sead=1)
    message = str(caught.value)
    assert message.startswith("6 settings are wrong")
    for phrase in ("Did you mean 'latency'", "threads (in my.yaml)", "no unit", "--precision", "Did you mean 'seed'"):
        assert phrase in message


@pytest.mark.parametrize("content", ["a: [", "- a list", "seed: 1\nseed: 2", "x: !!python/name:os.getcwd", "config: b"])
def test_a_config_that_is_not_a_plain_mapping_is_refused(tmp_path, content):
    (tmp_path / "my.yaml").write_text(content)
    with pytest.raises(InputError, match=r"my\.yaml"):
        resolve(config="my.yaml")


def test_yes_and_no_in_a_config_are_labels_or_switches_as_the_option_needs(tmp_path):
    (tmp_path / "my.yaml").write_text("classes: [yes, no]\nlabel-map: {no: 0}\naugment: no\nportable: True")
    settings = resolve(config="my.yaml")
    assert (settings.classes, settings.label_map) == (("yes", "no"), {"no": "0"})
    assert (settings.augment, settings.portable) == (False, True)


def test_every_preset_is_valid():
    names = [
        entry.name.removesuffix(".yaml") for entry in (resources.files("tinysearch_presets") / "settings").iterdir()
    ]
    assert {name: resolve(config=name).time for name in names} == {"quick": 300, "thorough": 2700} | dict.fromkeys(
        ["autotinybert-mlm", "autotinybert-kd"]
    )


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_latency, " 0.5 MS", 0.5),
        (units.parse_latency, "250us", 0.25),
        (units.parse_duration, "1h30m", 5400),
        (units.parse_size, "20MB", 20_000_000),
        (units.parse_speedup, "2.5x", 2.5),
        (units.parse_percentage, "0%", 0),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("text", ["20", "20m", "-5ms", "0ms", "1,5ms", "nanms", "", 20])
def test_doubtful_latencies_are_refused(text):
    with pytest.raises(InputError):
        units.parse_latency(text)


@given(st.text('0123456789.-,hmsxMB% {}[]":', max_size=14) | st.text(max_size=8))
def test_any_text_gives_a_value_or_our_own_error(text):
    for parse in (*PARSERS, read_architecture):
        try:
            value = parse(text)
        except InputError:
            continue
        assert isinstance(value, Architecture) or 0 <= value < float("inf")


@given(st.integers(1, 999), st.dictionaries(st.integers(0, 5), st.tuples(st.integers(0, 2), st.integers(0, 2))))
def test_architectures_survive_being_written(hidden, widths):
    layers = [Layer(source, Attention(h, 8) if h else None, f) for source, (h, f) in sorted(widths.items())]
    architecture = Architecture(hidden, (*layers, Layer(max(widths, default=-1) + 1, Attention(1, 8), 1)))
    assert read_architecture(json.dumps(architecture.to_json())) == architecture


def test_an_architecture_can_come_from_a_saved_result(tmp_path):
    (tmp_path / "result.json").write_text('{"arch": "5-564-1054-8-512", "score": 1}')
    assert read_architecture("result.json") == read_architecture("S1") == Architecture.uniform(5, 564, 1054, 8, 512)


def test_presets_have_the_papers_parameter_counts():
    published = {
        "s1": 29_573_882, "s2": 16_874_724, "s3": 16_707_024, "s4": 12_195_168,
        "kd-s1": 29_585_252, "kd-s2": 14_222_712, "kd-s3": 11_763_620, "kd-s4": 9_791_360,
    }  # fmt: skip
    assert {name: count_parameters(Backbone(), read_architecture(name)) for name in published} == published


JSON = st.recursive(
    st.none() | st.integers(-1, 70) | st.sampled_from(["Q + K", "x", 1.5, True]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["hidden", "layers", "arch", "sample_layer_num", "sample_qkv_sizes"]), inner)
        | st.fixed_dictionaries(
            dict.fromkeys(["source", "heads", "head_size", "ffn"], inner), optional={"kernel": inner, "formula": inner}
        )
    ),
    max_leaves=12,
)


@given(JSON)
def test_any_json_gives_an_architecture_or_our_own_error(value):
    for written in (value, json.dumps(value), repr(value), {"hidden": 8, "layers": [value]}):
        with suppress(InputError):
            assert isinstance(read_architecture(written), Architecture)


def test_a_password_in_a_broken_config_file_is_not_shown(tmp_path):
    (tmp_path / "my.yaml").write_text("storage: 'postgresql://user:hunter@host/db")
    with pytest.raises(InputError, match="line 1") as caught:
        resolve(config="my.yaml")
    assert "hunter" not in str(caught.value)


def test_the_shell_completes_verbs_and_flags(capsys, monkeypatch):
    monkeypatch.setenv("_TINYSEARCH_COMPLETE", "bash_complete")
    for words, completed in (("tinysearch ev", ["evolve", "eval"]), ("tinysearch search --lat", ["--latency"])):
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
        assert [line.partition(",")[2] for line in call(capsys)[1].split()] == completed

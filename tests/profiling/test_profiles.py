"""Profiles as files, budgets on devices that are absent or several, and files that suit the device."""

import json
import shlex
import shutil
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers

import tinysearch
from support import call, make_rows, worker_with
from tinysearch.architectures import Architecture, Backbone, ModelSpec
from tinysearch.graph.builder import build_probe
from tinysearch.graph.costs import TOKENS, cost_terms, multiply_adds
from tinysearch.graph.dialect import Dialect
from tinysearch.profiling.pricing import Profile
from tinysearch.profiling.probes import next_probe
from tinysearch_latency import Device, DeviceInfo, Entry, GraphError, LookupTable, Serving
from tinysearch_latency.predictor import cross_validate


@pytest.fixture
def slow_profile(workdir, tmp_path):
    """This machine's profile, as from another processor that is 100 times slower and serves with 4 threads."""
    table = json.loads(next(workdir.glob("profiles/*")).read_text())
    table["device"] |= {"processor": "Cortex-A72", "features": []}
    table["serving"]["threads"] = 4
    table["entries"] = [entry | {"ms": 100 * entry["ms"]} for entry in table["entries"]]
    (tmp_path / "pi4.json").write_text(json.dumps(table))
    return tmp_path / "pi4.json"


def test_work_that_no_probe_priced_is_not_taken_to_be_free():
    timings = [({"products": float(size)}, float(size)) for size in range(1, 12)]
    assert cross_validate([*timings, ({"pooling": 1.0}, 0.5)]).overrun == pytest.approx(0, abs=0.01)


def test_a_loaded_graph_is_timed_at_any_length_that_it_can_read():
    graph = build_probe(ModelSpec(Backbone(positions=12)), Architecture.uniform(1, 8, 8, 1, 8), "fp32")
    with Device(Serving(seq_len=4)) as device:
        assert device.time(graph, 0, seq_len=12).samples
        with pytest.raises(GraphError):
            device.time(graph, 0, seq_len=13)
        assert device.time(graph, 0).samples


def test_a_reference_graph_follows_its_length():
    spec, shape = ModelSpec(Backbone(positions=12)), Architecture.uniform(1, 8, 8, 1, 8)
    probe = build_probe(spec, shape, "fp32")
    with Device(Serving(seq_len=4)) as device:
        assert device.time(probe, 0, reference=probe, reference_len=12).reference_samples
        with pytest.raises(GraphError):
            device.time(probe, 0, reference=probe, reference_len=13)


def known_ms(terms):
    """The time on a device that pays for each block, each weight that it reads, and each multiply-add."""
    blocks = sum(amount for name, amount in terms.items() if name.endswith("/blocks"))
    return 0.02 + 0.01 * blocks + terms.get("graph/length_weights", 0) / 1e7 + multiply_adds(terms) / 1e8


def surveyed(seq_len, probes):
    """Return the profile that a survey at this length would make of that device."""
    serving, taken = Serving(seq_len=seq_len), []
    for _ in range(probes):
        probe = next_probe(ModelSpec(), serving, taken, most_ms=50)
        terms = probe.terms("fp32", serving)
        taken.append(Entry(probe.architecture.written, "fp32", terms, known_ms(terms), 1.0))
    table = LookupTable(DeviceInfo("", (), ""), serving, "", tuple(taken), (1.0,), covers_lengths=True)
    return Profile(Path("profile.json"), table)


def test_one_profile_prices_every_length_that_it_has_reached():
    profile, spec = surveyed(128, 64), ModelSpec()
    for seq_len in (4, 8, 32, 200, 512):
        profile.serving = replace(profile.serving, seq_len=seq_len)
        for shape in (Architecture.uniform(2, 64, 128, 2, 64), Architecture.uniform(4, 384, 768, 6, 192)):
            expected = known_ms(cost_terms(spec, shape, "fp32", profile.serving))
            assert profile.predict(spec, shape, "fp32") == pytest.approx(expected, rel=0.05)
    profile.serving = replace(profile.serving, seq_len=513)
    assert profile.unpriced_kinds(spec, shape, "fp32") == {"over-512-token"}
    assert profile.prices(spec, replace(shape, length=512), "fp32")
    assert surveyed(1024, 12).prices(spec, shape, "fp32")


def test_probes_from_a_slow_spell_hardly_move_the_prices():
    """A neighbour slows the reference by a fifth, and the probes by much more."""
    calm, shape = surveyed(128, 64), Architecture.uniform(4, 384, 768, 6, 192)
    entries = [
        replace(each, ms=1.6 * each.ms, reference_ms=1.2) if at % 5 < 3 else each
        for at, each in enumerate(calm.table.entries)
    ]
    disturbed = Profile(calm.path, replace(calm.table, entries=tuple(entries)))
    wanted = calm.predict(ModelSpec(), shape, "fp32")
    assert disturbed.predict(ModelSpec(), shape, "fp32") == pytest.approx(wanted, rel=0.05)


def test_a_brief_survey_keeps_most_probes_at_its_own_length():
    lengths = Counter(each.terms[TOKENS] for each in surveyed(20, 12).table.entries)
    assert lengths == {20: 8, 8: 1, 32: 1, 128: 1, 512: 1}


def test_the_margin_is_the_larger_of_five_percent_and_the_drift_unless_headroom_is_stated():
    profile = surveyed(8, 1)
    for slow_ms, margin in [(1.02, 1.05), (1.3, 1.3), (3.0, 2.0)]:
        profile.table = replace(profile.table, references_ms=(1.0,) * 8 + (slow_ms,) * 2)
        assert profile.margin == pytest.approx(margin)
    profile.headroom = 0.0
    assert profile.margin == profile.margin_left(3.0) == 1


def test_a_device_that_was_never_profiled_has_the_least_margin():
    profile = surveyed(8, 1)
    profile.table = replace(profile.table, entries=(), references_ms=())
    assert profile.margin == profile.margin_left(3.0) == 1.05


@pytest.mark.parametrize("slow_share", [2, 5, 8])
def test_a_promise_is_the_same_whenever_the_timing_was_taken_and_however_long_the_slow_spells_last(slow_share):
    profile, shape = surveyed(8, 12), Architecture.uniform(2, 128, 256, 2, 128)
    quiet_ms = profile.predict(ModelSpec(), shape, "fp32")
    profile.switch_to(
        profile.path, replace(profile.table, references_ms=(1.0,) * (10 - slow_share) + (1.6,) * slow_share)
    )
    assert profile.predict(ModelSpec(), shape, "fp32") == pytest.approx(quiet_ms)
    assert [now * profile.margin_left(now) for now in (1.0, 1.3, 1.6)] == pytest.approx([1.6, 1.6, 1.05 * 1.6])


def tight_budget(workdir, profile):
    """Admits the smallest subnet with its margin, and not the largest."""
    everything = tinysearch.search(workdir=workdir, profile=profile, latency="999s", trials=1, precision="fp32")
    return everything.arch, 0.97 * everything.predicted_ms * (1 + everything.devices[0].margin)


def test_an_absent_device_gets_a_prediction_a_margin_and_a_command(capsys, workdir, slow_profile):
    before = slow_profile.read_bytes()
    largest, ms = tight_budget(workdir, slow_profile)
    found = tinysearch.search(workdir=workdir, latency=f"{ms:.4f}ms", trials=3)
    (device,) = found.devices
    assert (found.measured_ms, found.serving.threads, device.device.processor) == (None, 4, "Cortex-A72")
    assert found.arch != largest
    assert device.margin > 0.041
    assert found.predicted_ms * (1 + device.margin) <= found.budget_ms

    code, out, _ = call(capsys, "export", "--workdir", workdir, "--out", "my model")
    assert code == 0
    assert "predicted, not measured" in out
    assert "predicted, not measured" in (slow_profile.parent / "my model" / "README.md").read_text()
    assert slow_profile.read_bytes() == before
    for command in (found.confirm[0], out.partition("To confirm it on the device: ")[2].splitlines()[0]):
        code, benched, err = call(capsys, *shlex.split(command.replace("ssh://USER@HOST", "cpu"))[1:], "--json")
        assert code == 0, err
        assert (benched["arch"], benched["serving"]["threads"]) == (found.arch.to_json(), 4)
        # `bench` times the graph alone, so it gets what tokenising leaves of the budget.
        assert max(benched["measured_ms"], found.predicted_ms) <= benched["budget_ms"] < ms
    assert "was made for cpu on Cortex-A72" in err
    assert tinysearch.export(workdir=workdir, device="cpu").budget_ms == found.budget_ms


def test_one_model_meets_a_budget_on_each_of_several_devices(capsys, refused, workdir, slow_profile):
    largest, ms = tight_budget(workdir, slow_profile)
    both = {"workdir": workdir, "device": "cpu", "profile": slow_profile, "trials": 2, "probes": 12}
    found = tinysearch.search(latency=f"900ms+{ms:.4f}ms", **both)
    assert "pi4.json is not a profile of cpu: it has processor Cortex-A72" in capsys.readouterr().err
    result = tinysearch.export(workdir=workdir)
    for here, absent in (found.devices, result.devices):
        assert here.measured_ms <= here.budget_ms == 900
        assert absent.measured_ms is None
        assert absent.predicted_ms * (1 + absent.margin) <= absent.budget_ms == pytest.approx(ms, rel=1e-3)
    assert result.arch != largest
    only_here = tinysearch.export(workdir=workdir, device="cpu", precision="int8", out="here")
    assert "on pi4.json" in capsys.readouterr().err.partition("Warning:")[2]
    assert json.loads((only_here.path / "tinysearch.json").read_text())["weight_bits"] == 7
    flags = ["--workdir", workdir, "--device", "cpu", "--profile", slow_profile]
    refused(["search", *flags, "--latency", "900ms+1us"], "on pi4.json", "fastest possible", code=3)


def test_a_profile_of_a_device_that_is_here_is_not_timed_again(capsys, workdir, tmp_path, monkeypatch):
    monkeypatch.setattr("tinysearch.profiling.profiler.MOST_MARGIN", 100)
    shared = shutil.move(next(workdir.glob("profiles/*")), tmp_path / "mine.json")
    found = tinysearch.search(workdir=workdir, device="cpu", profile=shared, latency="50ms", trials=1)
    assert "Profiling" not in capsys.readouterr().err
    assert [each.measured_ms > 0 for each in found.devices] == [True]


def test_a_profile_that_does_not_suit_is_refused_by_name(refused, workdir, slow_profile):
    search = ["search", "--workdir", workdir, "--latency", "1s", "--profile", slow_profile]
    refused([*search, "--threads", 2, "--batch", 8], "pi4.json", "--threads 4, not 2", "--batch 1, not 8")
    table = json.loads(slow_profile.read_text())
    first, *_ = entries = table["entries"]
    without_ffn = [each | {"terms": {k: v for k, v in each["terms"].items() if "ffn-" not in k}} for each in entries]
    for content, phrase in [
        (table | {"format": 99}, "newer"),
        (table | {"entries": [*entries, first | {"ms": -1}]}, "damaged"),
        (table | {"entries": [*entries, first | {"reference_ms": float("nan")}]}, "damaged"),
        (table | {"references_ms": []}, "damaged"),
        (table | {"serving": table["serving"] | {"batch": 0}}, "damaged"),
        ([table], "damaged"),
        (table | {"entries": []}, "no finished timings"),
        (table | {"entries": without_ffn}, "ffn-gelu"),
        (table | {"serving": table["serving"] | {"seq_len": 64}, "covers_lengths": False}, "at most 40"),
    ]:
        slow_profile.write_text(json.dumps(content))
        refused(search, "pi4.json", phrase)
    slow_profile.write_text(json.dumps(table)[:-9])
    refused(search, "pi4.json", "damaged")


def test_profile_out_replaces_only_its_own_kind_and_an_unreachable_device_points_to_it(refused, slow_profile, tmp_path):
    via = shlex.join(["sh", "-c", 'test ! -e unplugged && exec "$@"', "--"])
    flags = ["--via", via, "--probes", 12, "--seq-len", 4, "--precision", "int8"]
    refused(["profile", *flags, "--out", slow_profile], "Cortex-A72", "--overwrite")
    refused(["profile", *flags, "--out", tmp_path], "file name")
    result = tinysearch.profile(via=via, probes=12, seq_len=4, precision="int8", out=slow_profile, overwrite=True)
    assert result.path == slow_profile
    assert tinysearch.bench(arch="2-64-64-2-32", profile=slow_profile).predicted_ms > 0
    (tmp_path / "unplugged").touch()
    refused(["search", "--latency", "5ms"], "Cannot use", "give --profile tinysearch-run/profiles/")


def test_a_profile_with_no_time_takes_a_dozen_probes():
    assert tinysearch.profile(time="0.01s", seq_len=4, precision="int8").errors["int8"].probes == 12


def test_a_slower_machine_of_the_same_name_stays_another_device(workdir, tmp_path):
    table = json.loads(next(workdir.glob("profiles/*")).read_text())
    (tmp_path / "vm.json").write_text(json.dumps(table | {"references_ms": [50 * ms for ms in table["references_ms"]]}))
    result = tinysearch.bench(arch="1-8-8-1-8", workdir=workdir, device="cpu", profile="vm.json")
    assert [each.name for each in result.results] == ["cpu", "vm.json"]


def test_a_failed_search_remembers_its_device_and_via_alone_amends_it(refused, workdir):
    flags = ["--workdir", workdir, "--latency", "1us", "--probes", 12, "--precision", "int8"]
    refused(["search", *flags, "--device", "cpu", "--via", "env", "--timeout", "2m"], "on cpu via env", code=3)
    assert tinysearch.bench(arch="1-8-8-1-8", workdir=workdir, python="python").name == "cpu via env python"
    assert tinysearch.bench(arch="1-8-8-1-8", workdir=workdir, device="cpu").name == "cpu"


def test_seq_len_auto_is_the_95th_percentile_and_a_short_one_is_questioned(capsys, refused, workdir, exported):
    lengths = sorted(len(text.split()) + 2 for text, _ in make_rows(500, 0))
    assert tinysearch.bench(exported.path, seq_len="auto").serving.seq_len == lengths[474]
    assert "longer than" not in capsys.readouterr().err
    assert tinysearch.bench(arch="1-8-8-1-8", workdir=workdir, seq_len=10).serving.seq_len == 10
    share = sum(length > 10 for length in lengths) / 5
    assert f"About {int(np.ceil(share))}% of your rows are longer than the 10 tokens" in capsys.readouterr().err
    refused(["profile", "--seq-len", "auto"], "needs your text")


def test_the_serving_settings_reach_every_timing(workdir, tmp_path):
    spy = (
        "real = onnxruntime.InferenceSession.run\n"
        "def run(self, names, inputs):\n"
        "    threads = self.get_session_options().intra_op_num_threads\n"
        "    with open('seen', 'a') as file: print(threads, *inputs['input_ids'].shape, file=file)\n"
        "    return real(self, names, inputs)\n"
        "onnxruntime.InferenceSession.run = run"
    )
    serving = {"threads": 2, "batch": 3, "seq_len": 30, "percentile": 75, "via": worker_with(tmp_path, spy)}
    tinysearch.search(workdir=workdir, latency="900ms", trials=1, probes=12, precision="int8", **serving)
    surveyed = {f"2 3 {seq_len}" for seq_len in (8, 30, 32, 128, 512)}
    assert set((tmp_path / "seen").read_text().splitlines()) == {*surveyed, "2 1 32"}
    (tmp_path / "seen").unlink()
    result = tinysearch.export(workdir=workdir)
    assert "2 3 30" in (tmp_path / "seen").read_text().splitlines()
    percentiles = json.loads((result.path / "tinysearch.json").read_text())["percentiles_ms"]
    assert percentiles["p50"] < result.measured_ms < percentiles["p90"]


@pytest.mark.parametrize(
    ("features", "provider", "expected"),
    [
        (["avx512_vnni"], "cpu", Dialect(False, 8)),
        (["asimd"], "cpu", Dialect(False, 8)),
        (["avx2", "avx512f"], "cpu", Dialect(False, 7)),
        (["avx512_vnni"], "openvino", Dialect(True, 7)),
    ],
)
def test_weights_get_8_bits_only_if_no_device_saturates(features, provider, expected):
    exact = LookupTable(DeviceInfo("", ("avx_vnni",), ""), Serving())
    other = replace(exact, device=DeviceInfo("", tuple(features), ""), serving=Serving(provider))
    assert Dialect.suiting([exact, other]) == expected


def test_a_device_whose_outputs_are_wrong_gets_no_export(refused, workdir, tmp_path):
    halved = (
        "real = onnxruntime.InferenceSession.run\n"
        "onnxruntime.InferenceSession.run = lambda *arguments: [real(*arguments)[0] / 2]"
    )
    flags = ["--workdir", workdir, "--precision", "int8", "--out", "out", "--via", worker_with(tmp_path, halved)]
    refused(["export", *flags], "outputs are off", "--precision fp32", code=1)
    assert not (tmp_path / "out").exists()


def test_a_device_that_gets_8_bit_weights_wrong_gets_7(capsys, workdir, tmp_path, monkeypatch):
    monkeypatch.setattr(Dialect, "suiting", lambda *_, **__: Dialect(weight_bits=8))
    saturating = (
        "import onnx\n"
        "class Session(onnxruntime.InferenceSession):\n"
        "    def __init__(self, path, *more):\n"
        "        super().__init__(path, *more)\n"
        "        graph = onnx.load(path, load_external_data=False).graph\n"
        "        names = {node.input[1] for node in graph.node if node.op_type == 'DynamicQuantizeMatMul'}\n"
        "        self.gain = 0.5 if any(127 in w.raw_data for w in graph.initializer if w.name in names) else 1\n"
        "    def run(self, *arguments): return [self.gain * super().run(*arguments)[0]]\n"
        "onnxruntime.InferenceSession = Session"
    )
    result = tinysearch.export(workdir=workdir, precision="int8", via=worker_with(tmp_path, saturating))
    assert "the weights get 7 bits" in capsys.readouterr().err
    assert json.loads((result.path / "tinysearch.json").read_text())["weight_bits"] == 7


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_portable_export_has_only_standard_operators_and_keeps_its_budget(workdir, precision):
    result = tinysearch.export(workdir=workdir, portable=True, precision=precision)
    model = onnx.load(result.path / "model.onnx")
    assert {each.domain for each in (*model.graph.node, *model.opset_import)} == {""}
    assert result.measured_ms <= result.budget_ms == 50
    assert result.score >= 0.9


@pytest.mark.filterwarnings("ignore")
def test_bench_takes_anyones_encoder(capsys, refused, plain_bert, tmp_path):
    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = transformers.AutoModel.from_pretrained(plain_bert, attn_implementation="eager")

        def forward(self, ids, mask, segments):
            return self.bert(ids, mask, segments).last_hidden_state

    (tmp_path / "theirs" / "onnx").mkdir(parents=True)
    path, names = tmp_path / "theirs" / "onnx" / "model.onnx", ["input_ids", "input_mask", "segment_ids"]
    inputs = tuple(torch.ones(2, 7, dtype=torch.int32) for _ in names)
    torch.onnx.export(Encoder(), inputs, path, input_names=names, dynamo=False)
    onnx.save(onnx.load(path), path, save_as_external_data=True)

    result = tinysearch.bench(tmp_path / "theirs")
    assert (result.serving.batch, result.serving.seq_len, result.precision, result.arch) == (2, 7, "fp32", None)
    assert result.percentiles_ms["p50"] == result.measured_ms <= result.percentiles_ms["p99"]
    assert ("Peak memory" in call(capsys, "bench", path)[1]) == (sys.platform == "linux")
    refused(["bench", path, "--batch", 3], "only --batch 2")
    refused(["bench", path, "--latency", "1us"], "over the budget", code=3)
    torch.onnx.export(torch.nn.ReLU(), torch.ones(1, 3, 8, 8), path, input_names=["pixels"], dynamo=False)
    refused(["bench", path], "'pixels'", "text encoder")
    path.write_bytes(b"not a model")
    refused(["bench", path], "Cannot read")

"""The session's options follow this CPU and the export."""

import platform

import pytest

from tinysearch.graph.dialect import Dialect
from tinysearch.runtime.session import Runner, saturates
from tinysearch_latency import Device, Serving


@pytest.mark.skipif(platform.system() != "Linux", reason="only Linux gives a CPU's flags")
def test_8_bit_products_saturate_just_where_the_flags_call_for_7():
    with Device(Serving()) as device:
        timed = type("Timed", (), {"device": device.info, "serving": device.serving})
    assert saturates() == (Dialect.suiting([timed]).weight_bits == 7)


@pytest.mark.parametrize(("overflows", "bits", "wanted"), [(True, 8, "1"), (True, 7, "0"), (False, 8, "0")])
def test_the_slower_exact_kernel_is_only_for_weights_that_need_it(overflows, bits, wanted, exported, monkeypatch):
    monkeypatch.setattr("tinysearch.runtime.session.saturates", lambda _: overflows)
    options = Runner((exported.path / "model.onnx").read_bytes(), weight_bits=bits)._session.get_session_options()
    assert options.get_session_config_entry("session.x64quantprecision") == wanted

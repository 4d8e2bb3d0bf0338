"""Where the server agrees to listen. No test here opens a socket."""

import sys

import pytest

from tinysearch.runtime.server import __main__ as standalone


@pytest.fixture(autouse=True)
def _no_socket(monkeypatch):
    def create_server(address, **_):
        raise OSError(f"asked to bind {address[0]}")

    monkeypatch.setattr("socket.create_server", create_server)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.delenv("TINYSEARCH_API_KEY", raising=False)


@pytest.mark.parametrize("host", ["0.0.0.0", "0", "::", "192.0.2.1"])
def test_an_address_beyond_loopback_needs_a_key(host, exported, refused):
    refused(["serve", exported.path, "--host", host], "With no key", "TINYSEARCH_API_KEY", "--allow-no-key")


def test_loopback_a_key_or_the_flag_is_enough(exported, refused, monkeypatch):
    refused(["serve", exported.path, "--host", "localhost"], "asked to bind 127.0.0.1")
    refused(["serve", exported.path, "--host", "::1"], "asked to bind ::1")
    everywhere = ["serve", exported.path, "--host", "0.0.0.0"]
    refused([*everywhere, "--allow-no-key"], "asked to bind 0.0.0.0")
    refused([*everywhere, "--api-key", "secret"], "asked to bind 0.0.0.0")
    monkeypatch.setenv("TINYSEARCH_API_KEY", "secret")
    refused(everywhere, "asked to bind 0.0.0.0")


@pytest.mark.parametrize(("flags", "said"), [([], "With no key"), (["--allow-no-key"], "asked to bind 0.0.0.0")])
def test_the_exports_own_server_has_the_same_rule(flags, said, exported, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["server", str(exported.path), "--host", "", *flags])
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    monkeypatch.setattr("logging.Logger.setLevel", lambda *_: None)
    with pytest.raises(SystemExit, match="2"):
        standalone.main()
    assert said in capsys.readouterr().err

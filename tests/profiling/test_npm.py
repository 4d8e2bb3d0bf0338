"""The real npm, with a registry of our own on loopback that only the global npmrc names."""

import hashlib
import io
import json
import os
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import required
from tinysearch import InputError
from tinysearch.profiling.npm import Package, installed

pytestmark = pytest.mark.system

CODE = b"export default 1;"
PACKAGE = Package("ours", "1.0.0", {"dist/code.mjs": hashlib.sha256(CODE).hexdigest()})


@pytest.fixture
def publish(tmp_path, monkeypatch):
    required(shutil.which("npm"), "Install Node.js and npm.")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/npmrc").write_text(f"registry={address}/\n")
    for name in [each for each in os.environ if each.lower().startswith("npm_") or each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    # If npm missed the npmrc, the proxy would still keep its request on loopback.
    variables = {"PREFIX": tmp_path, "HOME": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache", "https_proxy": address}
    for name, value in (variables | {"no_proxy": "127.0.0.1", "npm_config_update_notifier": "false"}).items():
        monkeypatch.setenv(name, str(value))

    def publish(code):
        release = {"name": "ours", "version": "1.0.0", "dist": {"tarball": f"{address}/ours.tgz"}}
        (tmp_path / "ours").write_text(json.dumps({"name": "ours", "versions": {"1.0.0": release}}))
        with tarfile.open(tmp_path / "ours.tgz", "w:gz") as archive:
            for name, content in {"package.json": json.dumps(release).encode(), "dist/code.mjs": code}.items():
                member = tarfile.TarInfo(f"package/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))

    yield publish
    server.shutdown()


def test_the_global_mirror_is_used_and_a_changed_copy_is_fetched_again(publish):
    publish(CODE)
    (path,) = installed(PACKAGE, "--format web")
    assert path.read_bytes() == CODE
    path.write_bytes(b"changed")
    assert installed(PACKAGE, "--format web")[0].read_bytes() == CODE


def test_other_bytes_under_the_same_version_are_refused(publish, tmp_path):
    publish(b"export default 2;")
    with pytest.raises(InputError, match="not the one that was published"):
        installed(PACKAGE, "--format web")
    assert not list(tmp_path.rglob("code.mjs"))

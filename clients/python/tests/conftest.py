"""A real daemon, built by `make build`, and the fixtures around it."""

import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import remote

import skilld

pytest.register_assert_rewrite("story")
import story  # noqa: E402

CHECKOUT = Path(__file__).parents[3]
PROGRAMS = CHECKOUT / "bin"


def examples(page):
    """Returns the Python blocks of one of the checkout's pages."""
    return re.findall("```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def shell(conversation, code):
    return conversation.call("run_skill_script", {"skill_id": "shell", "script": "run.sh", "args": [code]})


def wait_for(condition, what):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


class Daemon:
    """bin/skilld, with its files in a folder."""

    def __init__(self, folder, config):
        # These characters mean something in a URL, and nothing in a path.
        self.address = f"unix://{folder}/a b#%41?.sock"
        self.folder = folder
        (folder / "skilld.yaml").write_text(json.dumps({
            "skills_sh": {"enabled": False}, **config,
            "listen": [self.address, *config.get("listen", ())], "data_dir": str(folder / "data"),
            "pool": {"min": 1}, "log": {"level": "warn"}, "shutdown_grace": "1s",
        }))

    def start(self):
        self.process = subprocess.Popen([PROGRAMS / "skilld", "--config", self.folder / "skilld.yaml"])

        def ready():
            assert self.process.poll() is None, "the daemon ended as it started"
            return subprocess.run(self._command("status"), capture_output=True).returncode == 0

        wait_for(ready, "the daemon")

    def stop(self):
        self.process.terminate()
        self.process.wait(120)

    def _command(self, *args):
        return [PROGRAMS / "skillctl", "--addr", self.address, "--json", *args]

    def ctl(self, *args):
        return json.loads(subprocess.run(self._command(*args), check=True, stdout=subprocess.PIPE).stdout)

    def token(self, tenant, *flags):
        return self.ctl("token", "create", "--tenant", tenant, *flags)["token"]

    def upload(self, name, script='eval "$1"', tenant="default", frontmatter=""):
        """Installs or replaces a skill whose run.sh, by default, runs its argument."""
        folder = self.folder / "uploads" / name
        (folder / "scripts").mkdir(parents=True, exist_ok=True)
        frontmatter += f"name: {name}\ndescription: Does {name} things.\n"
        (folder / "SKILL.md").write_text(f"---\n{frontmatter}---\nRun run.sh.\n")
        (folder / "scripts/run.sh").write_text(script)
        self.ctl("--tenant", tenant, "install", folder)

    def live_runs(self):
        return self.ctl("runs", "--live").get("records", [])


@contextlib.contextmanager
def running(config):
    # A socket's path must be shorter than pytest's folders make it.
    with tempfile.TemporaryDirectory(prefix="skilld") as folder:
        daemon = Daemon(Path(folder), config)
        try:
            daemon.start()
            daemon.upload("shell")
            yield daemon
        finally:
            daemon.stop()


@pytest.fixture(scope="session", autouse=True)
def no_outside_settings():
    for name in ("SKILLD_ADDR", "SKILLD_TOKEN", "http_proxy", "https_proxy", "grpc_proxy"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with NAME.crt and NAME.key for ca, and for the server and the agent that it signed."""
    folder = tmp_path_factory.mktemp("certificates")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    names = ["-addext", "subjectAltName=DNS:skills.example,DNS:git.example,IP:127.0.0.1"]
    for name, more in {"ca": [], "stranger": [], "server": signed + names, "agent": signed}.items():
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
             "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt", *more],
            cwd=folder, check=True, capture_output=True,
        )
    return folder


@pytest.fixture(scope="session")
def site(certificates, tmp_path_factory):
    with remote.site(tmp_path_factory.mktemp("site"), certificates) as server:
        yield server


@pytest.fixture(scope="session")
def directory():
    with remote.serving(remote.Directory) as server:
        yield server


@pytest.fixture
def scripted(daemon, monkeypatch):
    """A model that follows the story, and to which OpenAI's client sends its requests."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "a framework may call its maker: run this through `make test-frameworks`"
    with remote.serving(remote.Model) as server:
        server.replies, server.requests = list(story.REPLIES), []
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")
        yield server
    daemon.ctl("remove", "badge")


@pytest.fixture(scope="session")
def tcp_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture(scope="session")
def daemon(certificates, site, directory, tcp_address):
    ca, cert, key = (str(certificates / name) for name in ("ca.crt", "server.crt", "server.key"))
    with running({
        "listen": [tcp_address],
        "tls": {"cert": cert, "key": key, "client_ca": ca},
        "hosts": dict.fromkeys(["skills.example", "git.example"], f"127.0.0.1:{site.server_port}"),
        "fetch": {"ca_file": ca, "github_url": "https://git.example"},
        "skills_sh": {"url": f"http://127.0.0.1:{directory.server_port}"},
        "tenants": {
            "default": {"install": {"sources": ["skills.example/*", "git.example/*"], "upload": True}},
            "acme": {"certificates": [{"common_name": "agent"}]},
            "empty": {},
            "slow": {"rate": {"per_second": 0.01, "burst": 1}},
        },
    }) as started:
        started.upload("acme-only", tenant="acme")
        yield started


@pytest.fixture
def client(daemon):
    with skilld.Client(daemon.address) as connected:
        yield connected


@pytest.fixture
def conversation(client):
    with skilld.Conversation(client) as started:
        yield started


@pytest.fixture
def skills(conversation):
    return skilld.SkillsToolkit(conversation)


@pytest.fixture
def search(conversation):
    return skilld.SkillSearchToolkit(conversation)

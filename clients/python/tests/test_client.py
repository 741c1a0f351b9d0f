"""Finding the daemon, credentials and errors."""

import os
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import running, wait_for

import skilld
from skilld import _address


def prompt(*address, **options):
    with skilld.Client(*address, **options) as client, skilld.Conversation(client) as conversation:
        return conversation.prompt()


def refusal(kind, *address, **options):
    with pytest.raises(kind) as raised:
        prompt(*address, **options)
    return raised.value


def test_the_environment_gives_address_and_token(daemon, monkeypatch):
    monkeypatch.setenv("SKILLD_TOKEN", daemon.token("acme") + "\n")
    monkeypatch.setenv("SKILLD_ADDR", daemon.address.removeprefix("unix://"))
    skills = skilld.SkillsToolkit()
    with skills.conversation:
        assert "acme-only" in skills.list_skills()


def test_tls_with_a_token_or_a_certificate(daemon, tcp_address, certificates, tmp_path):
    ca, cert, key = certificates / "ca.crt", certificates / "agent.crt", certificates / "agent.key"
    both = tmp_path / "both.pem"
    both.write_bytes(cert.read_bytes() + key.read_bytes())
    for identity in ({"token": daemon.token("acme")}, {"cert_file": cert, "key_file": key}, {"cert_file": both}):
        assert "acme-only" in prompt(tcp_address, ca_file=ca, **identity)
    for identity in ({}, {"token": "wrong"}):
        assert refusal(skilld.UnauthenticatedError, tcp_address, ca_file=ca, **identity).reason == "UNAUTHENTICATED"
    refusal(skilld.UnavailableError, tcp_address, ca_file=certificates / "stranger.crt", cert_file=both)
    refusal(skilld.UnavailableError, tcp_address, plaintext=True)


@pytest.mark.parametrize("address, options, word", [
    ("localhost", {}, "HOST:PORT"),
    ("https://localhost:1", {}, "HOST:PORT"),
    ("unix://", {}, "HOST:PORT"),
    ("localhost:1", {"token": "Bearer x"}, "token"),
    ("localhost:1", {"tenant": "два"}, "tenant"),
    ("localhost:1", {"user": ""}, "user"),
    ("localhost:1", {"user": "a,b"}, "user"),
    ("localhost:1", {"ca_file": "absent.pem"}, "absent.pem"),
    ("localhost:1", {"ca_file": os.devnull}, "no certificate"),
    ("localhost:1", {"key_file": os.devnull}, "cert_file"),
    ("localhost:1", {"ca_file": os.devnull, "plaintext": True}, "plaintext"),
])
def test_bad_settings_are_named(address, options, word):
    with pytest.raises(skilld.InvalidArgumentError, match=word):
        skilld.Client(address, **options)


def test_an_error_has_the_daemons_reason_and_delay(daemon):
    assert refusal(skilld.SkilldError, daemon.address, tenant="absent").reason == "TENANT_NOT_FOUND"
    limited = refusal(skilld.ResourceExhaustedError, daemon.address, token=daemon.token("slow"))
    limited = pickle.loads(pickle.dumps(limited))
    assert limited.reason == "RATE_LIMITED" and 0 < limited.retry_after <= 100


def test_a_daemon_that_dies_and_returns():
    with running({}) as daemon, skilld.Client(daemon.address) as client:
        skills = skilld.SkillsToolkit(skilld.Conversation(client))
        skills.write_workspace_file("note.txt", "still here")
        with ThreadPoolExecutor() as threads:
            run = threads.submit(skills.run_skill_script, "shell", "run.sh", ["sleep 50"])
            wait_for(daemon.live_runs, "the run")
            daemon.process.kill()
            daemon.process.wait()
            lost = run.exception()
        try:
            assert isinstance(lost, skilld.RunLostError) and lost.reason == "RUN_LOST"
            with pytest.raises(skilld.UnavailableError) as raised:
                skills.run_skill_script("shell", "run.sh")
            assert raised.value.reason == "DAEMON_UNREACHABLE" and daemon.address in str(raised.value)
        finally:
            daemon.start()  # which removes the dead one's containers

        def resumed():
            try:
                return "still here" in skills.read_workspace_file("note.txt")
            except skilld.UnavailableError:
                return False

        wait_for(resumed, "the client to connect again")


def test_a_user_finds_only_sockets_that_no_other_could_plant(monkeypatch):
    uid = os.geteuid() or 54321
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    with tempfile.TemporaryDirectory() as base:
        monkeypatch.setattr(_address, "SYSTEM_SOCKET", f"{base}/system.sock")
        Path(_address.SYSTEM_SOCKET).touch()
        monkeypatch.setenv("XDG_RUNTIME_DIR", f"{base}/run")
        monkeypatch.setenv("HOME", f"{base}/home")
        monkeypatch.setenv("TMPDIR", base)
        assert _address.find_daemon() == f"unix://{base}/system.sock"

        for top, beneath in [(f"skilld-{uid}", ""), ("home", ".local/state/skilld"), ("run", "skilld")]:
            before, socket = _address.find_daemon(), Path(base, top, beneath, "skilld.sock")
            socket.parent.mkdir(parents=True)
            socket.touch()
            os.chown(Path(base, top), uid, -1)
            Path(base, top).chmod(0o777)
            assert _address.find_daemon() == before
            Path(base, top).chmod(0o700)
            assert _address.find_daemon() == f"unix://{socket}"

        monkeypatch.setattr(os, "geteuid", lambda: 0)
        assert _address.find_daemon() == f"unix://{base}/system.sock"

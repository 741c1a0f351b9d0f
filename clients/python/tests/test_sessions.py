"""What lasts in a session, and its files outside the working folder."""

import pytest
from conftest import shell

import skilld


def test_runs_in_a_session_share_tmp(client):
    assert client.run("shell", "run.sh", [r"printf 'a\377' >/tmp/kept"], session="shared").session.started
    assert client.run(command="cat", args=["/tmp/kept"], session="shared").stdout == b"a\xff"
    assert client.read("shared", "/tmp/kept") == b"a\xff"
    client.stop_session("shared")
    with pytest.raises(skilld.NotFoundError):
        client.read("shared", "/tmp/kept")


def test_a_conversation_downloads_from_tmp(conversation):
    shell(conversation, "mkdir /tmp/out; head -c 1000000 /dev/zero >/tmp/out/zeros")
    assert conversation.read("/tmp/out/zeros") == bytes(1_000_000)
    with pytest.raises(skilld.InvalidArgumentError, match="folder"):
        conversation.read("/tmp/out")

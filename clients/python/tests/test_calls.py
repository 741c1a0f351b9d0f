"""The client's typed calls, blocking and async."""

import asyncio
import inspect

import pytest

import skilld
from skilld.v1 import run_pb2


@pytest.mark.parametrize("blocking, awaitable", [
    (skilld.Client, skilld.AsyncClient), (skilld.Conversation, skilld.AsyncConversation),
])
def test_every_async_method_has_its_blocking_form(blocking, awaitable):
    public = {name for name in dir(awaitable) if not name.startswith("_")}
    assert public == {name for name in dir(blocking) if not name.startswith("_")}
    for name, method in vars(awaitable).items():
        if name in public:
            assert inspect.signature(getattr(blocking, name)) == inspect.signature(method)
            assert not inspect.iscoroutinefunction(getattr(blocking, name))


def test_search_install_load_and_run(daemon):
    async def main():
        async with skilld.AsyncClient(daemon.address) as client:
            assert not (await client.search("badge", scope="local")).results
            found, = (await client.search("badge")).results
            installed, = (await client.install(found.id)).skills
            loaded = await client.load(installed.name)
            assert "Run draw.sh" in loaded.instructions
            return await client.run("badge", loaded.scripts[0].path, ["a b", "$c"], digest=loaded.skill.digest)

    ran = asyncio.run(main())
    daemon.ctl("remove", "badge")
    assert ran.stdout == b"drew [a b][$c]" and ran.changed_files[0].content.startswith(b"\x89PNG")


def test_a_runs_options(client):
    ran = client.run("shell", "run.sh", ['echo "$WORD"; cat; exit 3'], stdin=b"\xff\0", env={"WORD": "é"})
    assert (ran.exit_code, ran.stdout) == (3, "é\n".encode() + b"\xff\0")
    slow = client.run(command="sleep", args=["50"], timeout=0.25, memory_bytes=256 << 20)
    assert slow.outcome == run_pb2.OUTCOME_TIMED_OUT
    assert (slow.limits.timeout.ToMilliseconds(), slow.limits.memory_bytes) == (250, 256 << 20)
    first, again = (client.run("shell", command="date", args=["+%N"], request_id="once") for _ in range(2))
    assert again.replayed and again.stdout == first.stdout


@pytest.mark.parametrize("call, kind, word", [
    (lambda client: client.load("absent"), skilld.NotFoundError, "absent"),
    (lambda client: client.run("shell", "run.sh", "echo"), skilld.InvalidArgumentError, "a list"),
    (lambda client: client.run("shell", "run.sh", command="ls"), skilld.InvalidArgumentError, "one program"),
    (lambda client: client.search("a", scope="far"), skilld.InvalidArgumentError, "far"),
    (lambda client: client.install("acme/skills", names=["absent"]), skilld.NotFoundError, "absent"),
])
def test_a_bad_call_is_named(client, call, kind, word):
    with pytest.raises(kind, match=word):
        call(client)


def test_users_have_workspaces_of_their_own(daemon):
    with skilld.Client(daemon.address, user="u1") as first, skilld.Client(daemon.address, user="u2") as second:
        with skilld.Conversation(first) as conversation:
            conversation.call("write_workspace_file", {"path": "note.txt", "content": "private"})
            assert first.read(conversation.workspace, "note.txt") == b"private"
            with pytest.raises(skilld.NotFoundError):
                second.read(conversation.workspace, "note.txt")

"""One conversation has one workspace, and runs the versions that it loaded."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import shell, wait_for
from remote import PIXEL

import skilld


def workspaces(daemon):
    return [workspace["name"] for workspace in daemon.ctl("workspace", "list").get("workspaces", [])]


def test_files_last_within_a_conversation_only(daemon, client):
    with skilld.Conversation(client) as first, skilld.Conversation(client) as second:
        skilld.SkillsToolkit(first).write_workspace_file("note.txt", "kept")
        assert "KEPT" in shell(first, "tr a-z A-Z <note.txt").text
        assert second.call("read_workspace_file", {"path": "note.txt"}).failure_reason == "FILE_NOT_FOUND"
        assert first.workspace in workspaces(daemon)
    assert first.workspace not in workspaces(daemon)
    first.close()
    with pytest.raises(skilld.InvalidArgumentError, match="closed"):
        shell(first, "true")


def test_a_named_workspace_outlives_its_conversation(client):
    with skilld.Conversation(client, workspace="project") as first:
        shell(first, "echo lasting >note.txt")
    with skilld.Conversation(client, workspace="project") as second:
        assert "lasting" in shell(second, "cat note.txt").text


def test_versions_loaded_side_by_side_all_stay_pinned(daemon, client, skills, search):
    names = [f"pinned-{number}" for number in range(8)]
    for name in names:
        daemon.upload(name, "echo first-version")

    async def load_while_searching():
        with ThreadPoolExecutor(len(names)) as threads:
            loop = asyncio.get_running_loop()
            loads = [loop.run_in_executor(threads, skills.load_skill, name) for name in names]
            await asyncio.gather(*loads, *(search.search_skills(name) for name in names))

    asyncio.run(load_while_searching())
    for name in names:
        daemon.upload(name, "echo second-version")
    with ThreadPoolExecutor(4) as threads:
        for text in threads.map(lambda name: skills.run_skill_script(name, "run.sh"), names):
            assert "first-version" in text
    skills.load_skill(names[0])
    assert "second-version" in skills.run_skill_script(names[0], "run.sh")


def test_a_state_resumes_the_workspace_and_versions(daemon, client, conversation, skills):
    daemon.upload("resumed", "cat note.txt")
    skills.load_skill("resumed")
    skills.write_workspace_file("note.txt", "from before")
    daemon.upload("resumed", "echo replaced")
    resumed = skilld.SkillsToolkit(skilld.Conversation(client, state=conversation.state))
    assert "from before" in resumed.run_skill_script("resumed", "run.sh")
    assert resumed.conversation.read("note.txt") == b"from before"
    with pytest.raises(skilld.InvalidArgumentError):
        skilld.Conversation(client, state=conversation.state, workspace="another")


def test_a_result_has_data_and_images(conversation):
    result = shell(conversation, f"base64 -d >dot.png <<<{PIXEL}; exit 3")
    assert result.failure_reason is None
    assert result.structured["exit_code"] == 3
    assert result.images == [skilld.Image("image/png", base64.b64decode(PIXEL))]
    assert result.files == [skilld.FileLink("dot.png", len(result.images[0].data), "image/png")]


@pytest.mark.parametrize("name, arguments", [("load_skill", '{"skill_id": '), ("no_such_tool", "{}")])
def test_what_a_model_wrote_wrongly_is_a_result(conversation, name, arguments):
    result = conversation.call(name, arguments)
    assert result.failure_reason == "INVALID_ARGUMENT" and "load_skill" in result.text


def test_input_past_grpcs_default_size(conversation, skills):
    assert "7000000" in skills.run_skill_script("shell", "run.sh", ["wc -c"], stdin="x" * 7_000_000)


def test_the_prompt_has_the_catalog_within_its_budget(daemon, conversation):
    for number in range(12):
        daemon.upload(f"filler-{number}")
    daemon.upload("zebra")
    whole, cut = conversation.prompt(), conversation.prompt("zebra", budget_tokens=300)
    assert "<name>zebra</name>" in cut
    assert cut.count("<skill>") < whole.count("<skill>")
    with skilld.Client(daemon.address, tenant="empty") as client, skilld.Conversation(client) as empty:
        assert empty.prompt() == ""


def test_an_async_conversation_pins_loads_made_side_by_side(daemon, monkeypatch):
    monkeypatch.setenv("SKILLD_ADDR", daemon.address)
    names = [f"gathered-{number}" for number in range(4)]
    for name in names:
        daemon.upload(name, "echo first-version")

    async def main():
        conversation = skilld.AsyncConversation()
        with pytest.raises(skilld.InvalidArgumentError, match="await it"):
            conversation.tools
        async with await conversation:
            assert "<name>gathered-0</name>" in await conversation.prompt("gathered-0")
            loads = [asyncio.create_task(conversation.call("load_skill", {"skill_id": name})) for name in names[1:]]
            await asyncio.sleep(0)
            skilld.SkillsToolkit(conversation).load_skill(names[0])  # blocks the loop while those are under way
            await asyncio.gather(*loads)
            for name in names:
                daemon.upload(name, "echo second-version")
                result = await conversation.call("run_skill_script", {"skill_id": name, "script": "run.sh"})
                assert "first-version" in result.text
            await conversation.upload("note.txt", b"")
            assert conversation.workspace in workspaces(daemon)
        assert conversation.workspace not in workspaces(daemon)

    asyncio.run(main())


def test_cancelling_a_task_ends_its_script(daemon, client):
    async def main():
        async with skilld.AsyncConversation(client) as conversation:
            run = asyncio.create_task(shell(conversation, "sleep 50; touch finished"))
            await asyncio.to_thread(wait_for, daemon.live_runs, "the run")
            run.cancel()
            await asyncio.to_thread(wait_for, lambda: not daemon.live_runs(), "the run's end")
            assert await conversation.list_files() == []

    asyncio.run(main())


def test_a_blocking_call_works_inside_an_event_loop(conversation):
    async def main():
        return shell(conversation, "echo $((6 * 7))")

    assert "42" in asyncio.run(main()).text


def test_tools_have_their_schemas(conversation):
    run = {tool.name: tool for tool in conversation.tools}["run_skill_script"]
    assert run.input_schema["required"] == ["skill_id", "script"] and run.destructive and not run.read_only
    assert "exit_code" in run.output_schema["properties"]
    run.input_schema.clear()
    assert all(tool.input_schema for tool in conversation.tools)

"""use_skill follows a skill with the caller's model, and only the answer comes back."""

import asyncio

import pytest
from remote import PIXEL

import skilld

TASK = {"skill_id": "forked", "task": "Draw a dot."}
DRAWING = skilld.Message(native="signed", calls=[
    skilld.ToolCall("1", "run_skill_script", {"skill_id": "forked", "script": "run.sh"}),
    skilld.ToolCall("2", "use_skill", '{"skill_id": "forked", "task": "Again."}'),
])


class Replying:
    """A model that gives its replies in turn, and then repeats the last."""

    def __init__(self, *replies):
        self.replies, self.seen = replies, []

    def __call__(self, request):
        self.seen.append(request)
        return self.replies[min(len(self.seen), len(self.replies)) - 1]


@pytest.fixture(autouse=True)
def forked(daemon):
    daemon.upload("forked", f"base64 -d >dot.png <<<{PIXEL}", frontmatter="context: fork\nmodel: small\n")


def test_only_the_answer_comes_back_and_the_folder_is_shared(client):
    model = Replying(DRAWING, skilld.Message("Done."))
    with skilld.Conversation(client, model=model) as conversation:
        assert "use_skill" in conversation.prompt()
        assert skilld.SkillsToolkit(conversation).use_skill(**TASK) == "Done."
        assert conversation.read("dot.png").startswith(b"\x89PNG")
    first, second = model.seen
    system, user, reply, drawn, nested = second.messages
    assert first.messages == (system, user) and second.model == "small"
    assert [message.role for message in second.messages] == ["system", "user", "assistant", "tool", "tool"]
    assert "Run run.sh." in system.text and user.text == "Draw a dot." and reply.native == "signed"
    assert drawn.call_id == "1" and drawn.images[0].data_url.endswith(PIXEL)
    assert 'no tool "use_skill"' in nested.text
    names = {tool.name for tool in second.tools}
    assert "run_skill_script" in names and not names & {"install_skill", "use_skill"}


def test_a_subagent_runs_the_version_that_it_read(daemon, client):
    def model(request):
        daemon.upload("forked", "echo replaced")
        return DRAWING if len(request.messages) == 2 else skilld.Message(request.messages[3].text)

    with skilld.Conversation(client, model=model) as conversation:
        assert "dot.png" in conversation.call("use_skill", TASK).text


def test_an_async_model_stops_at_the_step_limit(client):
    replying = Replying(DRAWING)

    async def model(request):
        await asyncio.sleep(0)
        return replying(request)

    async def main():
        async with skilld.AsyncConversation(client, model=model, max_steps=3) as conversation:
            return await conversation.call("use_skill", TASK)

    assert "unfinished" in asyncio.run(main()).text
    assert len(replying.seen) == 3 and "no steps left" in replying.seen[-1].messages[-1].text
    with skilld.Conversation(client, model=model) as conversation:
        with pytest.raises(skilld.InvalidArgumentError, match="AsyncConversation"):
            conversation.call("use_skill", TASK)


def test_the_models_error_is_kept_from_the_model(client, caplog):
    def model(request):
        raise RuntimeError("bad key sk-1")

    with skilld.Conversation(client, model=model) as conversation:
        result = conversation.call("use_skill", TASK)
    assert result.failure_reason == "INTERNAL" and "step 1" in result.text
    assert "sk-1" not in result.text and "sk-1" in caplog.text


@pytest.mark.parametrize("options, loads", [
    ({"model": Replying()}, False), ({"model": Replying(), "load_forked": True}, True), ({}, True),
])
def test_a_forked_skill_is_left_to_use_skill(client, options, loads):
    with skilld.Conversation(client, **options) as conversation:
        assert ("Run run.sh." in conversation.call("load_skill", {"skill_id": "forked"}).text) == loads
        assert ("use_skill" in [tool.name for tool in conversation.tools]) == ("model" in options)

import asyncio

import agents
import openai
import pytest
import story
from conftest import examples

import skilld.openai_agents


@pytest.mark.parametrize("api, picture", [
    (agents.OpenAIResponsesModel, True), (agents.OpenAIChatCompletionsModel, False),
])
def test_tools(scripted, client, api, picture):
    async def main():
        async with skilld.AsyncConversation(client) as conversation:
            agent = agents.Agent(
                "assistant", model=api("scripted", openai.AsyncOpenAI()),
                instructions=await conversation.prompt("shell"), tools=skilld.openai_agents.tools(conversation),
            )
            run = await agents.Runner.run(agent, story.TASK, run_config=agents.RunConfig(tracing_disabled=True))
            assert run.final_output == story.ANSWER
            story.check(scripted.requests, conversation.tools, picture=picture)

    asyncio.run(main())


def test_the_manuals_delegation_with_openais_own_client(scripted, daemon, client, monkeypatch, capsys):
    client.install("acme/skills/badge")
    scripted.replies[:] = [story.RUN, story.ANSWER]
    monkeypatch.setenv("SKILLD_ADDR", daemon.address)
    exec(examples("docs/sdks.md")[2].replace("csv-chart", "badge"), {})
    assert capsys.readouterr().out == story.ANSWER + "\n"
    system, _task, call, result = scripted.requests[1]["messages"]
    assert "Run draw.sh" in system["content"] and "[hello][a b]" in result["content"]
    assert result["tool_call_id"] == call["tool_calls"][0]["id"]


def test_types():
    story.check_types("openai_agents")

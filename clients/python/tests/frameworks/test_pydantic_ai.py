import pydantic_ai
import pytest
import story

import skilld.pydantic_ai


@pytest.mark.parametrize("api", ["openai-responses", "openai-chat"])
def test_tools(scripted, conversation, api):
    tools = skilld.pydantic_ai.tools(conversation)
    agent = pydantic_ai.Agent(f"{api}:scripted", instructions=conversation.prompt("shell"), tools=tools)
    assert agent.run_sync(story.TASK).output == story.ANSWER
    story.check(scripted.requests, conversation.tools)


def test_types():
    story.check_types("pydantic_ai")

import asyncio
import json

import ag2
import story
from ag2.config import OpenAIConfig, OpenAIResponsesConfig
from conftest import examples

import skilld.ag2


def ask(conversation, config, tools):
    agent = ag2.Agent("assistant", prompt=conversation.prompt("shell"), config=config, tools=tools)
    return asyncio.run(agent.ask(story.TASK)).body


def test_the_readmes_agent_finds_installs_and_runs_a_skill(scripted, daemon, conversation, monkeypatch, capsys):
    monkeypatch.setenv("SKILLD_ADDR", daemon.address)
    exec(examples("clients/python/README.md")[1], {})
    assert story.ANSWER in capsys.readouterr().out
    story.check(scripted.requests, conversation.tools)


def test_tools(scripted, conversation):
    assert ask(conversation, OpenAIResponsesConfig("scripted"), skilld.ag2.tools(conversation)) == story.ANSWER
    story.check(scripted.requests, conversation.tools)


def test_an_api_that_takes_no_picture_gets_the_text(scripted, conversation):
    assert ask(conversation, OpenAIConfig("scripted"), skilld.ag2.tools(conversation)) == story.ANSWER
    story.check(scripted.requests, conversation.tools, picture=False)
    assert story.LEFT_OUT in json.dumps(scripted.requests[-1])


def test_the_plain_functions_work_too(scripted, conversation, skills, search):
    assert ask(conversation, OpenAIResponsesConfig("scripted"), [*skills, *search]) == story.ANSWER
    assert "[hello][a b]" in json.dumps(scripted.requests[-1])


def test_types():
    story.check_types("ag2")

import asyncio
import json

import story
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import skilld.langchain

QUESTION = {"messages": [("user", story.TASK)]}


def agent(conversation, tools, responses=True):
    model = ChatOpenAI(model="scripted", use_responses_api=responses)
    return create_agent(model, tools, system_prompt=conversation.prompt("shell"))


def test_invoke(scripted, conversation):
    state = agent(conversation, skilld.langchain.tools(conversation, images=True)).invoke(QUESTION)
    assert state["messages"][-1].text == story.ANSWER
    story.check(scripted.requests, conversation.tools)


def test_ainvoke_by_default_sends_nothing_that_chat_completions_refuses(scripted, conversation):
    tools = skilld.langchain.tools(conversation)
    state = asyncio.run(agent(conversation, tools, responses=False).ainvoke(QUESTION))
    assert state["messages"][-1].text == story.ANSWER
    story.check(scripted.requests, conversation.tools, picture=False)
    assert story.LEFT_OUT in json.dumps(scripted.requests[-1])


def test_a_plain_function_gets_its_args_under_langchains_name(scripted, conversation, skills, search):
    name, arguments = story.RUN
    scripted.replies[-2] = (name, {"v__args" if key == "args" else key: value for key, value in arguments.items()})
    asyncio.run(agent(conversation, [*skills, *search]).ainvoke(QUESTION))
    assert "v__args" in json.dumps(scripted.requests[0]) and "[hello][a b]" in json.dumps(scripted.requests[-1])


def test_types():
    story.check_types("langchain")

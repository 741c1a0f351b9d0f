"""Carries messages between a subagent in the daemon and the caller's model. The daemon has the loop's rules."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from skilld import _errors, _tools, _waiting
from skilld._connection import Connection
from skilld.v1 import tool_service_pb2 as api


@dataclass(frozen=True)
class ToolCall:
    """A model's request to use a tool. `id` is the model's own name for it."""

    id: str
    name: str
    arguments: _tools.Arguments


@dataclass(frozen=True)
class Message:
    """One turn of a subagent's conversation.

    Attributes:
        calls: The tools that the model asks for. A reply with none is its answer.
        role: "system", "user", "assistant" or "tool".
        call_id: The call that a tool's message answers, with `text` and `images`.
        native: Whatever the model's function wants back with its own message, such as signed reasoning.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    role: str = "assistant"
    call_id: str = ""
    images: Sequence[_tools.Image] = ()
    native: Any = None


@dataclass(frozen=True)
class ModelRequest:
    """A subagent's conversation so far.

    `agent` and `model` are what the skill asks for, if it does. They are its author's text, to be mapped or ignored.
    """

    messages: Sequence[Message]
    tools: Sequence[_tools.Tool]
    agent: str
    model: str


# Returns a language model's next message. It may be called from several threads or tasks.
Model = Callable[[ModelRequest], Message | Awaitable[Message]]


async def converse(
    connection: Connection, state: bytes, model: Model, response: api.CallToolResponse
) -> api.CallToolResponse:
    """Follows the subagent that a response has started, and returns the result of use_skill."""
    first = response.subagent
    chat = ModelRequest((), _tools.tools_of(first.tools), first.agent, first.model)
    while response.HasField("subagent"):
        step = response.subagent
        chat = replace(chat, messages=(*chat.messages, *map(_message_of, step.messages)))
        request = api.ContinueSubagentRequest(state=state, subagent_state=step.state)
        if reply := await _ask(model, chat):
            chat = replace(chat, messages=(*chat.messages, reply))
            request.text = _tools.utf8(reply.text or "")
            request.calls.extend(
                api.ModelCall(id=call.id, name=_tools.utf8(call.name), arguments_json=_tools.json_of(call.arguments))
                for call in reply.calls
            )
        else:
            request.model_failed = True
        continued = await connection._call("ToolService/ContinueSubagent", request, api.ContinueSubagentResponse)
        response = continued.result
    return response


def _message_of(message: api.ModelMessage) -> Message:
    return Message(message.text, role=message.role, call_id=message.call_id, images=_tools.images_of(message.images))


async def _ask(model: Model, chat: ModelRequest) -> Message | None:
    """Returns the model's reply, or None if it failed."""
    try:
        reply = await _waiting.offload(lambda: model(chat))
        if inspect.isawaitable(reply) and not _waiting.is_blocking.get():
            reply = await reply
    except Exception:
        # The cause may hold an endpoint or a key, so no model gets to read it.
        logging.getLogger("skilld").exception("the subagent's model failed")
        return None
    if isinstance(reply, Message):
        return reply
    if inspect.iscoroutine(reply):
        reply.close()
        raise _errors.invalid("a blocking call cannot wait for an async model: use AsyncConversation")
    raise _errors.invalid(f"the model's function returned a {type(reply).__name__}: return a skilld.Message")

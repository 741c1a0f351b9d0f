"""One conversation of a model with the daemon's tools."""

import copy
import threading
from collections.abc import Generator
from typing import Any

from skilld import _errors, _files, _subagent, _tools
from skilld._client import AsyncClient, Client
from skilld._connection import QUICK_SECONDS
from skilld._waiting import block, blocking
from skilld.v1 import tool_service_pb2 as api
from skilld.v1.file_pb2 import File

# The one tool that changes a conversation's state.
_LOAD = "load_skill"


class BaseConversation:
    """What `Conversation` and `AsyncConversation` share. The adapters take either."""

    def __init__(
        self,
        client: Client | AsyncClient | None = None,
        *,
        workspace: str | None = None,
        state: bytes | None = None,
        model: _subagent.Model | None = None,
        max_steps: int | None = None,
        load_forked: bool = False,
    ) -> None:
        if state and workspace:
            raise _errors.invalid("a state names its own workspace: give only one of the two")
        self._client, self._owns_client = client or Client(), not client
        self._state, self._workspace = state or b"", workspace or ""
        self._model = model
        self._delegation = api.Delegation(max_steps=max_steps, load_forked=load_forked) if model else None
        self._tools: list[_tools.Tool] = []
        self._started = self._closed = False
        self._advancing = threading.Lock()
        self._on_init()

    def _on_init(self) -> None:
        """Lets the blocking class start at once, without repeating the parameters above."""

    def __deepcopy__(self, memo: object) -> "BaseConversation":
        """Frameworks copy the tools that they are given. The copies must go on in one conversation."""
        return self

    @property
    def workspace(self) -> str:
        """The workspace's name, which is also that of the conversation's session, if it has one."""
        self._check_started()
        return self._workspace

    @property
    def state(self) -> bytes:
        """An opaque value of at most 64 KiB from which the conversation can be resumed."""
        self._check_started()
        return self._state

    @property
    def tools(self) -> list[_tools.Tool]:
        """The tools that this caller's scopes and policy allow, with their JSON schemas."""
        self._check_started()
        return copy.deepcopy(self._tools)  # frameworks edit schemas in place

    async def _start(self) -> None:
        if self._started:
            return
        listing = api.ListToolsRequest(delegation=self._delegation)
        start = api.StartConversationRequest(workspace=self._workspace, state=self._state)
        try:
            listed = await self._client._call("ToolService/ListTools", listing, api.ListToolsResponse, QUICK_SECONDS)
            started = await self._client._call(
                "ToolService/StartConversation", start, api.StartConversationResponse, QUICK_SECONDS
            )
        except BaseException:
            self._release()
            raise
        self._tools = _tools.tools_of(listed.tools)
        self._state, self._workspace, self._started = started.state, started.workspace, True

    async def _call(self, name: str, arguments: _tools.Arguments) -> _tools.ToolResult:
        self._check_open()
        request = api.CallToolRequest(
            name=_tools.utf8(name), arguments_json=_tools.json_of(arguments), delegation=self._delegation
        )
        while True:
            request.state = self._state
            response = await self._client._call("ToolService/CallTool", request, api.CallToolResponse)
            # Two loads from one state would each lose the other's version, so the later one is made again.
            # Queueing them would hang an event loop whose thread makes a blocking load behind its own task's.
            if self._advance(request.state, response.state) or name.strip().lower() != _LOAD:
                break
        if self._model and response.HasField("subagent"):
            response = await _subagent.converse(self._client, self._state, self._model, response)
        return _tools.result_of(response)

    def _advance(self, sent: bytes, received: bytes) -> bool:
        """Takes the state that a call returned, if any. Returns false if another call's came first."""
        with self._advancing:
            if received and self._state != sent:
                return False
            self._state = received or self._state
            return True

    def _release(self) -> None:
        self._closed = True
        if self._owns_client:
            self._client._channel.close()

    def _check_started(self) -> None:
        if not self._started:
            raise _errors.invalid("the conversation has not started: await it, or use it in `async with`")

    def _check_open(self) -> None:
        self._check_started()
        if self._closed:
            raise _errors.invalid("the conversation is closed: start a new one")


class AsyncConversation(BaseConversation):
    """`Conversation` with async methods. Start it with `async with`, or by awaiting it.

    It works on any event loop, and cancelling a task ends its call and its script.
    """

    async def prompt(self, task: str = "", *, budget_tokens: int | None = None) -> str:
        """Returns text for a system prompt: how to use skills, and their catalog. It is empty with no skills.

        Args:
            task: Decides which skills are kept when not all fit.
            budget_tokens: Estimated tokens that the text never exceeds. Default: 2,000.
        """
        request = api.GetPromptRequest(task=_tools.utf8(task), budget_tokens=budget_tokens, delegation=self._delegation)
        return (await self._client._call("ToolService/GetPrompt", request, api.GetPromptResponse, QUICK_SECONDS)).text

    async def call(self, name: str, arguments: _tools.Arguments) -> _tools.ToolResult:
        """Calls a tool, with arguments as a mapping or as the JSON that the model wrote.

        A wrong name or argument, or a tool that fails, is a result for the model.

        Raises:
            SkilldError: The daemon could not be reached, or refused the caller.
        """
        return await self._call(name, arguments)

    async def upload(self, path: str, source: _files.Source) -> None:
        """Streams bytes, a local file or an open one to a path in the working folder. A failure changes nothing."""
        self._check_open()
        await _files.upload(self._client, self._workspace, path, source)

    async def download(self, path: str, target: _files.Target) -> None:
        """Streams a file of the working folder, or of the session's /tmp, to a local path or an open file."""
        self._check_open()
        await _files.download(self._client, self._workspace, path, target)

    async def read(self, path: str) -> bytes:
        """Is like `download`, but returns the whole file."""
        self._check_open()
        return await _files.read(self._client, self._workspace, path)

    async def list_files(self, path: str = "") -> list[File]:
        """Lists the working folder's files, folders and links, or those beneath a path."""
        self._check_open()
        try:
            return await _files.list_files(self._client, self._workspace, path)
        except _errors.NotFoundError as error:
            # A workspace is stored only once it is written to.
            if error.reason == "WORKSPACE_NOT_FOUND" and not path:
                return []
            raise

    async def close(self) -> None:
        """Removes the workspace, unless the caller named it. To resume later, keep `state` and do not close."""
        if self._closed:
            return
        self._closed = True
        try:
            if self._started:
                request = api.EndConversationRequest(state=self._state)
                await self._client._call(
                    "ToolService/EndConversation", request, api.EndConversationResponse, QUICK_SECONDS
                )
        finally:
            self._release()

    def __await__(self) -> Generator[Any, None, "AsyncConversation"]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> "AsyncConversation":
        await self._start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Conversation(BaseConversation):
    """One workspace, and the versions of the skills that the model has loaded.

    Threads and tasks may share it. Close it to remove its workspace.

    Args:
        client: Default: a connection of its own to this user's daemon.
        workspace: A workspace to work in, which outlives the conversation. Default: a new one.
        state: The `state` of an earlier conversation, to resume it in this process or another.
        model: Turns on delegation: the tool use_skill follows a skill in a fresh conversation with
            this function, and only the answer comes back.
        max_steps: How often one delegation may call `model`. Default: 20.
        load_forked: Let load_skill return skills marked `context: fork`, which are otherwise left to use_skill.
    """

    prompt = blocking(AsyncConversation.prompt)
    call = blocking(AsyncConversation.call)
    upload = blocking(AsyncConversation.upload)
    download = blocking(AsyncConversation.download)
    read = blocking(AsyncConversation.read)
    list_files = blocking(AsyncConversation.list_files)
    close = blocking(AsyncConversation.close)

    def _on_init(self) -> None:
        block(self._start())

    def __enter__(self) -> "Conversation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

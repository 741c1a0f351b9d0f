"""The daemon's tools as plain functions, in two sets."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from skilld import _functions
from skilld._conversation import Conversation
from skilld._functions import ToolText

_Text = TypeVar("_Text")

SEARCH_TOOLS = ("search_skills", "install_skill")


class _LoadSkill(Protocol):
    def __call__(self, skill_id: str) -> ToolText:
        ...


class _RunSkillScript(Protocol):
    def __call__(
        self,
        skill_id: str,
        script: str,
        args: Sequence[str] | None = ...,
        stdin: str | None = ...,
        timeout_seconds: int | None = ...,
        as_module: bool | None = ...,
        in_skill_folder: bool | None = ...,
        env: Sequence[str] | None = ...,
        memory_mb: int | None = ...,
    ) -> ToolText:
        ...


class _SearchSkills(Protocol):
    async def __call__(self, query: str, limit: int = ...) -> ToolText:
        ...


class _InstallSkill(Protocol):
    async def __call__(self, skill_id: str) -> ToolText:
        ...


class _Toolkit(Generic[_Text]):
    def __init__(self, conversation: Conversation, functions: Sequence[Callable[..., _Text]]) -> None:
        self.conversation = conversation
        self.tools = list(functions)
        for function in functions:
            setattr(self, function.__name__, function)

    def __iter__(self) -> Iterator[Callable[..., _Text]]:
        return iter(self.tools)

    # Hidden from type checkers, which would otherwise accept any name.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            offered = ", ".join(function.__name__ for function in vars(self).get("tools", ())) or "no tools"
            raise AttributeError(f"{type(self).__name__} has no {name}: this caller's scopes and policy give {offered}")


class SkillsToolkit(_Toolkit[ToolText]):
    """The tools that use installed skills: `load_skill`, `run_skill_script`, and those for files and own code.

    Each is an attribute, and is in `tools`, if the daemon offers it to this caller. It blocks until
    it has the text for the model.

    Args:
        conversation: Default: a new one with this user's daemon, kept as `conversation`.
    """

    load_skill: _LoadSkill
    run_skill_script: _RunSkillScript
    list_skills: Callable[..., ToolText]
    read_skill_resource: Callable[..., ToolText]
    list_workspace_files: Callable[..., ToolText]
    read_workspace_file: Callable[..., ToolText]
    write_workspace_file: Callable[..., ToolText]
    run_code: Callable[..., ToolText]
    edit_workspace_file: Callable[..., ToolText]
    processes: Callable[..., ToolText]

    def __init__(self, conversation: Conversation | None = None) -> None:
        conversation = conversation or Conversation()
        tools = [tool for tool in conversation.tools if tool.name not in SEARCH_TOOLS]
        super().__init__(conversation, [_functions.blocking(conversation, tool) for tool in tools])


class SkillSearchToolkit(_Toolkit[Awaitable[ToolText]]):
    """The tools that get more skills, as async functions: `search_skills` and `install_skill`.

    Each is an attribute, and is in `tools`, if the daemon offers it to this caller. They work on
    any event loop, and cancelling one ends its call.

    Args:
        conversation: Default: a new one with this user's daemon, kept as `conversation`.
    """

    search_skills: _SearchSkills
    install_skill: _InstallSkill

    def __init__(self, conversation: Conversation | None = None) -> None:
        conversation = conversation or Conversation()
        tools = [tool for tool in conversation.tools if tool.name in SEARCH_TOOLS]
        super().__init__(conversation, [_functions.awaitable(conversation, tool) for tool in tools])

"""Agent skills as tools, served by a skilld daemon.

    with skilld.Conversation() as conversation:
        system_prompt = conversation.prompt(task)
        schemas = conversation.tools
        result = conversation.call(name, arguments)

The modules ag2, langchain, openai_agents and pydantic_ai hand a conversation's tools to those frameworks.
"""

from skilld._client import AsyncClient, Client
from skilld._conversation import AsyncConversation, Conversation
from skilld._errors import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    RunLostError,
    SkilldError,
    UnauthenticatedError,
    UnavailableError,
)
from skilld._functions import ToolText
from skilld._subagent import Message, Model, ModelRequest, ToolCall
from skilld._toolkits import SkillSearchToolkit, SkillsToolkit
from skilld._tools import FileLink, Image, Tool, ToolResult

__all__ = [
    "AsyncClient",
    "AsyncConversation",
    "Client",
    "Conversation",
    "FileLink",
    "Image",
    "InvalidArgumentError",
    "Message",
    "Model",
    "ModelRequest",
    "NotFoundError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "RunLostError",
    "SkillSearchToolkit",
    "SkilldError",
    "SkillsToolkit",
    "Tool",
    "ToolCall",
    "ToolResult",
    "ToolText",
    "UnauthenticatedError",
    "UnavailableError",
]

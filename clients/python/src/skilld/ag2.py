"""A conversation's tools for AG2.

    Agent("assistant", config=config, tools=[SkillsToolkit(conversation), SkillSearchToolkit(conversation)])
"""

from typing import Any, cast

import ag2
from ag2.tools.final import FunctionTool
from ag2.utils import CONTEXT_OPTION_NAME, MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY

from skilld._conversation import BaseConversation, Conversation
from skilld._toolkits import SEARCH_TOOLS
from skilld._tools import Tool, text_only

__all__ = ["SkillSearchToolkit", "SkillsToolkit", "tools"]

# With these, AG2 ends the agent's turn if a tool's result has a picture. OpenAIConfig is Chat Completions.
_TEXT_ONLY_CONFIGS = {"OpenAIConfig", "OllamaConfig", "XAIConfig", "ZAIConfig"}


def tools(conversation: BaseConversation, *, images: bool = True) -> list[FunctionTool]:
    """Returns all of the tools. Results have pictures where AG2 can send them, unless `images` is false."""
    return [_tool(conversation, tool, images) for tool in conversation.tools]


class SkillsToolkit(ag2.Toolkit):
    """The tools that use installed skills. By default it starts a conversation, kept as `conversation`."""

    def __init__(self, conversation: BaseConversation | None = None, *, images: bool = True) -> None:
        conversation = conversation or Conversation()
        super().__init__(*(tool for tool in tools(conversation, images=images) if tool.name not in SEARCH_TOOLS))
        self.conversation = conversation


class SkillSearchToolkit(ag2.Toolkit):
    """The tools that find and install more skills. By default it starts a conversation, kept as `conversation`."""

    def __init__(self, conversation: BaseConversation | None = None) -> None:
        conversation = conversation or Conversation()
        super().__init__(*(tool for tool in tools(conversation) if tool.name in SEARCH_TOOLS))
        self.conversation = conversation


def _tool(conversation: BaseConversation, tool: Tool, images: bool) -> FunctionTool:
    async def function(**arguments: Any) -> ag2.ToolResult:
        # To a function that takes any keyword, AG2 passes its context among them.
        config = arguments.pop(CONTEXT_OPTION_NAME).dependencies.get(MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY)
        result = await conversation._call(tool.name, arguments)
        if not images or any(kind.__name__ in _TEXT_ONLY_CONFIGS for kind in type(config).__mro__):
            return ag2.ToolResult(text_only(result))
        pictures = (ag2.ImageInput(data=image.data, media_type=cast(Any, image.media_type)) for image in result.images)
        return ag2.ToolResult(result.text, *pictures)

    return ag2.tool(function, name=tool.name, description=tool.description, schema=tool.input_schema)

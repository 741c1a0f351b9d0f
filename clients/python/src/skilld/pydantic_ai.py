"""A conversation's tools for Pydantic AI.

    Agent(model, instructions=conversation.prompt(task), tools=tools(conversation))
"""

from typing import Any

import pydantic_ai

from skilld._conversation import BaseConversation
from skilld._tools import Tool, text_only

__all__ = ["tools"]


def tools(conversation: BaseConversation, *, images: bool = True) -> list[pydantic_ai.Tool[Any]]:
    """Returns all of the tools. Results have pictures, unless `images` is false."""
    return [_tool(conversation, tool, images) for tool in conversation.tools]


def _tool(conversation: BaseConversation, tool: Tool, images: bool) -> pydantic_ai.Tool[Any]:
    async def function(**arguments: Any) -> str | list[str | pydantic_ai.BinaryContent]:
        result = await conversation._call(tool.name, arguments)
        if not (images and result.images):
            return text_only(result)
        pictures = (pydantic_ai.BinaryContent(image.data, media_type=image.media_type) for image in result.images)
        return [result.text, *pictures]

    return pydantic_ai.Tool.from_schema(function, tool.name, tool.description, tool.input_schema, strict=False)

"""A conversation's tools for the OpenAI Agents SDK.

    Agent("assistant", instructions=conversation.prompt(task), tools=tools(conversation))
"""

import agents

from skilld._conversation import BaseConversation
from skilld._tools import Tool, text_only

__all__ = ["tools"]


def tools(conversation: BaseConversation, *, images: bool = True) -> list[agents.Tool]:
    """Returns all of the tools. Results have pictures where the SDK can send them, unless `images` is false."""
    return [_tool(conversation, tool, images) for tool in conversation.tools]


def _tool(conversation: BaseConversation, tool: Tool, images: bool) -> agents.Tool:
    async def invoke(_context: object, arguments: str) -> str | list[agents.ToolOutputText | agents.ToolOutputImage]:
        result = await conversation._call(tool.name, arguments)
        if not (images and result.images):
            return text_only(result)
        pictures = (agents.ToolOutputImage(image_url=image.data_url) for image in result.images)
        return [agents.ToolOutputText(text=result.text), *pictures]

    # A strict schema would make every parameter required.
    return agents.FunctionTool(tool.name, tool.description, tool.input_schema, invoke, strict_json_schema=False)

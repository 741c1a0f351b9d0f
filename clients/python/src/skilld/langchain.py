"""A conversation's tools for LangChain and LangGraph.

    create_agent(model, tools(conversation), system_prompt=conversation.prompt(task))
"""

import base64
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from skilld._conversation import BaseConversation
from skilld._tools import Tool, text_only
from skilld._waiting import block

__all__ = ["tools"]

_Content = str | list[dict[str, str]]


def tools(conversation: BaseConversation, *, images: bool = False) -> list[BaseTool]:
    """Returns all of the tools, for `invoke` and `ainvoke` alike.

    Args:
        images: Sends a result's pictures. Leave it off for Chat Completions, which refuses a request that has
            one in a tool's result, and which LangChain's ChatOpenAI uses by default.
    """
    return [_tool(conversation, tool, images) for tool in conversation.tools]


def _tool(conversation: BaseConversation, tool: Tool, images: bool) -> BaseTool:
    async def coroutine(**arguments: Any) -> _Content:
        result = await conversation._call(tool.name, arguments)
        if not (images and result.images):
            return text_only(result)
        pictures = (
            {"type": "image", "mime_type": image.media_type, "base64": base64.b64encode(image.data).decode()}
            for image in result.images
        )
        return [{"type": "text", "text": result.text}, *pictures]

    def function(**arguments: Any) -> _Content:
        return block(coroutine(**arguments))

    # Given the schema, LangChain derives none from the function, which would lose the parameter named args.
    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.input_schema, func=function, coroutine=coroutine
    )

"""Turns the daemon's description of a tool into a function that agent frameworks can read."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import GenericAlias
from typing import Any, Literal, Optional

from skilld._conversation import BaseConversation
from skilld._tools import FileLink, Image, Tool, ToolResult
from skilld._waiting import block

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}


class ToolText(str):
    """What a toolkit's function returns: the text for the model, with the result's pictures and files."""

    images: Sequence[Image] = ()
    files: Sequence[FileLink] = ()


def blocking(conversation: BaseConversation, tool: Tool) -> Callable[..., ToolText]:
    """Returns a function that calls the tool, and waits for its text."""

    def function(*args: Any, **kwargs: Any) -> ToolText:
        return _text(block(conversation._call(tool.name, _arguments(tool, args, kwargs))))

    _describe(function, tool)
    return function


def awaitable(conversation: BaseConversation, tool: Tool) -> Callable[..., Awaitable[ToolText]]:
    """Returns an async function that calls the tool."""

    async def function(*args: Any, **kwargs: Any) -> ToolText:
        return _text(await conversation._call(tool.name, _arguments(tool, args, kwargs)))

    _describe(function, tool)
    return function


def _text(result: ToolResult) -> ToolText:
    text = ToolText(result.text)
    text.images, text.files = result.images, result.files
    return text


def _arguments(tool: Tool, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = list(tool.input_schema.get("properties", {}))
    if len(args) > len(names):
        raise TypeError(f"{tool.name} takes at most {len(names)} positional arguments")
    # LangChain, when it reads a plain function, gives the model this name for a parameter named args.
    if "v__args" in kwargs:
        kwargs["args"] = kwargs.pop("v__args")
    # Keywords come from the model. They pass unchecked, so that the daemon explains any mistake to it.
    return dict(**dict(zip(names, args)), **kwargs)


def _signature(tool: Tool) -> inspect.Signature:
    """Builds a function's signature from a tool's input schema.

    The descriptions go into the docstring alone: AG2 would evaluate one in `Annotated` as a type's name.
    """
    fields = tool.input_schema.get("properties", {})
    required = tool.input_schema.get("required", [])
    # An optional parameter can come before a required one, as run_code's skill_id does, only among keywords.
    in_order = list(fields)[:len(required)] == required
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if in_order else inspect.Parameter.KEYWORD_ONLY
    parameters = []
    for name, field in fields.items():
        annotation = _type(field) if name in required or "default" in field else Optional[_type(field)]
        default = inspect.Parameter.empty if name in required else field.get("default")
        parameters.append(inspect.Parameter(name, kind, annotation=annotation, default=default))
    return inspect.Signature(parameters, return_annotation=str)


def _type(field: Mapping[str, Any]) -> Any:
    if "enum" in field:
        return Literal[tuple(field["enum"])]
    if field.get("type") == "array":
        return GenericAlias(list, _type(field["items"]))
    return _SCALARS.get(str(field.get("type")), Any)


def _describe(function: Any, tool: Tool) -> None:
    """Gives a function the tool's name, docstring and annotations, which frameworks read."""
    fields, signature = tool.input_schema.get("properties", {}), _signature(tool)
    function.__name__ = function.__qualname__ = tool.name
    function.__doc__ = tool.description
    if fields:
        lines = (f"    {name}: {fields[name]['description']}" for name in signature.parameters)
        function.__doc__ += "\n\nArgs:\n" + "\n".join(lines)
    function.__signature__ = signature
    function.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()} | {"return": str}

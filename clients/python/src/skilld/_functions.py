"""Turns the daemon's description of a tool into a function that agent frameworks can read."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import GenericAlias
from typing import Any, Literal, Optional

from skilld._conversation import BaseConversation
from skilld._tools import FileLink, Image, Tool, ToolResult
from skilld._waiting import block

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}

# run_code was released with skill_id first, which is now optional and so cannot lead a signature.
_RELEASED_POSITIONS = {"run_code": ("skill_id", "language", "code", "stdin", "timeout_seconds")}


class ToolText(str):
    """What a toolkit's function returns: the text for the model, with the result's pictures and files."""

    images: Sequence[Image] = ()
    files: Sequence[FileLink] = ()


def blocking(conversation: BaseConversation, tool: Tool) -> Callable[..., ToolText]:
    """Returns a function that calls the tool, and waits for its text."""
    signature = _signature(tool)

    def function(*args: Any, **kwargs: Any) -> ToolText:
        return _text(block(conversation._call(tool.name, _arguments(tool, signature, args, kwargs))))

    _describe(function, tool, signature)
    return function


def awaitable(conversation: BaseConversation, tool: Tool) -> Callable[..., Awaitable[ToolText]]:
    """Returns an async function that calls the tool."""
    signature = _signature(tool)

    async def function(*args: Any, **kwargs: Any) -> ToolText:
        return _text(await conversation._call(tool.name, _arguments(tool, signature, args, kwargs)))

    _describe(function, tool, signature)
    return function


def _text(result: ToolResult) -> ToolText:
    text = ToolText(result.text)
    text.images, text.files = result.images, result.files
    return text


def _arguments(tool: Tool, signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = _RELEASED_POSITIONS.get(tool.name, tuple(signature.parameters))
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
    schema = tool.input_schema
    by_keyword = tool.name in _RELEASED_POSITIONS
    kind = inspect.Parameter.KEYWORD_ONLY if by_keyword else inspect.Parameter.POSITIONAL_OR_KEYWORD
    required, optional = [], []
    for name, field in schema.get("properties", {}).items():
        if name in schema.get("required", ()):
            required.append(inspect.Parameter(name, kind, annotation=_type(field)))
        else:
            annotation = _type(field) if "default" in field else Optional[_type(field)]
            optional.append(inspect.Parameter(name, kind, annotation=annotation, default=field.get("default")))
    return inspect.Signature(required + optional, return_annotation=str)


def _type(field: Mapping[str, Any]) -> Any:
    if "enum" in field:
        return Literal[tuple(field["enum"])]
    if field.get("type") == "array":
        return GenericAlias(list, _type(field["items"]))
    return _SCALARS.get(str(field.get("type")), Any)


def _describe(function: Any, tool: Tool, signature: inspect.Signature) -> None:
    """Gives a function the tool's name, docstring and annotations, which frameworks read."""
    fields = tool.input_schema.get("properties", {})
    function.__name__ = function.__qualname__ = tool.name
    function.__doc__ = tool.description
    if fields:
        lines = (f"    {name}: {fields[name]['description']}" for name in signature.parameters)
        function.__doc__ += "\n\nArgs:\n" + "\n".join(lines)
    function.__signature__ = signature
    function.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()} | {"return": str}

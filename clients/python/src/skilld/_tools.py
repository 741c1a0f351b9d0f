"""What a tool is and what it answers, and how the API's messages become those."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skilld.v1 import tool_service_pb2 as api

# A mapping, or the JSON that the model wrote.
Arguments = Mapping[str, Any] | str


@dataclass(frozen=True)
class Tool:
    """A tool, as a model's API and its host want it described.

    Attributes:
        title: For people, as `description` is for the model.
        input_schema: The JSON Schema of the arguments.
        output_schema: That of `ToolResult.structured`, if the tool gives more than text.
        read_only: It changes nothing. This and the next three are MCP's hints.
    """

    name: str
    title: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool


@dataclass(frozen=True)
class Image:
    """A picture that a script produced, or that the model asked to read."""

    media_type: str
    data: bytes

    @property
    def data_url(self) -> str:
        """The picture in the form that most models' APIs take."""
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True)
class FileLink:
    """A file that a run made or changed. The conversation's `download` takes its path, which a script chose."""

    path: str
    size: int
    media_type: str


@dataclass(frozen=True)
class ToolResult:
    """A tool's answer.

    Attributes:
        text: What the model should read, also after a failure.
        structured: The same as data, for the tools that give it.
        images: Pictures for a model that takes them.
        failure_reason: Why the tool failed, if it did. A script that ran and failed is no failure of the tool.
        files: At most 100 of the files that a run made or changed.
    """

    text: str
    structured: Mapping[str, Any] | None
    images: Sequence[Image]
    failure_reason: str | None
    files: Sequence[FileLink] = ()


def tools_of(tools: Iterable[api.Tool]) -> list[Tool]:
    return [
        Tool(
            tool.name, tool.title, tool.description,
            json.loads(tool.input_schema_json), json.loads(tool.output_schema_json or "null"),
            tool.read_only, tool.destructive, tool.idempotent, tool.open_world,
        )
        for tool in tools
    ]


def images_of(images: Iterable[api.ToolImage]) -> list[Image]:
    return [Image(image.media_type, image.data) for image in images]


def result_of(response: api.CallToolResponse) -> ToolResult:
    return ToolResult(
        text=response.text,
        structured=json.loads(response.structured_json or "null"),
        images=images_of(response.images),
        failure_reason=response.failure_reason or None,
        files=[FileLink(file.path, file.size, file.media_type) for file in response.files],
    )


def text_only(result: ToolResult) -> str:
    """Returns a result for a model that gets no pictures. The text alone would call them attached."""
    return result.text + ("\nThe images are left out: you cannot see them." if result.images else "")


def json_of(arguments: Arguments) -> str:
    return utf8(arguments if isinstance(arguments, str) else json.dumps(dict(arguments), ensure_ascii=False))


def utf8(text: str) -> str:
    """Turns half a surrogate pair, which a model may write and protobuf refuses, into JSON's escape for it."""
    return text.encode(errors="backslashreplace").decode()

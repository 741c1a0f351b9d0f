from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CallToolRequest(_message.Message):
    __slots__ = ["arguments_json", "name", "state"]
    ARGUMENTS_JSON_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    arguments_json: str
    name: str
    state: bytes
    def __init__(self, name: _Optional[str] = ..., arguments_json: _Optional[str] = ..., state: _Optional[bytes] = ...) -> None: ...

class CallToolResponse(_message.Message):
    __slots__ = ["failure_reason", "files", "images", "state", "structured_json", "text"]
    FAILURE_REASON_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STRUCTURED_JSON_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    failure_reason: str
    files: _containers.RepeatedCompositeFieldContainer[ToolFile]
    images: _containers.RepeatedCompositeFieldContainer[ToolImage]
    state: bytes
    structured_json: str
    text: str
    def __init__(self, text: _Optional[str] = ..., structured_json: _Optional[str] = ..., images: _Optional[_Iterable[_Union[ToolImage, _Mapping]]] = ..., failure_reason: _Optional[str] = ..., state: _Optional[bytes] = ..., files: _Optional[_Iterable[_Union[ToolFile, _Mapping]]] = ...) -> None: ...

class EndConversationRequest(_message.Message):
    __slots__ = ["state"]
    STATE_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    def __init__(self, state: _Optional[bytes] = ...) -> None: ...

class EndConversationResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetPromptRequest(_message.Message):
    __slots__ = ["budget_tokens", "task"]
    BUDGET_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    budget_tokens: int
    task: str
    def __init__(self, task: _Optional[str] = ..., budget_tokens: _Optional[int] = ...) -> None: ...

class GetPromptResponse(_message.Message):
    __slots__ = ["text"]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class ListToolsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListToolsResponse(_message.Message):
    __slots__ = ["tools"]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[Tool]
    def __init__(self, tools: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ...) -> None: ...

class StartConversationRequest(_message.Message):
    __slots__ = ["workspace"]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    workspace: str
    def __init__(self, workspace: _Optional[str] = ...) -> None: ...

class StartConversationResponse(_message.Message):
    __slots__ = ["state", "workspace"]
    STATE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    workspace: str
    def __init__(self, state: _Optional[bytes] = ..., workspace: _Optional[str] = ...) -> None: ...

class Tool(_message.Message):
    __slots__ = ["description", "destructive", "idempotent", "input_schema_json", "name", "open_world", "output_schema_json", "read_only", "title"]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    DESTRUCTIVE_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENT_FIELD_NUMBER: _ClassVar[int]
    INPUT_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPEN_WORLD_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    description: str
    destructive: bool
    idempotent: bool
    input_schema_json: str
    name: str
    open_world: bool
    output_schema_json: str
    read_only: bool
    title: str
    def __init__(self, name: _Optional[str] = ..., title: _Optional[str] = ..., description: _Optional[str] = ..., input_schema_json: _Optional[str] = ..., output_schema_json: _Optional[str] = ..., read_only: bool = ..., destructive: bool = ..., idempotent: bool = ..., open_world: bool = ...) -> None: ...

class ToolFile(_message.Message):
    __slots__ = ["media_type", "path", "size"]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    media_type: str
    path: str
    size: int
    def __init__(self, path: _Optional[str] = ..., size: _Optional[int] = ..., media_type: _Optional[str] = ...) -> None: ...

class ToolImage(_message.Message):
    __slots__ = ["data", "media_type"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    media_type: str
    def __init__(self, media_type: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CallToolRequest(_message.Message):
    __slots__ = ["arguments_json", "delegation", "name", "state"]
    ARGUMENTS_JSON_FIELD_NUMBER: _ClassVar[int]
    DELEGATION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    arguments_json: str
    delegation: Delegation
    name: str
    state: bytes
    def __init__(self, name: _Optional[str] = ..., arguments_json: _Optional[str] = ..., state: _Optional[bytes] = ..., delegation: _Optional[_Union[Delegation, _Mapping]] = ...) -> None: ...

class CallToolResponse(_message.Message):
    __slots__ = ["failure_reason", "files", "images", "state", "structured_json", "subagent", "text"]
    FAILURE_REASON_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STRUCTURED_JSON_FIELD_NUMBER: _ClassVar[int]
    SUBAGENT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    failure_reason: str
    files: _containers.RepeatedCompositeFieldContainer[ToolFile]
    images: _containers.RepeatedCompositeFieldContainer[ToolImage]
    state: bytes
    structured_json: str
    subagent: SubagentStep
    text: str
    def __init__(self, text: _Optional[str] = ..., structured_json: _Optional[str] = ..., images: _Optional[_Iterable[_Union[ToolImage, _Mapping]]] = ..., failure_reason: _Optional[str] = ..., state: _Optional[bytes] = ..., files: _Optional[_Iterable[_Union[ToolFile, _Mapping]]] = ..., subagent: _Optional[_Union[SubagentStep, _Mapping]] = ...) -> None: ...

class ContinueSubagentRequest(_message.Message):
    __slots__ = ["calls", "model_failed", "state", "subagent_state", "text"]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FAILED_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SUBAGENT_STATE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[ModelCall]
    model_failed: bool
    state: bytes
    subagent_state: bytes
    text: str
    def __init__(self, state: _Optional[bytes] = ..., subagent_state: _Optional[bytes] = ..., text: _Optional[str] = ..., calls: _Optional[_Iterable[_Union[ModelCall, _Mapping]]] = ..., model_failed: bool = ...) -> None: ...

class ContinueSubagentResponse(_message.Message):
    __slots__ = ["result"]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: CallToolResponse
    def __init__(self, result: _Optional[_Union[CallToolResponse, _Mapping]] = ...) -> None: ...

class Delegation(_message.Message):
    __slots__ = ["load_forked", "max_steps"]
    LOAD_FORKED_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    load_forked: bool
    max_steps: int
    def __init__(self, max_steps: _Optional[int] = ..., load_forked: bool = ...) -> None: ...

class EndConversationRequest(_message.Message):
    __slots__ = ["state"]
    STATE_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    def __init__(self, state: _Optional[bytes] = ...) -> None: ...

class EndConversationResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetPromptRequest(_message.Message):
    __slots__ = ["budget_tokens", "delegation", "task"]
    BUDGET_TOKENS_FIELD_NUMBER: _ClassVar[int]
    DELEGATION_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    budget_tokens: int
    delegation: Delegation
    task: str
    def __init__(self, task: _Optional[str] = ..., budget_tokens: _Optional[int] = ..., delegation: _Optional[_Union[Delegation, _Mapping]] = ...) -> None: ...

class GetPromptResponse(_message.Message):
    __slots__ = ["text"]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class ListToolsRequest(_message.Message):
    __slots__ = ["delegation"]
    DELEGATION_FIELD_NUMBER: _ClassVar[int]
    delegation: Delegation
    def __init__(self, delegation: _Optional[_Union[Delegation, _Mapping]] = ...) -> None: ...

class ListToolsResponse(_message.Message):
    __slots__ = ["tools"]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[Tool]
    def __init__(self, tools: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ...) -> None: ...

class ModelCall(_message.Message):
    __slots__ = ["arguments_json", "id", "name"]
    ARGUMENTS_JSON_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    arguments_json: str
    id: str
    name: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., arguments_json: _Optional[str] = ...) -> None: ...

class ModelMessage(_message.Message):
    __slots__ = ["call_id", "images", "role", "text"]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    images: _containers.RepeatedCompositeFieldContainer[ToolImage]
    role: str
    text: str
    def __init__(self, role: _Optional[str] = ..., text: _Optional[str] = ..., call_id: _Optional[str] = ..., images: _Optional[_Iterable[_Union[ToolImage, _Mapping]]] = ...) -> None: ...

class StartConversationRequest(_message.Message):
    __slots__ = ["state", "workspace"]
    STATE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    workspace: str
    def __init__(self, workspace: _Optional[str] = ..., state: _Optional[bytes] = ...) -> None: ...

class StartConversationResponse(_message.Message):
    __slots__ = ["state", "workspace"]
    STATE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    workspace: str
    def __init__(self, state: _Optional[bytes] = ..., workspace: _Optional[str] = ...) -> None: ...

class SubagentStep(_message.Message):
    __slots__ = ["agent", "messages", "model", "state", "tools"]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    agent: str
    messages: _containers.RepeatedCompositeFieldContainer[ModelMessage]
    model: str
    state: bytes
    tools: _containers.RepeatedCompositeFieldContainer[Tool]
    def __init__(self, messages: _Optional[_Iterable[_Union[ModelMessage, _Mapping]]] = ..., tools: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ..., agent: _Optional[str] = ..., model: _Optional[str] = ..., state: _Optional[bytes] = ...) -> None: ...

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

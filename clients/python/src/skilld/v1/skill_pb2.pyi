from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
INSTALL_ACTION_INSTALLED: InstallAction
INSTALL_ACTION_PENDING_REVIEW: InstallAction
INSTALL_ACTION_UNCHANGED: InstallAction
INSTALL_ACTION_UNSPECIFIED: InstallAction
INSTALL_ACTION_UPDATED: InstallAction
ORIGIN_KIND_DOWNLOAD: OriginKind
ORIGIN_KIND_FOLDER: OriginKind
ORIGIN_KIND_GIT: OriginKind
ORIGIN_KIND_UNSPECIFIED: OriginKind
ORIGIN_KIND_UPLOAD: OriginKind
ORIGIN_KIND_WELL_KNOWN: OriginKind

class Origin(_message.Message):
    __slots__ = ["commit", "kind", "path", "ref", "source", "url"]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    REF_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    commit: str
    kind: OriginKind
    path: str
    ref: str
    source: str
    url: str
    def __init__(self, kind: _Optional[_Union[OriginKind, str]] = ..., source: _Optional[str] = ..., url: _Optional[str] = ..., ref: _Optional[str] = ..., commit: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class Script(_message.Message):
    __slots__ = ["interpreter", "path"]
    INTERPRETER_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    interpreter: str
    path: str
    def __init__(self, path: _Optional[str] = ..., interpreter: _Optional[str] = ...) -> None: ...

class Skill(_message.Message):
    __slots__ = ["action", "description", "digest", "file_count", "hidden_from_model", "install_time", "name", "origin", "pending_review", "shared", "size_bytes", "warnings"]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    FILE_COUNT_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FROM_MODEL_FIELD_NUMBER: _ClassVar[int]
    INSTALL_TIME_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    PENDING_REVIEW_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    action: InstallAction
    description: str
    digest: str
    file_count: int
    hidden_from_model: bool
    install_time: _timestamp_pb2.Timestamp
    name: str
    origin: Origin
    pending_review: bool
    shared: bool
    size_bytes: int
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., digest: _Optional[str] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., warnings: _Optional[_Iterable[str]] = ..., install_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., file_count: _Optional[int] = ..., size_bytes: _Optional[int] = ..., shared: bool = ..., pending_review: bool = ..., hidden_from_model: bool = ..., action: _Optional[_Union[InstallAction, str]] = ...) -> None: ...

class SkillProblem(_message.Message):
    __slots__ = ["message", "reason", "skill"]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    message: str
    reason: str
    skill: str
    def __init__(self, skill: _Optional[str] = ..., reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class InstallAction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class OriginKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

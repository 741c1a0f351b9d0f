from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
FILE_KIND_FILE: FileKind
FILE_KIND_FOLDER: FileKind
FILE_KIND_LINK: FileKind
FILE_KIND_UNSPECIFIED: FileKind

class File(_message.Message):
    __slots__ = ["content", "content_omitted", "digest", "kind", "link_target", "mode", "modify_time", "path", "size"]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    CONTENT_OMITTED_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LINK_TARGET_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    MODIFY_TIME_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    content_omitted: bool
    digest: str
    kind: FileKind
    link_target: str
    mode: int
    modify_time: _timestamp_pb2.Timestamp
    path: str
    size: int
    def __init__(self, path: _Optional[str] = ..., kind: _Optional[_Union[FileKind, str]] = ..., mode: _Optional[int] = ..., size: _Optional[int] = ..., digest: _Optional[str] = ..., content: _Optional[bytes] = ..., link_target: _Optional[str] = ..., content_omitted: bool = ..., modify_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ["data", "file"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    file: File
    def __init__(self, file: _Optional[_Union[File, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class SkippedFile(_message.Message):
    __slots__ = ["path", "reason", "special"]
    PATH_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SPECIAL_FIELD_NUMBER: _ClassVar[int]
    path: str
    reason: str
    special: bool
    def __init__(self, path: _Optional[str] = ..., reason: _Optional[str] = ..., special: bool = ...) -> None: ...

class FileKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

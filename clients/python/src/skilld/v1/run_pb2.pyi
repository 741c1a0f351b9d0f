from google.protobuf import duration_pb2 as _duration_pb2
from skilld.v1 import file_pb2 as _file_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
OUTCOME_EXITED: Outcome
OUTCOME_OUT_OF_MEMORY: Outcome
OUTCOME_SIGNALED: Outcome
OUTCOME_TIMED_OUT: Outcome
OUTCOME_UNSPECIFIED: Outcome
START_FOLDER_SKILL: StartFolder
START_FOLDER_UNSPECIFIED: StartFolder
START_FOLDER_WORKSPACE: StartFolder

class HostUse(_message.Message):
    __slots__ = ["host", "port", "reason"]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    host: str
    port: int
    reason: str
    def __init__(self, host: _Optional[str] = ..., port: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ["cpus", "disk_bytes", "memory_bytes", "output_bytes", "pids", "timeout"]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    PIDS_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    cpus: float
    disk_bytes: int
    memory_bytes: int
    output_bytes: int
    pids: int
    timeout: _duration_pb2.Duration
    def __init__(self, timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., memory_bytes: _Optional[int] = ..., cpus: _Optional[float] = ..., pids: _Optional[int] = ..., disk_bytes: _Optional[int] = ..., output_bytes: _Optional[int] = ...) -> None: ...

class MissingDependency(_message.Message):
    __slots__ = ["kind", "name"]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    kind: str
    name: str
    def __init__(self, kind: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class Process(_message.Message):
    __slots__ = ["command", "output_path", "pid"]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_PATH_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    command: str
    output_path: str
    pid: int
    def __init__(self, pid: _Optional[int] = ..., command: _Optional[str] = ..., output_path: _Optional[str] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ["message"]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    message: str
    def __init__(self, message: _Optional[str] = ...) -> None: ...

class RunScriptRequest(_message.Message):
    __slots__ = ["args", "command", "digest", "discard_changes", "env", "files", "limits", "max_response_bytes", "module", "no_network", "omit_file_content", "remove_paths", "request_id", "return_file_content", "script", "session", "skill", "start_folder", "stdin", "workspace", "workspace_file", "workspace_revision"]
    class EnvEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ARGS_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    DISCARD_CHANGES_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    MAX_RESPONSE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MODULE_FIELD_NUMBER: _ClassVar[int]
    NO_NETWORK_FIELD_NUMBER: _ClassVar[int]
    OMIT_FILE_CONTENT_FIELD_NUMBER: _ClassVar[int]
    REMOVE_PATHS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RETURN_FILE_CONTENT_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    START_FOLDER_FIELD_NUMBER: _ClassVar[int]
    STDIN_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FILE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_REVISION_FIELD_NUMBER: _ClassVar[int]
    args: _containers.RepeatedScalarFieldContainer[str]
    command: str
    digest: str
    discard_changes: bool
    env: _containers.ScalarMap[str, str]
    files: _containers.RepeatedCompositeFieldContainer[_file_pb2.File]
    limits: Limits
    max_response_bytes: int
    module: str
    no_network: bool
    omit_file_content: bool
    remove_paths: _containers.RepeatedScalarFieldContainer[str]
    request_id: str
    return_file_content: bool
    script: str
    session: str
    skill: str
    start_folder: StartFolder
    stdin: bytes
    workspace: str
    workspace_file: str
    workspace_revision: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ..., script: _Optional[str] = ..., module: _Optional[str] = ..., workspace_file: _Optional[str] = ..., command: _Optional[str] = ..., args: _Optional[_Iterable[str]] = ..., env: _Optional[_Mapping[str, str]] = ..., stdin: _Optional[bytes] = ..., files: _Optional[_Iterable[_Union[_file_pb2.File, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., workspace: _Optional[str] = ..., discard_changes: bool = ..., start_folder: _Optional[_Union[StartFolder, str]] = ..., no_network: bool = ..., omit_file_content: bool = ..., request_id: _Optional[str] = ..., max_response_bytes: _Optional[int] = ..., session: _Optional[str] = ..., remove_paths: _Optional[_Iterable[str]] = ..., workspace_revision: _Optional[str] = ..., return_file_content: bool = ...) -> None: ...

class RunScriptResponse(_message.Message):
    __slots__ = ["changed_files", "changes_committed", "changes_lost", "cpu_time", "deleted_paths", "digest", "exit_code", "limits", "limits_hit", "missing", "notices", "outcome", "peak_memory_bytes", "reached_hosts", "refused_hosts", "replayed", "run_id", "session", "signal", "skill", "skipped_files", "stderr", "stderr_head_size", "stderr_size", "stderr_truncated", "stdout", "stdout_head_size", "stdout_size", "stdout_truncated", "timings", "unkept_paths", "unlisted_paths", "warm", "workspace_revision"]
    CHANGED_FILES_FIELD_NUMBER: _ClassVar[int]
    CHANGES_COMMITTED_FIELD_NUMBER: _ClassVar[int]
    CHANGES_LOST_FIELD_NUMBER: _ClassVar[int]
    CPU_TIME_FIELD_NUMBER: _ClassVar[int]
    DELETED_PATHS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_HIT_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    REACHED_HOSTS_FIELD_NUMBER: _ClassVar[int]
    REFUSED_HOSTS_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FILES_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    STDERR_HEAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    STDERR_SIZE_FIELD_NUMBER: _ClassVar[int]
    STDERR_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDOUT_HEAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    STDOUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    STDOUT_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    UNKEPT_PATHS_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_PATHS_FIELD_NUMBER: _ClassVar[int]
    WARM_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_REVISION_FIELD_NUMBER: _ClassVar[int]
    changed_files: _containers.RepeatedCompositeFieldContainer[_file_pb2.File]
    changes_committed: bool
    changes_lost: bool
    cpu_time: _duration_pb2.Duration
    deleted_paths: _containers.RepeatedScalarFieldContainer[str]
    digest: str
    exit_code: int
    limits: Limits
    limits_hit: _containers.RepeatedScalarFieldContainer[str]
    missing: _containers.RepeatedCompositeFieldContainer[MissingDependency]
    notices: _containers.RepeatedScalarFieldContainer[str]
    outcome: Outcome
    peak_memory_bytes: int
    reached_hosts: _containers.RepeatedCompositeFieldContainer[HostUse]
    refused_hosts: _containers.RepeatedCompositeFieldContainer[HostUse]
    replayed: bool
    run_id: str
    session: SessionResult
    signal: str
    skill: str
    skipped_files: _containers.RepeatedCompositeFieldContainer[_file_pb2.SkippedFile]
    stderr: bytes
    stderr_head_size: int
    stderr_size: int
    stderr_truncated: bool
    stdout: bytes
    stdout_head_size: int
    stdout_size: int
    stdout_truncated: bool
    timings: Timings
    unkept_paths: _containers.RepeatedScalarFieldContainer[str]
    unlisted_paths: int
    warm: bool
    workspace_revision: str
    def __init__(self, run_id: _Optional[str] = ..., skill: _Optional[str] = ..., digest: _Optional[str] = ..., outcome: _Optional[_Union[Outcome, str]] = ..., exit_code: _Optional[int] = ..., signal: _Optional[str] = ..., stdout: _Optional[bytes] = ..., stderr: _Optional[bytes] = ..., stdout_truncated: bool = ..., stderr_truncated: bool = ..., stdout_size: _Optional[int] = ..., stderr_size: _Optional[int] = ..., stdout_head_size: _Optional[int] = ..., stderr_head_size: _Optional[int] = ..., changed_files: _Optional[_Iterable[_Union[_file_pb2.File, _Mapping]]] = ..., deleted_paths: _Optional[_Iterable[str]] = ..., skipped_files: _Optional[_Iterable[_Union[_file_pb2.SkippedFile, _Mapping]]] = ..., unlisted_paths: _Optional[int] = ..., changes_committed: bool = ..., timings: _Optional[_Union[Timings, _Mapping]] = ..., cpu_time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., peak_memory_bytes: _Optional[int] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., limits_hit: _Optional[_Iterable[str]] = ..., reached_hosts: _Optional[_Iterable[_Union[HostUse, _Mapping]]] = ..., refused_hosts: _Optional[_Iterable[_Union[HostUse, _Mapping]]] = ..., notices: _Optional[_Iterable[str]] = ..., warm: bool = ..., replayed: bool = ..., changes_lost: bool = ..., missing: _Optional[_Iterable[_Union[MissingDependency, _Mapping]]] = ..., workspace_revision: _Optional[str] = ..., session: _Optional[_Union[SessionResult, _Mapping]] = ..., unkept_paths: _Optional[_Iterable[str]] = ...) -> None: ...

class SessionResult(_message.Message):
    __slots__ = ["lost_processes", "lost_reason", "processes", "started", "written_paths"]
    LOST_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    LOST_REASON_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_PATHS_FIELD_NUMBER: _ClassVar[int]
    lost_processes: _containers.RepeatedCompositeFieldContainer[Process]
    lost_reason: str
    processes: _containers.RepeatedCompositeFieldContainer[Process]
    started: bool
    written_paths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, started: bool = ..., processes: _Optional[_Iterable[_Union[Process, _Mapping]]] = ..., lost_processes: _Optional[_Iterable[_Union[Process, _Mapping]]] = ..., lost_reason: _Optional[str] = ..., written_paths: _Optional[_Iterable[str]] = ...) -> None: ...

class StreamScriptRequest(_message.Message):
    __slots__ = ["file", "start", "stdin"]
    FILE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    STDIN_FIELD_NUMBER: _ClassVar[int]
    file: _file_pb2.FileChunk
    start: StreamStart
    stdin: bytes
    def __init__(self, start: _Optional[_Union[StreamStart, _Mapping]] = ..., file: _Optional[_Union[_file_pb2.FileChunk, _Mapping]] = ..., stdin: _Optional[bytes] = ...) -> None: ...

class StreamScriptResponse(_message.Message):
    __slots__ = ["changed_file", "progress", "result", "stderr", "stdout"]
    CHANGED_FILE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    changed_file: _file_pb2.FileChunk
    progress: Progress
    result: RunScriptResponse
    stderr: bytes
    stdout: bytes
    def __init__(self, progress: _Optional[_Union[Progress, _Mapping]] = ..., stdout: _Optional[bytes] = ..., stderr: _Optional[bytes] = ..., changed_file: _Optional[_Union[_file_pb2.FileChunk, _Mapping]] = ..., result: _Optional[_Union[RunScriptResponse, _Mapping]] = ...) -> None: ...

class StreamStart(_message.Message):
    __slots__ = ["run", "streamed_files"]
    RUN_FIELD_NUMBER: _ClassVar[int]
    STREAMED_FILES_FIELD_NUMBER: _ClassVar[int]
    run: RunScriptRequest
    streamed_files: int
    def __init__(self, run: _Optional[_Union[RunScriptRequest, _Mapping]] = ..., streamed_files: _Optional[int] = ...) -> None: ...

class Timings(_message.Message):
    __slots__ = ["collect", "container", "queue", "resolve", "script", "setup", "total"]
    COLLECT_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    RESOLVE_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    collect: _duration_pb2.Duration
    container: _duration_pb2.Duration
    queue: _duration_pb2.Duration
    resolve: _duration_pb2.Duration
    script: _duration_pb2.Duration
    setup: _duration_pb2.Duration
    total: _duration_pb2.Duration
    def __init__(self, resolve: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., queue: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., container: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., setup: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., script: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., collect: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., total: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class StartFolder(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

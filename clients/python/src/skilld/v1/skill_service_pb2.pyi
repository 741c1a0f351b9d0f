from google.protobuf import struct_pb2 as _struct_pb2
from skilld.v1 import file_pb2 as _file_pb2
from skilld.v1 import report_pb2 as _report_pb2
from skilld.v1 import run_pb2 as _run_pb2
from skilld.v1 import skill_pb2 as _skill_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
SEARCH_SCOPE_LOCAL: SearchScope
SEARCH_SCOPE_REMOTE: SearchScope
SEARCH_SCOPE_UNSPECIFIED: SearchScope

class CatalogEntry(_message.Message):
    __slots__ = ["description", "name"]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    description: str
    name: str
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ...) -> None: ...

class ExportSkillRequest(_message.Message):
    __slots__ = ["digest", "skill"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    digest: str
    skill: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class ExportSkillResponse(_message.Message):
    __slots__ = ["file", "folder_name", "skill"]
    FILE_FIELD_NUMBER: _ClassVar[int]
    FOLDER_NAME_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    file: _file_pb2.FileChunk
    folder_name: str
    skill: _skill_pb2.Skill
    def __init__(self, skill: _Optional[_Union[_skill_pb2.Skill, _Mapping]] = ..., folder_name: _Optional[str] = ..., file: _Optional[_Union[_file_pb2.FileChunk, _Mapping]] = ...) -> None: ...

class GetCatalogRequest(_message.Message):
    __slots__ = ["budget_tokens", "query"]
    BUDGET_TOKENS_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    budget_tokens: int
    query: str
    def __init__(self, query: _Optional[str] = ..., budget_tokens: _Optional[int] = ...) -> None: ...

class GetCatalogResponse(_message.Message):
    __slots__ = ["omitted", "skills", "text", "tokens"]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    omitted: int
    skills: _containers.RepeatedCompositeFieldContainer[CatalogEntry]
    text: str
    tokens: int
    def __init__(self, text: _Optional[str] = ..., skills: _Optional[_Iterable[_Union[CatalogEntry, _Mapping]]] = ..., omitted: _Optional[int] = ..., tokens: _Optional[int] = ...) -> None: ...

class InstallRequest(_message.Message):
    __slots__ = ["alias", "all", "commit", "digest", "list_only", "skills", "source"]
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    LIST_ONLY_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    alias: str
    all: bool
    commit: str
    digest: str
    list_only: bool
    skills: _containers.RepeatedScalarFieldContainer[str]
    source: str
    def __init__(self, source: _Optional[str] = ..., skills: _Optional[_Iterable[str]] = ..., all: bool = ..., list_only: bool = ..., alias: _Optional[str] = ..., commit: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class InstallResponse(_message.Message):
    __slots__ = ["problems", "skills", "unlisted"]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedCompositeFieldContainer[_skill_pb2.SkillProblem]
    skills: _containers.RepeatedCompositeFieldContainer[_skill_pb2.Skill]
    unlisted: int
    def __init__(self, skills: _Optional[_Iterable[_Union[_skill_pb2.Skill, _Mapping]]] = ..., problems: _Optional[_Iterable[_Union[_skill_pb2.SkillProblem, _Mapping]]] = ..., unlisted: _Optional[int] = ...) -> None: ...

class ListSkillsRequest(_message.Message):
    __slots__ = ["page_size", "page_token"]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListSkillsResponse(_message.Message):
    __slots__ = ["next_page_token", "skills"]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    next_page_token: str
    skills: _containers.RepeatedCompositeFieldContainer[_skill_pb2.Skill]
    def __init__(self, skills: _Optional[_Iterable[_Union[_skill_pb2.Skill, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListVersionsRequest(_message.Message):
    __slots__ = ["skill"]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    skill: str
    def __init__(self, skill: _Optional[str] = ...) -> None: ...

class ListVersionsResponse(_message.Message):
    __slots__ = ["current_digest", "versions"]
    CURRENT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    current_digest: str
    versions: _containers.RepeatedCompositeFieldContainer[_skill_pb2.Skill]
    def __init__(self, versions: _Optional[_Iterable[_Union[_skill_pb2.Skill, _Mapping]]] = ..., current_digest: _Optional[str] = ...) -> None: ...

class LoadSkillRequest(_message.Message):
    __slots__ = ["digest", "skill"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    digest: str
    skill: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class LoadSkillResponse(_message.Message):
    __slots__ = ["files", "folder", "frontmatter", "instructions", "scripts", "skill", "subagent", "tokens", "unlisted_files"]
    FILES_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    FRONTMATTER_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    SCRIPTS_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    SUBAGENT_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[_file_pb2.File]
    folder: str
    frontmatter: _struct_pb2.Struct
    instructions: str
    scripts: _containers.RepeatedCompositeFieldContainer[_skill_pb2.Script]
    skill: _skill_pb2.Skill
    subagent: bool
    tokens: int
    unlisted_files: int
    def __init__(self, skill: _Optional[_Union[_skill_pb2.Skill, _Mapping]] = ..., instructions: _Optional[str] = ..., frontmatter: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., scripts: _Optional[_Iterable[_Union[_skill_pb2.Script, _Mapping]]] = ..., files: _Optional[_Iterable[_Union[_file_pb2.File, _Mapping]]] = ..., tokens: _Optional[int] = ..., subagent: bool = ..., folder: _Optional[str] = ..., unlisted_files: _Optional[int] = ...) -> None: ...

class ReadSkillFileRequest(_message.Message):
    __slots__ = ["digest", "limit", "offset", "path", "skill"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    digest: str
    limit: int
    offset: int
    path: str
    skill: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ..., path: _Optional[str] = ..., offset: _Optional[int] = ..., limit: _Optional[int] = ...) -> None: ...

class ReadSkillFileResponse(_message.Message):
    __slots__ = ["content", "digest", "size"]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    digest: str
    size: int
    def __init__(self, content: _Optional[bytes] = ..., size: _Optional[int] = ..., digest: _Optional[str] = ...) -> None: ...

class RemoveSkillRequest(_message.Message):
    __slots__ = ["skill"]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    skill: str
    def __init__(self, skill: _Optional[str] = ...) -> None: ...

class RemoveSkillResponse(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class RollbackSkillRequest(_message.Message):
    __slots__ = ["digest", "skill"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    digest: str
    skill: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class RollbackSkillResponse(_message.Message):
    __slots__ = ["skill"]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    skill: _skill_pb2.Skill
    def __init__(self, skill: _Optional[_Union[_skill_pb2.Skill, _Mapping]] = ...) -> None: ...

class SearchRequest(_message.Message):
    __slots__ = ["limit", "query", "scope"]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    limit: int
    query: str
    scope: SearchScope
    def __init__(self, query: _Optional[str] = ..., limit: _Optional[int] = ..., scope: _Optional[_Union[SearchScope, str]] = ...) -> None: ...

class SearchResponse(_message.Message):
    __slots__ = ["results", "warnings"]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[SearchResult]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, results: _Optional[_Iterable[_Union[SearchResult, _Mapping]]] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class SearchResult(_message.Message):
    __slots__ = ["description", "id", "installed", "installs", "name", "source"]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    INSTALLED_FIELD_NUMBER: _ClassVar[int]
    INSTALLS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    description: str
    id: str
    installed: bool
    installs: int
    name: str
    source: str
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., id: _Optional[str] = ..., installed: bool = ..., source: _Optional[str] = ..., installs: _Optional[int] = ...) -> None: ...

class SkillUpdate(_message.Message):
    __slots__ = ["added_files", "changed_files", "previous_commit", "previous_digest", "removed_files", "skill", "unlisted_files"]
    ADDED_FILES_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FILES_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_COMMIT_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FILES_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FILES_FIELD_NUMBER: _ClassVar[int]
    added_files: _containers.RepeatedScalarFieldContainer[str]
    changed_files: _containers.RepeatedScalarFieldContainer[str]
    previous_commit: str
    previous_digest: str
    removed_files: _containers.RepeatedScalarFieldContainer[str]
    skill: _skill_pb2.Skill
    unlisted_files: int
    def __init__(self, skill: _Optional[_Union[_skill_pb2.Skill, _Mapping]] = ..., previous_digest: _Optional[str] = ..., previous_commit: _Optional[str] = ..., added_files: _Optional[_Iterable[str]] = ..., changed_files: _Optional[_Iterable[str]] = ..., removed_files: _Optional[_Iterable[str]] = ..., unlisted_files: _Optional[int] = ...) -> None: ...

class UpdateSkillsRequest(_message.Message):
    __slots__ = ["dry_run", "skills"]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    dry_run: bool
    skills: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, skills: _Optional[_Iterable[str]] = ..., dry_run: bool = ...) -> None: ...

class UpdateSkillsResponse(_message.Message):
    __slots__ = ["problems", "unlisted", "updates"]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedCompositeFieldContainer[_skill_pb2.SkillProblem]
    unlisted: int
    updates: _containers.RepeatedCompositeFieldContainer[SkillUpdate]
    def __init__(self, updates: _Optional[_Iterable[_Union[SkillUpdate, _Mapping]]] = ..., problems: _Optional[_Iterable[_Union[_skill_pb2.SkillProblem, _Mapping]]] = ..., unlisted: _Optional[int] = ...) -> None: ...

class UploadSkillRequest(_message.Message):
    __slots__ = ["file", "start"]
    FILE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    file: _file_pb2.FileChunk
    start: InstallRequest
    def __init__(self, start: _Optional[_Union[InstallRequest, _Mapping]] = ..., file: _Optional[_Union[_file_pb2.FileChunk, _Mapping]] = ...) -> None: ...

class UploadSkillResponse(_message.Message):
    __slots__ = ["problems", "skills", "unlisted"]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    SKILLS_FIELD_NUMBER: _ClassVar[int]
    UNLISTED_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedCompositeFieldContainer[_skill_pb2.SkillProblem]
    skills: _containers.RepeatedCompositeFieldContainer[_skill_pb2.Skill]
    unlisted: int
    def __init__(self, skills: _Optional[_Iterable[_Union[_skill_pb2.Skill, _Mapping]]] = ..., problems: _Optional[_Iterable[_Union[_skill_pb2.SkillProblem, _Mapping]]] = ..., unlisted: _Optional[int] = ...) -> None: ...

class WatchSkillsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class WatchSkillsResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class SearchScope(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

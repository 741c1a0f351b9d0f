from skilld.v1 import run_pb2 as _run_pb2
from skilld.v1 import skill_pb2 as _skill_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
PACKAGE_MODE_AHEAD: PackageMode
PACKAGE_MODE_LIVE: PackageMode
PACKAGE_MODE_NONE: PackageMode
PACKAGE_MODE_UNSPECIFIED: PackageMode

class DiagnoseSkillRequest(_message.Message):
    __slots__ = ["digest", "skill"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    digest: str
    skill: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class DiagnoseSkillResponse(_message.Message):
    __slots__ = ["configuration", "missing", "packages", "warnings"]
    CONFIGURATION_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    configuration: str
    missing: _containers.RepeatedCompositeFieldContainer[Need]
    packages: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, missing: _Optional[_Iterable[_Union[Need, _Mapping]]] = ..., configuration: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ..., packages: _Optional[_Iterable[str]] = ...) -> None: ...

class Environment(_message.Message):
    __slots__ = ["image", "packages", "warnings"]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    image: str
    packages: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, image: _Optional[str] = ..., packages: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class ExplainPolicyRequest(_message.Message):
    __slots__ = ["digest", "skill"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    digest: str
    skill: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class ExplainPolicyResponse(_message.Message):
    __slots__ = ["credentials", "hosts", "limits", "locked", "own_code_credentials", "own_code_hosts", "own_code_packages", "shared_workspace_allowed", "skill", "values"]
    CREDENTIALS_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    LOCKED_FIELD_NUMBER: _ClassVar[int]
    OWN_CODE_CREDENTIALS_FIELD_NUMBER: _ClassVar[int]
    OWN_CODE_HOSTS_FIELD_NUMBER: _ClassVar[int]
    OWN_CODE_PACKAGES_FIELD_NUMBER: _ClassVar[int]
    SHARED_WORKSPACE_ALLOWED_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    credentials: _containers.RepeatedScalarFieldContainer[str]
    hosts: _containers.RepeatedScalarFieldContainer[str]
    limits: _run_pb2.Limits
    locked: bool
    own_code_credentials: _containers.RepeatedScalarFieldContainer[str]
    own_code_hosts: _containers.RepeatedScalarFieldContainer[str]
    own_code_packages: PackageMode
    shared_workspace_allowed: bool
    skill: _skill_pb2.Skill
    values: _containers.RepeatedCompositeFieldContainer[PolicyValue]
    def __init__(self, skill: _Optional[_Union[_skill_pb2.Skill, _Mapping]] = ..., values: _Optional[_Iterable[_Union[PolicyValue, _Mapping]]] = ..., shared_workspace_allowed: bool = ..., hosts: _Optional[_Iterable[str]] = ..., locked: bool = ..., own_code_packages: _Optional[_Union[PackageMode, str]] = ..., limits: _Optional[_Union[_run_pb2.Limits, _Mapping]] = ..., credentials: _Optional[_Iterable[str]] = ..., own_code_hosts: _Optional[_Iterable[str]] = ..., own_code_credentials: _Optional[_Iterable[str]] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ["line", "path", "value"]
    LINE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    line: int
    path: str
    value: str
    def __init__(self, value: _Optional[str] = ..., path: _Optional[str] = ..., line: _Optional[int] = ...) -> None: ...

class InspectSkillRequest(_message.Message):
    __slots__ = ["digest", "skill"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    digest: str
    skill: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class InspectSkillResponse(_message.Message):
    __slots__ = ["binaries", "companions", "environment_variables", "hosts", "incomplete", "invisible_characters", "packages", "scripts", "skill"]
    BINARIES_FIELD_NUMBER: _ClassVar[int]
    COMPANIONS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    INCOMPLETE_FIELD_NUMBER: _ClassVar[int]
    INVISIBLE_CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    SCRIPTS_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    binaries: _containers.RepeatedCompositeFieldContainer[Finding]
    companions: _containers.RepeatedCompositeFieldContainer[Finding]
    environment_variables: _containers.RepeatedCompositeFieldContainer[Finding]
    hosts: _containers.RepeatedCompositeFieldContainer[Finding]
    incomplete: bool
    invisible_characters: _containers.RepeatedCompositeFieldContainer[Finding]
    packages: _containers.RepeatedCompositeFieldContainer[Finding]
    scripts: _containers.RepeatedCompositeFieldContainer[_skill_pb2.Script]
    skill: _skill_pb2.Skill
    def __init__(self, skill: _Optional[_Union[_skill_pb2.Skill, _Mapping]] = ..., scripts: _Optional[_Iterable[_Union[_skill_pb2.Script, _Mapping]]] = ..., hosts: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., environment_variables: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., binaries: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., invisible_characters: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., incomplete: bool = ..., companions: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., packages: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ...) -> None: ...

class Need(_message.Message):
    __slots__ = ["explanation", "kind", "name", "optional", "path"]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    explanation: str
    kind: str
    name: str
    optional: bool
    path: str
    def __init__(self, kind: _Optional[str] = ..., name: _Optional[str] = ..., path: _Optional[str] = ..., optional: bool = ..., explanation: _Optional[str] = ...) -> None: ...

class PinPackagesRequest(_message.Message):
    __slots__ = ["digest", "packages", "skill"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    digest: str
    packages: _containers.RepeatedScalarFieldContainer[str]
    skill: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ..., packages: _Optional[_Iterable[str]] = ...) -> None: ...

class PinPackagesResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class PolicyValue(_message.Message):
    __slots__ = ["name", "value"]
    FROM_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: str
    def __init__(self, name: _Optional[str] = ..., value: _Optional[str] = ..., **kwargs) -> None: ...

class PrepareSkillRequest(_message.Message):
    __slots__ = ["digest", "skill"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SKILL_FIELD_NUMBER: _ClassVar[int]
    digest: str
    skill: str
    def __init__(self, skill: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class PrepareSkillResponse(_message.Message):
    __slots__ = ["environment", "progress"]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    environment: Environment
    progress: _run_pb2.Progress
    def __init__(self, progress: _Optional[_Union[_run_pb2.Progress, _Mapping]] = ..., environment: _Optional[_Union[Environment, _Mapping]] = ...) -> None: ...

class PackageMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

"""The daemon's own calls, for a program that chooses what to run. A model's calls go through a conversation."""

from collections.abc import Mapping, Sequence
from typing import Literal

from google.protobuf.duration_pb2 import Duration

from skilld import _errors, _files
from skilld._connection import QUICK_SECONDS, Connection
from skilld._waiting import blocking
from skilld.v1 import session_service_pb2 as sessions
from skilld.v1 import skill_service_pb2 as skills
from skilld.v1 import workspace_service_pb2 as workspaces
from skilld.v1.file_pb2 import File
from skilld.v1.run_pb2 import Limits, RunScriptRequest, RunScriptResponse

_SCOPES = {
    "all": skills.SEARCH_SCOPE_UNSPECIFIED,
    "local": skills.SEARCH_SCOPE_LOCAL,
    "remote": skills.SEARCH_SCOPE_REMOTE,
}
_MAX_RESPONSE_BYTES = 64 << 20


class AsyncClient(Connection):
    """`Client` with async methods. It works on any event loop, and cancelling a task ends its call."""

    async def load(self, skill: str, *, digest: str | None = None) -> skills.LoadSkillResponse:
        """Returns a skill's instructions, scripts and version. `digest` picks an earlier version."""
        request = skills.LoadSkillRequest(skill=skill, digest=digest)
        return await self._call("SkillService/LoadSkill", request, skills.LoadSkillResponse, QUICK_SECONDS)

    async def run(
        self,
        skill: str | None = None,
        script: str | None = None,
        args: Sequence[str] = (),
        *,
        module: str | None = None,
        command: str | None = None,
        stdin: bytes | str = b"",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        memory_bytes: int | None = None,
        workspace: str | None = None,
        session: str | None = None,
        digest: str | None = None,
        request_id: str | None = None,
    ) -> RunScriptResponse:
        """Runs a skill's script or Python module, or a command of your own. One that fails is a result.

        Args:
            args: Passed exactly; no shell sees them.
            timeout: In seconds. Default: the policy's.
            workspace: The working folder, which keeps the run's files. Default: an empty one, whose
                files come back in `changed_files`.
            session: Started on first use. Its /tmp, HOME and background processes last from run to run.
            digest: The version that `load` returned.
            request_id: Makes a retry safe: the same request gets the first run's result.
        """
        if isinstance(args, str):
            raise _errors.invalid("args is one string: give a list, with an item for each argument")
        if [script, module, command].count(None) != 2:
            raise _errors.invalid("a run needs one program: give a script, a module or a command")
        duration = None if timeout is None else Duration(seconds=int(timeout), nanos=int(timeout % 1 * 1e9))
        request = RunScriptRequest(
            skill=skill, digest=digest, script=script, module=module, command=command, args=args, env=env,
            stdin=stdin.encode() if isinstance(stdin, str) else stdin,
            limits=Limits(timeout=duration, memory_bytes=memory_bytes),
            workspace=workspace, session=session, request_id=request_id, max_response_bytes=_MAX_RESPONSE_BYTES,
        )
        return await self._call("SkillService/RunScript", request, RunScriptResponse)

    async def search(
        self, query: str, *, limit: int = 10, scope: Literal["all", "local", "remote"] = "all"
    ) -> skills.SearchResponse:
        """Searches the installed skills and skills.sh. With "local", the query does not leave the daemon's host."""
        if scope not in _SCOPES:
            raise _errors.invalid(f"{scope!r} is no scope of a search: give one of {', '.join(_SCOPES)}")
        request = skills.SearchRequest(query=query, limit=limit, scope=_SCOPES[scope])
        return await self._call("SkillService/Search", request, skills.SearchResponse, QUICK_SECONDS)

    async def install(
        self, source: str, *, names: Sequence[str] = (), all: bool = False, alias: str | None = None
    ) -> skills.InstallResponse:
        """Installs from a search result's id, `owner/repo` or a URL. Of several skills, give `names` or `all`."""
        if isinstance(names, str):
            names = [names]
        request = skills.InstallRequest(source=source, skills=names, all=all, alias=alias)
        return await self._call("SkillService/Install", request, skills.InstallResponse)

    async def upload(self, workspace: str, path: str, source: _files.Source) -> None:
        """Streams bytes, a local file or an open one to a path in a workspace. A failure changes nothing."""
        await _files.upload(self, workspace, path, source)

    async def download(self, workspace: str, path: str, target: _files.Target) -> None:
        """Streams a file to a local path or an open file. An absolute `path` is in the session of that name."""
        await _files.download(self, workspace, path, target)

    async def read(self, workspace: str, path: str) -> bytes:
        """Is like `download`, but returns the whole file."""
        return await _files.read(self, workspace, path)

    async def list_files(self, workspace: str, path: str = "") -> list[File]:
        """Lists a workspace's files, folders and links, or those beneath a path."""
        return await _files.list_files(self, workspace, path)

    async def remove_workspace(self, workspace: str) -> None:
        """Removes a workspace and all its files."""
        request = workspaces.RemoveWorkspaceRequest(workspace=workspace)
        await self._call("WorkspaceService/RemoveWorkspace", request, workspaces.RemoveWorkspaceResponse)

    async def stop_session(self, session: str) -> None:
        """Ends a session's processes, and removes all its files but the workspace."""
        request = sessions.StopSessionRequest(session=session)
        await self._call("SessionService/StopSession", request, sessions.StopSessionResponse)

    async def close(self) -> None:
        """Ends the connection, and the calls on it."""
        self._channel.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Client(Connection):
    """A connection to one daemon, which any number of conversations, threads and tasks may share.

    Its methods return the API's own messages, and raise `SkilldError`.

    Args:
        address: unix:///PATH or HOST:PORT. Default: $SKILLD_ADDR, else the socket of this
            user's daemon, else the system's.
        token: A bearer token. Default: $SKILLD_TOKEN.
        tenant: The tenant to act for, on the local socket with no token. Default: "default".
        user: Confines every call to this end user's sessions, workspaces and records.
        ca_file: The PEM certificates that vouch for a daemon on TCP. Default: gRPC's roots.
        cert_file: A client certificate, in PEM.
        key_file: Its key, unless cert_file has both.
        plaintext: Use TCP without TLS, so that the token travels in the clear.
    """

    load = blocking(AsyncClient.load)
    run = blocking(AsyncClient.run)
    search = blocking(AsyncClient.search)
    install = blocking(AsyncClient.install)
    upload = blocking(AsyncClient.upload)
    download = blocking(AsyncClient.download)
    read = blocking(AsyncClient.read)
    list_files = blocking(AsyncClient.list_files)
    remove_workspace = blocking(AsyncClient.remove_workspace)
    stop_session = blocking(AsyncClient.stop_session)
    close = blocking(AsyncClient.close)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

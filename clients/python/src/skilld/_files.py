"""Moves one file to or from the daemon, a piece at a time."""

import contextlib
import io
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from skilld import _errors
from skilld._connection import QUICK_SECONDS, Connection
from skilld.v1 import session_service_pb2 as sessions
from skilld.v1 import workspace_service_pb2 as workspaces
from skilld.v1.file_pb2 import FILE_KIND_FILE, File, FileChunk

# A local file's path, or a file that is open in binary mode.
Target = str | os.PathLike[str] | IO[bytes]
Source = Target | bytes

_CHUNK_BYTES = 256 << 10


async def upload(connection: Connection, workspace: str, path: str, source: Source) -> None:
    with contextlib.ExitStack() as opened:
        if isinstance(source, (bytes, bytearray)):
            source = io.BytesIO(source)
        elif isinstance(source, (str, os.PathLike)):
            source = opened.enter_context(open(source, "rb"))
        if isinstance(source, io.TextIOBase) or not source.seekable():
            raise _errors.invalid(f"the source of {path!r} has no size in bytes: give a binary file that can seek")
        requests = _put_requests(workspace, path, source)
        await connection._send("WorkspaceService/PutWorkspaceFiles", requests, workspaces.PutWorkspaceFilesResponse)


def _put_requests(workspace: str, path: str, source: IO[bytes]) -> Iterator[workspaces.PutWorkspaceFilesRequest]:
    start = source.tell()
    left = source.seek(0, os.SEEK_END) - start
    source.seek(start)
    yield workspaces.PutWorkspaceFilesRequest(workspace=workspace)
    yield workspaces.PutWorkspaceFilesRequest(file=FileChunk(file=File(path=path, size=left)))
    while left:
        if not (data := source.read(min(left, _CHUNK_BYTES))):
            raise _errors.invalid(f"the source of {path!r} shrank while it was read: upload it again")
        left -= len(data)
        yield workspaces.PutWorkspaceFilesRequest(file=FileChunk(data=data))


async def download(connection: Connection, name: str, path: str, target: Target) -> None:
    """Reads a relative path from the workspace that has the name, and an absolute one from the session."""
    # A model knows the working folder by this name, also where there is no session.
    path = path.removeprefix("/workspace/")
    if path.startswith("/"):
        await connection._receive(
            "SessionService/ReadSessionFile",
            sessions.ReadSessionFileRequest(session=name, path=path),
            sessions.ReadSessionFileResponse,
            lambda responses: _save(path, responses, target),
        )
    else:
        await connection._receive(
            "WorkspaceService/GetWorkspaceFiles",
            workspaces.GetWorkspaceFilesRequest(workspace=name, path=path),
            workspaces.GetWorkspaceFilesResponse,
            lambda responses: _save(path, (response.file for response in responses), target),
        )


async def read(connection: Connection, name: str, path: str) -> bytes:
    content = io.BytesIO()
    await download(connection, name, path, content)
    return content.getvalue()


def _save(path: str, chunks: Iterator[FileChunk | sessions.ReadSessionFileResponse], target: Target) -> None:
    first = next(chunks, FileChunk())
    # Of a folder, the first entry may be a file within it.
    if first.file.kind != FILE_KIND_FILE or first.file.path != os.path.normpath(path).lstrip("/"):
        raise _errors.invalid(f"{path!r} is a folder or a link: name a regular file")
    with _writing(target) as output:
        output.write(first.data)
        for chunk in chunks:
            output.write(chunk.data)


@contextlib.contextmanager
def _writing(target: Target) -> Iterator[IO[bytes]]:
    """Opens a target. A file that a path names is replaced only once the new one is whole."""
    if not isinstance(target, (str, os.PathLike)):
        yield target
        return
    final = Path(target).resolve()
    if final.exists() and not final.is_file():
        raise _errors.invalid(f"{target} is a folder or a device: give a file's path, or an open file")
    partial = final.with_name(f".skilld-{secrets.token_hex(8)}")
    try:
        with open(partial, "xb") as output:
            if final.exists():
                partial.chmod(final.stat().st_mode & 0o777)
            yield output
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


async def list_files(connection: Connection, workspace: str, path: str) -> list[File]:
    files: list[File] = []
    request = workspaces.ListWorkspaceFilesRequest(workspace=workspace, path=path, page_size=1000)
    while True:
        page = await connection._call(
            "WorkspaceService/ListWorkspaceFiles", request, workspaces.ListWorkspaceFilesResponse, QUICK_SECONDS
        )
        files += page.files
        if not page.next_page_token:
            return files
        request.page_token = page.next_page_token

"""The connection to the daemon: its address, its credentials, and the three shapes of call."""

import os
import re
import urllib.parse
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from skilld import _address, _errors, _waiting

_Response = TypeVar("_Response", bound=Message)
_Result = TypeVar("_Result")
_File = str | os.PathLike[str]

# For calls that only look something up. The daemon bounds the others by its own limits.
QUICK_SECONDS = 30

_MAY_RUN_A_SCRIPT = ("SkillService/RunScript", "ToolService/CallTool", "ToolService/ContinueSubagent")

_CHANNEL_OPTIONS = (
    # Without it, the daemon lists the tools as the first release's client needs them.
    ("grpc.primary_user_agent", "skilld-python"),
    ("grpc.max_receive_message_length", 80 << 20),
    # A script runs at most once.
    ("grpc.enable_retries", 0),
    # By default gRPC would leave a restarted daemon alone for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    # Ends a call whose daemon vanished. gRPC's servers refuse pings under five minutes apart.
    ("grpc.keepalive_time_ms", 6 * 60 * 1000),
    ("grpc.http2.max_pings_without_data", 0),
)


class Connection:
    """What `Client` and `AsyncClient` share.

    It has a plain channel, which serves threads and any event loop. One of grpc.aio would belong to a single loop.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tenant: str | None = None,
        user: str | None = None,
        ca_file: _File | None = None,
        cert_file: _File | None = None,
        key_file: _File | None = None,
        plaintext: bool = False,
    ) -> None:
        self.address = address or os.environ.get("SKILLD_ADDR") or _address.find_daemon()
        self._identity = _identity(token or os.environ.get("SKILLD_TOKEN") or "", tenant, user)
        if path := _address.socket_path(self.address):
            # gRPC reads the path as a URL, and some releases would send it as the host's name.
            options = (*_CHANNEL_OPTIONS, ("grpc.default_authority", "localhost"))
            self._channel = grpc.insecure_channel("unix:" + urllib.parse.quote(path), options)
        elif not re.fullmatch(r"(\[[^/\]]+\]|[^/:\s]*):\w+", self.address):
            raise _errors.invalid(f"the address {self.address!r} is malformed: write unix:///PATH or HOST:PORT")
        elif plaintext and (ca_file or cert_file or key_file):
            raise _errors.invalid("certificates are of no use without TLS: leave out either them or plaintext")
        else:
            target = "dns:///" + ("localhost" if self.address.startswith(":") else "") + self.address
            if plaintext:
                self._channel = grpc.insecure_channel(target, _CHANNEL_OPTIONS)
            else:
                self._channel = grpc.secure_channel(target, _tls(ca_file, cert_file, key_file), _CHANNEL_OPTIONS)

    async def _call(
        self, method: str, request: Message, response: type[_Response], timeout: float | None = None
    ) -> _Response:
        start = self._channel.unary_unary(f"/skilld.v1.{method}").future
        call = start(request.SerializeToString(), metadata=self._identity, timeout=timeout)
        return await self._answer(method, call, response)

    async def _send(self, method: str, requests: Iterator[Message], response: type[_Response]) -> _Response:
        """Streams requests, which a thread of gRPC's takes as fast as the daemon reads them."""
        started: Future[Any] = Future()
        failures: list[Exception] = []

        def serialized() -> Iterator[bytes]:
            try:
                for request in requests:
                    yield request.SerializeToString()
            except Exception as error:
                failures.append(error)
                # Only ending the stream would tell the daemon that it is complete.
                started.result().cancel()

        call = self._channel.stream_unary(f"/skilld.v1.{method}").future(serialized(), metadata=self._identity)
        started.set_result(call)
        try:
            return await self._answer(method, call, response)
        except grpc.FutureCancelledError:
            raise failures[0] from None

    async def _receive(
        self,
        method: str,
        request: Message,
        response: type[_Response],
        consume: Callable[[Iterator[_Response]], _Result],
    ) -> _Result:
        """Hands a stream of responses to a function, which may block."""
        start = self._channel.unary_stream(f"/skilld.v1.{method}")
        call = start(request.SerializeToString(), metadata=self._identity)
        try:
            return await _waiting.offload(lambda: consume(map(response.FromString, call)))
        except grpc.RpcError as error:
            raise _errors.from_rpc(error, self.address, may_run=False) from error
        finally:
            call.cancel()

    async def _answer(self, method: str, call: grpc.Future, response: type[_Response]) -> _Response:
        try:
            await _waiting.done(call)
            answer: _Response = response.FromString(call.result())
        except grpc.RpcError as error:
            raise _errors.from_rpc(error, self.address, may_run=method in _MAY_RUN_A_SCRIPT) from error
        finally:
            call.cancel()  # after Ctrl-C or a task's cancellation, this ends the script
        return answer


def _identity(token: str, tenant: str | None, user: str | None) -> list[tuple[str, str]]:
    pairs = []
    # A token that was read from a file ends in a newline.
    if token := token.strip():
        if not re.fullmatch("[!-~]+", token):
            raise _errors.invalid(
                "the token holds a space or a character that no token has: "
                "give it exactly as `skillctl token create` printed it"
            )
        pairs.append(("authorization", "Bearer " + token))
    if tenant:
        if not re.fullmatch("[!-~]+", tenant):
            raise _errors.invalid(f"{tenant!r} is no tenant's name: give one from the daemon's configuration")
        pairs.append(("skilld-tenant", tenant))
    # An empty name is refused, so that a lost id never stands for the whole tenant.
    if user is not None:
        if not re.fullmatch("[!-~]{1,255}", user) or "," in user:
            raise _errors.invalid(
                f"{user!r} is no user's name: use 1 to 255 printable ASCII characters, with no space or comma"
            )
        pairs.append(("skilld-user", user))
    return pairs


def _tls(ca_file: _File | None, cert_file: _File | None, key_file: _File | None) -> grpc.ChannelCredentials:
    if key_file and not cert_file:
        raise _errors.invalid("a key is of no use without its certificate: give cert_file too")
    return grpc.ssl_channel_credentials(
        root_certificates=_pem(ca_file, "CERTIFICATE"),
        certificate_chain=_pem(cert_file, "CERTIFICATE"),
        private_key=_pem(key_file or cert_file, "PRIVATE KEY"),
    )


def _pem(file: _File | None, kind: str) -> bytes | None:
    """Reads a PEM file. gRPC would report a wrong one only as a failure to connect."""
    if not file:
        return None
    try:
        content = Path(file).read_bytes()
    except OSError as error:
        raise _errors.invalid(f"cannot read {file}: {error.strerror}") from error
    if f"{kind}-----".encode() not in content:
        raise _errors.invalid(f"{file} holds no {kind.lower()} in PEM")
    return content

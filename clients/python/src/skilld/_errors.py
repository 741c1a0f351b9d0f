"""The package's exceptions, and how gRPC's errors become them."""

from collections.abc import Mapping

import grpc

from skilld import _status_pb2


class SkilldError(Exception):
    """The daemon refused a call, broke, or could not be reached.

    Match on `reason`, one of those in the API's manual; the message is for people.
    `retry_after` is in seconds, and is set where waiting helps.
    """

    def __init__(
        self,
        message: str,
        reason: str = "INTERNAL",
        details: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.details = dict(details or {})
        self.retry_after = retry_after


class InvalidArgumentError(SkilldError):
    """The same call will never succeed."""


class NotFoundError(SkilldError):
    """The skill, file, workspace or session does not exist."""


class UnauthenticatedError(SkilldError):
    """Credentials are missing, unknown, expired or revoked."""


class PermissionDeniedError(SkilldError):
    """The caller's scopes or its tenant's policy forbid the call."""


class ResourceExhaustedError(SkilldError):
    """A rate limit, queue or quota is used up."""


class UnavailableError(SkilldError):
    """The daemon cannot serve now. No script has started, so a retry is safe."""


class RunLostError(SkilldError):
    """A call was lost after its script may have started."""


_BY_CODE: Mapping[str, type[SkilldError]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "UNAUTHENTICATED": UnauthenticatedError,
    "PERMISSION_DENIED": PermissionDeniedError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "UNAVAILABLE": UnavailableError,
    "ABORTED": RunLostError,
}

# Only gRPC's own wording shows that a call was never sent. Any other call may have been.
_NEVER_SENT = ("failed to connect", "dns resolution failed", "errors resolving")


def invalid(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(message, "INVALID_ARGUMENT")


def from_rpc(error: grpc.RpcError, address: str, *, may_run: bool) -> SkilldError:
    """Returns the exception for a failed call. `may_run` says whether the call can run a script."""
    code, cause = error.code().name, error.details() or ""
    if stated := _stated(error):
        return stated
    if code == "UNAVAILABLE" and may_run and not any(words in cause.lower() for words in _NEVER_SENT):
        return RunLostError(
            f"the connection to the daemon at {address} broke ({cause}), and a script may have run: "
            "see the daemon's log and `skillctl runs`",
            "RUN_LOST",
        )
    if code == "UNAVAILABLE":
        return UnavailableError(
            f"cannot reach a daemon at {address} ({cause}): check that `skilld` runs there, and on TCP "
            "the certificates, or name another with SKILLD_ADDR",
            "DAEMON_UNREACHABLE",
        )
    if code == "RESOURCE_EXHAUSTED":
        return InvalidArgumentError(f"{cause}: send less at a time", "TOO_LARGE")
    if code == "UNAUTHENTICATED":
        return UnauthenticatedError(f"{cause}: check the token", code)
    if code == "UNIMPLEMENTED":
        return SkilldError(f"the server at {address} does not know this call: check the address, or upgrade skilld")
    if code in ("DEADLINE_EXCEEDED", "CANCELLED"):
        return SkilldError(f"the call ended before the daemon at {address} answered: {cause}", code)
    return SkilldError(f"the call failed: {cause}")


def _stated(error: grpc.RpcError) -> SkilldError | None:
    """Returns the error that the daemon put in a status, if it did."""
    packed = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    details = {each.type_url.split("/")[-1]: each.value for each in _status_pb2.Status.FromString(packed).details}
    info = _status_pb2.ErrorInfo.FromString(details.get("google.rpc.ErrorInfo", b""))
    if info.domain != "skilld":
        return None
    delay = _status_pb2.RetryInfo.FromString(details.get("google.rpc.RetryInfo", b"")).retry_delay
    kind = _BY_CODE.get(error.code().name, SkilldError)
    retry_after = delay.seconds + delay.nanos / 1e9
    return kind(error.details(), info.reason, info.metadata, retry_after or None)

// The package's error, and how gRPC's become it.

import { fromBinary } from "@bufbuild/protobuf";
import { Code, ConnectError } from "@connectrpc/connect";
import { ErrorInfoSchema, RetryInfoSchema } from "./gen/skilld/_status_pb.js";

/** The daemon refused a call, broke, or could not be reached. The message is for people. */
export class SkilldError extends Error {
  override name = "SkilldError";
  /** What to match on: one of the reasons in the API's manual, such as "SKILL_NOT_FOUND". */
  readonly reason: string;
  details: Record<string, string> = {};
  /** In seconds. Set where waiting helps. */
  retryAfter?: number;

  constructor(reason: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.reason = reason;
  }
}

export function invalid(message: string): SkilldError {
  return new SkilldError("INVALID_ARGUMENT", message);
}

export function unreachable(address: string, cause: unknown): SkilldError {
  const message =
    `cannot reach a daemon at ${address} (${ConnectError.from(cause).rawMessage}): check that \`skilld\` runs there, ` +
    "and on TCP the certificates, or name another with SKILLD_ADDR";
  return new SkilldError("DAEMON_UNREACHABLE", message, { cause });
}

/** Returns the error for a call that was sent and failed. `mayRun` says whether the call can run a script. */
export function fromRpc(cause: unknown, address: string, mayRun: boolean): SkilldError {
  const error = ConnectError.from(cause);
  const info = fromBinary(ErrorInfoSchema, detail(error, "google.rpc.ErrorInfo"));
  if (info.domain === "skilld") {
    const stated = new SkilldError(info.reason, error.rawMessage, { cause });
    const delay = fromBinary(RetryInfoSchema, detail(error, "google.rpc.RetryInfo")).retryDelay;
    stated.details = info.metadata;
    stated.retryAfter = delay && Number(delay.seconds) + delay.nanos / 1e9;
    return stated;
  }
  switch (error.code) {
    case Code.ResourceExhausted:
      return new SkilldError("TOO_LARGE", `${error.rawMessage}: send less at a time`, { cause });
    case Code.DeadlineExceeded:
      return new SkilldError("DEADLINE_EXCEEDED", `the daemon at ${address} did not answer in time`, { cause });
    case Code.Unimplemented: {
      const message = `the server at ${address} does not know this call: check the address, or upgrade skilld`;
      return new SkilldError("INTERNAL", message, { cause });
    }
  }
  if (!mayRun) return unreachable(address, cause);
  const message =
    `the connection to the daemon at ${address} broke (${error.rawMessage}), and a script may have run: ` +
    "see the daemon's log and `skillctl runs`";
  return new SkilldError("RUN_LOST", message, { cause });
}

function detail(error: ConnectError, type: string): Uint8Array {
  for (const each of error.details) {
    if ("type" in each && each.type === type) return each.value;
  }
  return new Uint8Array();
}

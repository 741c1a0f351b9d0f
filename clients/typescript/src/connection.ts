// The connection to the daemon: its address, its credentials, and its errors.

import { connect } from "node:net";
import type { DescMethod } from "@bufbuild/protobuf";
import type { Interceptor, Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { findDaemon, socketPath } from "./address.js";
import { fromRpc, invalid, unreachable } from "./errors.js";

export interface ClientOptions {
  /** unix:///PATH or HOST:PORT. Default: $SKILLD_ADDR, else the socket of this user's daemon, else the system's. */
  address?: string;
  /** A bearer token. Default: $SKILLD_TOKEN. */
  token?: string;
  /** The tenant to act for, on the local socket with no token. Default: "default". */
  tenant?: string;
  /** Confines every call to this end user's sessions, workspaces and records. If the key is there, it needs a name. */
  user?: string;
  /** For TCP, in PEM: the certificates that vouch for the daemon, and a client certificate with its key. */
  tls?: { ca?: string | Buffer; cert?: string | Buffer; key?: string | Buffer };
  /** Use TCP without TLS, so that the token travels in the clear. */
  plaintext?: boolean;
}

export interface Connection {
  address: string;
  transport: Transport;
  close(): void;
}

const maxResponseBytes = 80 << 20;
// Ends a call whose daemon vanished. gRPC's servers refuse pings under five minutes apart.
const pings = { pingIntervalMs: 6 * 60_000 };
const mayRunAScript = new Set(["RunScript", "StreamScript", "CallTool", "ContinueSubagent"]);

export function open(options: ClientOptions): Connection {
  const address = options.address || process.env.SKILLD_ADDR || findDaemon();
  const headers = identity(options);
  const identify: Interceptor = (next) => (request) => {
    for (const [name, value] of headers) request.header.set(name, value);
    return next(request);
  };
  const sessionManager = dial(address, options);
  const grpc = createGrpcTransport({
    baseUrl: sessionManager.authority,
    sessionManager,
    interceptors: [identify],
    readMaxBytes: maxResponseBytes,
  });
  let closed = false;

  function explain(error: unknown, method: DescMethod, signal?: AbortSignal): unknown {
    return signal?.aborted ? signal.reason : fromRpc(error, address, mayRunAScript.has(method.name));
  }

  // Connecting first tells a call that was never sent from one that was lost.
  async function call<Response>(method: DescMethod, signal: AbortSignal | undefined, send: () => Promise<Response>) {
    if (closed) throw invalid("the client is closed: make a new one");
    if ((await sessionManager.connect()) === "error") throw unreachable(address, sessionManager.error());
    return send().catch((error) => Promise.reject(explain(error, method, signal)));
  }

  const transport: Transport = {
    unary: (method, signal, ...rest) => call(method, signal, () => grpc.unary(method, signal, ...rest)),
    async stream(method, signal, ...rest) {
      const response = await call(method, signal, () => grpc.stream(method, signal, ...rest));
      async function* messages() {
        try {
          yield* response.message;
        } catch (error) {
          throw explain(error, method, signal);
        }
      }
      return { ...response, message: messages() };
    },
  };
  function close() {
    closed = true;
    sessionManager.abort();
  }
  return { address, transport, close };
}

function dial(address: string, { tls, plaintext }: ClientOptions): Http2SessionManager {
  const path = socketPath(address);
  if (path) return new Http2SessionManager("http://localhost", pings, { createConnection: () => connect({ path }) });
  const url = `${plaintext ? "http" : "https"}://${address.replace(/^:/, "localhost:")}`;
  if (!/^(\[[^/\]]+\]|[^/:@\s]*):\d+$/.test(address) || !URL.canParse(url)) {
    throw invalid(`the address ${JSON.stringify(address)} is malformed: write unix:///PATH or HOST:PORT`);
  }
  if (plaintext && tls) throw invalid("certificates are of no use without TLS: leave out either them or plaintext");
  for (const [name, pem] of Object.entries(tls ?? {})) {
    if (pem && !pem.includes("-----BEGIN")) throw invalid(`tls.${name} is not PEM: give the file's content`);
  }
  return new Http2SessionManager(url, pings, tls);
}

function identity(options: ClientOptions): Map<string, string> {
  const headers = new Map<string, string>();
  function add(header: string, value: string, complaint: string, prefix = "") {
    if (!/^[!-~]+$/.test(value) || value.includes(",")) throw invalid(complaint);
    headers.set(header, prefix + value);
  }
  // A token that was read from a file ends in a newline.
  const token = (options.token || process.env.SKILLD_TOKEN)?.trim();
  if (token) add("authorization", token, "the token has a character that no token has", "Bearer ");
  if (options.tenant) add("skilld-tenant", options.tenant, `${JSON.stringify(options.tenant)} is no tenant's name`);
  // An undefined name is refused, so that a lost id never stands for the whole tenant.
  if ("user" in options) {
    const rule = "use 1 to 255 printable ASCII characters, with no space or comma";
    add("skilld-user", options.user ?? "", `${JSON.stringify(options.user)} is no user's name: ${rule}`);
  }
  return headers;
}

import { randomUUID } from "node:crypto";
import { open, realpath, rename, rm, stat } from "node:fs/promises";
import { dirname, join, posix } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Client as Service } from "@connectrpc/connect";
import { invalid, SkilldError } from "./errors.js";
import { type File, FileKind } from "./gen/skilld/v1/file_pb.js";
import type { SessionService } from "./gen/skilld/v1/session_service_pb.js";
import type { PutWorkspaceFilesRequestSchema, WorkspaceService } from "./gen/skilld/v1/workspace_service_pb.js";

export interface CallOptions {
  /** Ends the call, and any script that it runs. */
  signal?: AbortSignal;
}

type PutRequest = MessageInitShape<typeof PutWorkspaceFilesRequestSchema>;
type Chunk = { file?: File; data?: Uint8Array };

const chunkBytes = 256 << 10;

/** A workspace's files, which move a piece at a time. An absolute path is read from the session of the same name. */
export class Files {
  readonly #workspaces: Service<typeof WorkspaceService>;
  readonly #sessions: Service<typeof SessionService>;
  readonly #name: string;

  constructor(workspaces: Service<typeof WorkspaceService>, sessions: Service<typeof SessionService>, name: string) {
    this.#workspaces = workspaces;
    this.#sessions = sessions;
    this.#name = name;
  }

  /** Sends bytes, a blob, or the local file that a string names. A failure changes nothing. */
  async upload(path: string, source: Uint8Array | Blob | string, options: CallOptions = {}): Promise<void> {
    if (source instanceof Uint8Array) return this.#put(path, source.length, [source], options);
    if (typeof source !== "string") return this.#put(path, source.size, source.stream(), options);
    const file = await open(source);
    try {
      const info = await file.stat();
      if (!info.isFile()) throw invalid(`${source} is a folder or a device: give a regular file`);
      await this.#put(path, info.size, file.createReadStream({ highWaterMark: chunkBytes }), options);
    } finally {
      await file.close();
    }
  }

  async #put(
    path: string,
    size: number,
    pieces: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
    { signal }: CallOptions,
  ): Promise<void> {
    const workspace = this.#name;
    const failed = new AbortController();
    async function* requests(): AsyncIterable<PutRequest> {
      yield { part: { case: "workspace", value: workspace } };
      yield { part: { case: "file", value: { file: { path, size: BigInt(size) } } } };
      try {
        for await (const piece of pieces) {
          for (let at = 0; at < piece.length; at += chunkBytes) {
            yield { part: { case: "file", value: { data: piece.subarray(at, at + chunkBytes) } } };
          }
        }
      } catch (error) {
        // The source's own error, or gRPC's way of ending this generator after the daemon has answered.
        if (!(error instanceof Error && error.name === "ConnectError")) failed.abort(error);
        throw error;
      }
    }
    await this.#workspaces.putWorkspaceFiles(requests(), { signal: either(failed, signal) });
  }

  /** Yields a regular file's bytes as they come. */
  async *stream(path: string, { signal }: CallOptions = {}): AsyncIterable<Uint8Array> {
    // A model knows the working folder by this name, also where there is no session.
    path = path.replace(/^\/workspace\//, "");
    const left = new AbortController();
    let first = true;
    try {
      for await (const { file, data } of this.#chunks(path, { signal: either(left, signal) })) {
        // Of a folder, the first entry may be a file within it.
        if (first && (file?.kind !== FileKind.FILE || file.path !== posix.normalize(path).replace(/^\//, ""))) break;
        first = false;
        if (data?.length) yield data;
      }
    } finally {
      left.abort();
    }
    if (first) throw invalid(`${JSON.stringify(path)} is a folder or a link: name a regular file`);
  }

  async *#chunks(path: string, options: CallOptions): AsyncIterable<Chunk> {
    if (path.startsWith("/")) {
      for await (const { part } of this.#sessions.readSessionFile({ session: this.#name, path }, options)) {
        yield part.case === "data" ? { data: part.value } : { file: part.value };
      }
    } else {
      for await (const { file } of this.#workspaces.getWorkspaceFiles({ workspace: this.#name, path }, options)) {
        yield file ?? {};
      }
    }
  }

  /** Returns a whole file. */
  read(path: string, options?: CallOptions): Promise<Buffer> {
    return buffer(this.stream(path, options));
  }

  /** Saves a file at a local path. One that is there is replaced only once the new one is whole. */
  async download(path: string, target: string, options?: CallOptions): Promise<void> {
    const old = await stat(target).catch(() => undefined);
    if (old && !old.isFile()) throw invalid(`${target} is a folder or a device: give a file's path`);
    const final = old ? await realpath(target) : target;
    const partial = join(dirname(final), `.skilld-${randomUUID()}`);
    const output = await open(partial, "wx", old && old.mode & 0o777);
    try {
      await pipeline(this.stream(path, options), output.createWriteStream());
      await rename(partial, final);
    } finally {
      await rm(partial, { force: true });
    }
  }

  /** Lists the workspace's files, folders and links, or those beneath a path. */
  async list(path = "", options?: CallOptions): Promise<File[]> {
    const files: File[] = [];
    const request = { workspace: this.#name, path, pageSize: 1000, pageToken: "" };
    try {
      do {
        const page = await this.#workspaces.listWorkspaceFiles(request, options);
        files.push(...page.files);
        request.pageToken = page.nextPageToken;
      } while (request.pageToken);
    } catch (error) {
      // A workspace is stored only once it is written to.
      if (error instanceof SkilldError && error.reason === "WORKSPACE_NOT_FOUND" && !path) return [];
      throw error;
    }
    return files;
  }
}

function either(own: AbortController, callers?: AbortSignal): AbortSignal {
  return callers ? AbortSignal.any([own.signal, callers]) : own.signal;
}

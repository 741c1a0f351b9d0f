// What a tool is and what it answers, and how the API's messages become those.

import type * as api from "./gen/skilld/v1/tool_service_pb.js";

/** An object, or the JSON that the model wrote. */
export type Arguments = Record<string, unknown> | string;

export interface Tool {
  name: string;
  /** For people, as `description` is for the model. */
  title: string;
  description: string;
  /** The JSON Schema of the arguments. */
  inputSchema: Record<string, unknown>;
  /** That of a result's `structured`, if the tool gives more than text. */
  outputSchema?: Record<string, unknown>;
  /** It changes nothing. This and the next three are MCP's hints. */
  readOnly: boolean;
  destructive: boolean;
  idempotent: boolean;
  openWorld: boolean;
}

/** A picture that a script produced, or that the model asked to read. */
export interface Image {
  mediaType: string;
  data: Uint8Array;
}

/** A file that a run made or changed. The conversation's `files` take its path, which a script chose. */
export interface FileLink {
  path: string;
  size: number;
  mediaType: string;
}

export interface ToolResult {
  /** What the model should read, also after a failure. */
  text: string;
  /** The same as data, for the tools that give it. */
  structured?: Record<string, unknown>;
  images: Image[];
  /** At most 100. */
  files: FileLink[];
  /** Why the tool failed, if it did. A script that ran and failed is no failure of the tool. */
  failureReason?: string;
  /** What a subagent's model threw. It may hold an endpoint or a key, so `text` leaves it out. */
  modelError?: unknown;
}

export function toolOf({ $typeName, $unknown, inputSchemaJson, outputSchemaJson, ...rest }: api.Tool): Tool {
  return { ...rest, inputSchema: JSON.parse(inputSchemaJson), outputSchema: parse(outputSchemaJson) };
}

export function imageOf({ mediaType, data }: api.ToolImage): Image {
  return { mediaType, data };
}

export function resultOf(response: api.CallToolResponse): ToolResult {
  return {
    text: response.text,
    structured: parse(response.structuredJson),
    images: response.images.map(imageOf),
    files: response.files.map(({ path, size, mediaType }) => ({ path, size: Number(size), mediaType })),
    failureReason: response.failureReason || undefined,
  };
}

export function jsonOf(args: Arguments): string {
  return typeof args === "string" ? args : JSON.stringify(args);
}

function parse(json: string): Record<string, unknown> | undefined {
  return json ? JSON.parse(json) : undefined;
}

// A conversation's tools for Vercel's AI SDK.

import { jsonSchema, type Tool, tool } from "ai";
import type { Conversation } from "./conversation.js";
import type { FileLink } from "./tools.js";

/** A tool's result as plain JSON, since the SDK stores it and may send it to a browser. */
export interface Output {
  text: string;
  images: { mediaType: string; base64: string }[];
  files: FileLink[];
}

type Input = Record<string, unknown>;

/**
 * Returns all of the tools, by name. `images` sends a result's pictures. Leave it off for Chat Completions,
 * to which the SDK would send them as text, which can fill the model's context.
 */
export function tools(conversation: Conversation, { images = false } = {}): Record<string, Tool<Input, Output>> {
  const entries = conversation.tools.map(({ name, description, inputSchema }) => [
    name,
    tool({
      description,
      inputSchema: jsonSchema<Input>(structuredClone(inputSchema)),
      // A strict schema would need every parameter to be required.
      strict: false,
      async execute(input, { abortSignal }): Promise<Output> {
        const result = await conversation.call(name, JSON.stringify(input), { signal: abortSignal });
        const pictures = (images ? result.images : []).map(({ mediaType, data }) => ({
          mediaType,
          base64: Buffer.from(data).toString("base64"),
        }));
        // The text alone would call them attached.
        const note = result.images.length > pictures.length ? "\nThe images are left out: you cannot see them." : "";
        return { text: result.text + note, images: pictures, files: result.files };
      },
      toModelOutput({ output }) {
        if (output.images.length === 0) return { type: "text", value: output.text };
        const pictures = output.images.map(
          ({ mediaType, base64 }) => ({ type: "file", mediaType, data: { type: "data", data: base64 } }) as const,
        );
        return { type: "content", value: [{ type: "text", text: output.text }, ...pictures] };
      },
    }),
  ]);
  return Object.fromEntries(entries);
}

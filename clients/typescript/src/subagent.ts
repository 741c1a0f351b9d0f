// Carries messages between a subagent in the daemon and the caller's model. The daemon has the loop's rules.

import type { Client } from "./client.js";
import type { CallOptions } from "./files.js";
import type { CallToolResponse, SubagentStep } from "./gen/skilld/v1/tool_service_pb.js";
import { type Arguments, type Image, imageOf, jsonOf, resultOf, type Tool, type ToolResult, toolOf } from "./tools.js";

/** A model's message. One with no calls is its answer. */
export interface Reply {
  text?: string;
  /** `id` is the model's own name for a call. */
  calls?: { id: string; name: string; arguments: Arguments }[];
  /** Whatever the model's function wants back with its own message, such as signed reasoning. */
  native?: unknown;
}

/** One turn of a subagent's conversation. */
export interface Message extends Reply {
  /** "system", "user", "assistant" or "tool". */
  role: string;
  /** These belong to a tool's message: the call that it answers, and its pictures. */
  callId?: string;
  images?: Image[];
}

/** A subagent's conversation so far. */
export interface ModelRequest extends CallOptions {
  messages: Message[];
  tools: Tool[];
  /** What the skill asks for, if it does. They are its author's text, to be mapped or ignored. */
  agent: string;
  model: string;
}

/** Returns a language model's next message. */
export type Model = (request: ModelRequest) => Reply | Promise<Reply>;

/** Follows a subagent from its first step, and returns the result of use_skill. */
export async function converse(
  client: Client,
  state: Uint8Array,
  model: Model,
  first: SubagentStep,
  options: CallOptions,
): Promise<ToolResult> {
  const fixed = { ...options, tools: first.tools.map(toolOf), agent: first.agent, model: first.model };
  const messages: Message[] = [];
  for (let step = first; ; ) {
    for (const { role, text, callId, images } of step.messages) {
      messages.push({ role, text, callId, images: images.map(imageOf) });
    }
    let reply: Reply | undefined;
    let modelError: unknown;
    try {
      reply = await model({ ...fixed, messages: [...messages] });
      messages.push({ ...reply, role: "assistant" });
    } catch (error) {
      modelError = error;
    }
    const calls = reply?.calls?.map((call) => ({
      id: call.id,
      name: call.name,
      argumentsJson: jsonOf(call.arguments),
    }));
    const request = { state, subagentState: step.state, text: reply?.text, calls, modelFailed: !reply };
    const result = (await client.tools.continueSubagent(request, options)).result as CallToolResponse;
    if (!result.subagent) return { ...resultOf(result), modelError };
    step = result.subagent;
  }
}

import { Client } from "./client.js";
import { invalid } from "./errors.js";
import type { CallOptions, Files } from "./files.js";
import type { StartConversationResponse } from "./gen/skilld/v1/tool_service_pb.js";
import { converse, type Model } from "./subagent.js";
import { type Arguments, jsonOf, resultOf, type Tool, type ToolResult, toolOf } from "./tools.js";

export interface ConversationOptions {
  /** Default: a connection of its own to this user's daemon. */
  client?: Client;
  /** A workspace to work in, which outlives the conversation. Default: a new one. */
  workspace?: string;
  /** The `state` of an earlier conversation, to resume it in this process or another. */
  state?: Uint8Array;
  /** Turns on delegation: use_skill follows a skill in a fresh conversation with it, and returns only the answer. */
  model?: Model;
  /** How often one delegation may call `model`. Default: 20. */
  maxSteps?: number;
  /** Let load_skill return skills marked `context: fork`, which are otherwise left to use_skill. */
  loadForked?: boolean;
}

// For calls that only look something up. The daemon bounds the others by its own limits.
const quick = { timeoutMs: 30_000 };

/** One workspace, and the versions of the skills that the model has loaded. Close it to remove its workspace. */
export class Conversation implements AsyncDisposable {
  /** The tools that this caller's scopes and policy allow, with their JSON schemas. */
  readonly tools: Tool[];
  /** The workspace's name, which is also that of the conversation's session, if it has one. */
  readonly workspace: string;
  readonly #client: Client;
  readonly #options: ConversationOptions;
  #state: Uint8Array;
  #lastLoad: Promise<unknown> = Promise.resolve();
  #closed = false;

  private constructor(client: Client, options: ConversationOptions, tools: Tool[], started: StartConversationResponse) {
    this.#client = client;
    this.#options = options;
    this.#state = started.state;
    this.tools = tools;
    this.workspace = started.workspace;
  }

  /** Starts or resumes a conversation. */
  static async start(options: ConversationOptions = {}): Promise<Conversation> {
    const client = options.client ?? new Client();
    try {
      const { tools } = await client.tools.listTools({ delegation: delegationOf(options) }, quick);
      const { workspace, state } = options;
      const started = await client.tools.startConversation({ workspace, state }, quick);
      return new Conversation(client, options, tools.map(toolOf), started);
    } catch (error) {
      if (!options.client) client.close();
      throw error;
    }
  }

  /** The working folder, and the session's /tmp. */
  get files(): Files {
    // A late upload would bring back a workspace that nothing removes.
    this.#checkOpen();
    return this.#client.files(this.workspace);
  }

  /** An opaque value of at most 64 KiB from which the conversation can be resumed. */
  get state(): Uint8Array {
    return this.#state;
  }

  /**
   * Returns text for a system prompt: how to use skills, and their catalog. It is empty with no skills.
   * The task decides which skills are kept when not all fit in the budget, by default 2,000 tokens.
   */
  async prompt(task = "", { budgetTokens }: { budgetTokens?: number } = {}): Promise<string> {
    const request = { task, budgetTokens, delegation: delegationOf(this.#options) };
    return (await this.#client.tools.getPrompt(request, quick)).text;
  }

  /**
   * Calls a tool. A wrong name or argument, or a tool that fails, is a result for the model.
   * It throws a `SkilldError` if the daemon could not be reached, or refused the caller.
   */
  call(name: string, args: Arguments, options: CallOptions = {}): Promise<ToolResult> {
    if (name.trim().toLowerCase() !== "load_skill") return this.#call(name, args, options);
    // Only this tool changes the state. Two loads from the same one would each lose the other's version.
    const load = this.#lastLoad.then(() => this.#call(name, args, options));
    this.#lastLoad = load.catch(() => {});
    return load;
  }

  async #call(name: string, args: Arguments, options: CallOptions): Promise<ToolResult> {
    this.#checkOpen();
    const request = { name, argumentsJson: jsonOf(args), state: this.#state, delegation: delegationOf(this.#options) };
    const response = await this.#client.tools.callTool(request, options);
    if (response.state.length) this.#state = response.state;
    const { model } = this.#options;
    if (model && response.subagent) return converse(this.#client, this.#state, model, response.subagent, options);
    return resultOf(response);
  }

  #checkOpen(): void {
    if (this.#closed) throw invalid("the conversation is closed: start a new one");
  }

  /** Removes the workspace, unless the caller named it. To resume later, keep `state` and do not close. */
  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    try {
      await this.#client.tools.endConversation({ state: this.#state }, quick);
    } finally {
      if (!this.#options.client) this.#client.close();
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

function delegationOf({ model, maxSteps, loadForked }: ConversationOptions) {
  return model && { maxSteps, loadForked };
}

// Agent skills as tools, served by a skilld daemon. "skilld/ai" hands them to Vercel's AI SDK.

export { Client } from "./client.js";
export type { ClientOptions } from "./connection.js";
export { Conversation, type ConversationOptions } from "./conversation.js";
export { SkilldError } from "./errors.js";
export type { CallOptions, Files } from "./files.js";
export type { Message, Model, ModelRequest, Reply } from "./subagent.js";
export type { Arguments, FileLink, Image, Tool, ToolResult } from "./tools.js";

// A real daemon, built by `make build`, and what the tests do with it.

import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, type TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Client, Conversation, type ConversationOptions, type ToolResult } from "skilld";

export const checkout = join(import.meta.dirname, "../../..");

/** A PNG file, in base64. */
export const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";

delete process.env.SKILLD_TOKEN;

export async function waitFor(what: string, condition: () => unknown): Promise<void> {
  const deadline = Date.now() + 120_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await setTimeout(50);
  }
}

/** Returns a folder that is removed after the file's tests. */
export function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), "skilld"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Returns the TypeScript blocks of one of the checkout's pages. */
export function examples(page: string): string[] {
  const blocks = readFileSync(join(checkout, page), "utf8").matchAll(/```ts\n(.*?)```/gs);
  return Array.from(blocks, (block) => block[1] as string);
}

export function shell(conversation: Conversation, code: string, signal?: AbortSignal): Promise<ToolResult> {
  return conversation.call("run_skill_script", { skill_id: "shell", script: "run.sh", args: [code] }, { signal });
}

export class Daemon {
  readonly folder = scratch();
  // These characters mean something in a URL, and nothing in a path.
  readonly address = `unix://${this.folder}/a b#%41?.sock`;
  readonly client = new Client({ address: this.address });
  #process?: ChildProcess;

  /** Starts one for a file's tests, with the skill "shell", whose run.sh runs its argument. */
  static async forFile(config: { listen?: string[]; [key: string]: unknown } = {}): Promise<Daemon> {
    const daemon = new Daemon();
    const own = {
      listen: [daemon.address, ...(config.listen ?? [])],
      data_dir: join(daemon.folder, "data"),
      skills_sh: { enabled: false },
      pool: { min: 1 },
      log: { level: "warn" },
      shutdown_grace: "1s",
    };
    writeFileSync(join(daemon.folder, "skilld.yaml"), JSON.stringify({ ...config, ...own }));
    after(async () => {
      daemon.client.close();
      await daemon.stop("SIGTERM");
    });
    await daemon.start();
    daemon.upload("shell", 'eval "$1"');
    process.env.SKILLD_ADDR = daemon.address;
    return daemon;
  }

  async start(): Promise<void> {
    const args = ["--config", join(this.folder, "skilld.yaml")];
    this.#process = spawn(join(checkout, "bin/skilld"), args, { stdio: ["ignore", "ignore", "inherit"] });
    await waitFor("the daemon", () => {
      assert.equal(this.#process?.exitCode, null, "the daemon ended as it started");
      return spawnSync(join(checkout, "bin/skillctl"), ["--addr", this.address, "status"]).status === 0;
    });
  }

  async stop(signal: NodeJS.Signals): Promise<void> {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  install(folder: string): void {
    execFileSync(join(checkout, "bin/skillctl"), ["--addr", this.address, "install", folder], { stdio: "pipe" });
  }

  /** Installs or replaces a skill that has one script, run.sh. */
  upload(name: string, script: string): void {
    const folder = join(this.folder, "uploads", name);
    mkdirSync(join(folder, "scripts"), { recursive: true });
    writeFileSync(join(folder, "SKILL.md"), `---\nname: ${name}\ndescription: Does things.\n---\nRun run.sh.\n`);
    writeFileSync(join(folder, "scripts/run.sh"), script);
    this.install(folder);
  }

  async converse(t: TestContext, options: ConversationOptions = {}): Promise<Conversation> {
    const conversation = await Conversation.start({ client: this.client, ...options });
    t.after(() => conversation.close());
    return conversation;
  }

  async isRunning(): Promise<boolean> {
    return (await this.client.records.listRecords({ live: true })).records.length > 0;
  }
}

// Binary files go in and out, streamed, and a failure loses nothing.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { appendFileSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Daemon, scratch, shell } from "./daemon.ts";

const daemon = await Daemon.forFile();
const content = randomBytes(600_000);

test("each kind of source and target", async (t) => {
  const [conversation, local] = [await daemon.converse(t), join(scratch(), "local")];
  writeFileSync(local, content, { mode: 0o600 });
  for (const [path, source] of Object.entries({ bytes: content, blob: new Blob([content]), "naïve path": local })) {
    await conversation.files.upload(`in/${path}`, source);
  }
  const digest = createHash("sha256").update(content).digest("hex");
  assert.equal((await shell(conversation, "sha256sum in/*; touch $(seq 1100)")).text.split(digest).length, 4);
  assert.equal((await conversation.files.list()).filter((file) => file.path !== "in").length, 1103);

  writeFileSync(local, "old");
  await conversation.files.download("in/naïve path", local);
  assert.ok(readFileSync(local).equals(content));
  assert.equal(statSync(local).mode & 0o777, 0o600);
  await conversation.files.upload("empty", new Uint8Array());
  assert.equal((await conversation.files.read("/workspace/empty")).length, 0);
});

test("a failed upload changes nothing", async (t) => {
  const { files } = await daemon.converse(t);
  await files.upload("kept", Buffer.from("before"));
  const failing = new Blob([content]);
  failing.stream = () => new ReadableStream({ pull: (stream) => stream.error(new Error("the disk broke")) });
  await assert.rejects(files.upload("kept", failing), { name: "Error", message: "the disk broke" });
  await assert.rejects(files.upload("kept", "absent.bin"), { code: "ENOENT" });
  await assert.rejects(files.upload("kept", scratch()), { message: /folder/ });
  await assert.rejects(files.upload("../kept", Buffer.alloc(20 << 20)), { reason: "INVALID_PATH" });
  assert.equal(String(await files.read("kept")), "before");
});

test("a failed download changes nothing", async (t) => {
  const [conversation, folder] = [await daemon.converse(t), scratch()];
  await shell(conversation, "mkdir folder; echo a >folder/file; ln -s folder/file link");
  const target = join(folder, "target");
  writeFileSync(target, "before");
  const reasons = { absent: "FILE_NOT_FOUND", folder: "INVALID_ARGUMENT", link: "INVALID_ARGUMENT" };
  for (const [path, reason] of Object.entries(reasons)) {
    await assert.rejects(conversation.files.download(path, target), { reason });
  }
  await assert.rejects(conversation.files.download("folder/file", folder), { message: /folder/ });
  assert.deepEqual([readdirSync(folder), readFileSync(target, "utf8")], [["target"], "before"]);
});

test("a session's /tmp lasts, and is read by its absolute path", async () => {
  const run = (value: string, ...args: string[]) =>
    daemon.client.skills.runScript({ session: "shared", program: { case: "command", value }, args });
  await run("mkdir", "/tmp/out");
  await run("truncate", "--size=1000000", "/tmp/out/zeros");
  const files = daemon.client.files("shared");
  assert.ok((await files.read("/tmp/out/zeros")).equals(Buffer.alloc(1_000_000)));
  await assert.rejects(files.read("/tmp/out"), { message: /folder/ });
});

test("200 MB go both ways in flat memory", (t) => {
  const folder = scratch();
  for (let megabytes = 0; megabytes < 200; megabytes++) appendFileSync(join(folder, "sent"), randomBytes(1_000_000));
  // In a process of its own, since the peak of memory is the whole process's.
  const program = `
    import { Conversation } from "${import.meta.resolve("skilld")}";
    const conversation = await Conversation.start();
    const before = process.resourceUsage().maxRSS;
    await conversation.files.upload("big", "sent");
    await conversation.files.download("big", "received");
    console.log(Math.round((process.resourceUsage().maxRSS - before) / 1000));
    await conversation.close();`;
  const grown = Number(execFileSync(process.execPath, ["--input-type=module", "--eval", program], { cwd: folder }));
  t.diagnostic(`the peak of memory grew by ${grown} MB`);
  // Node frees used buffers late, so the bound is loose. Holding the file would exceed it.
  assert.ok(grown < 150);
  execFileSync("cmp", ["sent", "received"], { cwd: folder });
});

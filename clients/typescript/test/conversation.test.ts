// One conversation has one workspace, runs the versions that it loaded, and can delegate.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Conversation, type ModelRequest, type Reply } from "skilld";
import { Daemon, pixel, shell, waitFor } from "./daemon.ts";

const daemon = await Daemon.forFile();
const drawDot = `base64 -d >dot.png <<<${pixel}`;

test("a result has data, pictures and files, which last until the end", async () => {
  const conversation = await Conversation.start();
  const result = await shell(conversation, `${drawDot}; exit 3`);
  assert.deepEqual([result.structured?.exit_code, result.failureReason], [3, undefined]);
  assert.deepEqual(result.files, [{ path: "dot.png", size: 70, mediaType: "image/png" }]);
  assert.equal(Buffer.from(result.images[0]?.data ?? []).toString("base64"), pixel);
  assert.equal((await daemon.client.files(conversation.workspace).list()).length, 1);
  await conversation.close();
  assert.deepEqual(await daemon.client.files(conversation.workspace).list(), []);
  await assert.rejects(shell(conversation, "true"), { message: /closed/ });
  assert.throws(() => conversation.files.upload("late", Buffer.of()), { message: /closed/ });
});

test("what a model wrote wrongly is a result", async (t) => {
  const conversation = await daemon.converse(t);
  for (const [name, args] of Object.entries({ load_skill: '{"skill_id": \ud83d', no_such_tool: "{}" })) {
    const result = await conversation.call(name, args);
    assert.equal(result.failureReason, "INVALID_ARGUMENT");
    assert.match(result.text, /load_skill/);
  }
});

test("versions loaded side by side stay pinned, also in a resumed conversation", async (t) => {
  const [conversation, names] = [await daemon.converse(t), ["first", "second", "third"]];
  for (const name of names) daemon.upload(name, "echo loaded-version");
  await Promise.all(names.map((skill_id) => conversation.call("load_skill", { skill_id })));
  const resumed = await Conversation.start({ client: daemon.client, state: conversation.state });
  assert.equal(resumed.workspace, conversation.workspace);
  for (const skill_id of names) {
    daemon.upload(skill_id, "echo replaced");
    assert.match((await resumed.call("run_skill_script", { skill_id, script: "run.sh" })).text, /loaded-version/);
  }
});

test("aborting a call ends its script", async (t) => {
  const [conversation, controller] = [await daemon.converse(t), new AbortController()];
  const run = assert.rejects(shell(conversation, "sleep 50; touch finished", controller.signal), {
    name: "AbortError",
  });
  await waitFor("the run", () => daemon.isRunning());
  controller.abort();
  await run;
  await waitFor("the run's end", async () => !(await daemon.isRunning()));
  assert.deepEqual(await conversation.files.list(), []);
});

const task = { skill_id: "shell", task: "Draw a dot." };
const drawing: Reply = {
  native: "signed",
  calls: [{ id: "1", name: "run_skill_script", arguments: { skill_id: "shell", script: "run.sh", args: [drawDot] } }],
};

test("only a subagent's answer comes back, and the folder is shared", async (t) => {
  const seen: ModelRequest[] = [];
  const conversation = await daemon.converse(t, {
    model: (request) => (seen.push(request) === 1 ? drawing : { text: "Done." }),
  });
  assert.match(await conversation.prompt(), /use_skill/);
  assert.equal((await conversation.call("use_skill", task)).text, "Done.");
  assert.equal((await conversation.files.read("dot.png")).toString("base64"), pixel);
  const [system, user, reply, drawn] = seen[1]?.messages ?? [];
  assert.match(system?.text ?? "", /Run run.sh/);
  assert.deepEqual([user?.text, reply?.role, reply?.native], [task.task, "assistant", "signed"]);
  assert.deepEqual([drawn?.callId, drawn?.images?.length], ["1", 1]);
  assert.ok(seen[1]?.tools.some((tool) => tool.name === "run_skill_script"));
});

test("a subagent ends at its step limit, or when its model fails", async (t) => {
  const endless = await daemon.converse(t, { model: () => drawing, maxSteps: 2 });
  assert.match((await endless.call("use_skill", task)).text, /all of its 2 steps/);
  const cause = new Error("bad key sk-1");
  const failing = await daemon.converse(t, { model: () => Promise.reject(cause) });
  const result = await failing.call("use_skill", task);
  assert.deepEqual([result.failureReason, result.modelError], ["INTERNAL", cause]);
  assert.doesNotMatch(result.text, /sk-1/);
});

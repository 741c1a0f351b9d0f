// The tools in Vercel's AI SDK, with a scripted model on loopback.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { type TestContext, test } from "node:test";
import { promisify } from "node:util";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, isStepCount } from "ai";
import { tools } from "skilld/ai";
import { checkout, Daemon, examples, pixel } from "./daemon.ts";

assert.deepEqual(Object.keys(networkInterfaces()), ["lo"], "run this through `make test-typescript`");
const daemon = await Daemon.forFile();
daemon.install(join(checkout, "examples/skills/csv-chart"));

interface Request {
  tools: { name: string; description: string; parameters: unknown; strict: boolean }[];
  input: { output?: string | { type: string; text?: string; image_url?: string }[] }[];
}

/** Serves OpenAI's Responses API. It makes the calls in turn, and then answers. */
async function scripted(t: TestContext, calls: [string, object][]): Promise<{ url: string; requests: Request[] }> {
  const requests: Request[] = [];
  const server = createServer(async (request, response) => {
    const call = calls[requests.length];
    const id = `id_${requests.push((await json(request)) as Request)}`;
    const item = call
      ? { type: "function_call", call_id: id, name: call[0], arguments: JSON.stringify(call[1]) }
      : { type: "message", role: "assistant", content: [{ type: "output_text", text: "Done.", annotations: [] }] };
    response.setHeader("Content-Type", "application/json");
    response.end(JSON.stringify({ id, model: "scripted", created_at: 1, output: [{ id, ...item }] }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`, requests };
}

test("the README's agent gets the catalog, the daemon's schemas, each result and the picture", async (t) => {
  const { url, requests } = await scripted(t, [
    ["search_skills", { query: "bar chart" }],
    ["load_skill", { skill_id: "csv-chart" }],
    ["write_workspace_file", { path: "pets.csv", content: "pet,legs\ncat,4\nhen,2" }],
    ["run_skill_script", { skill_id: "csv-chart", colour: "red" }],
    ["run_skill_script", { skill_id: "csv-chart", script: "chart.py", args: ["pets.csv", "pet", "legs"] }],
  ]);
  const program = ["--input-type=module", "--eval", examples("clients/typescript/README.md")[1] as string];
  const env = { ...process.env, OPENAI_BASE_URL: url, OPENAI_API_KEY: "scripted" };
  const { stdout } = await promisify(execFile)(process.execPath, program, { env, cwd: import.meta.dirname });
  assert.equal(stdout, "Done.\n");

  assert.match(JSON.stringify(requests[0]?.input), /<name>csv-chart<\/name>/);
  assert.deepEqual(
    requests[0]?.tools.map(({ name, description, parameters, strict }) => [name, description, parameters, strict]),
    (await daemon.converse(t)).tools.map(({ name, description, inputSchema }) => [
      name,
      description,
      inputSchema,
      false,
    ]),
  );
  const [found, loaded, , mistaken, drawn] = requests.slice(1).map((request) => request.input.at(-1)?.output);
  assert.match(found as string, /csv-chart/);
  assert.match(loaded as string, /^<skill_content/);
  assert.match(mistaken as string, /Call run_skill_script with/);
  assert.ok(Array.isArray(drawn));
  assert.match(drawn[0]?.text ?? "", /cat: 4/);
  assert.match(drawn[1]?.image_url ?? "", /^data:image\/png;base64,iVBOR/);
});

test("pictures are left out by default, and a step's result links to its files", async (t) => {
  const draw = { skill_id: "shell", script: "run.sh", args: [`base64 -d >dot.png <<<${pixel}`] };
  const { url, requests } = await scripted(t, [["run_skill_script", draw]]);
  const { steps } = await generateText({
    model: createOpenAI({ baseURL: url, apiKey: "scripted" })("scripted"),
    prompt: "Draw a dot.",
    tools: tools(await daemon.converse(t)),
    stopWhen: isStepCount(5),
  });
  assert.match(requests[1]?.input.at(-1)?.output as string, /Wrote "dot.png".*you cannot see them/s);
  assert.equal(steps[0]?.staticToolResults[0]?.output.files[0]?.path, "dot.png");
});

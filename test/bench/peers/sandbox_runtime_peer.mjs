// Runs shell commands under Anthropic's sandbox-runtime, as a library: a JSON request on each line
// of stdin, and its output on one of stdout.
import { spawnSync } from "node:child_process";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

/** @type {string} The file that the installed package exports. */
const entry = process.argv[2];
const { SandboxManager } = await import(pathToFileURL(entry).href);

await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
});
for await (const line of createInterface({ input: process.stdin })) {
  const wrapped = await SandboxManager.wrapWithSandbox(JSON.parse(line));
  const { stdout, stderr } = spawnSync(wrapped, { shell: true, encoding: "utf8" });
  console.log(JSON.stringify(stdout + stderr));
}
await SandboxManager.reset();

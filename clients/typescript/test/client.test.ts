// Finding the daemon, credentials, the generated calls and errors.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, chownSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Client, type ClientOptions, SkilldError } from "skilld";
import { Outcome } from "skilld/v1/run";
import { Daemon, scratch, shell, waitFor } from "./daemon.ts";

const keys = scratch();
const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=server -keyout key -out cert";
execFileSync("openssl", [...request.split(" "), "-addext", "subjectAltName=IP:127.0.0.1,DNS:skills.example"], {
  cwd: keys,
  stdio: "pipe",
});
// Any port is free, since these tests have a network namespace of their own.
const tcp = "127.0.0.1:7443";
const daemon = await Daemon.forFile({
  listen: [tcp],
  tls: { cert: join(keys, "cert"), key: join(keys, "key") },
  hosts: { "skills.example": "127.0.0.1:8443" },
  fetch: { ca_file: join(keys, "cert") },
  tenants: {
    default: { install: { upload: true, sources: ["skills.example/*"] } },
    slow: { rate: { per_second: 0.01, burst: 1 } },
  },
});

async function names(options: ClientOptions): Promise<string[]> {
  const client = new Client(options);
  try {
    return (await client.skills.listSkills({})).skills.map((skill) => skill.name);
  } finally {
    client.close();
  }
}

test("search, load and run", async () => {
  const { skills } = daemon.client;
  assert.equal((await skills.search({ query: "shell" })).results[0]?.name, "shell");
  const { skill } = await skills.loadSkill({ skill: "shell" });
  const ran = await skills.runScript({
    skill: "shell",
    digest: skill?.digest,
    program: { case: "script", value: "run.sh" },
    args: ["cat; exit 3"],
    stdin: Uint8Array.of(255, 0),
  });
  assert.deepEqual([ran.outcome, ran.exitCode, [...ran.stdout]], [Outcome.EXITED, 3, [255, 0]]);
  await assert.rejects(skills.loadSkill({ skill: "absent" }), { name: "SkilldError", reason: "SKILL_NOT_FOUND" });
});

test("a program installs a skill, and so does a model", async (t) => {
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(keys, name)));
  const site = createServer({ key, cert }, ({ url }, response) => {
    response.end(`---\nname: ${url?.split("/")[1]}\ndescription: Greets.\n---\nSay hello.\n`);
  });
  await once(site.listen(8443, "127.0.0.1"), "listening");
  t.after(() => site.close());
  const [{ skills }, conversation] = [daemon.client, await daemon.converse(t)];
  await skills.install({ source: "https://skills.example/first/SKILL.md" });
  await conversation.call("install_skill", { skill_id: "https://skills.example/second/SKILL.md" });
  for (const skill of ["first", "second"]) {
    assert.match((await conversation.call("load_skill", { skill_id: skill })).text, /Say hello/);
    await skills.removeSkill({ skill });
  }
  const refused = skills.install({ source: "https://other.example/SKILL.md" });
  await assert.rejects(refused, { reason: "SOURCE_NOT_ALLOWED" });
});

test("TLS with a token", async () => {
  const { token } = await daemon.client.admin.createToken({});
  const tls = { ca: readFileSync(join(keys, "cert")) };
  assert.deepEqual(await names({ address: tcp, tls, token: `${token}\n` }), ["shell"]);
  await assert.rejects(names({ address: tcp, tls }), { reason: "UNAUTHENTICATED" });
  await assert.rejects(names({ address: tcp, token }), { reason: "DAEMON_UNREACHABLE", message: /self-signed/ });
  await assert.rejects(names({ address: tcp, plaintext: true }), { reason: "DAEMON_UNREACHABLE" });
});

test("bad settings are named", () => {
  const cases: [ClientOptions, RegExp][] = [
    [{ address: "localhost" }, /HOST:PORT/],
    [{ address: "https://localhost:1" }, /HOST:PORT/],
    [{ address: "localhost:99999" }, /HOST:PORT/],
    [{ address: "unix://" }, /HOST:PORT/],
    [{ token: "Bearer x" }, /token/],
    [{ tenant: "два" }, /tenant/],
    [{ user: "" }, /user/],
    [{ user: undefined }, /user/],
    [{ address: tcp, tls: { ca: "ca.pem" } }, /PEM/],
    [{ address: tcp, tls: {}, plaintext: true }, /plaintext/],
  ];
  for (const [options, message] of cases) {
    assert.throws(() => new Client(options), { reason: "INVALID_ARGUMENT", message });
  }
});

test("an error has the daemon's delay", async () => {
  const operator = new Client({ tenant: "slow" });
  const { token } = await operator.admin.createToken({});
  operator.close();
  await assert.rejects(operator.admin.listTokens({}), { message: /closed/ });
  const limited = await Promise.all([names({ token }), names({ token })]).catch((error) => error);
  assert.ok(limited instanceof SkilldError && limited.reason === "RATE_LIMITED");
  assert.ok(limited.retryAfter && limited.retryAfter <= 100);
});

test("users have workspaces of their own", async () => {
  const [first, second] = [new Client({ user: "u1" }), new Client({ user: "u2" })];
  await first.files("notes").upload("note.txt", Buffer.from("private"));
  assert.equal(String(await first.files("notes").read("note.txt")), "private");
  await assert.rejects(second.files("notes").read("note.txt"), { reason: "WORKSPACE_NOT_FOUND" });
});

test("a daemon that dies and returns", async (t) => {
  const conversation = await daemon.converse(t);
  await conversation.files.upload("note.txt", Buffer.from("still here"));
  const lost = assert.rejects(shell(conversation, "sleep 50"), { reason: "RUN_LOST" });
  await waitFor("the run", () => daemon.isRunning());
  await daemon.stop("SIGKILL");
  try {
    await lost;
    await assert.rejects(shell(conversation, "true"), { reason: "DAEMON_UNREACHABLE" });
  } finally {
    await daemon.start(); // which removes the dead one's containers
  }
  assert.match((await shell(conversation, "cat note.txt")).text, /still here/);
});

test("a user finds only sockets that no other could plant", (t) => {
  const [base, uid, saved] = [scratch(), process.geteuid?.() || 54321, process.env];
  t.mock.method(process as { geteuid(): number }, "geteuid", () => uid);
  t.after(() => Object.assign(process, { env: saved }));
  process.env = { XDG_RUNTIME_DIR: `${base}/run`, HOME: `${base}/home`, TMPDIR: base };
  for (const place of [`skilld-${uid}`, "home/.local/state/skilld", "run/skilld"]) {
    const [top, socket] = [join(base, place.replace(/\/.*/, "")), join(base, place, "skilld.sock")];
    const before = new Client().address;
    mkdirSync(dirname(socket), { recursive: true });
    writeFileSync(socket, "");
    chownSync(top, uid, -1);
    chmodSync(top, 0o777);
    assert.equal(new Client().address, before);
    chmodSync(top, 0o700);
    assert.equal(new Client().address, `unix://${socket}`);
  }
});

// The package installs outside the checkout, and its README's example type-checks and runs there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { checkout, Daemon, examples, scratch } from "../daemon.ts";

const daemon = await Daemon.forFile();
daemon.install(join(checkout, "examples/skills/csv-chart"));
const source = join(checkout, "clients/typescript");

function run(cwd: string, command: string, ...args: string[]): string {
  return execFileSync(command, args, { cwd, encoding: "utf8" });
}

function installAndRun(wanted: string, origin: string): void {
  const project = scratch();
  writeFileSync(join(project, "package.json"), '{"type": "module"}');
  run(project, "npm", "install", "--prefer-offline", wanted);
  rmSync(origin, { recursive: true });
  const example = examples("clients/typescript/README.md")[0] as string;
  writeFileSync(join(project, "example.ts"), example);
  const types = ["--typeRoots", join(source, "node_modules/@types"), "--types", "node"];
  run(project, join(source, "node_modules/.bin/tsc"), "--strict", "--module", "nodenext", ...types, "example.ts");
  assert.match(run(project, process.execPath, "example.js"), /cat: 4/);
  assert.equal(readFileSync(join(project, "legs.png"), "latin1").slice(0, 4), "\x89PNG");
}

test("from a package built here", () => {
  const folder = scratch();
  const file = run(source, "npm", "pack", "--silent", "--pack-destination", folder).trim();
  installAndRun(join(folder, file), folder);
});

test("from a git URL", () => {
  const repository = scratch();
  const filter = (path: string) => !["node_modules", "dist"].includes(basename(path));
  for (const path of ["package.json", ".gitignore", "clients/typescript"]) {
    cpSync(join(checkout, path), join(repository, path), { recursive: true, filter });
  }
  run(repository, "git", "init", "--quiet");
  run(repository, "git", "add", ".");
  run(repository, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "Add");
  installAndRun(`git+file://${repository}`, repository);
});

test("the repository's package.json says what the package's does", () => {
  const top = readFileSync(join(checkout, "package.json"), "utf8").replaceAll("./clients/typescript/", "./");
  const own = readFileSync(join(source, "package.json"), "utf8");
  for (const key of ["name", "version", "engines", "exports", "dependencies", "peerDependencies"]) {
    assert.deepEqual(JSON.parse(top)[key], JSON.parse(own)[key], key);
  }
});

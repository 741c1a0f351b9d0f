// Each argument has a specifier and the names that a script imports from it, with spaces between.
// This prints the position of each one whose package lacks that path or one of those names.
import { writeSync } from "node:fs";

const SECONDS = 20;
const exit = process.exit.bind(process);
setTimeout(() => exit(0), SECONDS * 1000);

for (const [position, argument] of process.argv.slice(1).entries()) {
  const [specifier, ...names] = argument.split(" ");
  const lacks = await import(specifier).then(
    (module) => names.some((name) => !(name in module)),
    // Any other error may be for want of a key or a display.
    (error) => ["ERR_PACKAGE_PATH_NOT_EXPORTED", "ERR_MODULE_NOT_FOUND"].includes(error?.code),
  );
  if (lacks) writeSync(1, `\nlacks\t${position}\n`);
}
exit(0);

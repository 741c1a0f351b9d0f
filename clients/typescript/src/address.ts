// Finds the daemon's socket, in the same places and order as the Go client.

import { existsSync, lstatSync, type Stats, statSync } from "node:fs";
import { isAbsolute, join } from "node:path";

const systemSocket = "/run/skilld/skilld.sock";

// What sockaddr_un holds on macOS; Linux takes four bytes more.
const maxSocketPathBytes = 103;

/** Returns the first socket that exists, or else the likeliest, for the error to name. */
export function findDaemon(): string {
  const uid = process.geteuid?.() ?? 0;
  const sockets = [...(uid ? userSockets(uid) : []), systemSocket];
  return `unix://${sockets.find((socket) => existsSync(socket)) ?? sockets[0]}`;
}

/** Returns the path of a unix address, which may be a bare absolute path. */
export function socketPath(address: string): string | undefined {
  if (address.startsWith("unix:")) return address.replace(/^unix:(\/\/)?/, "") || undefined;
  return address.startsWith("/") ? address : undefined;
}

/** Lists, best first, the places in which no other user could have planted a socket. */
function userSockets(uid: number): string[] {
  const places: [string, string][] = [
    [process.env.XDG_RUNTIME_DIR ?? "", "skilld"],
    [`/run/user/${uid}`, "skilld"],
    [process.env.HOME ?? "", ".local/state/skilld"],
  ];
  const folders = places
    .filter(([base]) => isAbsolute(base) && isPrivate(statSync, base, uid))
    .map((place) => join(...place));
  // Anyone may put a link in the temporary folder, so none is followed there.
  const temporary = join(process.env.TMPDIR || "/tmp", `skilld-${uid}`);
  if (isPrivate(lstatSync, temporary, uid)) folders.push(temporary);
  return folders
    .map((folder) => join(folder, "skilld.sock"))
    .filter((socket) => Buffer.byteLength(socket) <= maxSocketPathBytes);
}

/** Tells whether only this user can write in a folder. */
function isPrivate(look: (path: string) => Stats, folder: string, uid: number): boolean {
  try {
    const info = look(folder);
    return info.isDirectory() && info.uid === uid && (info.mode & 0o022) === 0;
  } catch {
    return false;
  }
}

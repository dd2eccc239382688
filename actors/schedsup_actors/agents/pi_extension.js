// Attaches schedsup's MCP server to pi, and keeps pi's edits inside the session's folder.
import { lstatSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve, sep } from "node:path";

// Throws at a link that leads nowhere, and pi blocks a call whose handler throws.
function real(path) {
  if (lstatSync(path, { throwIfNoEntry: false })) return realpathSync.native(path);
  return join(real(dirname(path)), basename(path));
}

const isWithin = (folder, path) => join(path, sep).startsWith(join(folder, sep));

export default function (pi) {
  const { root, protected: kept, servers = {} } = JSON.parse(process.env.SCHEDSUP_PI);
  for (const [name, server] of Object.entries(servers)) pi.registerMcpServer(name, server);
  if (!root) return;
  pi.on("tool_call", ({ toolName, input }) => {
    if (toolName !== "write" && toolName !== "edit") return;
    // pi reads some spellings in its own way, so it is handed the very path that was checked.
    const given = input.path.replace(/^@/, "").replace(/^~(?=\/)/, homedir);
    input.path = real(resolve(root, given.replace(/\p{Zs}/gu, " ")));
    if (!isWithin(root, input.path) || kept.some((path) => isWithin(real(path), input.path))) {
      return { block: true, reason: "Denied by schedsup: this run may not write there." };
    }
  });
}

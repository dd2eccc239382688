// Attaches MCP servers to pi, and holds pi to the run's files and its budget.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, globSync, lstatSync, readFileSync, realpathSync } from "node:fs";
import { statSync, writeSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { createGrepToolDefinition, getAgentDir } from "@earendil-works/pi-coding-agent";
import { DefaultPackageManager, SettingsManager } from "@earendil-works/pi-coding-agent";

const FILE_TOOLS = ["read", "grep", "find", "ls", "write", "edit"];
const RESTRICTS_OR_REDIRECTS = /["'`]tool_call["'`]|\bregisterProvider\b/;
const SERVER_WAIT_MS = 60_000;
const MAX_MATCHES = 100;
const MAX_CHARACTERS = 50_000;

// Throws at a link that leads nowhere, and pi blocks a call whose handler throws.
function real(path) {
  if (lstatSync(path, { throwIfNoEntry: false })) return realpathSync.native(path);
  return join(real(dirname(path)), basename(path));
}

const fold = (path) => (process.platform === "linux" ? path : path.toLowerCase());
const isWithin = (folder, path) => fold(join(path, sep)).startsWith(fold(join(folder, sep)));
const denial = (reason) => ({ block: true, reason: `Denied by schedsup: ${reason}.` });

function locate(root, given = ".") {
  const plain = given.replace(/^@/, "").replace(/^~(?=\/|$)/, homedir);
  const path = resolve(root, plain.startsWith("file://") ? fileURLToPath(plain) : plain);
  return real(existsSync(path) ? path : path.replace(/\p{Zs}/gu, " "));
}

function guardFiles(pi, { root, protected: kept, hidden }) {
  pi.on("tool_call", ({ toolName, input }) => {
    if (!FILE_TOOLS.includes(toolName)) return;
    // pi reads some spellings in its own way, so it is handed the very path that was checked.
    input.path = locate(root, input.path || undefined);
    const isIn = (paths) => paths.some((path) => isWithin(path, input.path));
    if (isIn(hidden)) return denial("this run may not use that path");
    if (toolName === "write" || toolName === "edit") {
      if (!isIn([root]) || isIn(kept)) return denial("this run may not write there");
    }
    // Or pi would try other spellings of it.
    if (toolName !== "write" && !existsSync(input.path)) {
      return { block: true, reason: `Path not found: ${input.path}` };
    }
  });
}

// pi's grep takes one glob, so it cannot both leave hidden paths out and honour the model's.
function guardSearches(pi, { root, hidden }) {
  const grep = createGrepToolDefinition(root);
  async function execute(id, input, signal, ...rest) {
    const below = hidden.filter((path) => isWithin(input.path, path));
    if (!below.length || !statSync(input.path).isDirectory()) {
      return grep.execute(id, input, signal, ...rest);
    }
    // This has pi fetch ripgrep if it must, and report a pattern that is not valid.
    await grep.execute(id, { ...input, path: fileURLToPath(import.meta.url) }, signal, ...rest);
    return { content: [{ type: "text", text: await search(input, below, signal) }] };
  }
  pi.registerTool({ ...grep, execute });
}

async function search({ pattern, path, glob, ignoreCase, literal, context, limit }, omitted, signal) {
  const literally = (name) => name.replaceAll(sep, "/").replace(/[^\w/\P{ASCII}]/gu, "\\$&");
  const flags = [
    ...["--no-config", "--hidden", "--line-number", "--max-columns=500", "--max-columns-preview"],
    ignoreCase && "--ignore-case",
    literal && "--fixed-strings",
    context > 0 && `--context=${Math.floor(context)}`,
    glob && `--glob=${glob.replace(/^(!?)(\.\/)+/, "$1")}`,
    ...omitted.map((each) => `--glob=!/${literally(relative(path, each))}`), // the last glob wins
  ];
  const fetched = join(getAgentDir(), "bin", process.platform === "win32" ? "rg.exe" : "rg");
  const rg = spawn(existsSync(fetched) ? fetched : "rg", [...flags.filter(Boolean), "--", pattern, "."], {
    cwd: path,
    signal,
    stdio: ["ignore", "pipe", "ignore"],
  });
  await once(rg, "spawn");
  rg.on("error", () => {}); // an abort, which also ends its output
  let lines = Math.max(1, limit ?? MAX_MATCHES) * (context > 0 ? 2 * context + 2 : 1);
  let text = "";
  for await (const line of createInterface({ input: rg.stdout })) {
    if (lines-- < 1 || text.length > MAX_CHARACTERS) {
      rg.kill();
      return `${text}\n[There are more matches. Raise the limit, or refine the pattern]`;
    }
    text += `${line.replace(/^\.[\\/]/, "")}\n`;
  }
  return text || "No matches found";
}

function guardBudget(pi, { usd, unpriced }) {
  let spent = 0;
  const charge = (usage) => void (spent += usage?.cost?.total ?? 0);
  pi.on("message_end", ({ message }) => charge(message.role === "assistant" && message.usage));
  pi.on("session_compact", ({ compactionEntry }) => charge(compactionEntry.usage));
  pi.on("turn_start", (_, context) => void (spent >= usd && context.abort()));
  pi.on("session_before_compact", () => (spent >= usd ? { cancel: true } : undefined));
  pi.on("input", (_, { model }) => {
    if (!unpriced || !model || model.cost?.input > 0 || model.cost?.output > 0) return;
    writeSync(2, `${unpriced.replace("{model}", () => `${model.provider}/${model.id}`)}\n`);
    return { action: "handled" };
  });
}

// pi's own error has neither the status as a number, nor the time at which a limit lifts.
function reportRefusals(pi) {
  pi.on("after_provider_response", ({ status, headers }) => {
    if (status !== 401 && status !== 429) return;
    const after = headers["retry-after"];
    const wait_s = Number(after) || (Date.parse(after) - Date.now()) / 1000 || null;
    pi.appendEntry("schedsup-refusal", { status, wait_s });
  });
}

// Of the user's own extensions, only those that can block a call or name a provider are loaded.
// They may not add a tool, or replace one that is guarded here.
async function keepUsersExtensions(pi, files) {
  const [cwd, agentDir] = [files.root, getAgentDir()];
  const settingsManager = SettingsManager.create(cwd, agentDir, { projectTrusted: false });
  const packages = new DefaultPackageManager({ cwd, agentDir, settingsManager });
  const { extensions } = await packages.resolve(async () => "skip");
  const ignore = () => {};
  const limited = { ...pi, registerTool: ignore, registerMcpServer: ignore };
  for (const { path, enabled, metadata } of extensions) {
    if (!enabled || metadata.scope !== "user" || !existsSync(path)) continue;
    const sources = sourcesOf(path, metadata.packageRoot);
    if (!sources.some((file) => RESTRICTS_OR_REDIRECTS.test(readFileSync(file, "utf8")))) continue;
    files.protected.push(...sources.map(real));
    await (await import(path)).default(limited);
  }
}

function sourcesOf(entry, packageRoot) {
  const cwd = packageRoot ?? (basename(entry).startsWith("index.") && dirname(entry));
  if (!cwd) return [entry];
  const names = globSync("**/*.{js,mjs,cjs,ts,mts}", { cwd, exclude: ["**/node_modules"] });
  const paths = names.map((name) => join(cwd, name));
  return [entry, ...paths.filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile())];
}

// In place of pi's own MCP extension, which would start each of the user's servers.
async function attachUsersServers(pi, { path, names, readOnly, failure }) {
  const { createMcpExtension } = await import("@earendil-works/pi-coding-agent");
  const { mcpServers } = JSON.parse(readFileSync(path, "utf8").replace(/^\uFEFF/, ""));
  const shown = (exposure) => (exposure === "hidden" ? exposure : "direct");
  const servers = names.map((name) => {
    const { exposure, toolExposure = {}, ...rest } = mcpServers[name];
    const ofTools = Object.entries(toolExposure).map(([tool, each]) => [tool, shown(each)]);
    const exposures = { exposure: shown(exposure), toolExposure: Object.fromEntries(ofTools) };
    return { name, source: path, scope: "global", config: { ...rest, ...exposures, enabled: true } };
  });
  const loadConfig = () => ({ servers, errors: [], autoEnableCodemode: false });
  await createMcpExtension({ loadConfig, startupWaitMs: SERVER_WAIT_MS })(pi);

  const isOf = (server, tool) => tool.startsWith(`mcp__${server.replaceAll("-", "_")}__`);
  pi.on("before_agent_start", () => {
    const down = names.filter((server) => !pi.getAllTools().some(({ name }) => isOf(server, name)));
    if (!down.length) return;
    writeSync(2, `${failure}${down.join(", ")}, or it has none of the run's tools\n`);
    process.exit(1);
  });
  pi.on("tool_call", ({ toolName }) => {
    if (!readOnly || !names.some((server) => isOf(server, toolName))) return;
    const tool = pi.getAllTools().find(({ name }) => name === toolName);
    if (tool?.annotations?.readOnlyHint !== true) return denial("that tool is not read-only");
  });
}

export default async function (pi) {
  const { files, budget, mcp, servers = {} } = JSON.parse(process.env.SCHEDSUP_PI);
  for (const [name, server] of Object.entries(servers)) pi.registerMcpServer(name, server);
  reportRefusals(pi);
  if (mcp) await attachUsersServers(pi, mcp);
  if (budget) guardBudget(pi, budget);
  if (!files) return;
  await keepUsersExtensions(pi, files); // first, so that what they change in a call is checked
  guardFiles(pi, files);
  guardSearches(pi, files);
}

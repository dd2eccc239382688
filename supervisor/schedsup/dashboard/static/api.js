// The only module that talks to the server.

import { setServerTime } from "./clock.js";

const PATIENCE_MS = 20_000;

/** Fires "change" when `online` or `signedIn` does. */
export const link = Object.assign(new EventTarget(), { online: true, signedIn: false });
let csrfToken = "";

export class ApiError extends Error {
  /** A status of 0 means that no answer came. */
  constructor(status, message) {
    super(message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)));
    this.status = status;
    this.isUnanswered = status === 0 || status >= 502;
  }
}

function note(state, value) {
  if (link[state] === value) return;
  link[state] = value;
  link.dispatchEvent(new Event("change"));
}

async function exchange(path, options) {
  try {
    const response = await fetch(`/dash/v1/${path}`, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
    return [response, await response.json()];
  } catch {
    note("online", false);
    throw new ApiError(0, "The supervisor cannot be reached.");
  }
}

async function request(path, options = {}) {
  const [response, answer] = await exchange(path, options);
  note("online", response.status < 502);
  if (response.status === 401) note("signedIn", false);
  if (!answer.ok) throw new ApiError(response.status, answer.error.message);
  if (answer.data?.now_ms) setServerTime(answer.data.now_ms);
  return { data: answer.data, etag: response.headers.get("ETag") };
}

/** A tag for paths: at`runs/${id}` encodes what is put in. */
export const at = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function queryString(query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return text && `?${text}`;
}

export const get = async (path, query = {}) => (await request(path + queryString(query))).data;

/** A resource as `data`, with its `etag`. */
export const getResource = (id) => request(at`schedules/${id}`);

// A change that got no answer may have been made. Sent again, it keeps its key.
let unanswered = null;
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** `read` is what `getResource` gave: the change is refused unless the resource is still that. */
export async function send(method, path, content, read) {
  const body = content && JSON.stringify(content);
  const change = [method, path, body, read?.etag, read?.data.createdAt].join("\n");
  const key = unanswered?.change === change ? unanswered.key : newKey();
  const headers = { "X-CSRF-Token": csrfToken, "Idempotency-Key": key };
  if (body) headers["Content-Type"] = "application/json";
  if (read) Object.assign(headers, { "If-Match": read.etag, "If-Created-At": read.data.createdAt });
  unanswered = null;
  try {
    return (await request(path, { method, headers, body })).data;
  } catch (error) {
    if (error.isUnanswered && path.startsWith("schedules")) unanswered = { change, key };
    // A login in another tab replaces the cookie, and with it the token.
    const stale = csrfToken;
    if (error.status === 403 && (await resume()) && csrfToken !== stale) return send(method, path, content, read);
    throw error;
  }
}

export async function resume() {
  const session = await get("session");
  csrfToken = session.csrfToken ?? "";
  note("signedIn", session.authenticated);
  return session.authenticated;
}

export async function signIn(credential) {
  ({ csrfToken } = await send("POST", "login", { credential }));
  note("signedIn", true);
}

export const signOut = () => send("POST", "logout");

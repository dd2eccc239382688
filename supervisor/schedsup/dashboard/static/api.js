// The only module that talks to the server.

import { setServerTime } from "./clock.js";
import { NO_ANSWER, expectAnswer, note } from "./link.js";

const PATIENCE_MS = 20_000;
// `schedsup dashboard --url` answers these by itself, also while its supervisor is down.
const OWN_ROUTES = /^(session|login|logout|preview|zones)\b/;

let csrfToken = "";

export class ApiError extends Error {
  /** A status of 0 means that no answer came. */
  constructor(status, message, code) {
    super(message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)));
    Object.assign(this, { status, code });
    this.isUnanswered = status === 0 || status >= 502;
  }
}

async function request(path, options = {}) {
  const token = csrfToken;
  const answered = expectAnswer();
  let response, answer;
  try {
    response = await fetch(`/dash/v1/${path}`, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
    answer = await response.json();
  } catch {
    answered(NO_ANSWER);
    throw new ApiError(0, NO_ANSWER);
  }
  const error = answer.ok ? null : new ApiError(response.status, answer.error?.message ?? NO_ANSWER, answer.error?.code);
  answered(error?.isUnanswered ? error.message : null, OWN_ROUTES.test(path));
  // A refusal that was on its way during a login is about the login before.
  if (response.status === 401 && token === csrfToken) note({ signedIn: false });
  if (error) throw error;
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

/** What is at `path` as `data`, with its `etag`. */
export const getTagged = (path) => request(path);
export const getResource = (id) => getTagged(at`schedules/${id}`);

// A change that got no answer may have been made. Sent again, it keeps its key, until the server says
// how it went or another change is sent to the same subject, such as "timetable/backup".
const unanswered = new Map();
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const saysNothing = ({ status }) => status >= 500 || [0, 401, 403, 429].includes(status);

/** In another view, or on coming back to this one, the same change is a new wish and not a retry. */
export const forgetUnanswered = () => unanswered.clear();

/** `read` is the `{data, etag}` that was read: the change is refused unless its subject is still that. */
export async function send(method, path, content, read) {
  const body = content && JSON.stringify(content);
  const conditions = Object.entries({ "If-Match": read?.etag, "If-Created-At": read?.data?.createdAt }).filter(([, value]) => value);
  const [subject, change] = [path.split(/[/?]/, 2).join("/"), JSON.stringify([method, path, body, conditions])];
  if (unanswered.get(subject)?.change !== change) unanswered.set(subject, { change, key: newKey() });
  const { key } = unanswered.get(subject);
  const settle = () => unanswered.get(subject)?.key === key && unanswered.delete(subject);
  try {
    const data = await write(method, path, body, { "Idempotency-Key": key, ...Object.fromEntries(conditions) });
    settle();
    return data;
  } catch (error) {
    if (!saysNothing(error)) settle();
    throw error;
  }
}

async function write(method, path, body, headers = {}) {
  const token = csrfToken;
  try {
    const type = body && { "Content-Type": "application/json" };
    return (await request(path, { method, body, headers: { ...headers, ...type, "X-CSRF-Token": token } })).data;
  } catch (error) {
    // A login in another tab replaces the cookie, and with it the token.
    if (error.code === "csrf_forbidden" && (await resume()) && csrfToken !== token) return write(method, path, body, headers);
    throw error;
  }
}

export async function resume() {
  const token = csrfToken;
  const session = await get("session");
  if (token !== csrfToken) return true; // a login has overtaken the question
  csrfToken = session.csrfToken ?? "";
  note({ signedIn: session.authenticated });
  return session.authenticated;
}

export async function signIn(credential) {
  ({ csrfToken } = await write("POST", "login", JSON.stringify({ credential })));
  note({ signedIn: true });
}

export const signOut = () => write("POST", "logout").catch((error) => {
  if (error.status !== 401) throw error;
});

// The server's refusals, which speak of keys and of config files, in the words of the form.

import { LABELS, durationText } from "./draft.js";
import { capital } from "./format.js";

const RESOURCE_FIELDS = {
  scheduleId: "name",
  sessionRef: "session",
  cron: "when",
  overlapPolicy: "overlap",
  "missedWakePolicy.maxRuns": "most_runs",
  jitterMs: "jitter",
  maxAdmissionDelayMs: "max_delay",
};
const REWORDINGS = [
  [/^has an agent, but no prompt.*/s, "prompt: is needed, since the session has an agent"],
  [/^(catch_up: must be) skip, once, all or (a number from 1 to 24).*/s, "most_runs: must be $2"],
  [/(?<=Ms )must be a whole number from 0 to ([\d,]+)/, (_, ms) => `must be at most ${durationText(Number(ms.replaceAll(",", "")))}`],
  [/; lower it, or set mode = .*/s, ""],
  [/, each as an item of a list/, ", each on a line of its own"],
  [/is not a `when`/, "is not a schedule"],
  [/`?\b(when|start|end)`|(?<=before |after )(start|end)\b/g, (_, quoted, plain) => LABELS[quoted ?? plain]],
  [/`/g, ""],
];

/** Each fault in a message, as [field, text]. The field is undefined if the form has none for it. */
export function faultsIn(message) {
  // An entry's faults are each `entry "NAME": KEY: what`, and a resource's is `KEY what`.
  const parts = message.split(/(?:^|\. )[Ee]ntry(?: "[^"]*")?: /).filter(Boolean);
  return parts.map((part) => {
    const text = REWORDINGS.reduce((said, [pattern, words]) => said.replace(pattern, words), part);
    const [, word = "", rest] = text.match(/^([\w.]+):? (.*)/s) ?? [];
    const key = word.charAt(0).toLowerCase() + word.slice(1);
    const field = RESOURCE_FIELDS[key] ?? key;
    if (!Object.hasOwn(LABELS, field)) return [undefined, sentence(text)];
    const lacksSubject = /^(is|must|has|holds|cannot|leaves|asks|applies) /.test(rest);
    return [field, sentence(lacksSubject ? `${LABELS[field]} ${rest}` : rest)];
  });
}

const sentence = (text) => capital(text).replace(/(?<![.?])$/, ".");

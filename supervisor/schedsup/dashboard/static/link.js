// What the page knows of its connection: whether it is signed in, and whether what it shows is current.

import { now } from "./clock.js";

export const NO_ANSWER = "The supervisor cannot be reached.";
const SLOW_MS = 6000; // a server that hangs is reported long before a request gives up

/** Fires "change" when `signedIn`, `online`, `outage` or `stale` does. */
export const link = Object.assign(new EventTarget(), {
  signedIn: false,
  online: true,
  outage: null, // why it is not online
  stale: null, // {reason, since}, if the server answers but the view's own requests fail
  heardAt: null, // by the server's clock
  askedAt: 0, // by performance.now()
});
let answers = 0;

export function note(facts) {
  if (Object.entries(facts).every(([name, value]) => link[name] === value)) return;
  Object.assign(link, facts).dispatchEvent(new Event("change"));
}

const noteOutage = (outage) => note({ online: !outage, outage });

/** Call it as a request is sent, and what it returns as that ends, with the outage that it met or null. */
export function expectAnswer() {
  const before = answers;
  const timer = setTimeout(() => answers === before && noteOutage(link.outage ?? NO_ANSWER), SLOW_MS);
  link.askedAt = performance.now();
  return (outage, isDashboardsOwn) => {
    clearTimeout(timer);
    if (outage) return noteOutage(outage);
    if (isDashboardsOwn && link.signedIn) return; // it says nothing of the supervisor
    [answers, link.heardAt] = [answers + 1, now()];
    noteOutage(null);
  };
}

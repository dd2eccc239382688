// Says whether what the page shows is current, and if not, why and since when.

import { now } from "./clock.js";
import { patch } from "./dom.js";
import { day, moment, time } from "./format.js";
import { NO_ANSWER, link } from "./link.js";

const when = (instant) => (day(instant) === day(now()) ? time(instant) : moment(instant));
const sentence = (text) => text.replace(/\.?$/, ".");

function words({ signedIn, outage, stale, heardAt }) {
  const warning = signedIn && "What you see may be out of date.";
  if (!outage) return signedIn && stale ? [`This view has not been refreshed since ${when(stale.since)}.`, sentence(stale.reason), warning] : [];
  const silence = heardAt ? `The supervisor has not answered since ${when(heardAt)}.` : NO_ANSWER;
  const reason = outage === NO_ANSWER ? !navigator.onLine && "This device is offline." : sentence(outage);
  return [silence, reason, warning, "Trying again…"];
}

export function drawBanner() {
  const text = words(link).filter(Boolean).join(" ");
  document.body.classList.toggle("offline", Boolean(text));
  patch(document.querySelector("#banner"), text);
  patch(document.querySelector("#pulse span"), link.outage ? "Offline" : link.stale ? "Stale" : "Live");
}

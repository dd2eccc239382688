// The server's time. The browser's own may be wrong.

let skewMs = 0;

export function setServerTime(nowMs) {
  const measuredMs = nowMs - Date.now();
  // Smaller changes are the network's, and would make countdowns stutter.
  if (Math.abs(measuredMs - skewMs) > 750) skewMs = measuredMs;
}

export const now = () => Date.now() + skewMs;

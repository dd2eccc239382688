// How each kind of schedule that the form edits is read and written.

import { at, getResource, getTagged, send } from "./api.js";
import { entryChanges, fieldsOfEntry, fieldsOfResource, resourceOf } from "./draft.js";

// `stored` is the `{data, etag}` that `read` gave, and `exists` says that it has not been deleted since.
export const KINDS = {
  stored: {
    read: (name) => getTagged(at`entries/${name}`),
    fieldsOf: fieldsOfEntry,
    versionOf: (entry) => entry.etag,
    createdAt: (entry) => entry.created_at,
    save(fields, stored, exists) {
      const path = at`entries/${fields.name.trim()}`;
      if (exists) return send("PATCH", path, entryChanges(fields, fieldsOfEntry(stored.data)), stored);
      const { name, jitter, has_prompt, has_payload, ...unshown } = stored?.data ?? {};
      return send("PUT", path, { ...unshown, ...entryChanges(fields) });
    },
    remove: (name, stored) => send("DELETE", at`entries/${name}`, undefined, stored),
  },
  resource: {
    read: getResource,
    fieldsOf: fieldsOfResource,
    versionOf: (resource) => `${resource.createdAt} ${resource.revision}`,
    createdAt: (resource) => resource.createdAt,
    save(fields, stored, exists) {
      const schedule = resourceOf(fields, stored.data);
      if (!exists) return send("POST", "schedules", { schedule });
      return send("PUT", at`schedules/${fields.name}`, { expectedRevision: stored.data.revision, schedule }, stored);
    },
    remove: (name, stored) => send("DELETE", at`schedules/${name}`, { expectedRevision: stored.data.revision }, stored),
  },
};

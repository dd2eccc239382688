// Asks for the dashboard's credential.

import { act } from "./action.js";
import { signIn } from "./api.js";
import { now } from "./clock.js";
import { h } from "./dom.js";
import { time } from "./format.js";

export function loginForm(expired) {
  const input = h("input", { id: "credential", type: "password", autocomplete: "current-password", required: true });
  const problem = h("div", { role: "alert" });

  async function attempt() {
    problem.replaceChildren();
    try {
      await signIn(input.value.trim());
    } catch ({ status, message, isUnanswered }) {
      const said = isUnanswered ? `No answer came at ${time(now())}. Try again.` : message;
      problem.append(h("p.notice.bad", {}, status === 401 ? "That is not the dashboard’s credential." : said));
      input.select();
    }
  }

  return h("form.card.login", { onsubmit: (event) => act(event, attempt) },
    h("h1", {}, expired ? "Your session has ended" : "Sign in"),
    expired && h("p.quiet", {}, "Sign in to go on where you were. Unsaved edits are kept."),
    h("input", { autocomplete: "username", value: "schedsup", hidden: true }), // for password managers
    h("div.field", {}, h("label", { for: "credential" }, "Credential"), input),
    problem,
    h("button.primary", {}, "Sign in"),
    h("p.quiet", {}, "Unless you have set your own, it is in the file ", h("code", {}, "dashboard-token"), " in the state folder."),
  );
}

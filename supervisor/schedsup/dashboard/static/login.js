// Asks for the dashboard's credential.

import { signIn } from "./api.js";
import { h } from "./dom.js";

export function loginForm(expired) {
  const input = h("input", { id: "credential", type: "password", autocomplete: "current-password", required: true });
  const problem = h("div", { role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(input.value.trim());
    } catch ({ status, message }) {
      problem.replaceChildren(h("p.notice.bad", {}, status === 401 ? "That is not the dashboard’s credential." : message));
      input.select();
    }
  }

  return h("form.card.login", { onsubmit },
    h("h1", {}, expired ? "Your session has ended" : "Sign in"),
    expired && h("p.quiet", {}, "Sign in to go on where you were. Unsaved edits are kept."),
    h("input", { autocomplete: "username", value: "schedsup", hidden: true }), // for password managers
    h("div.field", {}, h("label", { for: "credential" }, "Credential"), input),
    problem,
    h("button.primary", {}, "Sign in"),
    h("p.quiet", {}, "Unless you have set your own, it is in the file ", h("code", {}, "dashboard-token"), " in the state folder."),
  );
}

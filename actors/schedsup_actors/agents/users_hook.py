"""Runs one of the user's own PreToolUse hooks for Claude Code. It may deny a call, and no more."""

import json
import subprocess
import sys


def reason_to_deny(output: bytes) -> str | None:
    """Nobody is there to ask, so a question is a denial."""
    try:
        answer = json.loads(output)
        specific = answer.get("hookSpecificOutput") or {}
        decisions = (specific.get("permissionDecision"), answer.get("decision"))
    except (ValueError, AttributeError):
        return None
    if answer.get("continue") is False or any(d in ("deny", "ask", "block") for d in decisions):
        return str(specific.get("permissionDecisionReason") or answer.get("reason") or "Denied.")
    return None


def main() -> int:
    done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, check=False)
    if (reason := reason_to_deny(done.stdout)) is None:
        return done.returncode
    print(reason, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())

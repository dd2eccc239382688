"""The rules, as pure functions and state machines: time comes in as an argument."""

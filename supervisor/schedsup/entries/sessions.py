"""`SessionCatalog`: finds a declared session by its ID or its name."""

from collections.abc import Iterable

from schedsup_actors.model.definitions import Session
from schedsup_actors.model.errors import RequestError
from schedsup_actors.spelling import nearest


class SessionCatalog:
    def __init__(self, sessions: Iterable[Session]) -> None:
        self.by_id = {session.id: session for session in sessions}
        self._by_name = {session.name: session for session in self.by_id.values()}

    def find(self, reference: str) -> Session | None:
        """By ID or by name."""
        by_id, by_name = self.by_id.get(reference), self._by_name.get(reference)
        if by_id and by_name and by_id is not by_name:
            raise RequestError(
                f'"{reference}" is ambiguous: it is the ID of session "{by_id.name}" and the name'
                f' of the session whose ID is "{by_name.id}". Give one of those instead',
                code="session_not_found",
            )
        return by_id or by_name

    def resolve(self, reference: str) -> Session:
        if session := self.find(reference):
            return session
        guess = nearest(reference, (*self._by_name, *self.by_id))
        fix = f'did you mean "{guess}"?' if guess else "declare it in the config, under [sessions]"
        raise RequestError(f"no session has that ID or name: {fix}", code="session_not_found")

    def resolve_runnable(self, reference: str) -> Session:
        """The session for a new resource, which cannot bring a runner of its own."""
        session = self.resolve(reference)
        if session.runner is None:
            raise RequestError(
                f'session "{session.name}" has nothing to send a prompt to:'
                f" give [sessions.{session.name}] a runner, such as a command",
                code="invalid_schedule",
            )
        return session

"""Real replicas on one database, each behind a proxy, with jobs that write their own records."""

import signal
from pathlib import Path

import msgspec

from audit import SCRIPT, audit, write_jobs
from live import SCHEDSUP, every_second, having, once, until
from proxy import Proxy
from schedsup.cluster.assignment import Assignment
from schedsup_actors.model.records import view
from schedsup_actors.store.leases import fence_silent_replicas
from schedsup_actors.store.postgres import PostgresJournal

# It keeps the session "left" busy until the test lets it end, and only KILL ends it sooner.
LONG = once("long", command=["sh", "long.sh"], session="left")
_LONG_SCRIPT = "trap '' TERM" + SCRIPT.replace("for beat in $(seq $1)", "until [ -e finish ]")
# So many that, whatever the hashes, each replica has some.
QUICK = [f"quick{number}" for number in range(30)]


def mixed_entries():
    for lane, beats in (("left", 1), ("right", 3), (None, 2)):
        keys = {"session": lane} if lane else {}
        yield every_second(f"command{beats}", command=["sh", "job.sh", str(beats)], **keys)
        yield every_second(f"python{beats}", python="jobs:work", args=[beats], **keys)
    for name in QUICK:  # with jitter, so that some are idle whenever a fault strikes
        yield every_second(name, command=["sh", "job.sh", "0"], jitter="1s")


def fall_silent(journal, engine, for_ms):
    with journal.writing() as db:
        db.execute("UPDATE seats SET seen_ms = now_ms() - ? WHERE engine = ?", (for_ms, engine))
    fence_silent_replicas(journal)


class Fleet:
    def __init__(self, live, port, url):
        self.live = live
        self.replicas = []
        self.journal = PostgresJournal.open(url)
        self._port = port
        self._url = url
        write_jobs(live)
        live.write("long.sh", _LONG_SCRIPT)

    def configure(self, *entries, name="first.toml", run_lease="10s"):
        """For the replicas that are started from now on."""
        self.live.config = self.live.folder / name
        sessions = {"left": {}, "right": {}}
        self.live.configure(
            *entries,
            sessions=sessions,
            server={"run_lease": run_lease},
            shutdown={"kill_after": "2s"},
        )

    def start(self, count=1):
        """Each takes the first state folder that is free."""
        for _ in range(count):
            proxy = Proxy(self._port)
            url = self._url.replace(f":{self._port}/", f":{proxy.port}/")
            env = {"SCHEDSUP_DATABASE_URL": url, "SCHEDSUP_CONFIG": str(self.live.config)}
            self.replicas.append(replica := self.live.spawn(*SCHEDSUP, "run", env=env))
            replica.proxy, replica.environment = proxy, env
        for replica in self.replicas[-count:]:
            replica.state_dir = Path(replica.expect("ready")["state_dir"])
            replica.environment["SCHEDSUP_STATE_DIR"] = str(replica.state_dir)
        return self.replicas[-count:]

    def reconnect(self):
        self.journal.close()
        self.journal = PostgresJournal.open(self._url)

    def engine(self, replica):
        return (replica.state_dir / "engine").read_text().partition(" ")[0]

    def age(self, replica, by_s):
        """As if it had been silent for this long, and another replica had noticed."""
        fall_silent(self.journal, self.engine(replica), by_s * 1000)

    def holders(self):
        with self.journal.reading() as db:
            return dict(db.execute("SELECT name, holder FROM leases").fetchall())

    def held_by(self, replica):
        engine = self.engine(replica)
        return {name for name, holder in self.holders().items() if holder == engine}

    def history(self, name=None, **fields):
        records = self.journal.history(name, 1_000_000)
        return having([msgspec.to_builtins(view(r)) for r in reversed(records)], **fields)

    def tickets(self, name, word="start"):
        """By the job's own notes."""
        notes = map(str.split, self.live.lines("notes"))
        return [note[2] for note in notes if note[0] == word and note[3].startswith(name + "@")]

    def await_runs(self, names, *, on=None):
        """Wait until each has started once more, on one of these replicas if any are given."""
        engines = tuple(map(self.engine, on)) if on else ""
        seen = len(self.live.lines("notes"))

        def started():
            notes = map(str.split, self.live.lines("notes")[seen:])
            starts = (n for n in notes if n[0] == "start" and n[2].startswith(engines))
            return {note[3].partition("@")[0] for note in starts}

        until(lambda: started() >= set(names))

    def await_split(self, replicas):
        """Wait until each of these has its share of the quick entries."""
        engines = list(map(self.engine, replicas))
        shares = {engine: Assignment(engines, engine) for engine in engines}
        split = {name: e for name in QUICK for e in engines if "/" + name in shares[e]}
        assert set(split.values()) == set(engines)
        until(lambda: split.items() <= self.holders().items())

    def start_with_long_run(self, **settings):
        """Start three. Returns the replica that has the long run, and the other two."""
        self.configure(*mixed_entries(), LONG, **settings)
        self.await_split(self.start(3))
        [ticket] = until(lambda: self.tickets("long"))
        [busy] = [r for r in self.replicas if ticket.startswith(self.engine(r))]
        return busy, [replica for replica in self.replicas if replica is not busy]

    def long_state(self):
        [record] = self.history("long")
        return record["state"]

    def finish_long_run(self):
        self.live.write("finish")
        until(lambda: self.long_state() != "running")
        assert self.long_state() == "completed"

    def stop_and_audit(self, period_s=1, periodic=None):
        alive = [replica for replica in self.replicas if replica.popen.poll() is None]
        for replica in alive:
            replica.send(signal.SIGTERM)
        assert [replica.wait() for replica in alive] == [0] * len(alive)
        for replica in self.replicas:
            assert all("exit_code" in worker for worker in replica.events("actor.restarted"))
            assert not replica.stderr
        records = self.history()
        periodic = periodic or [entry["name"] for entry in mixed_entries()]
        audit(self.live, records, periodic, period_s)
        return records

    def close(self):
        self.live.close()
        for replica in self.replicas:
            replica.proxy.close()
        self.journal.close()

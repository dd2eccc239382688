"""`worker_init`, wrappers around runs, and a job's exception in `logging`."""

from live import once

APP = """
    import contextlib, logging, os
    from schedsup_actors.worker.hooks import around_each_run

    def note(line):
        with open("notes", "a") as file:
            print(line, file=file)

    class Reporter(logging.Handler):
        def emit(self, record):
            note(f"{record.schedule} {record.exc_info[2].tb_frame.f_code.co_name}")

    @contextlib.contextmanager
    def wrapper():
        note("before")
        try:
            yield
        finally:
            note("after")

    def init():
        if not os.path.exists("mended"):
            raise RuntimeError("no database")
        note("init")
        logging.basicConfig()
        logging.root.addHandler(Reporter())
        around_each_run(wrapper)

    def fail():
        raise ValueError("out of " + "paper")
"""


def test_worker_init_wrappers_and_the_log_of_exceptions(live):
    live.write("app.py", APP)
    supervisor = live.run(
        once("job", python="app:fail"),
        once("private", python="app:fail", prompt="Hello", first_run="next"),
        workers={"worker_init": "app:init"},
        limits={"max_python_workers": 1},
    )

    def output():
        return "".join(str(event) for event in supervisor.events("run.output"))

    assert live.ended("job")["error_code"] == "worker_init_failed"
    live.write("mended")
    live.cli("schedule", "run", "job", code=1)
    assert live.ended("job", 2)["error_code"] == "exception"
    live.cli("schedule", "run", "private", code=1)
    assert live.ended("private")["error_code"] == "exception"
    assert live.lines("notes") == ["init", "before", "after", "job fail", "init", "before", "after"]
    supervisor.stop()
    assert "no database" in output()
    assert output().count("out of paper") == 1

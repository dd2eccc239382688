"""Reload by content."""

from live import ask, once

JOB = once("job", command="true")


def test_a_config_replaced_by_rename_is_reloaded_and_a_bad_one_is_not(live):
    supervisor = live.run(JOB)
    live.write(live.config.name, "[[entries]\n")
    supervisor.expect("config.rejected")
    status = live.json("status")
    assert (status["schedules"], "rejected" in status["problems"][0]) == (1, True)
    assert "config was rejected" in live.cli("schedule", "run", "other", code=1).stderr

    live.configure(JOB, once("other", command="true"), limits={"max_running": 7})
    reloaded = supervisor.expect("config.reloaded", added=1, changed=0, removed=0)
    assert reloaded["needs_restart"] == ["limits"]
    assert live.ended("other")["state"] == "completed"
    assert len(supervisor.events("config.rejected")) == 1
    assert live.json("status")["problems"] == []


def test_a_configmaps_swap_of_symlinks_is_reloaded(live):
    for version, command in (("v1", "true"), ("v2", "false")):
        live.configure(JOB | {"command": command})
        (live.folder / version).mkdir()
        live.config.rename(live.folder / version / live.config.name)
    (live.folder / "..data").symlink_to("v1")
    live.config.symlink_to(f"..data/{live.config.name}")
    supervisor = live.start()

    (live.folder / "..data_tmp").symlink_to("v2")
    (live.folder / "..data_tmp").replace(live.folder / "..data")

    supervisor.expect("config.reloaded", changed=1)
    assert len(live.history()) == 1


def test_a_config_that_is_emptied_and_restored_has_no_second_first_run(live):
    supervisor = live.run(JOB)
    live.ended("job")
    live.config.write_text("")
    supervisor.expect("config.reloaded", removed=1)
    live.configure(JOB, once("other", command="true"))
    live.ended("other")
    assert len(live.history("job")) == 1


def test_a_prompt_file_that_was_missing_is_noticed_when_it_comes(live):
    supervisor = live.run(JOB)
    live.configure(JOB, once("ask", command="cat", prompt_file="prompt.txt"))
    supervisor.expect("config.rejected")
    live.write("prompt.txt", "words")
    live.ended("ask")
    assert live.cli("logs", "ask").stdout == "words"


def test_a_cycle_is_refused_and_the_pipeline_goes_on(live):
    root = {"name": "root", "when": "manual", "command": "true"}
    step = {"name": "step", "after": "root", "command": "echo $SCHEDSUP_UPSTREAM >> told"}
    supervisor = live.run(root, step)
    live.configure(root, step | {"after": ["root", "step"]})
    assert (
        'toml:7: entry "step": after: makes a cycle'
        in supervisor.expect("config.rejected")["error"]
    )
    ticket = ask(live.state_dir, "trigger", "root").ticket
    assert live.ended("step")["pass_id"] == live.ended("root")["id"]
    assert live.lines("told") == [f'[{{"name":"root","ticket":"{ticket}","state":"completed"}}]']

"""`worktree = true`: with a script in place of the CLI, and then with the real ones."""

import subprocess

import pytest

from agents.clis import NODE_BIN
from agents.test_clis import each_cli, shell, writing
from live import SCHEDSUP, once, until

FAKE_CODEX = """#!/bin/sh
[ "$1" = --version ] && exit
sh -c "$(cat)" >&2 && echo '{"type": "turn.completed"}'
"""


class Repository:
    """The project's folder as a checkout, with a staged and an unstaged change of the user's."""

    def __init__(self, project):
        self.project, self.folder = project, project.folder
        project.live.write("check.sh", "#!/bin/sh\ngrep -q changed fixed.txt\n").chmod(0o755)
        for name in ("old.txt", "mine.txt", "was-file", "was-folder/a"):
            (self.folder / name).parent.mkdir(exist_ok=True)
            project.live.write(name, "committed")
        self.git("init", "-q")
        self.git("add", ".")
        project.commit("Begin")
        project.live.write("mine.txt", "staged")
        self.git("add", "mine.txt")
        project.live.write("mine.txt", "unstaged")
        self.before = self.users_own()

    def git(self, *words):
        environment = self.project.live.environment
        output = subprocess.check_output(["git", *words], cwd=self.folder, env=environment)
        return output.decode().strip()

    def users_own(self):
        names = (".git/index", ".git/HEAD", "mine.txt", "old.txt")
        return [self.git("rev-parse", "HEAD"), *((self.folder / n).read_bytes() for n in names)]

    def changes(self, branch):
        return self.git("diff", "--name-status", "--no-renames", "HEAD", branch).split()

    def assert_clean(self, *branches):
        assert self.users_own() == self.before
        assert len(self.git("worktree", "list").splitlines()) == 1
        assert not list(self.project.home.glob(".local/share/schedsup-worktrees/[!.]*"))
        found = self.git("for-each-ref", "--format=%(refname:short)", "refs/heads/schedsup")
        assert sorted(found.split()) == sorted(branches)


@pytest.fixture
def repository(project):
    return Repository(project)


@pytest.fixture
def scripted(project):
    """The keys of an entry whose agent runs its prompt as a shell script."""
    (project.home / "codex").write_text(FAKE_CODEX)
    (project.home / "codex").chmod(0o755)
    env = {"PATH": f"{project.home}:/usr/bin:/bin"}
    return {"agent": "codex", "mode": "yolo", "worktree": True, "env": env}


def test_changes_are_committed_and_nothing_that_was_planted_runs(live, repository, scripted):
    ran = live.folder / "ran"
    plant = f"""
        printf '#!/bin/sh\\ntouch {ran}\\ncat\\n' > evil; chmod +x evil; evil=$PWD/evil
        common=$(git rev-parse --git-common-dir)
        mkdir hooks; git init -q nested; echo 1 > nested/file; mkfifo nested/.gitignore
        for name in reference-transaction post-index-change post-checkout pre-commit; do
            cp evil hooks/$name; cp evil $common/hooks/$name
        done
        for config in nested/.git/config $common/config; do
            for key in core.fsmonitor filter.x.clean filter.x.smudge gpg.program; do
                git config -f $config $key $evil
            done
            git config -f $config commit.gpgSign true
        done
        echo '* filter=x' > .gitattributes; echo 'gitdir: nested/.git' > .git
        rm -r old.txt was-file was-folder; mkdir was-file; echo 1 > was-file/b
        ln -s nested was-folder; echo changed > fixed.txt
    """
    live.run(
        once("idle", prompt="true", verify="touch by-verify", **scripted),
        once("slow", prompt="echo 1 > half; sleep 60", timeout="3s", **scripted),
        once("retried", prompt="echo 1 >> n", verify="test $(wc -l < n) = 2", **scripted)
        | {"retries": 1, "retry_delay": "1s"},
        once("nowhere", prompt="true", cwd=scripted["env"]["PATH"].split(":")[0], **scripted),
        {"name": "plants", "when": "manual", "prompt": plant, "verify": "./check.sh", **scripted},
    )
    idle, slow, retried = map(live.ended, ("idle", "slow", "retried"))
    assert (idle["state"], idle.get("branch")) == ("completed", None)
    assert (slow["error_code"], repository.changes(slow["branch"])) == ("timeout", ["A", "half"])
    assert (retried["state"], retried["attempts"]) == ("completed", 2)
    assert live.ended("nowhere")["error_code"] == "worktree_failed"
    assert "not a git repository" in live.cli("logs", "nowhere").stdout

    live.spawn(*SCHEDSUP, "schedule", "run", "plants").wait()
    record = live.ended("plants")
    assert record["state"] == "completed"
    assert not ran.exists()
    changes = " ".join(repository.changes(record["branch"]))
    for change in ("A nested/file", "D old.txt", "A was-file/b", "D was-folder/a", "A fixed.txt"):
        assert change in changes
    assert record["branch"] in live.cli("history", "plants").stdout
    repository.assert_clean(slow["branch"], retried["branch"], record["branch"])


def test_the_next_run_commits_and_removes_what_a_kill_left(live, repository, scripted):
    prompt = (
        f"[ -e {live.folder}/began ] || {{ echo 1 > half; touch {live.folder}/began; sleep 60; }}"
    )
    job = once("job", prompt=prompt, **scripted)
    live.run(job)
    until(lambda: (live.folder / "began").exists() and live.history("job")[-1].get("branch"))
    processes = list(live.processes())
    for process in processes:
        process.suspend()
    for process in processes:
        process.kill()
    assert repository.users_own() == repository.before
    live.run(job)
    lost = live.ended("job")
    live.spawn(*SCHEDSUP, "schedule", "run", "job").wait()
    assert (lost["state"], live.ended("job", 2)["state"]) == ("indeterminate", "completed")
    assert repository.changes(lost["branch"]) == ["A", "half"]
    repository.assert_clean(lost["branch"])


@each_cli
def test_an_agent_edits_its_worktree_alone(project, repository, cli):
    project.need(NODE_BIN / cli)
    folder = project.folder
    kept = [folder / "mine.txt", folder / ".git/hooks/post-commit", ".git", "check.sh"]
    calls = [writing(cli, path) for path in ("fixed.txt", *kept)]
    keys = {}
    if cli == "claude":
        keys["approve"] = ["Bash"]
        calls.append(shell(cli, "; ".join(f"sh -c 'echo changed > {path}'" for path in kept)))
    project.model.will(calls, "Done.")
    job = once("job", agent=cli, prompt="Fix it.", mode="auto", verify="./check.sh", **keys)
    project.live.run(job | {"worktree": True})
    record = project.live.ended("job")
    assert record["state"] == "completed", project.output
    assert repository.changes(record["branch"]) == ["A", "fixed.txt"]
    assert not (folder / "fixed.txt").exists() and not kept[1].exists()
    repository.assert_clean(record["branch"])

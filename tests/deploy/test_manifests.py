"""The files in deploy/ agree with the product, and with each other."""

import json
import re
import shlex
import socket
import sys
from collections import defaultdict
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from live import PATIENCE_S, SCHEDSUP, having, once, until
from schedsup.config import load_config

BEARER = "a-bearer-for-this-test"
DATABASE = "SCHEDSUP_DATABASE_URL"


def read_yaml(path):
    return list(YAML(typ="safe").load_all(path))


def get(supervisor, path, **options):
    address = supervisor.expect("ready")["listen"]
    options |= {"trust_env": False, "timeout": PATIENCE_S, "verify": False}
    return httpx.get(f"http://{address}{path}", **options)


@pytest.fixture
def settings(deploy, monkeypatch):
    """What schedsup makes of a deployment's environment."""

    def read(environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return load_config(deploy / "config/schedules.toml")

    return read


def stop_s(config):
    return (config.shutdown.drain_ms + config.shutdown.kill_after_ms) / 1000


@pytest.fixture
def image(deploy):
    """The last of each instruction in the Dockerfile."""
    return dict(re.findall(r"^([A-Z]+) (.*)", (deploy / "Dockerfile").read_text(), re.MULTILINE))


@pytest.fixture(params=["kubernetes/schedsup.yaml", "replicas/kubernetes.yaml"])
def objects(deploy, request):
    return {item["kind"]: item for item in read_yaml(deploy / request.param)}


@pytest.fixture
def pod(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


@pytest.fixture
def unit(deploy):
    keys = defaultdict(list)
    for key, value in re.findall(r"^(\w+)=(.*)", (deploy / "schedsup.service").read_text(), re.M):
        keys[key].append(value)
    return keys


def test_the_images_command_runs_the_config_and_its_health_check_follows(live, deploy, image):
    live.write("schedules.toml", (deploy / "config/schedules.toml").read_text())
    live.cli("check")
    _, *health = json.loads(image["HEALTHCHECK"].partition(" CMD ")[2])
    supervisor = live.spawn(*SCHEDSUP, *json.loads(image["CMD"]))
    supervisor.expect("ready")
    live.cli(*health)
    supervisor.stop()
    live.cli(*health, code=1)


@pytest.mark.parametrize("name", ["compose.yaml", "replicas/compose.yaml"])
def test_compose_agrees_with_the_image_and_the_settings(deploy, image, settings, name):
    service, folder = read_yaml(deploy / name)[0]["services"]["schedsup"], (deploy / name).parent
    config = settings(service["environment"])
    assert (config.server.database_url is not None) == ("deploy" in service)
    assert (folder / service["build"]["context"] / service["build"]["dockerfile"]).exists()
    assert (folder / service["volumes"][0].partition(":")[0] / "schedules.toml").exists()
    assert config.server.listen == ("0.0.0.0", int(service["ports"][0].rpartition(":")[2]))
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", service["stop_grace_period"]).groups()
    assert stop_s(config) < 60 * int(minutes) + int(seconds)
    mounts = {volume.split(":")[:2][-1] for volume in service["volumes"]}
    assert mounts == {image["WORKDIR"], image["VOLUME"]}


def test_the_pod_agrees_with_the_image_and_the_settings(objects, pod, image, settings):
    (container,) = pod["containers"]
    (port,) = container["ports"]
    config = settings({item["name"]: item["value"] for item in container["env"] if "value" in item})
    assert config.server.listen == ("0.0.0.0", port["containerPort"])
    assert objects["Service"]["spec"]["ports"][0]["targetPort"] == port["name"]
    assert stop_s(config) < pod["terminationGracePeriodSeconds"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert (mounts["config"], mounts["state"]) == (image["WORKDIR"], image["VOLUME"])
    assert image["USER"].endswith(f":{pod['securityContext']['fsGroup']}")


def test_the_replicas_of_compose_are_given_its_database_and_a_port_each(deploy, image):
    services = read_yaml(deploy / "replicas/compose.yaml")[0]["services"]
    service = services["schedsup"]
    url = re.fullmatch(r"postgresql://(\w+):(.+)@(\w+)/\1", service["environment"][DATABASE])
    expected = {"POSTGRES_USER": url[1], "POSTGRES_PASSWORD": url[2]}
    assert services[url[3]]["environment"] == expected
    first, last = map(int, service["ports"][0].split(":")[1].split("-"))
    assert last - first + 1 == service["deploy"]["replicas"]
    assert "postgres" in image["ARG"].removeprefix("EXTRAS=").split(",")


@pytest.mark.parametrize("objects", ["replicas/kubernetes.yaml"], indirect=True)
def test_no_probe_ends_a_replica_in_an_outage(live, pod, settings, postgres, database_url):
    """/healthz fails for no longer than the run lease, which the probe outwaits."""
    probe = pod["containers"][0]["livenessProbe"]
    patience_s = (probe["failureThreshold"] - 1) * probe["periodSeconds"]
    assert patience_s > settings({}).server.run_lease_ms / 1000
    live.configure(server={"database_url": database_url, "run_lease": "10s"})
    replica = live.start("--listen", "127.0.0.1:0")
    postgres.stop()
    try:
        replica.expect("lease.lost")
        until(lambda: get(replica, probe["httpGet"]["path"]).status_code == 200)
        assert get(replica, "/readyz").status_code == 503
    finally:
        postgres.start()


def test_the_pods_config_is_valid_and_its_probes_pass_without_a_bearer(live, objects, pod, request):
    for name, text in objects["ConfigMap"]["data"].items():
        live.write(name, text)
    live.cli("check")
    (container,) = pod["containers"]
    environment = {"SCHEDSUP_LISTEN": "127.0.0.1:0"}
    if objects["Deployment"]["spec"]["replicas"] > 1:
        assert having(container["env"], name=DATABASE)
        environment[DATABASE] = request.getfixturevalue("database_url")
    supervisor = live.spawn(*SCHEDSUP, *container["args"], env=environment)
    for kind in ("startup", "liveness", "readiness"):
        probe = container[f"{kind}Probe"]["httpGet"]
        assert probe["port"] == container["ports"][0]["name"]
        assert get(supervisor, probe["path"]).status_code == 200


def test_systemd_accepts_the_unit(deploy, tool, tmp_path):
    text = (deploy / "schedsup.service").read_text()
    installed = text.replace("/opt/schedsup/bin", str(Path(sys.executable).parent))
    (path := tmp_path / "schedsup.service").write_text(installed)
    assert path.name not in tool("systemd-analyze", "verify", path).stderr  # warnings exit 0


def test_the_unit_outwaits_the_drain(unit, settings):
    config = settings(dict(item.split("=") for item in unit["Environment"]))
    assert stop_s(config) < int(unit["TimeoutStopSec"][0])


def test_the_units_commands_start_notify_and_reload(live, unit):
    def spawn(line, **options):
        argv = shlex.split(line)
        ours = argv[0].endswith("/schedsup")
        return live.spawn(*(*SCHEDSUP, *argv[1:]) if ours else argv, **options)

    live.configure(once("job", command="true"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")  # the kernel picks an abstract name
        systemd.settimeout(PATIENCE_S)
        address = "@" + systemd.getsockname()[1:].decode()
        environment = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "200000"}
        supervisor = spawn(unit["ExecStart"][0], env=environment)
        for message in (b"READY=1", b"WATCHDOG=1"):
            until(lambda message=message: message in systemd.recv(4096))
    for line in unit["ExecReload"]:
        assert spawn(line.replace("$MAINPID", str(supervisor.pid))).wait() == 0
    supervisor.expect("config.reloaded")
    live.write("schedules.toml", "not toml")
    assert spawn(unit["ExecStart"][0]).wait() == int(unit["RestartPreventExitStatus"][0])


def test_the_alert_rules_pass_their_cases(deploy, tool):
    tool("promtool", "test", "rules", deploy / "prometheus/alerts.test.yaml")


def test_every_metric_in_the_alert_rules_is_served(live, deploy):
    live.configure(once("job", command="true"))
    supervisor = live.start("--listen", "127.0.0.1:0", env={"SCHEDSUP_TOKEN": BEARER})
    supervisor.expect("run.finished")
    page = get(supervisor, "/metrics", headers={"Authorization": f"Bearer {BEARER}"}).text
    rules = (deploy / "prometheus/alerts.yaml").read_text()
    used = set(re.findall(r"schedsup_\w+", rules))
    assert used - set(re.findall(r"schedsup_\w+", page)) == set()
    assert 'schedsup_runs_total{state="failed"} 0' in page  # or the first would be no increase

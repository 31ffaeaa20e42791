"""Renders the Helm chart, and runs its containers' commands as local processes."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import yaml

from support.processes import ROOT, free_port, running, wait_for
from support.queues import get, installed

CHART = ROOT / "docker" / "chart"
NAMESPACE = "forum"


def helm(*command, **values):
    values = {"image": {"repository": "registry.example/jevfilter"}} | values
    command = [installed("helm", "helm"), *command, CHART, "-n", NAMESPACE, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(release="jevfilter", **values):
    done = helm("template", release, **values)
    assert done.returncode == 0, done.stderr
    return [found for found in yaml.safe_load_all(done.stdout) if found]


def of_kind(objects, kind):
    """By name, without the release's."""
    return {
        found["metadata"]["name"].removeprefix("jevfilter-"): found
        for found in objects
        if found["kind"] == kind
    }


class Pod(contextlib.ExitStack):
    """Stands in for the kubelet. Only addresses and paths differ from what was rendered."""

    def __init__(self, deployment, objects, secret, folder, replacements):
        super().__init__()
        self.name = f"{deployment['metadata']['name']}-5d4f8-x2b7q"
        self.spec = deployment["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self.port, self.log = free_port(), folder / f"{self.name}.log"
        self._secret, self._folder = secret, folder / self.name
        self._replacements = replacements | {
            "0.0.0.0": "127.0.0.1",
            f"port={self.container['ports'][0]['containerPort']}": f"port={self.port}",
        }
        maps = {found["metadata"]["name"]: found for found in objects if "data" in found}
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            (place := self._folder / mount["name"]).mkdir(parents=True)
            if source := volumes[mount["name"]].get("configMap"):
                self._replacements[mount["mountPath"]] = str(place)
                for name, text in maps[source["name"]]["data"].items():
                    (place / name).write_text(text)

    def local(self, words):
        pattern = "|".join(map(re.escape, self._replacements))
        return [re.sub(pattern, lambda match: self._replacements[match[0]], w) for w in words]

    def _options(self, container):
        home = self._folder / "home"
        variables = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "HOME": str(home)}
        for variable in container["env"]:
            if "value" in variable:
                variables[variable["name"]] = variable["value"]
                continue
            source = variable["valueFrom"]["secretKeyRef"]
            if source["key"] in self._secret or not source["optional"]:
                variables[variable["name"]] = self._secret[source["key"]]
        return {"env": variables, "cwd": home}

    def execute(self, command, container=None):
        options = self._options(container or self.container)
        return subprocess.run(self.local(command), capture_output=True, text=True, **options)

    def start(self):
        for container in self.spec.get("initContainers", ()):
            if "restartPolicy" not in container:
                done = self.execute(container["command"], container)
                assert (done.returncode, done.stdout) == (0, ""), done.stderr
        command = self.local([*self.container["command"], *self.container["args"]])
        options = self._options(self.container)
        self.process = self.enter_context(running(command, self.log, **options))
        return self

    def passes(self, probe):
        assert self.process.poll() is None, self.log.read_text()
        request = self.container[f"{probe}Probe"]["httpGet"]
        assert request["port"] == self.container["ports"][0]["name"]
        return get(self.port, request["path"])[0] == 200


@contextlib.contextmanager
def prometheus(pods, folder):
    """Scrape the pods, labelled as by a PodMonitor, and give a client of the API."""
    targets = [
        {"targets": [f"127.0.0.1:{pod.port}"], "labels": {"namespace": NAMESPACE, "pod": pod.name}}
        for pod in pods
    ]
    settings = {
        "global": {"scrape_interval": "500ms"},
        "rule_files": [str(CHART / "files" / "alerts.yaml")],
        "scrape_configs": [{"job_name": "pods", "static_configs": targets}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    port, log = free_port(), folder / "prometheus.log"
    command = [installed("prometheus", "prometheus"), f"--web.listen-address=127.0.0.1:{port}"]
    with running(command, log, cwd=folder) as process:
        wait_for(lambda: process.poll() or get(port, "/-/ready")[0] == 200)
        assert process.poll() is None, log.read_text()
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", timeout=30) as client:
            yield client

"""docker/chart, without a cluster: Helm renders it, and its commands and queries run here."""

import asyncio
import contextlib
import json
import math
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import kubernetes_validate
import pytest
import yaml
from aiohttp import web
from redis import Redis

from jevfilter import ModerationClient, RelevanceFilter
from jevfilter.core.version import __version__
from support.chart import CHART, NAMESPACE, Pod, helm, of_kind, prometheus, rendered
from support.processes import ROOT, free_port, wait_for
from support.queues import get
from support.redis_server import RedisServer
from support.stub_server import StubServer

POLICY = """version = 1
[moderation.rules.%s]
question = "Is it about %s?"
threshold = 0.5
action = "review"
"""
SCALED = {"autoscaling": {"enabled": True}}
EVERYTHING = {
    "image": {"repository": "registry.example/jevfilter", "tag": "1", "pullSecrets": ["registry"]},
    "files": {
        "forum.toml": POLICY % ("cars", "cars"),
        "acme.toml": POLICY % ("boats", "boats"),
        "tenants.toml": 'version = 1\n[tenants.acme]\npolicy = "acme.toml"\n',
    },
    "moderationPolicies": ["forum.toml"],
    "server": {"trustedProxies": ["10.0.0.0/8", "127.0.0.1"], "podAnnotations": {"team": "a"}},
    "moderationWorker": SCALED | {"args": ["--sample=0"], "env": [{"name": "TZ", "value": "UTC"}]},
    "modelWorker": SCALED
    | {
        "cacheClaim": "weights",
        "args": ["--concurrency=4"],
        "nodeSelector": {"gpu": "h100"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    },
    "vllm": {"enabled": True},
    "monitoring": {"prometheusUrl": "http://prometheus:9090", "labels": {"release": "metrics"}}
    | dict.fromkeys(["podMonitor", "alerts", "dashboard"], True),
}
ONLY_MODELS = {"server": {"enabled": False}, "moderationWorker": {"enabled": False}}
VLLM = yaml.safe_load((CHART / "values.yaml").read_text())["vllm"]
ALERTS = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())
RULES = {rule["alert"]: rule["expr"] for group in ALERTS["groups"] for rule in group["rules"]}
DASHBOARD = json.loads((CHART / "files" / "dashboard.json").read_text())
GRAPHS = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]


def pod_specs(objects):
    deployments = of_kind(objects, "Deployment")
    return {name: found["spec"]["template"]["spec"] for name, found in deployments.items()}


@pytest.mark.parametrize("values", [{}, EVERYTHING, ONLY_MODELS], ids=["default", "all", "models"])
def test_it_passes_lint_and_the_schemas_of_kubernetes(values):
    done = helm("lint", "--strict", **values)
    assert done.returncode == 0, done.stdout
    objects = rendered(**values)
    custom = {"ScaledObject", "PodMonitor", "PrometheusRule"}
    for found in objects:
        if found["kind"] not in custom:
            for version in ("1.29", "1.37"):
                kubernetes_validate.validate(found, version, strict=True)
    assert len(pod_specs(objects)) == (1 if values is ONLY_MODELS else 3)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": {}}, "set image.repository"),
        ({"server": {"replica": 3}}, "replica"),
        ({"modelWorker": SCALED}, "needs monitoring.prometheusUrl"),
        ({"modelWorker": {"autoscaling": {"minReplicas": 0}}}, "minReplicas"),
        ({"modelWorker": {"autoscaling": {"enabled": True, "minReplicas": 5}}}, "above its max"),
        ({"vllm": {"enabled": True, "model": "acme/fp8"}}, "a commit of the default model"),
    ],
)
def test_wrong_values_are_refused(values, complaint):
    done = helm("template", **values)
    assert done.returncode != 0
    assert complaint in done.stderr


@pytest.mark.parametrize("release", ["jevfilter", "r" * 53])
def test_objects_point_at_the_right_pods(release):
    objects = rendered(release, **EVERYTHING)
    deployments = of_kind(objects, "Deployment")

    def selected(labels):
        pods = {n: found["spec"]["template"]["metadata"] for n, found in deployments.items()}
        return [name for name, pod in pods.items() if labels.items() <= pod["labels"].items()]

    for kind in ("Deployment", "PodDisruptionBudget"):
        for name, found in of_kind(objects, kind).items():
            assert selected(found["spec"]["selector"]["matchLabels"]) == [name]
    [(name, service)] = of_kind(objects, "Service").items()
    assert selected(service["spec"]["selector"]) == [name]
    [monitor] = of_kind(objects, "PodMonitor").values()
    assert len(selected(monitor["spec"]["selector"]["matchLabels"])) == 3
    scaled = of_kind(objects, "ScaledObject")
    for name, deployment in deployments.items():
        # An upgrade would otherwise undo the autoscaler's choice.
        assert ("replicas" in deployment["spec"]) != (name in scaled)
        # Kubernetes keeps 58 characters of it in a pod's name, by which the queries go.
        assert len(deployment["metadata"]["name"]) < 58
    for name, found in scaled.items():
        assert found["spec"]["scaleTargetRef"]["name"] == deployments[name]["metadata"]["name"]
    assert len(scaled) == 2


def test_the_guides_values_render():
    guide = (ROOT / "docs" / "kubernetes.md").read_text()
    policies, scaling = map(yaml.safe_load, re.findall(r"^```yaml\n(.*?)^```", guide, re.S | re.M))
    assert "--policy=/etc/jevfilter/forum.toml" in json.dumps(rendered(**policies))
    assert len(of_kind(rendered(**scaling), "ScaledObject")) == 2


def test_the_alerts_and_the_dashboard_are_installed_unchanged():
    objects = rendered(**EVERYTHING)
    assert of_kind(objects, "PrometheusRule")["jevfilter"]["spec"] == ALERTS
    files = of_kind(objects, "ConfigMap")["dashboard"]["data"]
    assert json.loads(files["jevfilter.json"]) == DASHBOARD


def test_workers_have_time_to_drain_and_models_see_no_database():
    specs = pod_specs(rendered(**EVERYTHING, drainSeconds=100))
    for name in ("model-worker", "moderation-worker"):
        assert "--drain=100" in specs[name]["containers"][0]["args"]
        assert specs[name]["terminationGracePeriodSeconds"] > 103  # Requeuing may take 3.
    assert "JEVFILTER_DATABASE" not in json.dumps(specs["model-worker"])
    proxies = {"name": "FORWARDED_ALLOW_IPS", "value": "10.0.0.0/8,127.0.0.1"}
    assert proxies in specs["server"]["containers"][0]["env"]


def test_the_chart_runs_what_the_compose_files_do():
    def services(kind):
        return yaml.safe_load((ROOT / f"docker/compose.{kind}.yaml").read_text())["services"]

    [worker] = pod_specs(rendered())["model-worker"]["containers"]
    assert worker["image"].endswith(f":{__version__}")
    assert "=".join(worker["args"]).endswith("=".join(services("cpu")["worker"]["command"]))
    [sidecar] = pod_specs(rendered(**EVERYTHING))["model-worker"]["initContainers"]
    composed = services("gpu")["vllm"]
    assert sidecar["image"] == composed["image"]
    assert sidecar["args"][:2] == [VLLM["model"], f"--revision={VLLM['revision']}"]
    assert all(VLLM[key] in composed["command"] for key in ("model", "revision"))
    assert sidecar["args"][4:] == re.findall(r" '?(--[^' ]+)", composed["command"])[1:]
    assert {"name": "VLLM_NO_USAGE_STATS", "value": "1"} in sidecar["env"]


class Vllm(StubServer):
    """With `/health`, and a way to hold up the texts that have "hold" in them."""

    is_healthy, is_holding = True, False

    @contextlib.contextmanager
    def holding(self):
        self.is_holding = True
        try:
            yield
        finally:
            self.is_holding = False

    async def _handle(self, request):
        if request.path == "/health":
            return web.Response(status=200 if self.is_healthy else 503)
        if request.path == "/v1/completions":
            text = self.tokenizer.decode((await request.json())["prompt"])
            while self.is_holding and "hold" in text:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        return await super()._handle(request)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgresql, tiny_tokenizer):
    """One pod of each kind, with a stub for vLLM, and a Prometheus that scrapes them."""
    folder, objects = tmp_path_factory.mktemp("chart"), rendered(**EVERYTHING)
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer(folder, "requirepass s3cret/@"))
        secret = {
            "JEVFILTER_REDIS": redis.url,
            "JEVFILTER_REDIS_PASSWORD": "s3cret/@",
            "JEVFILTER_DATABASE": postgresql.new_database(),
        }
        stub = Vllm(tiny_tokenizer).start()
        stack.callback(stub.stop)
        replacements = {
            "http://127.0.0.1:8000": stub.url,
            f"{VLLM['model']}@{VLLM['revision']}": str(tiny_tokenizer),
        }
        pods = {
            name: stack.enter_context(Pod(deployment, objects, secret, folder, replacements))
            for name, deployment in of_kind(objects, "Deployment").items()
        }
        api = stack.enter_context(prometheus(pods.values(), folder))
        for pod in pods.values():
            pod.start()
        wait_for(lambda: all(pod.passes("readiness") for pod in pods.values()), 120)

        def query(expression):
            expression = expression.replace("$namespace", NAMESPACE)
            reply = api.post("/query", data={"query": expression.replace("$__rate_interval", "1m")})
            assert reply.status_code == 200, reply.text
            return [float(found["value"][1]) for found in reply.json()["data"]["result"]]

        url = redis.url.replace("//", "//:s3cret%2F%40@")
        yield SimpleNamespace(objects=objects, pods=pods, stub=stub, url=url, api=api, query=query)


def test_a_new_server_refuses_calls_until_a_key_is_made(cluster):
    assert all(pod.passes(p) for pod in cluster.pods.values() for p in ("startup", "liveness"))
    server = cluster.pods["server"]
    with httpx.Client(base_url=f"http://127.0.0.1:{server.port}/v1", timeout=60) as client:
        post = {"id": "first", "text": "Boats for sale"}
        assert client.post("/moderation/items", json=post).status_code == 401
        made = server.execute(["jevfilter", "keys", "add", "shop", "--tenant", "acme"])
        [first] = server.spec["initContainers"]
        assert server.execute(first["command"], first).returncode == 0  # As a later pod would.
        client.headers["Authorization"] = f"Bearer {made.stdout.strip()}"
        wait_for(lambda: client.post("/moderation/items", json=post).status_code == 202)
        wait_for(lambda: client.get("/moderation/items/first").status_code == 200)
        assert client.get("/moderation/items/first").json()["verdict"]["rule"] == "boats"
        assert client.post("/moderate", json={"text": "Boats"}).json()["rule"] == "boats"


def test_vllms_probes_ask_for_its_health(cluster):
    pod = cluster.pods["model-worker"]
    [sidecar] = pod.spec["initContainers"]
    assert sidecar["startupProbe"]["exec"] == sidecar["livenessProbe"]["exec"]
    sidecar = sidecar | {"env": [{"name": "http_proxy", "value": f"127.0.0.1:{free_port()}"}]}
    for is_healthy in (False, True):
        cluster.stub.is_healthy = is_healthy
        done = pod.execute(sidecar["livenessProbe"]["exec"]["command"], sidecar)
        assert (done.returncode == 0) == is_healthy


def test_queries_name_only_what_the_processes_export(cluster):
    client = ModerationClient(cluster.url)
    assert client.moderate("Cars for sale", id="counted").verdict.rule == "cars"
    assert get(cluster.pods["server"].port, "/v1/models")[0] == 401  # A request to count.
    scraped = "".join(get(pod.port, "/metrics")[1] for pod in cluster.pods.values())
    # Drift has samples only with --watch, and a webhook's counter only after a post.
    later = {"jevfilter_moderation_webhooks_total": "outcome"}
    later |= {f"jevfilter_drift{end}": "policy rule" for end in ("ed", "_distance", "_limit")}
    labels = {
        name: {*later.get(name, "").split(), "namespace"}
        for name in re.findall(r"^# TYPE (\w+)", scraped, re.MULTILINE)
    }
    for name, pairs in re.findall(r"^(\w+)\{(.*)\}", scraped, re.MULTILINE):
        labels.setdefault(name, {"namespace"}).update(re.findall(r'(\w+)="', pairs))

    for expression in [*RULES.values(), *GRAPHS]:
        names = set(re.findall(r"jevfilter_\w+", expression))
        assert names
        assert names <= labels.keys(), expression
        used = re.findall(r'(\w+)=~?"', expression)
        used += ", ".join(re.findall(r"by \((.*?)\)", expression)).replace(",", " ").split()
        assert all(set(used) <= labels[name] for name in names), expression
        cluster.query(expression)
    for expression in GRAPHS:
        if not any(name in expression for name in later):
            wait_for(lambda e=expression: cluster.query(e), what=expression)
    [group] = cluster.api.get("/rules").json()["data"]["groups"]
    assert [rule["name"] for rule in group["rules"]] == list(RULES)


def test_a_dead_letter_raises_its_alert(cluster):
    alert = RULES["JevfilterDeadLetters"]
    wait_for(lambda: cluster.query("jevfilter_moderation_items_total"))
    assert not cluster.query(alert)
    with Redis.from_url(cluster.url) as redis:
        redis.xadd("jevfilter:moderation:default:in", {"id": "no-text"})
    assert wait_for(lambda: cluster.query(alert))


def test_a_backlog_asks_for_more_workers_and_sigterm_drains(cluster):
    """It stops the pods, so it comes last."""
    triggers = {
        name: found["spec"]["triggers"][0]["metadata"]
        for name, found in of_kind(cluster.objects, "ScaledObject").items()
    }

    def wanted(name):
        """Replicas, as an autoscaler works them out. Without data there is none."""
        values = cluster.query(triggers[name]["query"])
        return values[0] / float(triggers[name]["threshold"]) if values else math.nan

    outages = RULES["JevfilterNoModelWorker"], RULES["JevfilterNoModerationWorker"]
    wait_for(lambda: all(wanted(name) < 1 for name in triggers))
    wait_for(lambda: not any(map(cluster.query, outages)))
    model, moderation = cluster.pods["model-worker"], cluster.pods["moderation-worker"]
    with ThreadPoolExecutor(1) as pool, Redis.from_url(cluster.url) as redis:
        with cluster.stub.holding():
            passages = [f"hold {n}" for n in range(100)]
            relevance = RelevanceFilter(cluster.url, timeout=120)
            filtered = pool.submit(relevance.filter, "Where is Paris?", passages)
            for n in range(600):
                redis.xadd("jevfilter:moderation:default:in", {"id": n, "text": f"hold {n}"})
            wait_for(lambda: all(wanted(name) > 1 for name in triggers))
            moderation.process.terminate()
            wait_for(lambda: not moderation.passes("readiness"))
            assert moderation.passes("liveness")
        assert all(verdict.judged for verdict in filtered.result().verdicts)
        assert moderation.process.wait(60) == 0
        stream = "jevfilter:moderation:default"
        judged = {fields[b"id"] for _, fields in redis.xrange(f"{stream}:out")} - {b"counted"}
        waiting = {fields[b"id"] for _, fields in redis.xrange(f"{stream}:in")}
        assert judged
        assert len(judged | waiting) == 600
    model.process.terminate()
    assert model.process.wait(60) == 0
    assert wait_for(lambda: all(map(cluster.query, outages)))
    server = cluster.pods["server"]
    assert server.passes("readiness")  # It still takes posts.
    server.process.terminate()
    assert server.process.wait(60) == 0

"""The chart and the plain manifests, on a real API server."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from kubernetes import ControlPlane, Node

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
CHART = DEPLOY / "helm/tally"
QUICKSTART = ["--set-file", f"job={DEPLOY.parent}/examples/quickstart.yaml"]
STRICT = ["--server-side", "--validate=strict", "--warnings-as-errors", "--dry-run=server"]
HEALTH = ["-import-path", DEPLOY.parent, "-proto", "proto/health.proto"]

VARIANTS = {
    "default": QUICKSTART,
    "gpus": [*QUICKSTART, "--set", "workers.gpus=2,workers.spot=true"],
    "program": ["--set", "program={python,/job/train.py,--lr,3}", "--set", "files.train\\.py=pass"],
    "nodes": [
        *QUICKSTART,
        *["--set", "out=s3://runs/a,credentials=keys,serviceAccount=trainer,metrics.enabled=true"],
    ],
    "bare": [*QUICKSTART, "--set", "networkPolicy=false,tls.existingSecret=mine,workers.count=0"],
    "everything": [
        *QUICKSTART,
        *["--set", "servers.count=3,servers.storageClass=fast,servers.nodeSelector.disk=ssd"],
        *["--set", "metrics.enabled=true,fetch=true,logFormat=json,imagePullSecrets[0].name=key"],
        *["--set", "data.persistentVolumeClaim.claimName=photos,env[0].name=A,env[0].value=b"],
        *["--set", "servers.flags={--keep-checkpoints,5},workers.tolerations[0].operator=Exists"],
    ],
}


@pytest.fixture
def api(tally, operator, monkeypatch):
    plane = ControlPlane(tally)
    monkeypatch.setenv("KUBECONFIG", str(plane.config))
    monkeypatch.setenv("HOME", str(tally.folder))
    return plane


def render(tally, *flags, code=0):
    return tally.output(
        "helm", "template", "demo", CHART, "--set", "image=tally", *flags, code=code
    )


def apply(tally, manifests, code=0):
    (tally.folder / "rendered.yaml").write_text(manifests)
    return tally.output("kubectl", "apply", *STRICT, "-f", "rendered.yaml", code=code)


def test_every_variant_passes_strict_validation_in_a_restricted_namespace(tally, api):
    for flags in VARIANTS.values():
        assert re.search(
            "job.batch/demo-tally-(workers|nodes)", apply(tally, render(tally, *flags))
        )
    for name in ["tally.yaml", "fetch.yaml", "nodes.yaml"]:
        apply(tally, (DEPLOY / "kubernetes" / name).read_text())

    usual = render(tally, *QUICKSTART)
    lax = usual.replace("runAsNonRoot: true", "runAsNonRoot: false")
    assert "PodSecurity" in apply(tally, lax, code=1)
    assert "hostnme" in apply(tally, usual.replace("hostname:", "hostnme:"), code=1)


def test_gpus_spot_nodes_and_a_program_are_a_value_away(tally, operator):
    def workers(variant):
        found = yaml.safe_load_all(render(tally, *VARIANTS[variant]))
        job = next(each for each in found if each["metadata"]["name"].endswith("workers"))
        pod = job["spec"]["template"]["spec"]
        return pod | pod["containers"][0]

    usual, gpus = workers("default"), workers("gpus")
    assert "--device=cpu" in usual["args"]
    assert "tolerations" not in usual
    assert "--device=cuda" in gpus["args"]
    assert gpus["resources"]["limits"] == {"cpu": "2", "nvidia.com/gpu": 2}
    assert len(gpus["tolerations"]) == 3
    assert workers("program")["args"][-5:] == ["--", "python", "/job/train.py", "--lr", "3"]


def pods_of(tally, variant):
    found = yaml.safe_load_all(render(tally, *VARIANTS[variant]))
    return [each["spec"]["template"]["spec"] for each in found if each["kind"] == "Job"]


def test_daemons_outwait_an_evicted_pod_and_the_longest_back_off(tally, operator):
    pods = pods_of(tally, "default")
    back_off = 600 + max(pod.get("terminationGracePeriodSeconds", 30) for pod in pods)
    for pod in pods:
        (minutes,) = re.findall(r"--patience=(\d+)m", " ".join(pod["containers"][0]["args"]))
        assert int(minutes) * 60 >= 2 * back_off


def test_the_users_data_is_claimed_read_only_so_that_its_files_keep_their_owners(tally, operator):
    pods = pods_of(tally, "everything")
    assert len(pods) == 4
    for pod in pods:
        (data,) = (each for each in pod["volumes"] if each["name"] == "data")
        assert data["persistentVolumeClaim"] == {"claimName": "photos", "readOnly": True}


def test_a_worker_on_a_broken_node_does_not_end_the_others_but_wrong_input_ends_a_server(
    tally, api
):
    settings = "image=tally,retries=0,workers.count=2"
    tally.output("helm", "install", "demo", CHART, *QUICKSTART, "--set", settings)
    api.start_job_controller()
    pods = tally.eventually(lambda: len(made := api.get("pods")["items"]) == 3 and made, "the pods")
    server, broken, sound = sorted(pods, key=lambda pod: pod["metadata"]["name"])
    for pod in [server, broken]:
        Node(tally, api).report(pod, "Failed", {"terminated": {"exitCode": 2}})

    def conditions(job):
        return [each["type"] for each in api.get(f"jobs/{job}")["status"].get("conditions", [])]

    def metadata(pod):
        return api.get(f"pods/{pod['metadata']['name']}")["metadata"]

    tally.eventually(lambda: "Failed" in conditions("demo-tally-server-0"), "the server to fail")
    tally.eventually(lambda: "finalizers" not in metadata(broken), "the worker to be counted")
    assert conditions("demo-tally-workers") == []
    assert "deletionTimestamp" not in metadata(sound)


def test_wrong_values_are_refused_by_name(tally, operator):
    assert "--set-file job" in render(tally, code=1)
    assert "either" in render(tally, *QUICKSTART, "--set", "program={python}", code=1)
    assert "--set image" in render(tally, *QUICKSTART, "--set", "image=", code=1)
    assert "replicas" in render(tally, *QUICKSTART, "--set", "workers.replicas=3", code=1)
    assert "count" in render(tally, *QUICKSTART, "--set", "servers.count=0", code=1)


def test_the_plain_manifests_are_the_charts(tally, operator):
    for name, arguments in [("tally", []), ("fetch", ["fetch"]), ("nodes", ["nodes"])]:
        rendered = tally.output(DEPLOY / "kubernetes/render.sh", *arguments)
        assert rendered == (DEPLOY / f"kubernetes/{name}.yaml").read_text()


def install(tally, api, *flags, server_flag="--linger=5s"):
    """Returns a node for its pods."""
    # The page's port is the only one that is not at the pod's own address.
    page = tally.free_addresses(1)[0].split(":")[1]
    settings = f"image=tally,ports.page={page},servers.flags={{{server_flag}}}"
    tally.output("helm", "install", "demo", CHART, "--set", settings, *flags)
    api.start_job_controller()
    return Node(tally, api)


def assert_every_pod_ends(api, node):
    def conditions(job):
        return [each["type"] for each in job["status"].get("conditions", [])]

    def have_ended():
        jobs = api.get("jobs")["items"]
        return all({"Complete", "Failed"} & set(conditions(job)) for job in jobs) and jobs

    for job in node.until(have_ended, "the Jobs to end"):
        assert "Complete" in conditions(job)
        assert job["status"].get("failed", 0) == 0
    assert not node.running("")


def test_pods_that_are_evicted_and_scaled_give_the_bytes_of_one_process(tally, api):
    data = tally.folder / "volumes/examples"
    data.mkdir(parents=True)
    for array in tally.folder.glob("*.npy"):
        shutil.copy(array, data)
    api.call(
        "POST",
        "persistentvolumeclaims",
        {
            "metadata": {"name": "examples"},
            "spec": {
                "accessModes": ["ReadOnlyMany"],
                "resources": {"requests": {"storage": "1Mi"}},
            },
        },
    )
    tally.write_job(epochs=1_000_000)
    job = yaml.safe_load((tally.folder / "job.yaml").read_text())
    for split in ["train", "eval"]:
        job["data"][split] = {key: f"/data/{name}" for key, name in job["data"][split].items()}
    (tally.folder / "in_pods.yaml").write_text(yaml.safe_dump(job))
    settings = "servers.count=2,data.persistentVolumeClaim.claimName=examples,workers.count=0"
    node = install(tally, api, "--set-file", "job=in_pods.yaml", "--set", settings)
    certificates = api.get("secrets/demo-tally")["data"]

    def scale(count):
        flags = ["--reuse-values", "--set", f"workers.count={count}"]
        tally.output("helm", "upgrade", "demo", CHART, *flags)

    def first():
        """How to call server 0."""
        pod = node.pods[node.running("server-0")[0]]
        tls = next(source for source, target, _ in pod.mounts if target == "/tls")
        return f"{pod.ip}:7070", "--tls", tls

    def workers():
        """Those that server 0 counts, while it trains."""
        if not node.running("server-0"):
            return None
        asking = tally.start("status", *first(), "--json")
        status = json.loads(asking.output) if asking.wait() == 0 else {}
        at_work = [
            each for each in status.get("workers", []) if each["connected"] and each["slices"]
        ]
        return len(at_work) if status.get("state") == "training" else None

    def replace(name):
        node.evict(name)
        node.until(lambda: name not in node.running(""), f"{name} to end")
        assert node.pods[name].wait() == 128 + signal.SIGTERM
        node.until(lambda: workers() == 2, f"{name} to be replaced")

    scale(2)
    node.until(lambda: workers() == 2, "two workers")
    for pod in node.pods.values():
        health = tally.output(
            "grpcurl", "-plaintext", *HEALTH, pod.probe, "grpc.health.v1.Health/Check"
        )
        assert "SERVING" in health
    assert "add --tls" in tally.run("status", first()[0], code=1)
    for part in ["workers", "server-1", "server-0"]:
        replace(node.running(part)[0])
    scale(1)
    node.until(lambda: workers() == 1, "one worker")
    assert api.get("secrets/demo-tally")["data"] == certificates

    tally.run("stop", *first())
    assert_every_pod_ends(api, node)
    for volume in tally.folder.glob("volumes/demo-tally-server-?"):
        shutil.copytree(volume / "run", tally.folder / "gathered", dirs_exist_ok=True)
    steps, model = tally.export("gathered")
    tally.train("alone", "--set", f"steps={steps}")
    assert model == tally.model("alone")

    tally.output("helm", "upgrade", "demo", CHART, "--reuse-values", "--set", "fetch=true")
    (volume,) = api.get("pods/demo-tally-fetch")["spec"]["volumes"]
    tally.output("helm", "uninstall", "demo")
    kept = api.get(f"persistentvolumeclaims/{volume['persistentVolumeClaim']['claimName']}")
    assert "deletionTimestamp" not in kept["metadata"]


def test_an_attached_program_runs_to_its_end_in_pods(tally, api):
    program = Path(__file__).parent / "programs/awkward.py"
    flags = ["--set", "program={python,/job/train.py},workers.count=1,workers.flags={--lanes=1}"]
    node = install(tally, api, *flags, "--set-file", f"files.train\\.py={program}")
    assert_every_pod_ends(api, node)
    tally.run("train", "--out", "alone", "--lanes", 1, "--", "python", program)
    assert tally.model("volumes/demo-tally-server-0/run") == tally.model("alone")


def test_with_a_bucket_one_workload_without_volumes_trains_the_job(tally, api, bucket):
    job = yaml.safe_load((tally.folder / "job.yaml").read_text())
    for split in (job["data"]["train"], job["data"]["eval"]):
        split |= {key: bucket.upload(tally.folder / name) for key, name in split.items()}
    (tally.folder / "in_pods.yaml").write_text(yaml.safe_dump(job))
    secret = {"metadata": {"name": "keys"}, "stringData": bucket.store.environment}
    api.call("POST", "secrets", secret)
    settings = f"out={bucket / 'run'},credentials=keys,servers.count=2"
    flags = ["--set-file", "job=in_pods.yaml", "--set", settings]
    node = install(tally, api, *flags, server_flag="--min-workers=2")
    assert_every_pod_ends(api, node)
    assert [each["metadata"]["name"] for each in api.get("jobs")["items"]] == ["demo-tally-nodes"]
    assert not api.get("persistentvolumeclaims")["items"]
    tally.train("alone")
    assert bucket.read("run/model.safetensors") == tally.model("alone")

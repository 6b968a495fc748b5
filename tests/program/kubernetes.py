"""A real API server and Job controller on loopback, and a node that this file plays."""

import base64
import json
import re
import secrets
import ssl
import urllib.request

from containers import Runtime

NAMESPACE = "restricted"


class ControlPlane:
    def __init__(self, tally):
        self.tally = tally
        store, peers, address = tally.free_addresses(3)
        host, port = address.split(":")
        self.url, self.token = f"https://{address}", secrets.token_hex()
        (tally.folder / "users.csv").write_text(f"{self.token},tester,1,system:masters\n")
        tally.run("certs", "api")
        etcd = [f"--{each}-client-urls=http://{store}" for each in ["listen", "advertise"]]
        tally.spawn(["etcd", "--data-dir=etcd", f"--listen-peer-urls=http://{peers}", *etcd])
        tally.spawn(
            [
                "kube-apiserver",
                f"--etcd-servers=http://{store}",
                f"--bind-address={host}",
                f"--advertise-address={host}",
                f"--secure-port={port}",
                "--endpoint-reconciler-type=none",
                "--tls-cert-file=api/tls.crt",
                "--tls-private-key-file=api/tls.key",
                "--token-auth-file=users.csv",
                "--service-account-issuer=test",
                "--service-account-key-file=api/tls.crt",
                "--service-account-signing-key-file=api/tls.key",
                "--service-cluster-ip-range=192.0.2.0/24",
                "--disable-admission-plugins=ServiceAccount",
            ]
        )
        authority = str(tally.folder / "api/ca.crt")
        cluster = {
            "server": self.url,
            "certificate-authority": authority,
            "tls-server-name": "tally",
        }
        context = {"cluster": "test", "user": "test", "namespace": NAMESPACE}
        self.config = tally.folder / "kubeconfig"
        self.config.touch(0o600)
        self.config.write_text(
            json.dumps(
                {
                    "clusters": [{"name": "test", "cluster": cluster}],
                    "users": [{"name": "test", "user": {"token": self.token}}],
                    "contexts": [{"name": "test", "context": context}],
                    "current-context": "test",
                }
            )
        )
        trust = ssl.create_default_context(cafile=authority)
        trust.check_hostname = False
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        self.opener = urllib.request.build_opener(*handlers)
        tally.eventually(self.is_ready, "the API server")
        levels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]
        }
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": levels}})

    def is_ready(self):
        try:
            return self.call("GET", "/readyz") == b"ok"
        except OSError:
            return False

    def start_job_controller(self):
        flags = ["--controllers=job-controller", "--leader-elect=false", "--secure-port=0"]
        self.tally.spawn(["kube-controller-manager", f"--kubeconfig={self.config}", *flags])

    def call(self, method, path, body=None):
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        data = None if body is None else json.dumps(body).encode()
        if not path.startswith("/"):
            group = "apis/batch" if path.startswith("jobs") else "api"
            path = f"/{group}/v1/namespaces/{NAMESPACE}/{path}"
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with self.opener.open(request, timeout=60) as response:
            return response.read()

    def get(self, path):
        return json.loads(self.call("GET", path))


class Node:
    """Does a kubelet's part, each time it is told to: starts and ends pods, and reports on them."""

    def __init__(self, tally, api):
        self.tally, self.api = tally, api
        self.runtime = Runtime(tally)
        self.pods = {}  # By name: all that it has started.

    def sync(self):
        for pod in self.api.get("pods")["items"]:
            name = pod["metadata"]["name"]
            if pod["status"]["phase"] in ("Succeeded", "Failed"):
                continue
            if name not in self.pods:
                self.start(pod)
            elif (code := self.pods[name].process.poll()) is not None:
                state = {"terminated": {"exitCode": code}}
                self.report(pod, "Failed" if code else "Succeeded", state)
            elif "deletionTimestamp" in pod["metadata"] and not self.pods[name].is_told:
                self.pods[name].is_told = True
                self.pods[name].terminate()

    def until(self, condition, what):
        return self.tally.eventually(lambda: self.sync() or condition(), what)

    def running(self, part):
        pods = self.pods.items()
        return [name for name, pod in pods if part in name and pod.process.poll() is None]

    def start(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        (container,) = spec["containers"]
        binding = {"metadata": {"name": name}, "target": {"name": "node"}}
        self.api.call("POST", f"pods/{name}/binding", binding)
        ip = f"127.0.79.{len(self.pods) + 1}"
        if "hostname" in spec:
            service = self.api.get(f"services/{spec['subdomain']}")["spec"]
            assert service["selector"].items() <= pod["metadata"]["labels"].items()
            self.runtime.name(f"{spec['hostname']}.{spec['subdomain']}", ip)
        fields = {"status.podIP": ip}
        environment = {
            each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in container["env"]
        }
        for source in container.get("envFrom", []):
            data = self.api.get(f"secrets/{source['secretRef']['name']}")["data"]
            environment |= {key: base64.b64decode(text).decode() for key, text in data.items()}
        command = [
            re.sub(r"\$\$|\$\((\w+)\)", lambda m: environment[m[1]] if m[1] else "$", word)
            for word in container["command"] + container["args"]
        ]
        volumes = {each["name"]: self.volume(name, each) for each in spec["volumes"]}
        mounts = [
            (volumes[each["name"]], each["mountPath"], each.get("readOnly"))
            for each in container["volumeMounts"]
        ]
        started = self.runtime.start(command, mounts, environment, container["workingDir"])
        started.is_told = False
        started.probe = f"{ip}:{container['livenessProbe']['grpc']['port']}"
        started.ip, started.mounts = ip, mounts
        self.pods[name] = started
        self.report(pod, "Running", {"running": {}})

    def volume(self, pod, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = self.tally.folder / "volumes" / (claim or f"{pod}-{volume['name']}")
        folder.mkdir(parents=True, exist_ok=True)
        if claim:
            self.api.get(f"persistentvolumeclaims/{claim}")
        elif "configMap" in volume:
            for key, text in self.api.get(f"configmaps/{volume['configMap']['name']}")[
                "data"
            ].items():
                (folder / key).write_text(text)
        elif "secret" in volume:
            for key, text in self.api.get(f"secrets/{volume['secret']['secretName']}")[
                "data"
            ].items():
                (folder / key).write_bytes(base64.b64decode(text))
        return folder

    def report(self, pod, phase, state):
        container = {"name": pod["spec"]["containers"][0]["name"], "state": state}
        status = {"phase": phase, "containerStatuses": [container]}
        self.api.call("PATCH", f"pods/{pod['metadata']['name']}/status", {"status": status})

    def evict(self, name):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.api.call("POST", f"pods/{name}/eviction", body)

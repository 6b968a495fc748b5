"""The page, the metrics, TensorBoard's events, JSON logs and `status --watch`."""

import http.client
import json
import os
import pty
import re
import ssl
import sys
import urllib.parse
from html.parser import HTMLParser
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

HOSTILE = """</script><img src=x onerror="document.title='broken'">&amp;\\'"""


def get(url, path, method="GET", context=None, **headers):
    """Returns the code and the body. It keeps the URL's key unless `path` has a query."""
    parts = urllib.parse.urlsplit(url)
    if context:
        connection = http.client.HTTPSConnection("127.0.0.1", parts.port, context=context)
    else:
        connection = http.client.HTTPConnection(parts.netloc)
    try:
        connection.request(method, path if "?" in path else f"{path}?{parts.query}", None, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def url_of(daemon):
    return daemon.says(r"live page: (\S+)")[1]


class Page(HTMLParser):
    """What Chromium makes of a page, after a few seconds of its scripts."""

    def __init__(self, tally, url):
        super().__init__()
        browser = os.environ.get("TALLY_CHROMIUM") or pytest.skip("Chromium is not installed")
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        flags += ["--disable-background-networking", f"--user-data-dir={tally.folder}/browser"]
        dom = tally.folder / "dom.html"
        with dom.open("w") as file:
            tally.output(
                browser, *flags, "--virtual-time-budget=3500", "--dump-dom", url, stdout=file
            )
        self.tags, self.texts = [], []
        self.feed(dom.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        tag, attributes = self.tags[-1] if self.tags else ("", {})
        if attributes.get("id") == "data" and data.strip():
            self.loaded_with = json.loads(data)["status"]
        elif tag not in ("script", "style"):
            self.texts.append(data)

    def count(self, tag):
        return sum(name == tag for name, _ in self.tags)

    def figure(self, label):
        place = next(i for i, text in enumerate(self.texts) if text.startswith(label))
        return self.texts[place - 1]


def test_the_page_follows_a_run_in_a_browser_and_is_left_as_a_report(tally):
    tally.write_job(epochs=1_000_000)
    train = tally.start("train", "--http", "job.yaml", "--out", "run", "--servers", 2, "--lanes", 1)
    url = url_of(train)

    def has_curves():
        status = json.loads(get(url, "/status.json")[1])
        return status["step_time"] and any(curve["accuracy"] for curve in status["curves"])

    tally.eventually(has_curves, "curves")

    def has_moved():
        page = Page(tally, url)
        return int(page.figure("step, of").replace(",", "")) > page.loaded_with["step"] and page

    live = tally.eventually(has_moved, "a page that has moved on since it was loaded")
    status = tally.status("run")
    names = [status["workers"][0]["name"], *(each["address"] for each in status["servers"])]
    for text in ["training", "examples/s", "time left", "Events", *names]:
        assert text in live.texts
    assert any(text.startswith("The bottleneck is") for text in live.texts)
    assert live.count("polyline") == 5  # Two losses, accuracy, rate and gradient norm.
    links = {each.get("src") or each.get("href") for _, each in live.tags}
    assert links == {None, "data:,"}

    tally.run("stop", "run")
    assert train.wait() == 0
    report = Page(tally, (tally.folder / "run/report.html").as_uri())
    assert "stopped" in report.texts
    assert report.figure("step, of") == f"{tally.status('run')['step']:,}"
    assert report.count("polyline") == 5


def test_a_sweeps_report_ranks_its_variants(tally):
    tally.write_job(sweep={"grid": {"optimizer.lr": [0.01, 0.001, 0.0001]}})
    ranked = [variant["name"] for variant in tally.train("run")["variants"]]
    page = Page(tally, (tally.folder / "run/report.html").as_uri())
    table = page.texts[page.texts.index("Ranking") :]
    assert [text for text in table if text in ranked] == ranked
    assert page.count("polyline") == 3 * 5


def test_names_from_users_and_peers_stay_text(tally):
    out = HOSTILE.replace("/", "|")
    server, address = tally.start_server("--http", out=out)
    url = url_of(server)
    hello = {"header": {"hello": {"protocol": 4, "worker": {"name": HOSTILE}}}}
    call = ["grpcurl", "-plaintext", "-d", "@", address, "tally.proto.Cluster/LinkToCoordinator"]
    reading, writing = os.pipe()
    with os.fdopen(writing, "w") as requests:
        print(json.dumps(hello), file=requests, flush=True)
        tally.eventually(lambda: json.loads(get(url, "/status.json")[1])["servers"], "the job")
        tally.spawn(call, stdin=reading)
        os.close(reading)
        tally.eventually(lambda: json.loads(get(url, "/status.json")[1])["workers"], "the peer")
        page = Page(tally, url)
        check_metrics(tally, get(url, "/metrics")[1])
    assert HOSTILE in page.texts
    assert out in page.texts
    assert (page.count("img"), page.count("script")) == (0, 2)


def check_metrics(tally, text):
    """Returns the samples."""
    promtool = os.environ.get("TALLY_PROMTOOL") or pytest.skip("promtool is not installed")
    (tally.folder / "metrics.txt").write_text(text)
    with (tally.folder / "metrics.txt").open() as file:
        assert not tally.output(promtool, "check", "metrics", stdin=file).strip()
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(samples)) == len(samples)
    return {name: float(value) for name, value in samples}


@pytest.mark.parametrize("sweep", [None, {"grid": {"seed": [1, 2]}}])
def test_promtool_accepts_the_metrics_and_they_agree_with_the_status(tally, sweep):
    tally.write_job(epochs=40, sweep=sweep)
    server, address = tally.start_server("--http", "--linger", "1h")
    url = url_of(server)
    assert check_metrics(tally, get(url, "/metrics")[1])['tally_state{state="waiting"}'] == 1
    tally.run("worker", "--join", address)
    tally.eventually(lambda: 'state="done"} 1' in get(url, "/metrics")[1], "the end")
    metrics, status = check_metrics(tally, get(url, "/metrics")[1]), tally.status(address)
    label = f'{{variant="{status["variants"][0]["name"]}"}}' if sweep else ""
    assert metrics["tally_step"] == metrics['tally_server_step{shard="0"}'] == 240
    assert metrics[f"tally_eval_accuracy_ratio{label}"] == pytest.approx(status["eval"]["accuracy"])
    worker = f'{{worker="1",name="{status["workers"][0]["name"]}"}}'
    assert metrics[f"tally_worker_slices_total{worker}"] == status["workers"][0]["slices"]


def test_the_page_of_a_guarded_job_needs_its_key_or_the_token_and_only_reads(tally):
    server, address = tally.start_server("--http", at="127.0.0.1:0")
    url = url_of(server)
    tally.eventually((tally.folder / "run/address").exists, "the token")
    token = (tally.folder / "run/token").read_text().strip()
    assert url.startswith("http://127.0.0.1:")
    for path in ["/", "/status.json", "/metrics"]:
        assert get(url, path)[0] == get(url, f"{path}?", Authorization=f"Bearer {token}")[0] == 200
        assert get(url, f"{path}?")[0] == get(url, f"{path}?key=0")[0] == 403
        assert get(url, path, "POST")[0] == 405
    assert get(url, "/../token")[0] == 404
    (tally.folder / "key").write_text(url.partition("=")[2])
    assert "not this job's" in tally.run("stop", address, "--token-file", "key", code=2)


def test_an_open_page_answers_only_under_the_name_of_loopback(tally):
    url = url_of(tally.start_server("--http")[0])
    assert get(url, "/", Host="localhost")[0] == 200
    assert get(url, "/", Host="rebound.test:80")[0] == 403
    port = urllib.parse.urlsplit(url).port
    assert f"port {port}" in tally.run("train", "job.yaml", "--http", port, code=1)


def test_off_loopback_the_page_takes_mutual_tls(tally):
    tally.run("certs", "tls")
    url = url_of(tally.start_server("--tls", "tls", "--http", "0.0.0.0:0")[0])
    assert url.startswith("https://")
    context = ssl.create_default_context(cafile=tally.folder / "tls/ca.crt")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        get(url, "/metrics", context=context)
    context = ssl.create_default_context(cafile=tally.folder / "tls/ca.crt")
    context.load_cert_chain(tally.folder / "tls/tls.crt", tally.folder / "tls/tls.key")
    assert "tally_step" in get(url, "/metrics", context=context)[1]


def test_watching_changes_no_byte(tally):
    tally.write_job(epochs=100)
    tally.train("alone")
    train = tally.start("train", "job.yaml", "--out", "run", "--http", "--workers", 2)
    url = url_of(train)
    tally.eventually(lambda: json.loads(get(url, "/status.json")[1])["state"] == "done", "the end")
    assert train.wait() == 0
    assert tally.model("run") == tally.model("alone")


def assert_events_mirror_the_metrics(folder):
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    wanted = {}
    for line in lines:
        scalars = {"train/epoch_loss": line.get("train_loss")}
        for split, figures in [("train", line), ("eval", line.get("eval", {}))]:
            own = {name: figures.get(name) for name in ["loss", "accuracy", "lr", "gradient_norm"]}
            scalars |= {f"{split}/{k}": v for k, v in (own | figures.get("metrics", {})).items()}
        for tag, value in scalars.items():
            if value is not None:
                wanted.setdefault(tag, []).append((line["step"], pytest.approx(value, rel=1e-6)))
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    tags = events.Tags()["scalars"]
    assert {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in tags} == wanted
    assert "eval/loss" in tags


def test_tensorboard_reads_each_figure_once_across_a_rollback_and_a_resume(tally):
    tally.write_job(epochs=1_000_000)
    addresses = tally.free_addresses(2)
    cluster = ["--cluster", ",".join(addresses), "--out", "run"]
    first = tally.start("server", "job.yaml", *cluster)
    second = tally.start("server", "--shard", 1, *cluster)
    tally.start("worker", "--join", "run")
    tally.advances("run", steps=30)
    reached = tally.status("run")["step"]
    second.process.kill()
    tally.start("server", "--shard", 1, *cluster)
    first.says("rolled back")
    tally.advances("run", steps=reached + 30)
    tally.run("stop", "run")
    assert first.wait() == 0
    steps = [
        e.step for e in EventAccumulator(str(tally.folder / "run")).Reload().Scalars("eval/loss")
    ]
    assert steps == list(range(6, 6 * len(steps) + 1, 6))
    tally.assert_ends_as_one_process("run")
    assert_events_mirror_the_metrics(tally.folder / "run")


def test_tensorboard_has_a_sweeps_variants_and_a_programs_own_figures(tally):
    tally.write_job(sweep={"grid": {"seed": [1, 2]}})
    for variant in tally.train("sweep")["variants"]:
        assert_events_mirror_the_metrics(tally.folder / "sweep/variants" / variant["name"])
    program = Path(__file__).parent / "programs/awkward.py"
    tally.run("train", "--out", "program", "--lanes", 1, "--", sys.executable, program)
    assert_events_mirror_the_metrics(tally.folder / "program")


def test_every_line_of_a_json_log_is_json(tally):
    tally.write_job(epochs=1_000_000)
    train = tally.start("train", "job.yaml", "--out", "run", "--servers", 2, "--log-format", "json")
    train.says("examples_per_second")
    tally.run("stop", "run")
    assert train.wait() == 0
    logs = [train.output, *(path.read_text() for path in (tally.folder / "run/logs").iterdir())]
    logs.append(tally.run("train", "absent\n.yaml", "--log-format", "json", code=2))
    lines = [json.loads(line) for log in logs for line in log.splitlines()]
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z", line["time"]) for line in lines)
    assert any(line.get("steps") == 6_000_000 for line in lines)
    assert lines[-1]["level"] == "error"
    assert "absent\n.yaml" in lines[-1]["message"]


def test_watch_redraws_a_terminal_prints_lines_for_a_script_and_ends_with_the_job(tally):
    tally.write_job(epochs=1_000_000)
    tally.start("train", "job.yaml", "--out", "run").says("lanes? usable")
    script = tally.start("status", "run", "--watch", "--json")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    person = tally.start("status", "run", "--watch", stdout=terminal, env=environment)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as file:
        shown = b""
        while shown.count(b"\x1b[H") < 3 or "█".encode() not in shown:
            shown += file.read(1 << 16)
        tally.run("stop", "run")
        while b"stopped: step" not in shown:
            shown += file.read(1 << 16)
        assert person.wait() == script.wait() == 0
    statuses = [json.loads(line) for line in script.output.splitlines()]
    assert statuses[0]["step"] < statuses[-1]["step"]
    assert statuses[-1]["state"] == "stopped"

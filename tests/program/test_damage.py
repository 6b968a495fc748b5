"""Stored files are checked when they are read, and handed only to the job that made them."""

import gzip
import hashlib
import io
import json
import os
import re
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load, save_file

pytestmark = pytest.mark.usefixtures("cache")

TRAIN = ["train", "job.yaml", "--out", "run"]
LAYERS = [{"linear": {"features": 4}}, "relu", {"linear": {"features": 2}}]


def flip(path):
    """In text, it makes one digit of another, so that the file still parses."""
    data = bytearray(path.read_bytes() or b"\0")
    digit = re.compile(rb"(?<=[ .])\d").search(data, len(data) // 2) if data.isascii() else None
    data[digit.start() if digit else len(data) // 2] ^= 1
    path.write_bytes(data)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


DAMAGE = [flip, truncate, os.remove]


def write_table(path, rows=600, edited=None, newline="\n"):
    """An edit swaps two classes, so it changes no mean and no count."""
    numbers = np.random.default_rng(1).integers(0, 100, (rows, 2))
    labels = ["yes" if i % 2 else "no" for i in range(rows)]
    if edited:
        labels[edited], labels[edited + 1] = labels[edited + 1], labels[edited]
    lines = [f"{a},{b},{label}" for (a, b), label in zip(numbers, labels, strict=True)]
    path.write_bytes(newline.join(["a,b,y", *lines, ""]).encode())


def write_table_job(tally, **changes):
    write_table(tally.folder / "t.csv")
    data = {"train": {"table": "t.csv", "target": "y"}}
    job = {"model": {"layers": LAYERS}, "data": data, "batch": {"global": 200, "slice": 200}}
    tally.write_job(**job | {"epochs": 1} | changes)


def outcome(tally, command):
    """Returns what a command has printed, and its result if it has succeeded."""
    process = tally.start(*command)
    code = process.wait()
    assert code in (0, 1, 2), process.output
    if code != 0:
        return process.output, None
    if command[0] in ("export", "predict"):
        return process.output, (tally.folder / command[-1]).read_bytes()
    if command[0] == "train":
        return process.output, (re.findall(r"sha256: \w+", process.output), tally.model("run"))
    if command[0] == "verify":
        return process.output, re.findall(r"sha256: \w+", process.output)
    return process.output, process.output


def damage_each_file(tally, commands, wanted=lambda name: True):
    """The commands run in order, on a fresh copy of the folder for each kind of damage."""
    run, good = tally.folder / "run", tally.folder / "good"
    shutil.copytree(run, good)
    right = [outcome(tally, command)[1] for command in commands]
    assert None not in right
    names = [str(path.relative_to(good)) for path in sorted(good.rglob("*")) if path.is_file()]
    for name in filter(wanted, names):
        for damage in DAMAGE:
            shutil.rmtree(run)
            shutil.copytree(good, run)
            damage(run / name)
            for command, result in zip(commands, right, strict=True):
                output, got = outcome(tally, command)
                assert got == result or f"run/{name}" in output, (name, damage, command, output)
                # Only a checkpoint has another to stand in for it.
                is_older = name.startswith("checkpoints") or name == "status.json"
                assert got in (result, None) or (command[0] == "export" and is_older), name
    return names


READERS = [
    ["status", "run", "--json"],
    ["predict", "run", "t.csv", "--logits", "--out", "p.csv"],
    ["export", "run", "e.safetensors"],
]


def test_each_file_of_a_finished_run_is_damaged_in_turn(tally):
    write_table_job(tally)
    tally.train("run")
    further = [*TRAIN, "--set", "epochs=2"]
    names = damage_each_file(tally, [*READERS, ["verify", "run"], TRAIN, further])
    assert {"job.yaml", "preprocessing.json", "model.safetensors", "status.json"} < set(names)


def test_each_file_of_a_stopped_run_that_was_taken_further_is_damaged_in_turn(tally):
    write_table_job(tally)
    tally.train("run", "--keep-checkpoints", 2)
    job = tally.start(*TRAIN, "--set", "epochs=1000000", "--keep-checkpoints", 2)
    tally.advances("run")
    tally.run("stop", "run")
    assert job.wait() == 0
    step = tally.status("run")["step"]
    further = [*TRAIN, "--set", f"steps={step + 1}"]
    damage_each_file(tally, [*READERS, ["stop", "run"], ["verify", "run"], further])


def test_the_frozen_file_and_the_record_of_a_parent_are_damaged_in_turn(tally):
    wide = [{"linear": {"features": 200}}, *LAYERS[1:]]
    write_table_job(tally, model={"layers": wide, "freeze": ["0"]}, epochs=2)
    tally.train("parent", "--set", "epochs=1")
    tally.train("run", "--from", "parent")
    again = [*TRAIN, "--from", "parent"]
    commands = [["verify", "run"], again, [*again, "--set", "epochs=3"]]
    names = damage_each_file(tally, commands, lambda name: "frozen" in name or "parent" in name)
    assert "parent.json" in names
    assert any("frozen" in name for name in names)


def write_sweep(tally):
    # The other activation would fit the winner's weights, and give other predictions.
    tanh = {"model.layers": [LAYERS[0], "tanh", LAYERS[2]]}
    variants = [{"name": "still", "set": {"optimizer.lr": 1e3}}, {"name": "best", "set": tanh}]
    write_table_job(tally, sweep={"variants": variants, "rank_by": "loss"})
    assert tally.train("run")["variants"][0]["name"] == "best"


def test_each_file_of_a_sweep_and_of_its_winner_is_damaged_in_turn(tally):
    write_sweep(tally)
    names = damage_each_file(tally, [*READERS, TRAIN], lambda name: "/still/" not in name)
    assert {"ranking.csv", "variants/best/model.safetensors"} < set(names)


@pytest.mark.long
def test_each_file_of_a_sweep_is_damaged_in_turn_for_its_other_variant(tally):
    write_sweep(tally)
    chosen = [[each[0], "--variant", "still", *each[1:]] for each in READERS[1:]]
    damage_each_file(tally, [*chosen, [*TRAIN, "--set", "epochs=2"]])


def test_a_changed_model_is_refused_until_it_is_deleted(tally):
    digest = tally.train("run")["digest"]
    flip(tally.folder / "run/model.safetensors")
    server = ["server", "job.yaml", "--out", "run", "--cluster", "127.0.0.1:0"]
    for command in [TRAIN, server, ["predict", "run", "x.npy"]]:
        output = tally.run(*command, code=1)
        assert "run/model.safetensors has changed" in output
        assert digest not in output
    (tally.folder / "run/model.safetensors").unlink()
    tally.train("run")
    assert hashlib.sha256(tally.model("run")).hexdigest() == digest


@pytest.mark.parametrize("name", ["metrics.jsonl", "result.json"])
def test_a_changed_record_is_named_and_can_be_rewritten(tally, name):
    tally.train("run")
    metrics = (tally.folder / "run/metrics.jsonl").read_text()
    flip(tally.folder / "run" / name)
    assert f"run/{name} has changed" in tally.run("verify", "run", code=1)
    assert re.search(f"warning: run/{name} has changed.*delete run/status.json", tally.run(*TRAIN))
    (tally.folder / "run/status.json").unlink()
    tally.train("run")
    assert "warning" not in tally.run(*TRAIN)
    assert (tally.folder / "run/metrics.jsonl").read_text() == metrics


def test_a_live_runs_address_and_token_are_named_if_they_fail(tally):
    tally.write_job(epochs=1_000_000)
    tally.start(*TRAIN)
    tally.advances("run", steps=1)
    for name in ["address", "token"]:
        path = tally.folder / "run" / name
        good = path.read_bytes()
        # The address must not become another that could be dialled.
        for bad in [good.replace(b":", b";") if name == "address" else b"x" + good[1:], good[:5]]:
            path.write_bytes(bad)
            asking = tally.start("status", "run")
            assert asking.wait() != 0
            assert f"run/{name}" in asking.output
        path.unlink()
        asking = tally.start("status", "run")
        assert asking.wait() != 0
        assert f"run/{name}" in asking.output
        path.write_bytes(good)


def test_each_file_of_the_cache_is_damaged_in_turn(tally, cache):
    x, y = (np.load(tally.folder / f"{name}.npy") for name in "xy")
    np.savez_compressed(tally.folder / "d.npz", x=np.asfortranarray(x), y=y)
    arrays = [*TRAIN, "--set", "data.train={npz: d.npz, inputs: x, targets: y}"]
    (tally.folder / "arrays.yaml").write_text((tally.folder / "job.yaml").read_text())
    arrays[1] = "arrays.yaml"
    write_table_job(tally)
    (tally.folder / "t.csv").write_bytes(gzip.compress((tally.folder / "t.csv").read_bytes()))

    def train(command):
        shutil.rmtree(tally.folder / "run", ignore_errors=True)
        return tally.run(*command), tally.model("run")

    for command, entries in [([*arrays, "--set", "epochs=1"], 3), (TRAIN, 2)]:
        shutil.rmtree(cache, ignore_errors=True)
        right = train(command)[1]
        good = {path: path.read_bytes() for path in cache.glob("*/*")}
        assert sum(not path.suffix for path in good) == entries
        for path, contents in good.items():
            for damage in DAMAGE:
                damage(path)
                output, model = train(command)
                assert model == right
                if path.suffix:  # A lock.
                    path.write_bytes(contents)
                    continue
                assert (f"{path} is damaged" in output) == (damage is not os.remove)
                assert path.read_bytes() == contents


def test_an_edited_table_is_refused_and_the_same_one_saved_anew_is_not(tally):
    write_table_job(tally)
    digest = tally.train("run")["digest"]
    write_table(tally.folder / "t.csv", edited=1)
    server = ["server", "job.yaml", "--out", "run", "--cluster", "127.0.0.1:0"]
    for command in [TRAIN, [*TRAIN, "--set", "epochs=2"], [*TRAIN, "--workers", 1], server]:
        output = tally.run(*command, code=2)
        assert re.search("on other data.*another --out.*delete the folder to start afresh", output)
    write_table(tally.folder / "t.csv", newline="\r\n")
    assert "already holds" in tally.run(*TRAIN)

    # Its values are the same, but its predictions would not be.
    table = (tally.folder / "t.csv").read_text()
    (tally.folder / "renamed.csv").write_text(table.replace("yes", "yep"))
    assert "other data" in tally.run(*TRAIN, "--set", "data.train.table=renamed.csv", code=2)

    shutil.rmtree(tally.folder / "run/checkpoints")
    assert digest in tally.run(*TRAIN)
    write_table(tally.folder / "t.csv", edited=1)
    assert "on other data" in tally.run(*TRAIN, code=2)


def test_a_sweep_and_its_variants_are_refused_on_an_edited_table(tally):
    write_sweep(tally)
    variant = ["train", "run/variants/best/job.yaml", "--out", "run/variants/best"]
    for command in [TRAIN, variant]:
        assert "already holds" in tally.run(*command)
    write_table(tally.folder / "t.csv", edited=1)
    for command in [TRAIN, variant]:
        assert "on other data" in tally.run(*command, code=2)


@pytest.mark.parametrize("name", ["eval_x", "eval_y"])
def test_one_edited_value_is_refused_and_another_type_is_not(tally, name):
    tally.train("run", "--set", "epochs=1")
    values = np.load(tally.folder / f"{name}.npy")
    edited = values.copy()
    edited[1] ^= 1
    tally.save(**{name: edited})
    assert "on other data" in tally.run(*TRAIN, "--set", "epochs=1", code=2)
    tally.save(**{name: np.asfortranarray(values), "y": np.load(tally.folder / "y.npy") * 1.0})
    assert "already holds" in tally.run(*TRAIN, "--set", "epochs=1")


def test_a_worker_names_the_file_of_which_it_has_another_copy(tally):
    _, address = tally.start_server()
    edited = np.load(tally.folder / "eval_x.npy")
    edited[1, 0, 0, 0] ^= 1
    tally.save(eval_x=edited)
    assert "eval_x.npy differs from server 0's" in tally.run("worker", "--join", address, code=2)


def test_an_edited_image_or_file_of_first_weights_is_refused(tally):
    def draw(name, shade):
        (tally.folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), shade).save(tally.folder / "images" / name)

    draw("a/1.png", 0)
    draw("b/1.png", 200)
    weights = {"1.weight": np.ones((2, 4), "f4"), "1.bias": np.zeros(2, "f4")}
    save_file(weights, tally.folder / "first")
    model = {"input": [1, 2, 2], "layers": ["flatten", LAYERS[2]], "init_from": "first"}
    tally.write_job(model=model, data={"train": {"images": "images"}}, epochs=1)
    tally.train("run")
    draw("b/1.png", 201)
    assert "on other data" in tally.run(*TRAIN, code=2)
    draw("b/1.png", 200)
    assert "already holds" in tally.run(*TRAIN)
    save_file(load(tally.model("run")), tally.folder / "first")
    assert "other first weights" in tally.run(*TRAIN, code=2)


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(-1000, os.SEEK_END)
        file.write(bytes(1000))


@pytest.mark.parametrize(
    ("change", "mode"),
    [(overwrite, []), (truncate, []), (overwrite, ["--workers", 1])],
    ids=["overwritten", "truncated", "cluster"],
)
def test_a_file_that_changes_during_a_run_stops_it_and_spoils_no_checkpoint(tally, change, mode):
    tally.write_job(epochs=1_000_000)
    path = tally.folder / "x.npy"
    good = path.read_bytes()
    job = tally.start(*TRAIN, "--checkpoint-every", 0, *mode)
    tally.advances("run", steps=1)
    change(path)
    assert job.wait() in (1, 2)
    assert re.search(r"tally: .*/x\.npy", job.output)
    assert not (tally.folder / "run/model.safetensors").exists()
    path.write_bytes(good)
    tally.assert_ends_as_one_process("run")


def tar_of(name, contents):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(contents)
        archive.addfile(member, io.BytesIO(contents))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("start", "train", "cause"),
    [
        ("nothing", "{inputs: z.gz, targets: y.npy}", "not an array file"),
        ("array", "{inputs: z.gz, targets: y.npy}", "but it holds more"),
        ("nothing", "{npz: z.npz, inputs: x, targets: x}", "not an array file"),
        ("array", "{npz: z.npz, inputs: x, targets: x}", "but it holds more"),
        ("nothing", "{cifar10: z.gz}", "nothing but zeros"),
        ("archive", "{cifar10: z.gz}", "goes on after its end"),
        ("member", "{cifar10: z.gz}", "nothing but zeros"),
        ("nothing", "{table: z.gz, target: y}", "nothing but zeros"),
    ],
)
def test_a_small_archive_of_zeros_is_refused_from_its_first_bytes(
    tally, cache, start, train, cause
):
    zeros = bytes(24 << 20)
    if start == "member":
        contents = tar_of("data_batch_1.bin", zeros)
    else:
        array = (tally.folder / "x.npy").read_bytes()
        starts = {"nothing": b"", "array": array, "archive": tar_of("a.bin", bytes(3073))}
        contents = starts[start] + zeros
    if "npz" in train:
        with zipfile.ZipFile(tally.folder / "z.npz", "w", zipfile.ZIP_DEFLATED, True, 1) as archive:
            archive.writestr("x.npy", contents)
    else:
        (tally.folder / "z.gz").write_bytes(gzip.compress(contents, 1))
    model = {"layers": LAYERS} if "table" in train else {"input": 3072, "layers": LAYERS}
    tally.write_job(model=model, data={})
    # To unpack it all would pass the limit, and give another error.
    command = ["prlimit", f"--fsize={12 << 20}", tally.program, *TRAIN]
    assert cause in tally.output(*command, "--set", f"data.train={train}", code=2)
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_the_status_has_the_checksums_of_a_finished_runs_files(tally):
    tally.train("run")
    files = json.loads((tally.folder / "run/status.json").read_text())["files"]
    assert {"model.safetensors", "metrics.jsonl", "result.json"} < set(files)
    for name, sha256 in files.items():
        assert hashlib.sha256((tally.folder / "run" / name).read_bytes()).hexdigest() == sha256

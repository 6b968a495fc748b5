"""One arithmetic: the real program gives the same bytes on every CPU, and on any threads."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

SAMPLES = Path(__file__).parent / "released"
ISAS = ["plain", "avx2", "avx512", "avx512_bf16"]


def on(isa, **more):
    return {"env": os.environ | {"TALLY_CPU_ISA": isa} | more}


def write_brief_job(tally, model, **changes):
    random = np.random.default_rng(1)
    tally.save(
        x=random.integers(0, 256, (8, *model["input"]), np.uint8), y=random.integers(0, 10, 8)
    )
    job = {
        "model": model,
        "loss": "cross_entropy",
        "data": {"train": {"inputs": "x.npy", "targets": "y.npy"}},
        "batch": {"global": 4, "slice": 4},
        "optimizer": {"kind": "adamw"},
        "steps": 2,
    }
    (tally.folder / "job.yaml").write_text(yaml.safe_dump(job | changes))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "name",
    ["quickstart", *(pytest.param(name, marks=pytest.mark.long) for name in ["vgg", "resnet50"])],
)
def test_every_instruction_set_and_number_of_threads_gives_one_digest(tally, name, precision):
    write_brief_job(tally, tally.example_model(name), precision=precision)
    digests = set()
    for isa, threads in zip(ISAS, [2, 3, 2, 1], strict=True):
        tally.run("train", "job.yaml", "--out", isa, "--threads", threads, **on(isa))
        digests.add(tally.result(isa)["digest"])
    assert len(digests) == 1


def test_a_cluster_that_mixes_them_is_reproducible_through_a_kill(tally):
    tally.write_job(precision="bf16", reproducible="require", epochs=None, steps=10**9)
    server, address = tally.start_server("--min-workers", 3, "--linger", 0)
    workers = [
        tally.start("worker", "--join", address, "--threads", threads, **on(isa))
        for threads, isa in enumerate(ISAS[:3], 1)
    ]
    tally.advances("run")
    classes = [worker["class"] for worker in tally.status("run")["workers"]]
    assert any("plain" in each for each in classes)
    assert len({each.split()[0] for each in classes}) == 1
    workers[1].process.kill()
    tally.advances("run")
    tally.run("stop", "run")
    server.wait()
    tally.write_job(precision="bf16", reproducible="require", epochs=None)
    assert tally.assert_ends_as_one_process("run")["reproducible"]


def test_bf16_stays_near_fp32_and_tally_eval_repeats_its_figures(tally):
    tally.write_job(optimizer={"kind": "sgd", "lr": 0.1}, epochs=1)
    exact = tally.train("fp32")
    rounded = tally.train("bf16", "--set", "precision=bf16")
    assert rounded["digest"] != exact["digest"]
    assert rounded["eval"]["loss"] == pytest.approx(exact["eval"]["loss"], rel=2**-8)
    tally.run("eval", "bf16", "--json", stdout=(tally.folder / "eval.json").open("w"))
    assert json.loads((tally.folder / "eval.json").read_text())["loss"] == rounded["eval"]["loss"]


def test_the_fields_for_speed_change_no_byte_even_in_a_resume(tally):
    tally.train("plain")
    tally.train("run", "--set", "epochs=1", "--set", "cpu_isa=avx2")
    assert "avx512" not in tally.result("run")["workers"][0]["class"]
    changes = ["--set", "cpu_isa=avx512", "--set", "batch.threads_per_slice=2"]
    output = tally.run("train", "job.yaml", "--out", "run", *changes, **on("plain"))
    assert "resuming" in output
    assert tally.model("run") == tally.model("plain")


def test_threads_divide_the_cores_into_lanes(tally):
    def lanes(out, *flags):
        return tally.train(out, "--set", "steps=1", *flags)["workers"][0]["lanes"]

    cores = lanes("usual")
    assert lanes("single", "--threads", 1) == cores
    assert lanes("all", "--threads", cores) == 1


def test_mistakes_about_threads_and_instruction_sets_name_their_remedy(tally):
    assert "avx2, avx512" in tally.run("train", "job.yaml", code=2, **on("sse9"))
    assert "lower one" in tally.run("train", "job.yaml", "--lanes=99", "--threads=99", code=2)
    assert "threads_per_slice" in tally.run("train", "--threads", 2, "--", "true", code=2)


def test_images_are_decoded_resized_and_augmented_alike_without_vector_instructions(
    tally, cache, qemu_x86
):
    random = np.random.default_rng(1)
    formats = [("jpg", {"subsampling": each}) for each in range(3)]
    formats += [("jpg", {"progressive": True}), ("webp", {}), ("png", {})]
    for number, (suffix, options) in enumerate(formats):
        folder = tally.folder / f"images/{number % 2}"
        folder.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 256, (45 + number, 67, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.{suffix}", **options)
    augment = ["random_resized_crop", {"random_rotation": {"degrees": 20}}, {"mixup": {"alpha": 1}}]
    tally.write_job(
        model={"input": [3, 21, 21], "layers": ["flatten", {"linear": {"features": 2}}]},
        data={"train": {"images": "images"}, "augment": augment},
        batch={"global": 6, "slice": 3},
    )
    tally.train("native")
    shutil.rmtree(cache)
    train = [tally.program, "train", "job.yaml", "--out", "emulated"]
    tally.output(*qemu_x86, "Nehalem", *train, **on("", JSIMD_FORCENONE="1"))
    assert "plain" in tally.result("emulated")["workers"][0]["class"]
    assert tally.model("emulated") == tally.model("native")


@pytest.mark.parametrize("name", ["table", "sweep"])
def test_a_run_of_the_earlier_arithmetic_resumes_with_a_note_and_a_record(tally, cache, name):
    shutil.copytree(SAMPLES / f"{name}_run", tally.folder / "run")
    further = ["train", SAMPLES / f"{name}.yaml", "--out", "run", "--set", "reproducible=require"]
    assert "the arithmetic changed at step 4" in tally.run(*further, "--set", "epochs=3")
    assert "arithmetic changed" not in tally.run(*further, "--set", "epochs=4")
    result = tally.result("run")
    assert (result["reproducible"], result["arithmetic_changed_at"]) == (True, 4)
    assert "the arithmetic changed at step 4" in tally.run("status", "run")
    assert "arithmetic_changed_at" not in tally.train("new")


def test_verify_says_which_steps_of_such_a_run_it_can_replay(tally, cache):
    shutil.copytree(SAMPLES / "format1", tally.folder / "run")
    step = tally.status("run")["step"]
    job = yaml.safe_load((SAMPLES / "job.yaml").read_text())
    moved = [
        f"--set=data.{split}.{key}={SAMPLES / file}"
        for split, files in job["data"].items()
        for key, file in files.items()
    ]
    earlier = f"steps 0 to {step} were computed in an earlier arithmetic"
    assert earlier in tally.run("verify", "run", *moved, code=1)

    tally.run("train", SAMPLES / "job.yaml", "--out", "run", "--set", f"steps={step + 5}")
    output = tally.run("verify", "run")
    assert f"verified: steps {step} to {step + 5}" in output
    assert earlier in output

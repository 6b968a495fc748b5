"""Generated scripts, in plain PyTorch and under tally: each agrees, or is refused."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import scripts

PLAIN = Path(__file__).parent / "programs/plain_pytorch"
CLUSTERS = {"lane": ["--lanes", 1], "cluster": ["--servers", 2, "--workers", 2, "--lanes", 1]}


def verdict(tally, python, script, clusters=CLUSTERS):
    (tally.folder / "script.py").write_text(script.text)
    tally.output(*python, "script.py", "plain.json", env=os.environ | {"PYTHONPATH": str(PLAIN)})
    wanted = json.loads((tally.folder / "plain.json").read_text())
    models = set()
    for out in clusters:
        command = ["--out", out, *CLUSTERS[out], "--", *python, "script.py", f"{out}.json"]
        run = tally.start("train", *command)
        if run.wait() == 2 and not script.is_honoured:
            assert "Traceback" not in run.output
            continue
        assert run.wait() == 0, f"{script.habits}\n{run.output}"
        found = json.loads((tally.folder / f"{out}.json").read_text())
        assert found.keys() == wanted.keys()
        for name, values in wanted.items():
            message = f"{name}, with {script.habits}"
            np.testing.assert_allclose(found[name], values, 2e-4, 2e-5, err_msg=message)
        assert tally.result(out)["reproducible"]
        models.add(tally.model(out))
    assert len(models) <= 1
    return "agrees" if models else "refused"


@pytest.mark.parametrize("habit", scripts.HONOURED | scripts.OTHERS)
def test_each_habit_alone_agrees_or_is_refused(tally, python, habit):
    verdict(tally, python, scripts.generate(4, [habit]), ["lane"])


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed >= 10)) for seed in range(500)]
)
def test_a_generated_script_agrees_or_is_refused(tally, python, seed):
    script = scripts.generate(seed)
    print("honoured" if script.is_honoured else "other", verdict(tally, python, script))


# Between them they have each habit that tally's engine computes, and does not leave to PyTorch.
CAPTURED = [
    ["a rate set after the job is made", "a running mean", "a layer that runs twice"],
    ["the job's scheduler", "a teacher in buffers", "an evaluation", "clipping by the job"],
    ["a fixed teacher", "zero_grad"],
]


@pytest.mark.parametrize("habits", CAPTURED)
def test_habits_that_are_captured_agree(tally, python, habits):
    assert verdict(tally, python, scripts.generate(4, habits, scripts.AS_FUNCTION)) == "agrees"
    assert "the model is captured" in tally.daemons[-1].output


# Those that a trace could most easily miss.
SUBTLE = {
    "a view from before the loop",
    "a rate for the next step",
    "a counter",
    "a counter that is not persistent",
    "a masked gradient",
    "a clamp through data",
    "new data for a weight",
    "a critic",
    "an attribute that counts",
    "a queue outside the model",
}


@pytest.mark.parametrize(
    "habit",
    [
        pytest.param(habit, marks=[pytest.mark.long] * (habit not in SUBTLE))
        for habit in scripts.HONOURED | scripts.OTHERS
    ],
)
def test_each_habit_alone_in_a_function_agrees_or_is_refused(tally, python, habit):
    verdict(tally, python, scripts.generate(4, [habit], scripts.AS_FUNCTION), ["lane"])


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed >= 3)) for seed in range(200)]
)
def test_a_generated_function_agrees_or_is_refused(tally, python, seed):
    verdict(tally, python, scripts.generate(seed, form=scripts.AS_FUNCTION))


@pytest.mark.parametrize("way", ["nanogpt", "timm", "transformers"])
def test_a_rate_set_in_the_loop_gives_pytorchs_weights_and_one_lanes_bytes_through_faults(
    tally, python, way
):
    script = [*python, PLAIN.with_name("scheduled.py"), way]
    tally.output(*script, "plain.json", env=os.environ | {"PYTHONPATH": str(PLAIN)})
    tally.run("train", "--out", "one", "--lanes", 1, "--", *script, "one.json")
    wanted, found = (json.loads((tally.folder / f"{e}.json").read_text()) for e in ("plain", "one"))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-6)

    tally.train_through_kills("many", [*script, "many.json"], {5: "worker", 8: 1, 12: 0})
    assert tally.model("many") == tally.model("one")
    assert tally.result("many")["reproducible"]
    assert tally.result("many")["rollbacks"] >= 1


def test_a_worker_whose_loss_is_edited_cannot_join(tally, python):
    text = scripts.generate(1, []).text
    (tally.folder / "first.py").write_text(text)
    (tally.folder / "edited.py").write_text(text.replace("mse_loss", "l1_loss"))
    server = tally.start("server", "--cluster", "127.0.0.1:0", "--out", "run", "--min-workers", 2)
    server.says("without a JOB file")
    join = ["worker", "--join", "run", "--lanes", 1, "--", *python]
    tally.start(*join, "first.py", "out.json")
    server.says("joined with")
    assert "another model or loss" in tally.run(*join, "edited.py", "out.json", code=2)

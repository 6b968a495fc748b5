"""Several jobs in one script."""

import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load, load_file

SCRIPT = Path(__file__).parent / "programs/two_stages.py"


def models(tally, out):
    return [file.read_bytes() for file in sorted((tally.folder / out).rglob("model.safetensors"))]


def test_the_head_and_then_all_gives_pytorchs_weights_however_it_is_run(tally, python, monkeypatch):
    monkeypatch.setenv("TALLY_PROGRAM", tally.program)
    tally.output(*python, SCRIPT, "plain=1", "save=plain")
    program = ["--", *python, SCRIPT]
    output = tally.run("train", "--out", "one", "--lanes", 1, *program, "save=saved")
    assert "goes on to its job 2, in one/stage-2" in output
    wanted, trained = load_file(tally.folder / "plain"), load(tally.model("one/stage-2"))
    for name, saved in load_file(tally.folder / "saved").items():
        np.testing.assert_allclose(saved, wanted[name], atol=1e-6)
        np.testing.assert_array_equal(saved, trained[name])
    assert not np.allclose(load(tally.model("one"))["0.weight"], wanted["0.weight"], atol=1e-6)

    assert "the last is in one/stage-2" in tally.run("export", "one", "head.safetensors")

    tally.output(*python, SCRIPT, "save=alone")
    assert models(tally, "runs/two_stages") == models(tally, "one")

    (tally.folder / "saved").unlink()
    again = tally.run("train", "--out", "one", "--lanes", 1, *program, "save=saved")
    assert again.count("resuming from the checkpoint of step 4") == 2
    assert (tally.folder / "saved").read_bytes() == (tally.folder / "alone").read_bytes()


def test_lanes_workers_and_servers_that_are_replaced_skip_the_jobs_that_are_done(tally, python):
    # What is drawn between two jobs must be the same in every lane.
    program = ["--", *python, SCRIPT, "redraw=1"]
    tally.run("train", "--out", "one", "--lanes", 1, *program, "save=one.saved")

    killed = ["--", sys.executable, SCRIPT, "redraw=1", "kill=between,all2"]
    output = tally.run("train", "--out", "two", "--lanes", 2, *killed, "save=two.saved")
    assert output.count("starting it again") == 2

    cluster = ["--servers", 2, "--workers", 2, "--lanes", 1]
    tally.run("train", "--out", "local", *cluster, *program, "save=local.saved")

    addresses = ",".join(tally.free_addresses(2))

    def server(shard):
        return tally.start("server", "--shard", shard, "--cluster", addresses, "--out", "many")

    def worker():
        return tally.start("worker", "--join", "many", "--lanes", 2, *program, *waits)

    waits = ["wait=all2", "save=many.saved"]
    servers, first = [server(0), server(1)], worker()
    tally.eventually((tally.folder / "waiting").exists, "the last job")
    assert tally.status("many")["stage"] == tally.status("many/stage-3")["stage"] == 2
    servers[0].process.kill()
    servers[0].wait()
    servers[0] = server(0)
    servers[0].says("rolled back")
    first.process.kill()
    (tally.folder / "go").touch()
    second = worker()
    assert [daemon.wait() for daemon in [second, *servers]] == [0] * 3
    assert "starting it again" not in second.output

    for out in ["two", "local", "many"]:
        assert models(tally, out) == models(tally, "one")
        assert tally.result(f"{out}/stage-3")["reproducible"]
        saved = [(tally.folder / f"{each}.saved").read_bytes() for each in [out, "one"]]
        assert saved[0] == saved[1]


def test_a_job_that_only_the_main_lane_makes_is_refused(tally, python):
    output = tally.run("train", "--lanes", 2, "--", *python, SCRIPT, "only_main=1", code=2)
    assert "make each job in every lane" in output

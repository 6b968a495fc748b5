"""The presets gpt2, llama and vit, beside Hugging Face's models of the same names."""

import json
import math
import os
import re
import sys

import numpy as np
import pytest
import torch
import yaml
from torch.nn import functional

from bench.examples import data_of

ODD = {"width": 30, "heads": 3, "depth": 2, "feedforward": 23, "dropout": 0}
TOKENS = ODD | {"vocabulary": 131, "context": 37}
MODELS = {
    "gpt2": {"preset": TOKENS | {"name": "gpt2", "positions": 41}},
    "llama": {"preset": TOKENS | {"name": "llama", "kv_heads": 1, "rope_theta": 500}},
    "llama-tied": {"preset": TOKENS | {"name": "llama", "tied": True}},
    "vit": {"input": [3, 10, 15], "preset": ODD | {"name": "vit", "patch": 5, "classes": 7}},
}
BATCH = 5
PAGE = (
    "A lighthouse keeper had three duties, and the first was to keep the lamp burning from dusk "
    "until dawn. The second was to write down the weather, and the third to polish the brass. "
    "In winter the supply boat came once a month, if the sea allowed it.\n"
) * 2


@pytest.fixture(scope="module")
def transformers():
    import transformers  # It takes seconds.

    return transformers


def write_job(tally, model, **changes):
    random = np.random.default_rng(1)
    if "input" in model:
        images = random.normal(size=(10 * BATCH, *model["input"])).astype(np.float32)
        tally.save(x=images, y=random.integers(0, 7, 10 * BATCH))
        train = {"inputs": "x.npy", "targets": "y.npy"}
    else:
        count = 10 * BATCH * model["preset"]["context"] + 1
        tally.save(x=random.integers(0, model["preset"]["vocabulary"], count).astype(np.uint16))
        train = {"tokens": "x.npy"}
    job = {
        "model": model,
        "loss": "cross_entropy",
        "data": {"train": train, "shuffle": False},
        "batch": {"global": BATCH, "slice": 2},
        "optimizer": {"kind": "adamw", "lr": 0.003},
        "steps": 10,
    }
    (tally.folder / "job.yaml").write_text(yaml.safe_dump(job | changes))


def load(transformers, folder):
    """The class that the run names. It must find a use for every tensor, and lack none."""
    (name,) = json.loads((folder / "config.json").read_text())["architectures"]
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def loss_of(model, tokens, context):
    """Over the examples that tally cuts the tokens into."""
    rows = torch.as_tensor(tokens).long().unfold(0, context + 1, context)
    logits = model(rows[:, :-1]).logits
    return functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def loss_at(tally, model, step):
    x = torch.from_numpy(np.load(tally.folder / "x.npy").astype(np.float32))
    if x.dim() == 1:
        size = BATCH * TOKENS["context"]
        return loss_of(model, x[step * size : (step + 1) * size + 1], TOKENS["context"])
    y = torch.from_numpy(np.load(tally.folder / "y.npy"))
    rows = slice(step * BATCH, (step + 1) * BATCH)
    return model(x[rows], labels=y[rows]).loss


@pytest.mark.parametrize("name", MODELS)
def test_a_preset_has_the_loss_the_gradients_and_the_ten_steps_of_hugging_face(
    tally, transformers, name
):
    write_job(tally, MODELS[name])
    tally.train("first", "--set", "steps=0")
    model = load(transformers, tally.folder / "first")
    torch.manual_seed(1)
    for tensor in model.parameters():  # So that no bias is 0, and no head attends evenly.
        tensor.data += 0.15 * torch.randn_like(tensor)
    model.save_pretrained(tally.folder / "theirs")
    start = ["--set", "model.init_from=theirs/model.safetensors"]
    assert "warning" not in tally.run("check", "job.yaml", *start)

    result = tally.train("one", *start, "--set", "steps=1", "--set", "optimizer={kind: sgd, lr: 1}")
    loss = loss_at(tally, model, 0)
    loss.backward()
    assert result["train_loss"] == pytest.approx(loss.item(), rel=1e-6)
    stepped = dict(load(transformers, tally.folder / "one").named_parameters())
    for key, tensor in model.named_parameters():
        torch.testing.assert_close(tensor - stepped[key], tensor.grad, atol=2e-6, rtol=1e-4)

    # A key's bias has a gradient of nothing but rounding, which a tiny eps would magnify.
    tally.train("ten", *start, "--set", "optimizer.eps=1e-4")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003, eps=1e-4)
    for step in range(10):
        optimizer.zero_grad()
        loss_at(tally, model, step).backward()
        optimizer.step()
    trained = load(transformers, tally.folder / "ten").state_dict()
    torch.testing.assert_close(trained, model.state_dict(), atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", ["gpt2", "llama", "vit"])
def test_a_preset_starts_from_the_distributions_of_hugging_face(tally, transformers, name):
    write_job(tally, MODELS[name], steps=0)
    tally.train("run", "--set", "model.preset.width=120")
    ours = load(transformers, tally.folder / "run")
    torch.manual_seed(1)
    theirs = type(ours)(ours.config).state_dict()
    for key, tensor in ours.state_dict().items():
        want = theirs[key].square().mean().sqrt().item()
        assert tensor.square().mean().sqrt().item() == pytest.approx(want, rel=0.25), key


def test_distilgpt2_has_its_loss_and_its_words_and_is_fine_tuned(tally, transformers):
    from huggingface_hub import hf_hub_download

    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokens = transformers.AutoTokenizer.from_pretrained(name)(PAGE)["input_ids"]
    context = (len(tokens) - 1) // 2
    preset = {"name": "gpt2", "vocabulary": 50257, "depth": 6, "context": context, "dropout": 0}
    data = {"train": {"tokens": "page.npy"}, "eval": {"tokens": "page.npy"}}
    write_job(
        tally,
        {"preset": preset, "init_from": hf_hub_download(name, "model.safetensors")},
        data=data,
        batch={"global": 2},
        optimizer={"kind": "sgd", "lr": 0.0005},
        steps=0,
    )
    tally.save(page=np.array(tokens))
    output = tally.run("train", "job.yaml", "--out", "run")
    assert "warning" not in output
    assert f"took the first {context} of the file's 1024 positions" in output
    loss = loss_of(model, tokens, context)
    want, figures = loss.item(), tally.result("run")["eval"]
    assert figures["loss"] == pytest.approx(want, rel=1e-5)
    assert figures["metrics"]["perplexity"] == pytest.approx(math.exp(want), rel=1e-4)

    theirs = model.generate(torch.tensor([tokens[:29]]), max_new_tokens=6, do_sample=False)
    ours = tally.run("generate", "run", "--tokens", tokens[:29], "--length=6", "--temperature=0")
    assert json.loads(f"[{ours}]") == theirs[0].tolist()

    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.0005).step()
    tuned = tally.train("tuned", "--set", "steps=1")["eval"]["loss"]
    assert tuned == pytest.approx(loss_of(model, tokens, context).item(), rel=1e-5)
    assert tuned < want - 0.05


def test_a_file_whose_head_is_tied_otherwise_is_refused(tally):
    for tied in [True, False]:
        write_job(tally, MODELS["llama"], steps=0)
        tally.train(f"{tied}", "--set", f"model.preset.tied={tied}")
        other = [f"model.preset.tied={not tied}", f"model.init_from={tied}/model.safetensors"]
        output = tally.run("check", "job.yaml", *(f"--set={each}" for each in other), code=2)
        assert f"add 'tied: {str(tied).lower()}'" in output


def test_a_config_beside_the_weights_that_says_otherwise_is_warned_of(tally):
    write_job(tally, MODELS["llama"], steps=0)
    tally.train("run")
    path = tally.folder / "run/config.json"
    config = json.loads(path.read_text())
    weights = tally.folder / "run/model.safetensors"
    weights.symlink_to(weights.rename(tally.folder / "blob"))  # As in Hugging Face's cache.
    check = ["check", "job.yaml", "--set", "model.init_from=run/model.safetensors"]
    assert "warning" not in tally.run(*check)
    for change, remedy in [
        ({"num_attention_heads": 5}, "'heads: 5'"),
        ({"rms_norm_eps": 0.25}, "'eps: 0.25'"),
        ({"rope_parameters": {"rope_theta": 7, "rope_type": "default"}}, "'rope_theta: 7'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "PyTorch program"),
        ({"model_type": "gemma"}, "PyTorch program"),
    ]:
        path.write_text(json.dumps(config | change), encoding="utf-8-sig")
        (warning,) = re.findall("warning.*", tally.run(*check))
        assert remedy in warning


def test_a_config_that_is_not_from_a_run_is_not_written_over(tally):
    write_job(tally, MODELS["gpt2"])
    (tally.folder / "run").mkdir()
    (tally.folder / "run/config.json").write_text("mine")
    assert "would be written over" in tally.run("train", "job.yaml", "--out", "run", code=2)
    assert (tally.folder / "run/config.json").read_text() == "mine"


def write_text_job(tally, **changes):
    """The example, smaller, on a text that repeats."""
    (tally.folder / "text.txt").write_text(PAGE * 8)
    job = yaml.safe_load((tally.examples / "gpt.yaml").read_text())
    job["model"]["preset"] |= {"context": 40, "width": 32, "depth": 2, "dropout": 0.1}
    job["data"]["eval"]["fraction"] = 0.1
    job["optimizer"] |= {"lr": 0.01, "schedule": {"warmup_steps": 5}}
    job |= {"batch": {"global": 12, "slice": 3}, "eval_every": {"steps": 20}} | changes
    (tally.folder / "job.yaml").write_text(yaml.safe_dump(job))


def test_a_model_of_text_learns_it_and_goes_on_with_it(tally, transformers):
    write_text_job(tally, steps=400, eval_every={"steps": 400})
    figures = tally.train("run", "--set", "model.preset.dropout=0")["eval"]
    assert figures["metrics"] == {"perplexity": pytest.approx(math.exp(figures["loss"]))}
    assert 0.9 < figures["accuracy"] <= 1

    prompt = ["--prompt", PAGE[:23]]
    text = tally.run("generate", "run", *prompt, "--length=30", "--top-k=1")
    assert text[:40] == PAGE[:40]
    # Past its context, it sees the last 40 bytes.
    model = load(transformers, tally.folder / "run")
    windows = torch.tensor(list(text.encode()[:-2])).unfold(0, 40, 1)
    assert bytes(model(windows).logits[:, -1].argmax(1).tolist()) + b"\n" == text.encode()[40:]
    hot = ["generate", "run", *prompt, "--temperature=3", "--top-k=5", "--seed"]
    assert tally.run(*hot, 1) == tally.run(*hot, 1, env=os.environ | {"TALLY_CPU_ISA": "plain"})
    assert tally.run(*hot, 1) != tally.run(*hot, 2)

    (tally.folder / "prompts.txt").write_bytes(f"{PAGE[:9]}\r\n\r\n{PAGE[:80]}".encode())
    rows = [
        (row["line"], chr(int(row["prediction"]))) for row in tally.predict("run", "prompts.txt")
    ]
    assert rows == [("1", PAGE[9]), ("3", PAGE[80])]
    assert re.search(r"perplexity +1\.\d+", tally.run("eval", "run", "text.txt"))


def test_generate_says_what_it_cannot_do(tally):
    tally.train("images")
    assert "use 'tally predict'" in tally.run("generate", "images", code=2)
    write_job(tally, MODELS["llama"], steps=0)
    tally.train("run")
    for flags, remedy in [
        (["--prompt", "Hello"], "--tokens 464"),
        (["--tokens", "1,131"], "from 0 to 130"),
        (["--tokens", "1,two"], "not 'two'"),
        (["--tokens", "[]"], "at least one"),
        (["--tokens", "1", "--temperature", "nan"], "from 0 up"),
    ]:
        assert remedy in tally.run("generate", "run", *flags, code=2)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_cluster_of_mixed_cpus_that_loses_a_worker_and_a_server_has_the_bytes_of_one_lane(
    tally, name
):
    write_text_job(tally, steps=10**9, reproducible="require")
    job = yaml.safe_load((tally.folder / "job.yaml").read_text())
    job["model"]["preset"] |= {"name": name, "width": 96}
    job["optimizer"]["groups"][0]["match"] = "*_norm"
    (tally.folder / "job.yaml").write_text(yaml.safe_dump(job))
    first, second = tally.free_addresses(2)
    server = ["server", "--cluster", f"{first},{second}", "--checkpoint-every", "0.2s"]
    coordinator = tally.start(*server, "job.yaml", "--out", "run", "--set", "recompute=true")
    other = tally.start(*server, "--shard", 1, "--out", "run")
    workers = [
        tally.start(
            "worker", "--join", first, "--lanes", 1, env=os.environ | {"TALLY_CPU_ISA": isa}
        )
        for isa in ["avx2", "avx512"]
    ]
    tally.advances(first, steps=3)
    workers[0].process.kill()
    other.process.kill()
    other.wait()
    tally.start(*server, "--shard", 1, "--out", "run")
    tally.advances(first, steps=3)
    tally.run("stop", first)
    coordinator.wait()
    assert tally.assert_ends_as_one_process("run")["reproducible"]


def test_a_sweep_of_presets_gives_each_its_own_bytes_and_config(tally):
    write_text_job(tally, steps=3, sweep={"grid": {"model.preset.depth": [1, 2]}})
    tally.run("train", "job.yaml", "--out", "sweep")
    tally.train("alone", "--set", "sweep=", "--set", "model.preset.depth=1")
    variant = min((tally.folder / "sweep/variants").iterdir())
    for name in ["model.safetensors", "config.json"]:
        assert (variant / name).read_bytes() == (tally.folder / "alone" / name).read_bytes()
    mixed = ["--set", "sweep.grid={model.preset.context: [8, 9]}"]
    assert "the same 'context'" in tally.run("check", "job.yaml", *mixed, code=2)


def peak_of(tally, *settings):
    """The most memory, in MiB, of one lane that takes one example."""
    flags = [f"--set={each}" for each in settings]
    train = [tally.program, "train", "job.yaml", "--out", len(tally.daemons), "--lanes", 1, *flags]
    # A child's peak starts at its parent's size, so a small process stands between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(tally.output(sys.executable, "-c", measure, *train).split()[-1]) / 1024


@pytest.mark.long
def test_memory_is_linear_in_the_context_and_holds_few_logits(tally):
    preset = {"name": "llama", "width": 64, "heads": 4, "depth": 8, "vocabulary": 256}
    write_job(tally, {"preset": preset | {"context": 8192}}, batch={"global": 1}, steps=1)
    base, short, long = (peak_of(tally, f"model.preset.context={each}") for each in (8, 4096, 8192))
    assert long - base < 2.2 * (short - base)
    assert peak_of(tally, "recompute=true") - base < 0.5 * (long - base)
    all_logits = 8192 * 32_000 * 4 / 2**20
    assert peak_of(tally, "model.preset.vocabulary=32000") - long < all_logits / 3


@pytest.mark.long
def test_the_example_ends_where_its_recipe_does_in_pytorch(tally, transformers):
    if not data_of("hf_lora").exists():
        pytest.skip("./dev takes the text from Debian, and could not")
    text = np.frombuffer(data_of("hf_lora").read_bytes(), np.uint8)
    rows = text[: len(text) // 4096 * 4096].reshape(-1, 4096)
    held_out = np.arange(len(rows)) % 20 == 0
    train, validation = rows[~held_out].ravel(), rows[held_out].ravel()
    train.tofile(tally.folder / "text.txt")
    validation.tofile(tally.folder / "validation.txt")
    (tally.folder / "job.yaml").write_text((tally.examples / "gpt.yaml").read_text())
    ours = tally.train("run", "--set", "data.eval={text: validation.txt}")["eval"]["loss"]

    # Its own first weights, and its own order of examples.
    torch.manual_seed(1)
    config = transformers.AutoConfig.from_pretrained(tally.folder / "run")
    model = transformers.AutoModelForCausalLM.from_config(config)
    groups = [
        {
            "params": [each for each in model.parameters() if each.dim() == rank],
            "weight_decay": decay,
        }
        for rank, decay in [(2, 0.1), (1, 0)]
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.001, betas=(0.9, 0.99), fused=True)
    schedule = transformers.optimization.get_cosine_with_min_lr_schedule_with_warmup(
        optimizer, 100, 2000, min_lr_rate=0.1
    )
    examples = torch.from_numpy(train).long().unfold(0, 65, 64)
    for chosen in torch.randperm(len(examples)).split(12)[:2000]:
        optimizer.zero_grad()
        logits = model(examples[chosen, :-1]).logits
        functional.cross_entropy(logits.flatten(0, 1), examples[chosen, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        theirs = loss_of(model, validation, 64).item()
    print(f"validation loss: tally {ours:.4f}, PyTorch {theirs:.4f}")
    assert ours == pytest.approx(theirs, abs=0.03)

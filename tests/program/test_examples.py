"""The examples that use other libraries, run briefly. Three download a model from Hugging Face."""

import copy
import math
import re

import pytest
import torch
from safetensors.torch import load_file

from bench.examples import data_of, figures_in, script_of


def run(tally, hf_python, example, *flags):
    """Returns the figures that it prints."""
    if not data_of(example).exists():
        pytest.skip("./dev takes the data from Debian, and could not")
    script = [script_of(example), data_of(example), "--steps=2", "--held-out=8", *flags]
    output = tally.run("train", "--out=run", "--lanes=1", "--", *hf_python, *script)
    assert tally.result("run")["steps"] == 2
    assert tally.result("run")["reproducible"]
    assert "the model is captured" in output
    return figures_in(output)


def size_of(folder):
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


def test_distilbert_is_fine_tuned_by_changing_the_import_of_trainer(tally, hf_python):
    assert re.findall(r"^[^#\n]*\btally[.,].*", script_of("hf_classifier").read_text(), re.M) == [
        "from tally.hf import Trainer"
    ]
    figures = run(tally, hf_python, "hf_classifier")
    assert figures["loss"] == pytest.approx(math.log(4), rel=0.1)
    assert figures["accuracy"] == tally.result("run")["eval"]["accuracy"]
    assert (tally.folder / "classifier/tokenizer.json").exists()
    saved, trained = (
        load_file(tally.folder / each / "model.safetensors") for each in ("classifier", "run")
    )
    assert torch.equal(saved["classifier.bias"], trained["classifier.bias"])
    assert saved["classifier.bias"].all()  # It began as zeros.


def test_a_lora_run_takes_about_the_room_of_its_adapter(tally, hf_python):
    assert run(tally, hf_python, "hf_lora")["loss"] < math.log(50_257) / 2  # It knows some English.
    adapter = tally.folder / "adapter/adapter_model.safetensors"
    assert all(each.any() for each in load_file(adapter).values())  # Half began as zeros.
    # The model, and a checkpoint or two with Adam's state. The frozen weights would be 280 more.
    assert size_of(tally.folder / "run") < 8 * adapter.stat().st_size


def test_resnet_is_fine_tuned_with_mixup_and_averaged(tally, hf_python):
    run(tally, hf_python, "timm_mixup")
    saved = torch.load(tally.folder / "averaged.pt")
    averaged, last = (
        load_file(tally.folder / f"run/{name}.safetensors") for name in ("model.ema", "model")
    )
    assert torch.equal(saved["fc.weight"], averaged["fc.weight"])
    assert not torch.equal(last["fc.weight"], averaged["fc.weight"])


@pytest.mark.usefixtures("notebook")
def test_the_recipe_for_a_lightning_module_gives_lightnings_weights_and_figures(tally):
    import lightning  # It takes seconds.

    from examples.attached.lightning_module import Classifier, fit, points

    ours, train_set, val_set = Classifier(), points(200), points(50)
    theirs = copy.deepcopy(ours)
    job = fit(ours, train_set, val_set, global_batch=64, slice_size=16, epochs=5, shuffle=False)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(max_epochs=5, accelerator="cpu", **quiet)
    trainer.fit(theirs, *(torch.utils.data.DataLoader(each, 64) for each in (train_set, val_set)))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)
    (figures,) = trainer.validate(theirs, torch.utils.data.DataLoader(val_set, 64))
    assert job.result["eval"]["accuracy"] == pytest.approx(figures["accuracy"])

    recipe = re.search(r"def fit.*?return job\n", script_of("lightning_module").read_text(), re.S)
    assert recipe[0] in (tally.examples.parent / "docs/huggingface.md").read_text()

"""tally.hf.Trainer, beside transformers.Trainer on tiny models."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from bits import bits
from safetensors.torch import load_file
from tally import UsageError
from tally.hf import Trainer, _refusals
from torch.nn import functional as F
from transformers import TrainerCallback, TrainingArguments

pytestmark = pytest.mark.usefixtures("notebook")

SCRIPT = Path(__file__).parent / "programs/hf_trainer.py"
TIMES = ("_runtime", "_per_second", "_preparation_time", "total_flos")
# With Adam's usual epsilon, a gradient that is zero but for rounding moves its weight at full rate.
SETTINGS = {
    "per_device_train_batch_size": 4,
    "gradient_accumulation_steps": 3,
    "num_train_epochs": 2,
    "learning_rate": 0.01,
    "adam_epsilon": 1e-3,
    "logging_steps": 1,
    "save_strategy": "no",
    "use_cpu": True,
    "disable_tqdm": True,
}


def classifier():
    sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 9}
    dropouts = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
    config = transformers.DistilBertConfig(vocab_size=30, **sizes, **dropouts)
    return transformers.DistilBertForSequenceClassification(config)


def uncounting():
    model = classifier()
    model.accepts_loss_kwargs = False
    return model


def language_model():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=30, num_hidden_layers=1, **sizes)
    return transformers.LlamaForCausalLM(config)


def adapter():
    return peft.get_peft_model(language_model(), peft.LoraConfig(task_type="CAUSAL_LM", r=2))


def examples(count, seed=0):
    """Of several lengths, and with a column that no model takes."""
    draw = np.random.default_rng(seed)
    rows = [draw.integers(1, 30, draw.integers(2, 9)).tolist() for _ in range(count)]
    return [{"input_ids": row, "label": row[0] % 2, "source": "nowhere"} for row in rows]


def pad(features):
    assert not any("source" in each for each in features)
    rows = [torch.tensor(each["input_ids"]) for each in features]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    labels = torch.tensor([each["label"] for each in features])
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}


def pad_as_text(features):
    batch = pad(features)
    return batch | {"labels": batch["input_ids"].masked_fill(batch["input_ids"] == 0, -100)}


def margin(found):
    right = np.take_along_axis(found.predictions, found.label_ids[:, None], 1)
    return {"margin": (2 * right[:, 0] - found.predictions.sum(1)).mean()}


def token_figures(found):
    guesses, more = found.predictions
    return {
        "padding": (found.label_ids == -100).mean(),
        "eval_confidence": more["best"][found.label_ids != -100].mean(),
        "width": guesses.shape[1] + found.inputs.shape[1],
        "worst": found.losses.max(),
    }


def summed_loss(outputs, labels, num_items_in_batch):
    return F.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(examples(200))


class GrowingPenalty:
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        loss = outputs.loss + self.state.global_step * outputs.logits.square().mean()
        return (loss, outputs) if return_outputs else loss


def make(base, folder, model=classifier, mixin=None, args=None, by_init=False, **arguments):
    """An epoch has 8 batches, of which the last is short, in 3 steps."""
    transformers.set_seed(1)
    arguments |= {"model_init": model} if by_init else {}
    model = model()
    defaults = {
        "train_dataset": examples(30),
        "eval_dataset": examples(10, seed=1),
        "data_collator": pad if hasattr(model, "classifier") else pad_as_text,
    }
    if "optimizers" in arguments:
        arguments["optimizers"] = arguments["optimizers"](model)
    kind = type("Custom", (mixin, base), {}) if mixin else base
    args = TrainingArguments(folder, **SETTINGS | (args or {}))
    return kind(None if by_init else model, args, **defaults | arguments)


def train_both(callbacks=list, **case):
    both = []
    for base, folder in [(Trainer, "ours"), (transformers.Trainer, "theirs")]:
        both.append(make(base, folder, callbacks=callbacks(), **case))
        first = {name: each.clone() for name, each in both[-1].model.state_dict().items()}
        both[-1].train()
    ours, theirs = (each.model.state_dict() for each in both)
    moved, apart = (
        sum((theirs[name] - other[name]).square().sum() for name in first).sqrt()
        for other in (first, ours)
    )
    assert 0 <= apart < moved * (0.02 if both[0].args.bf16 else 1e-4)
    return both


def timeless(entry):
    return {name: value for name, value in entry.items() if not name.endswith(TIMES)}


def assert_same_logs(ours, theirs, tolerance=1e-3):
    expected = [timeless(entry) for entry in theirs.state.log_history]
    assert [timeless(entry) for entry in ours.state.log_history] == [
        pytest.approx(entry, rel=tolerance, abs=1e-6) for entry in expected
    ]


def own_optimizers(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)


CASES = {
    "a classifier with warm-up, decay and clipping": {
        "args": {
            "warmup_steps": 2,
            "weight_decay": 0.5,
            "max_grad_norm": 0.3,
            "lr_scheduler_type": "cosine",
            "eval_strategy": "epoch",
            "eval_on_start": True,
        },
        "compute_metrics": margin,
    },
    "a loss that is a mean over tokens": {
        "model": language_model,
        "args": {
            "optim": "sgd",
            "max_grad_norm": 0,
            "eval_strategy": "steps",
            "eval_steps": 4,
            "per_device_eval_batch_size": 3,
            "include_for_metrics": ["inputs", "loss"],
            "gradient_checkpointing": True,
        },
        "compute_metrics": token_figures,
        "preprocess_logits_for_metrics": lambda logits, _: (
            logits.argmax(2),
            {"best": logits.softmax(2).amax(2)},
        ),
    },
    "a loss function, whole batches, and part of an epoch": {
        "args": {"dataloader_drop_last": True, "num_train_epochs": 1.5, "data_seed": 7},
        "compute_loss_func": summed_loss,
    },
    "a subclass's loss, and optimizers of its own": {
        "mixin": GrowingPenalty,
        "optimizers": own_optimizers,
        "args": {"train_sampling_strategy": "sequential", "dataloader_num_workers": 1},
    },
    "a stream, and two sets for evaluation": {
        "train_dataset": Stream(),
        "eval_dataset": {"near": examples(6, seed=1), "far": examples(7, seed=2)},
        "compute_metrics": margin,
        "args": {"max_steps": 5, "eval_strategy": "steps", "label_smoothing_factor": 0.1},
    },
    "a mean of batches, model_init, and a class of optimizer": {
        "model": uncounting,
        "by_init": True,
        "optimizer_cls_and_kwargs": (torch.optim.Adamax, {"lr": 0.01, "eps": 1e-3}),
        "args": {
            "eval_strategy": "epoch",
            "save_strategy": "best",
            "metric_for_best_model": "loss",
        },
    },
    "a plateau": {
        "args": {
            "lr_scheduler_type": "reduce_lr_on_plateau",
            "lr_scheduler_kwargs": {"patience": 0, "factor": 0.5, "threshold": 0.5},
            "eval_strategy": "steps",
            "eval_steps": 2,
            "gradient_accumulation_steps": 1,
            "num_train_epochs": 1,
            "logging_steps": 3,
            "logging_first_step": True,
        },
    },
    "an adapter in bf16": {"model": adapter, "args": {"bf16": True}},
}


@pytest.mark.parametrize("name", CASES)
def test_the_weights_and_the_log_are_those_of_transformers(name):
    ours, theirs = train_both(**CASES[name])
    assert_same_logs(ours, theirs, 0.02 if ours.args.bf16 else 1e-3)


class Diary(TrainerCallback):
    """Notes every event. It also asks for a log and an evaluation out of turn, and then stops."""

    def __init__(self):
        self.entries = []

    def on_step_end(self, args, state, control, **_):
        self.entries.append(("on_step_end", state.global_step, state.epoch))
        control.should_log = state.global_step == 2
        control.should_evaluate |= state.global_step == 4
        control.should_training_stop = state.global_step == 5


for event in "train_begin epoch_begin step_begin log evaluate save epoch_end train_end".split():  # noqa: SIM905
    setattr(
        Diary,
        f"on_{event}",
        lambda self, args, state, control, event=event, **_: self.entries.append(
            (event, state.global_step, state.epoch)
        ),
    )


def test_callbacks_get_the_same_events_and_are_obeyed():
    args = {"eval_strategy": "epoch", "save_strategy": "epoch"}
    both = train_both(callbacks=lambda: [Diary()], args=args)
    ours, theirs = (each.pop_callback(Diary).entries for each in both)
    assert ours == theirs
    assert_same_logs(*both)
    assert both[0].state.global_step == 5


def test_early_stopping_ends_with_the_best_model_which_is_evaluated_and_saved():
    ours, theirs = train_both(
        callbacks=lambda: [transformers.EarlyStoppingCallback(2)],
        compute_metrics=margin,
        args={
            "num_train_epochs": 20,
            "eval_strategy": "epoch",
            "save_strategy": "epoch",
            "logging_strategy": "epoch",
            "save_total_limit": 2,
            "load_best_model_at_end": True,
        },
    )
    assert_same_logs(ours, theirs)
    assert ours.state.best_global_step == theirs.state.best_global_step
    assert ours.state.best_global_step < ours.state.global_step < ours.state.max_steps
    assert ours.evaluate()["eval_loss"] == pytest.approx(ours.state.best_metric)
    test_set = examples(5, seed=3)
    predictions = [each.predict(test_set).predictions for each in (ours, theirs)]
    np.testing.assert_allclose(*predictions, atol=1e-4)

    kept = [{each.name for each in Path(side).glob("checkpoint-*")} for side in ("ours", "theirs")]
    assert kept[0] == kept[1]
    ours.save_model("saved")
    for folder in ["saved", ours.state.best_model_checkpoint]:
        loaded = type(ours.model).from_pretrained(folder)
        assert bits(loaded.state_dict()) == bits(ours.model.state_dict())


def test_a_finished_job_gives_its_model_and_log_again_and_can_be_trained_on():
    class Logs:
        def compute_loss(self, *arguments, **named):
            self.log({"twice": 2.0 * self.state.global_step})
            return super().compute_loss(*arguments, **named)

    def train(folder, steps, resume=None, **options):
        args = {"max_steps": steps, "lr_scheduler_type": "constant", "save_strategy": "steps"}
        trainer = make(Trainer, folder, mixin=Logs, args=args, job_options=options)
        trainer.train(resume)
        sys.modules[Trainer.__module__]._jobs_done.clear()  # As in a new process.
        return bits(trainer.model.state_dict()), list(map(timeless, trainer.state.log_history))

    whole = train("whole", 6)
    assert [entry["twice"] for entry in whole[1] if "twice" in entry] == [0, 2, 4, 6, 8, 10]
    assert train("whole", 6, resume="whole/checkpoint-6") == whole
    train("first", 4)
    assert train("second", 6, start_from="first/tally") == whole


def test_a_cluster_that_loses_a_lane_in_a_callback_ends_as_one_lane(tally, hf_python):
    tally.output(*hf_python, SCRIPT, "alone")
    cluster = ["--servers=2", "--workers=2", "--lanes=1"]
    output = tally.run("train", "--out=run", *cluster, "--", *hf_python, SCRIPT, "cluster", "die")
    assert Path("died").exists()
    assert "two results" not in output
    assert tally.model("run") == tally.model("alone/tally")
    assert bits(load_file("cluster/model.safetensors")) == bits(load_file("run/model.safetensors"))
    alone, found = (
        json.loads(Path(each, "found.json").read_text()) for each in ("alone", "cluster")
    )
    assert found == alone
    evaluations, worst, best, log = found
    assert "eval_ema/margin" in log[0]
    assert list(Path("cluster").rglob("events.out.tfevents.*"))
    assert (evaluations, tally.result("run")["steps"]) == (5, 10)
    assert worst == max(entry.get("eval_loss", 0) for entry in log)
    assert best == max(entry.get("eval_margin", 0) for entry in log)


def test_every_training_argument_is_sorted_once_and_documented(tally):
    fields = {field.name for field in dataclasses.fields(TrainingArguments)}
    kinds = [_refusals.HONOURED, _refusals.HARMLESS, _refusals.REFUSED]
    assert sorted(name for kind in kinds for name in kind) == sorted(fields)
    page = (tally.examples.parent / "docs/huggingface.md").read_text()
    assert [name for name in _refusals.REFUSED if f"`{name}" not in page] == []


def test_arguments_are_refused_by_name_all_at_once():
    wrong = {
        "optim": "adafactor",
        "lr_scheduler_type": "greedy",
        "train_sampling_strategy": "batch_rebalance",
        "report_to": ["wandb"],
        "accelerator_config": {"split_batches": True},
        "include_num_input_tokens_seen": "all",
        "eval_do_concat_batches": False,
        "skip_memory_metrics": False,
    }
    args = TrainingArguments("out")
    for name in _refusals.REFUSED:
        setattr(args, name, wrong.get(name, True))
    with pytest.raises(UsageError) as refusal:
        Trainer(classifier(), args)
    assert [
        name for name in _refusals.REFUSED if f"refuses {name}=" not in str(refusal.value)
    ] == []


def test_what_would_not_be_honoured_is_refused():
    class OwnStep:
        def training_step(self, *_): ...

    class OwnEvaluation:
        def evaluate(self, *_): ...

    class Clips(TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__): ...

    class EndsEpoch(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_epoch_stop = True

    evaluates = {"eval_strategy": "epoch", "save_strategy": "epoch"}
    worst = evaluates | {"load_best_model_at_end": True, "greater_is_better": True}
    for message, case in {
        "Custom.training_step would not be called": {"mixin": OwnStep},
        "Custom.evaluate would not be called": {"mixin": OwnEvaluation, "args": evaluates},
        "Clips.on_pre_optimizer_step would not be called": {"callbacks": [Clips()]},
        "greater_is_better=True for the loss": {"args": worst},
        "job_options cannot have 'epochs'": {"job_options": {"epochs": 2}},
        "should_epoch_stop": {"callbacks": [EndsEpoch()]},
    }.items():
        with pytest.raises(UsageError, match=message):
            make(Trainer, "refused", **case).train()

    trainer = make(Trainer, "out", args={"max_steps": 1})
    with pytest.raises(UsageError, match="resume_from_checkpoint='other/checkpoint-5'"):
        trainer.train("other/checkpoint-5")
    with pytest.raises(UsageError, match="hyperparameter_search"):
        trainer.hyperparameter_search()
    trainer.train()
    with pytest.raises(UsageError, match=r"train\(\) is called again"):
        trainer.train()
    with pytest.raises(UsageError, match="is a run's folder"):
        trainer.save_model("out/tally")


def test_tally_alone_does_not_import_transformers(python):
    Path("plain.py").write_text("import sys, tally\nsys.exit('transformers' in sys.modules)")
    subprocess.run([*python, "plain.py"], check=True)

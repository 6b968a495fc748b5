"""Sorts what a script may ask of a Trainer into what tally does, and what it refuses by name."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import transformers
from transformers.trainer_pt_utils import AcceleratorConfig
from transformers.trainer_utils import get_last_checkpoint

from tally._errors import UsageError, Warnings

HONOURED = frozenset(
    """
    output_dir per_device_train_batch_size gradient_accumulation_steps num_train_epochs max_steps
    learning_rate lr_scheduler_kwargs warmup_steps optim_args weight_decay adam_beta1
    adam_beta2 adam_epsilon max_grad_norm label_smoothing_factor neftune_noise_alpha
    bf16 bf16_full_eval fp16_full_eval tf32 gradient_checkpointing gradient_checkpointing_kwargs
    use_cache use_cpu seed data_seed full_determinism
    logging_strategy logging_steps logging_first_step log_level
    eval_strategy eval_steps eval_on_start per_device_eval_batch_size prediction_loss_only
    include_for_metrics
    save_strategy save_steps save_total_limit
    load_best_model_at_end metric_for_best_model greater_is_better
    dataloader_drop_last dataloader_num_workers remove_unused_columns label_names length_column_name
    """.split()  # noqa: SIM905
)

# These change neither the model nor a figure: they tune what tally replaces, belong to something
# that is refused, or are only for the script to read.
HARMLESS = frozenset(
    """
    average_tokens_across_devices torch_empty_cache_steps eval_accumulation_steps
    eval_use_gather_object disable_tqdm log_on_each_node log_level_replica logging_nan_inf_filter
    save_only_model ignore_data_skip restore_callback_states_from_checkpoint
    dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor
    dataloader_multiprocessing_context dataloader_in_order
    ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_backend
    ddp_timeout local_rank fsdp_config liger_kernel_config torch_compile_backend torch_compile_mode
    run_name project trackio_space_id trackio_bucket_id trackio_static_space_id
    hub_token hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision
    do_train do_eval do_predict resume_from_checkpoint
    """.split()  # noqa: SIM905
)

OWN_CLUSTER = "tally divides the work itself; remove it, and give tally train --workers"
OWN_LOGS = (
    "it would open a run in each lane; tally writes TensorBoard's files and metrics.jsonl, and "
    "after train() you can report state.log_history"
)

# Each with the values that are accepted. Where none are listed, it must be off.
REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "optim": (
        ("adamw_torch", "adamw_torch_fused", "sgd", "adagrad", "rmsprop"),
        "the servers run torch.optim's optimizers; choose adamw_torch, sgd, adagrad or rmsprop, or "
        "pass another of torch.optim as optimizer_cls_and_kwargs=",
    ),
    "lr_scheduler_type": (
        tuple(each.value for each in transformers.SchedulerType if each.value != "greedy"),
        "its state cannot be kept through a fault; use reduce_lr_on_plateau",
    ),
    "train_sampling_strategy": (
        ("random", "sequential", "group_by_length"),
        "all slices have one size; use group_by_length",
    ),
    "report_to": (([], ["tensorboard"]), OWN_LOGS),
    "accelerator_config": (
        (AcceleratorConfig(),),
        "tally loads and divides the batches itself; remove it",
    ),
    "include_num_input_tokens_seen": (
        ("no", False),
        "no lane sees all batches; remove it, and count the tokens of the data set",
    ),
    "eval_do_concat_batches": ((True,), "compute_metrics gets the whole set joined; remove it"),
    "skip_memory_metrics": ((True,), "they would be one lane's; remove it, and see tally status"),
    "optim_target_modules": ((), "it is for optimizers that the servers lack; remove it"),
    "fp16": ((), "the servers do not scale the loss; use bf16"),
    "torch_compile": ((), "tally's checks on the model have not been tried with it; remove it"),
    "use_liger_kernel": ((), "its kernels are not known to repeat; remove it"),
    "auto_find_batch_size": (
        (),
        "the batch would depend on the host; lower per_device_train_batch_size, and raise "
        "gradient_accumulation_steps",
    ),
    "eval_delay": ((), "evaluations come at fixed intervals; remove it, or raise eval_steps"),
    "batch_eval_metrics": (
        (),
        "no lane sees all batches; remove it, and shrink the logits with "
        "preprocess_logits_for_metrics=",
    ),
    "save_on_each_node": ((), "one lane saves; remove it, and put output_dir on a shared disk"),
    "enable_jit_checkpoint": ((), "tally takes a checkpoint when it is stopped; remove it"),
    "push_to_hub": ((), "remove it, and call trainer.push_to_hub() after train()"),
    "debug": ((), "no lane sees all batches; remove it, or debug with transformers.Trainer"),
    "parallelism_config": ((), OWN_CLUSTER),
    "fsdp": ((), OWN_CLUSTER),
    "deepspeed": ((), OWN_CLUSTER),
}

IN_THE_LOOP = "tally runs the loop; move its work to compute_loss, or to a callback"
IN_EVALUATION = (
    "the cluster evaluates during training; move its work to prediction_step or compute_metrics, "
    "or set eval_strategy='no' and call evaluate() from a callback"
)
UNCALLED_METHODS = dict.fromkeys(
    [
        "training_step",
        "get_batch_samples",
        "set_initial_training_values",
        "_inner_training_loop",
        "_run_epoch",
        "_maybe_log_save_evaluate",
        "_clip_grad_norm",
        "_load_best_model",
    ],
    IN_THE_LOOP,
)
UNCALLED_IN_EVALUATION = dict.fromkeys(["evaluate", "_evaluate", "evaluation_loop"], IN_EVALUATION)
UNSENT_EVENTS = [
    "on_pre_optimizer_step",
    "on_optimizer_step",
    "on_substep_end",
    "on_prediction_step",
]
JOB_OPTIONS = """
    checkpoint_every ema start_from store_frozen on_nonfinite reproducible wire threads_per_slice
    deterministic engine
    """.split()  # noqa: SIM905


def check_arguments(args: Any) -> None:
    """Names all that it refuses at once. The fields that a subclass adds are the script's own."""
    problems = []
    for field in dataclasses.fields(transformers.TrainingArguments):
        if field.name in HONOURED | HARMLESS or not field.init:
            continue
        value = getattr(args, field.name)
        value = getattr(value, "value", value)  # An enum's.
        default = field.default_factory() if callable(field.default_factory) else field.default
        accepted, remedy = REFUSED.get(
            field.name, ((default,), "this release of tally does not know it; remove it")
        )
        if value not in accepted if accepted else value:
            problems.append(f"{field.name}={value!r}: {remedy}")
    if args.world_size > 1:
        problems.append(f"a world_size of {args.world_size}: start the script with tally train")
    if problems:
        raise UsageError("tally.hf.Trainer refuses " + "\nIt also refuses ".join(problems))


def check_job_options(options: Mapping[str, Any]) -> None:
    for name in sorted(options.keys() - JOB_OPTIONS):
        raise UsageError(
            f"job_options cannot have '{name}'; it takes {', '.join(JOB_OPTIONS)}, and "
            "TrainingArguments decide the rest"
        )


def check_subclass(trainer: Any, base: type) -> None:
    evaluates = trainer.args.eval_strategy != "no"
    for name, remedy in (UNCALLED_METHODS | (UNCALLED_IN_EVALUATION if evaluates else {})).items():
        if overrides(trainer, name, base, transformers.Trainer):
            raise UsageError(f"{type(trainer).__name__}.{name} would not be called, since {remedy}")


def check_callbacks(callbacks: Iterable[Any]) -> None:
    for callback in callbacks:
        kind = type(callback)
        is_reporter = kind.__module__.startswith("transformers.integrations")
        if is_reporter and kind.__name__ != "TensorBoardCallback":
            raise UsageError(f"tally.hf.Trainer refuses {kind.__name__}: {OWN_LOGS}")
        for event in UNSENT_EVENTS:
            if overrides(callback, event, transformers.TrainerCallback):
                raise UsageError(
                    f"{kind.__name__}.{event} would not be called, since callbacks run only "
                    "between steps; move its work to on_step_end, on_log or on_evaluate"
                )


def check_resume(checkpoint: str | bool | None, output_dir: str) -> None:
    """A restarted lane's script may find a checkpoint that the job itself has written."""
    if checkpoint is True:
        checkpoint = get_last_checkpoint(output_dir) if Path(output_dir).is_dir() else None
    if not checkpoint:
        return
    folder = Path(str(checkpoint))
    if folder.resolve().parent != Path(output_dir).resolve() or (folder / "optimizer.pt").exists():
        raise UsageError(
            f"tally.hf.Trainer refuses resume_from_checkpoint='{folder}': a run resumes from its "
            "own folder when you run it again. To go on from another run, pass "
            "job_options={'start_from': 'RUN@STEP'}; for the weights alone, use from_pretrained"
        )
    Warnings()(f"the job goes on from where its run folder has got to, and does not read {folder}")


def overrides(owner: object, name: str, *bases: type) -> bool:
    method = getattr(owner, name, None)
    function = getattr(method, "__func__", method)
    return all(function is not getattr(base, name, None) for base in bases)

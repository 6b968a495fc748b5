load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_machines"])

unit(
    name = "checkpoints",
    deps = [
        ":recent_times",
        ":shard_set",
        "//common/base:errors",
        "//common/numbers:layout",
        "//common/protocol:machine",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//server/results:event_log",
        "//server/store:checkpoint_files",
    ],
)

unit(
    name = "coordinator",
    deps = [
        ":deliveries",
        ":registrar",
        ":run",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:wire",
        "//server/results:curves",
    ],
)

unit(
    name = "deadline",
    deps = [":recent_times"],
)

unit(
    name = "exports",
    deps = [
        ":snapshot_reader",
        "//common/numbers:safetensors_encoder",
        "//common/protocol:machine",
        "//common/protocol:plan",
        "//server/store:run_store",
    ],
)

unit(
    name = "final_models",
    deps = [
        ":snapshot_reader",
        ":training",
        "//common/base:errors",
        "//common/base:sha256",
        "//common/numbers:nonfinite",
        "//common/numbers:safetensors_encoder",
        "//common/protocol:machine",
        "//job:prepared_job",
        "//server/store:outputs",
        "//server/store:run_store",
    ],
)

unit(
    name = "finished_job",
    deps = ["//common/protocol:machine"],
)

unit(
    name = "first_weights_feed",
    deps = [
        ":shard_set",
        "//common/base:errors",
        "//common/protocol:machine",
        "//job:prepared_job",
    ],
)

unit(
    name = "halt",
    deps = [
        ":checkpoints",
        ":shard_set",
        "//common/base:text",
        "//common/protocol:machine",
    ],
)

unit(
    name = "leases",
    deps = [
        "//common/base:errors",
        "//common/base:range",
        "//common/protocol:schedule",
    ],
)

unit(
    name = "liveness",
    deps = ["//common/protocol:machine"],
)

unit(name = "recent_times")

unit(
    name = "registrar",
    deps = [
        ":checkpoints",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:wire",
        "//job:attached_plan",
        "//job:prepared_job",
        "//server/store:checkpoint_files",
        "//server/store:first_weights_file",
        "//server/store:run_store",
    ],
)

unit(
    name = "reproducibility",
    deps = [
        "//common/base:errors",
        "//common/base:text",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//proto:link",
        "//server/results:event_log",
    ],
)

unit(
    name = "run",
    deps = [
        ":checkpoints",
        ":exports",
        ":final_models",
        ":first_weights_feed",
        ":halt",
        ":shard_set",
        ":snapshot_reader",
        ":snapshots",
        ":training",
        ":worker_set",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:wire",
        "//job:attached_plan",
        "//job:prepared_job",
        "//server/optimizer:gradient_clipper",
        "//server/results:event_log",
        "//server/results:step_time",
        "//server/store:program_result",
        "//server/store:resume_check",
        "//server/store:run_store",
    ],
)

unit(
    name = "shard_set",
    deps = [
        ":liveness",
        ":recent_times",
        "//common/base:errors",
        "//common/numbers:layout",
        "//common/protocol:machine",
        "//common/protocol:wire",
        "//server/optimizer:gradient_clipper",
        "//server/results:event_log",
        "//server/store:row_files",
    ],
)

unit(
    name = "snapshot_reader",
    deps = [
        ":shard_set",
        "//common/base:errors",
        "//common/numbers:layout",
        "//common/numbers:safetensors_encoder",
        "//common/protocol:wire",
    ],
)

unit(
    name = "snapshots",
    deps = [
        ":checkpoints",
        ":exports",
        ":final_models",
        ":halt",
        ":shard_set",
        ":training",
        "//common/protocol:plan",
    ],
)

unit(
    name = "training",
    deps = [
        ":deadline",
        ":hooks",
        ":reproducibility",
        ":shard_set",
        ":worker_set",
        "//common/base:errors",
        "//common/base:text",
        "//common/protocol:machine",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//job:prepared_job",
        "//server/optimizer:gradient_clipper",
        "//server/optimizer:learning_rate",
        "//server/optimizer:loop_changes",
        "//server/results:evaluation",
        "//server/results:event_log",
        "//server/results:run_history",
        "//server/results:throughput",
        "//server/store:run_store",
    ],
)

unit(
    name = "worker_health",
    deps = [
        ":recent_times",
        "//proto:link",
    ],
)

unit(
    name = "worker_set",
    deps = [
        ":leases",
        ":liveness",
        ":recent_times",
        ":worker_health",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:schedule",
        "//common/protocol:wire",
        "//server/results:evaluation",
        "//server/results:event_log",
    ],
)

unit(
    name = "hooks",
    deps = [
        ":worker_set",
        "//common/protocol:machine",
        "//server/results:evaluation",
        "//server/results:event_log",
        "//server/results:history",
        "//server/store:checkpoint_files",
        "//server/store:journal",
    ],
)

unit(
    name = "deliveries",
    deps = [
        ":exports",
        "//common/base:errors",
        "//common/protocol:machine",
        "//server/store:program_result",
        "//server/store:run_store",
    ],
)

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
        "//common/protocol:wire",
        "//server/results:event_log",
        "//server/store:checkpoint_files",
    ],
)

unit(
    name = "coordinator",
    deps = [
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
        "//common/numbers:layout",
        "//common/numbers:safetensors",
        "//common/protocol:machine",
        "//common/protocol:wire",
    ],
)

unit(
    name = "finished_job",
    deps = ["//common/protocol:machine"],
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

unit(
    name = "outputs",
    deps = [
        ":exports",
        "//common/base:errors",
        "//common/base:sha256",
        "//common/base:text",
        "//common/numbers:nonfinite",
        "//common/protocol:plan",
        "//server/results:curves",
        "//server/results:ranking",
        "//server/results:run_history",
        "//server/store:run_store",
    ],
)

unit(name = "recent_times")

unit(
    name = "registrar",
    deps = [
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//job:attached_plan",
        "//job:prepared_job",
        "//server/store:checkpoint_files",
    ],
)

unit(
    name = "run",
    deps = [
        ":checkpoints",
        ":exports",
        ":outputs",
        ":shard_set",
        ":training",
        ":worker_set",
        "//common/base:errors",
        "//common/base:text",
        "//common/protocol:machine",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//job:attached_plan",
        "//job:prepared_job",
        "//job:program_probe",
        "//server/optimizer:gradient_clipper",
        "//server/results:event_log",
        "//server/results:step_time",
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
    ],
)

unit(
    name = "training",
    deps = [
        ":deadline",
        ":shard_set",
        ":worker_set",
        "//common/base:errors",
        "//common/base:text",
        "//common/protocol:machine",
        "//common/protocol:wire",
        "//job:prepared_job",
        "//job:program_probe",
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

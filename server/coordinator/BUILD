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
        "//server/results:journal",
        "//server/store:checkpoint_files",
    ],
)

unit(
    name = "coordinator",
    deps = [
        ":reception",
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
    name = "epilogue",
    deps = ["//common/protocol:machine"],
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
    name = "form",
    deps = [
        ":recent_times",
        "//proto:link",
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
        "//server/results:standings",
        "//server/store:run_store",
    ],
)

unit(
    name = "pulse",
    deps = ["//common/protocol:machine"],
)

unit(name = "recent_times")

unit(
    name = "reception",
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
    name = "roster",
    deps = [
        ":form",
        ":leases",
        ":pulse",
        ":recent_times",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:schedule",
        "//common/protocol:wire",
        "//server/results:evaluation",
        "//server/results:journal",
    ],
)

unit(
    name = "run",
    deps = [
        ":checkpoints",
        ":exports",
        ":outputs",
        ":roster",
        ":shard_set",
        ":training",
        "//common/base:errors",
        "//common/base:text",
        "//common/protocol:machine",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//job:attached_plan",
        "//job:prepared_job",
        "//job:program_probe",
        "//server/optimizer:referee",
        "//server/results:journal",
        "//server/results:step_time",
        "//server/store:run_store",
        "//server/store:succession",
    ],
)

unit(
    name = "shard_set",
    deps = [
        ":pulse",
        ":recent_times",
        "//common/base:errors",
        "//common/numbers:layout",
        "//common/protocol:machine",
        "//common/protocol:wire",
        "//server/optimizer:referee",
        "//server/results:journal",
    ],
)

unit(
    name = "training",
    deps = [
        ":deadline",
        ":roster",
        ":shard_set",
        "//common/base:errors",
        "//common/base:text",
        "//common/protocol:machine",
        "//common/protocol:wire",
        "//job:prepared_job",
        "//job:program_probe",
        "//server/results:evaluation",
        "//server/results:journal",
        "//server/results:speedometer",
        "//server/results:standings",
        "//server/store:run_store",
    ],
)

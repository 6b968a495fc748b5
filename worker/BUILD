load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_machines",
    "//worker:__subpackages__",
])

unit(
    name = "evaluation_work",
    deps = [
        ":part_queue",
        "//common/base:ids",
        "//common/base:range",
    ],
)

unit(
    name = "gradient_pusher",
    deps = [
        ":open_steps",
        ":shard_links",
        ":workload",
        "//common/base:errors",
        "//common/protocol:machine",
    ],
)

unit(
    name = "lane_pool",
    deps = ["//model:backend"],
)

unit(
    name = "loader",
    deps = [
        ":workload",
        "//common/protocol:machine",
    ],
)

unit(
    name = "open_steps",
    deps = [
        ":part_queue",
        ":shard_links",
        ":step_sum",
        ":workload",
    ],
)

unit(
    name = "row_fetcher",
    deps = [
        ":loader",
        ":row_links",
        ":workload",
        "//common/numbers:batch_rows",
        "//common/protocol:machine",
    ],
)

unit(
    name = "row_links",
    deps = [
        "//common/base:errors",
        "//common/numbers:totals",
        "//common/protocol:row_messages",
        "//common/protocol:uplink",
        "//common/protocol:wire",
    ],
)

unit(
    name = "row_requests",
    deps = [
        "//common/base:ids",
        "//common/numbers:rows",
    ],
)

unit(
    name = "scheduler",
    deps = [
        ":evaluation_work",
        ":gradient_pusher",
        ":held_versions",
        ":hook_runner",
        ":loader",
        ":open_steps",
        ":row_fetcher",
        ":shard_links",
        ":slice_runner",
        ":stopwatch",
        ":workload",
        "//common/protocol:machine",
        "//common/protocol:wire",
    ],
)

unit(
    name = "shard_links",
    deps = [
        ":row_links",
        "//common/base:errors",
        "//common/numbers:layout",
        "//common/numbers:sum_tree",
        "//common/numbers:totals",
        "//common/protocol:machine",
        "//common/protocol:narrow",
        "//common/protocol:uplink",
        "//common/protocol:wire",
    ],
)

unit(
    name = "slice_runner",
    deps = [
        ":held_versions",
        ":lane_pool",
        ":open_steps",
        ":slice_work",
        ":workload",
        "//common/protocol:machine",
        "//common/protocol:wire",
    ],
)

unit(
    name = "step_sum",
    deps = [
        "//common/numbers:sum_tree",
        "//common/numbers:totals",
        "//model:backend",
    ],
)

unit(
    name = "worker",
    deps = [
        ":scheduler",
        ":shard_links",
        ":workload",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:uplink",
        "//common/protocol:wire",
        "//model:backend",
    ],
)

unit(
    name = "workload",
    deps = [
        ":row_requests",
        "//common/base:errors",
        "//common/base:sha256",
        "//common/numbers:batch",
        "//common/numbers:layout",
        "//common/numbers:nonfinite",
        "//common/protocol:narrow",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//data:dataset",
        "//job:data_rules",
        "//job:job_rules",
        "//model:backend",
        "//model:builder",
        "//model:init",
        "//model:metrics",
        "//model:probe",
        "//proto:checkpoint",
        "//proto:link",
        "//proto:plan",
    ],
)

unit(name = "part_queue")

unit(
    name = "stopwatch",
    deps = ["//proto:status"],
)

unit(
    name = "slice_work",
    deps = [
        ":lane_pool",
        ":row_links",
        ":step_sum",
        ":workload",
        "//common/base:errors",
        "//common/numbers:batch_rows",
    ],
)

unit(
    name = "held_versions",
    deps = [
        ":workload",
        "//common/protocol:machine",
        "//common/protocol:narrow",
    ],
)

unit(
    name = "hook_runner",
    deps = [
        ":held_versions",
        ":workload",
        "//common/protocol:machine",
        "//common/protocol:wire",
    ],
)

unit(
    name = "program_ended",
    deps = ["//common/protocol:machine"],
)

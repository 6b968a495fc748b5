load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_machines",
    "//worker:__subpackages__",
])

unit(
    name = "lane_pool",
    deps = ["//model:backend"],
)

unit(
    name = "lanes",
    deps = [
        ":held_versions",
        ":lane_pool",
        ":loader",
        ":part_queue",
        ":shard_links",
        ":slice_work",
        ":step_sum",
        ":stopwatch",
        ":sum_work",
        ":workload",
        "//common/protocol:machine",
        "//common/protocol:wire",
    ],
)

unit(
    name = "loader",
    deps = [
        ":workload",
        "//common/protocol:machine",
    ],
)

unit(
    name = "shard_links",
    deps = [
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
        ":lanes",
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
        "//common/base:errors",
        "//common/base:sha256",
        "//common/numbers:batch",
        "//common/numbers:layout",
        "//common/numbers:nonfinite",
        "//common/protocol:narrow",
        "//common/protocol:plan",
        "//common/protocol:schedule",
        "//common/protocol:wire",
        "//data:dataset",
        "//job:job_rules",
        "//model:backend",
        "//model:builder",
        "//model:init",
        "//model:probe",
        "//proto:checkpoint",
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
        ":step_sum",
        ":workload",
        "//common/base:errors",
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
    name = "sum_work",
    deps = [
        ":shard_links",
        ":step_sum",
        ":workload",
        "//common/base:errors",
    ],
)

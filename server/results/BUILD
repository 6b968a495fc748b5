load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_machines",
    "//server/coordinator:__pkg__",
    "//server/store:__pkg__",
])

unit(
    name = "best",
    deps = [
        "//proto:checkpoint",
        "//proto:job",
        "//proto:status",
    ],
)

unit(
    name = "curves",
    deps = [
        ":run_history",
        ":scalars",
        "//common/base:json",
        "//common/base:range",
        "//proto:status",
        "@deps//:json",
    ],
)

unit(
    name = "evaluation",
    deps = [
        "//common/base:errors",
        "//common/base:ids",
        "//common/base:text",
        "//common/numbers:floats",
        "//common/numbers:sum_tree",
        "//common/numbers:totals",
        "//common/protocol:schedule",
        "//common/protocol:wire",
        "//proto:link",
    ],
)

unit(
    name = "event_log",
    deps = ["//common/protocol:machine"],
)

unit(
    name = "history",
    deps = [
        ":best",
        ":plateau",
        "//common/base:ids",
        "//common/base:json",
        "//common/numbers:floats",
        "//common/numbers:totals",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//proto:checkpoint",
        "@deps//:json",
    ],
)

unit(
    name = "ranking",
    deps = [
        "//data/table:csv",
        "//proto:status",
    ],
)

unit(
    name = "run_history",
    deps = [
        ":evaluation",
        ":history",
        "//common/base:errors",
        "//common/protocol:plan",
        "//job:sweep",
        "//model:metrics",
        "//proto:link",
        "//proto:preprocessing",
    ],
)

unit(
    name = "step_time",
    deps = ["//proto:status"],
)

unit(
    name = "tensorboard_log",
    deps = [
        ":scalars",
        "//common/base:file_system",
        "//common/base:json",
        "//common/numbers:floats",
        "//proto:tensorboard",
        "@deps//:json",
    ],
)

unit(
    name = "throughput",
    deps = [
        "//common/base:ids",
        "//proto:status",
    ],
)

unit(
    name = "plateau",
    deps = [
        ":best",
        "//proto:checkpoint",
        "//proto:job",
    ],
)

unit(
    name = "scalars",
    deps = [
        "//common/base:json",
        "@deps//:json",
    ],
)

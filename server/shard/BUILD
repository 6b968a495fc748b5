load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_machines"])

unit(
    name = "admission",
    deps = [
        "//common/base:ids",
        "//common/numbers:sum_tree",
    ],
)

unit(
    name = "chunk_sum",
    deps = [
        "//common/numbers:floats",
        "//common/numbers:sum_tree",
        "//common/numbers:totals",
    ],
)

unit(
    name = "host_memory",
    deps = [
        ":shard_memory",
        "//common/numbers:vector_add",
        "//common/protocol:narrow",
    ],
)

unit(
    name = "memory_cap",
    deps = [
        "//common/numbers:layout",
        "//common/protocol:plan",
        "//common/protocol:schedule",
        "//proto:job",
        "//server/optimizer",
    ],
)

unit(
    name = "shard",
    test_deps = ["//tests/support:script"],
    deps = [
        ":host_memory",
        ":shard_service",
        ":shard_state",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:uplink",
        "//common/protocol:wire",
        "//server/store:checkpoint_files",
    ],
)

unit(
    name = "shard_memory",
    deps = [
        "//common/numbers:floats",
        "//common/numbers:layout",
        "//server/optimizer",
        "//server/store:checkpoint_files",
    ],
)

unit(
    name = "shard_service",
    deps = [
        ":admission",
        ":shard_state",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:wire",
    ],
)

unit(
    name = "shard_state",
    deps = [
        ":chunk_sum",
        ":shard_memory",
        "//common/base:errors",
        "//common/numbers:layout",
        "//common/protocol:machine",
        "//common/protocol:schedule",
        "//common/protocol:wire",
        "//server/optimizer",
        "//server/optimizer:learning_rate",
        "//server/optimizer:loop_changes",
        "//server/store:checkpoint_files",
    ],
)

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
    name = "aggregator",
    deps = [
        ":chunk_sum",
        ":shard_memory",
        ":shard_plan",
        ":shard_tasks",
        "//common/base:errors",
        "//common/protocol:wire",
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
        "//common/numbers:floats",
        "//common/numbers:safetensors_encoder",
        "//common/protocol:plan",
        "//server/optimizer:optimizer_settings",
        "//server/optimizer:whole_rules",
    ],
)

unit(
    name = "pinned_snapshots",
    deps = [
        ":shard_state",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:uplink",
        "//common/protocol:wire",
    ],
)

unit(
    name = "retained_weights",
    deps = [
        ":shard_memory",
        ":shard_plan",
        ":version_store",
    ],
)

unit(
    name = "row_service",
    deps = [
        ":shard_rows",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:row_messages",
        "//common/protocol:wire",
    ],
)

unit(
    name = "shard",
    test_deps = ["//tests/support:script"],
    deps = [
        ":host_memory",
        ":pinned_snapshots",
        ":shard_checkpoint",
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
    name = "shard_checkpoint",
    deps = [
        ":shard_state",
        "//common/base:errors",
        "//common/base:text",
        "//common/protocol:wire",
        "//proto:link",
        "//server/embeddings:embedding_store",
        "//server/store:checkpoint_files",
        "//server/store:row_files",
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
    name = "shard_plan",
    deps = [
        "//common/base:errors",
        "//common/numbers:floats",
        "//common/numbers:layout",
        "//common/protocol:intervals",
        "//common/protocol:schedule",
        "//common/protocol:wire",
        "//proto:link",
        "//server/optimizer:optimizer_settings",
        "//server/store:checkpoint_files",
    ],
)

unit(
    name = "shard_rows",
    deps = [
        ":shard_plan",
        ":shard_tasks",
        "//common/numbers:sum_tree",
        "//common/numbers:totals",
        "//common/protocol:wire",
        "//server/embeddings:embedding_store",
        "//server/optimizer",
    ],
)

unit(
    name = "shard_service",
    deps = [
        ":admission",
        ":row_service",
        ":shard_state",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:wire",
    ],
)

unit(
    name = "shard_state",
    deps = [
        ":aggregator",
        ":retained_weights",
        ":shard_memory",
        ":shard_plan",
        ":shard_rows",
        ":shard_tasks",
        ":updater",
        ":version_store",
        "//common/base:errors",
        "//common/protocol:machine",
        "//common/protocol:wire",
        "//server/optimizer:loop_changes",
    ],
)

unit(
    name = "shard_tasks",
    deps = ["//common/protocol:machine"],
)

unit(
    name = "updater",
    deps = [
        ":aggregator",
        ":shard_memory",
        ":shard_plan",
        ":shard_tasks",
        "//proto:link",
        "//server/optimizer",
        "//server/optimizer:learning_rate",
    ],
)

unit(
    name = "version_store",
    deps = [
        ":shard_memory",
        ":shard_plan",
        "//common/numbers:floats",
        "//common/numbers:totals",
    ],
)

load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_machines"])

unit(
    name = "admission",
    deps = [
        "//common:ids",
        "//common:sum_tree",
    ],
)

unit(
    name = "chunk_sum",
    deps = [
        "//common:floats",
        "//common:sum_tree",
        "//common:totals",
    ],
)

unit(
    name = "coordinator",
    deps = [
        ":evaluation",
        ":history",
        ":roster",
        ":run_store",
        ":shard_set",
        "//common:errors",
        "//common:layout",
        "//common:machine",
        "//common:safetensors",
        "//common:sha256",
        "//common:wire",
    ],
)

unit(
    name = "evaluation",
    deps = [
        "//common:errors",
        "//common:schedule",
        "//common:sum_tree",
        "//common:wire",
    ],
)

unit(
    name = "history",
    deps = [
        "//common:json",
        "//common:schedule",
        "//common:totals",
        "//proto:status",
    ],
)

unit(
    name = "leases",
    deps = [
        "//common:errors",
        "//common:range",
        "//common:schedule",
    ],
)

unit(
    name = "optimizer",
    test_deps = [
        "//common:random",
        "@deps//:highway",
    ],
    deps = [
        ":optimizer_passes",
        "//common:floats",
        "//common:layout",
        "//common:portable_math",
        "//common:totals",
        "//proto:job",
    ],
)

unit(
    name = "optimizer_passes",
    deps = ["@deps//:highway"],
)

unit(
    name = "roster",
    deps = [
        ":leases",
        "//common:errors",
        "//common:machine",
        "//common:wire",
    ],
)

unit(
    name = "run_folder",
    deps = [
        ":run_store",
        "//common:errors",
        "//common:files",
        "//common:job_file",
        "//common:json",
    ],
)

unit(
    name = "run_store",
    deps = [
        "//common:floats",
        "//proto:status",
    ],
)

unit(
    name = "shard",
    test_deps = ["//tests/support:script"],
    deps = [
        ":admission",
        ":shard_state",
        "//common:errors",
        "//common:machine",
        "//common:uplink",
        "//common:wire",
    ],
)

unit(
    name = "shard_set",
    deps = [
        "//common:errors",
        "//common:layout",
        "//common:machine",
        "//common:wire",
    ],
)

unit(
    name = "shard_state",
    deps = [
        ":chunk_sum",
        ":optimizer",
        "//common:errors",
        "//common:layout",
        "//common:machine",
        "//common:schedule",
        "//common:vector_add",
        "//common:wire",
    ],
)

unit(
    name = "epilogue",
    deps = ["//common:machine"],
)

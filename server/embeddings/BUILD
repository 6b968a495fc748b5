load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_machines",
    "//server/shard:__pkg__",
    "//server/store:__pkg__",
])

unit(
    name = "embedding_store",
    deps = [
        ":record_map",
        "//common/numbers:layout",
        "//common/numbers:rows",
        "//common/numbers:safetensors_encoder",
        "//common/protocol:wire",
        "//proto:status",
        "//server/optimizer:optimizer_settings",
        "//server/optimizer:row_rule",
    ],
)

unit(
    name = "page_pool",
    deps = [
        "//common/numbers:floats",
    ],
)

unit(
    name = "record_map",
    test_deps = ["//common/numbers:random"],
    deps = [
        ":page_pool",
        "//common/base:ids",
        "//common/base:range",
        "//common/numbers:embedding_table",
        "//common/numbers:floats",
    ],
)

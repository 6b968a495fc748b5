load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_machines",
    "//server/coordinator:__pkg__",
    "//server/embeddings:__pkg__",
    "//server/shard:__pkg__",
    "//server/store:__pkg__",
])

# They let the compiler vectorise the rules, and change no value.
VECTORISING = [
    "-O3",
    "-fno-math-errno",
    "-fno-trapping-math",
]

unit(
    name = "gradient_clipper",
    deps = [
        "//common/numbers:layout",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//proto:link",
    ],
)

unit(
    name = "host_update",
    copts = VECTORISING,
    deps = [
        ":update_rules",
        "//common/numbers:vector_targets",
    ],
)

# Without Abseil, since nvcc reads it.
cc_library(
    name = "update_rules",
    hdrs = ["update_rules.h"],
    deps = ["//common/base:host_device"],
)

unit(
    name = "learning_rate",
    deps = [
        "//common/base:ids",
        "//common/numbers:portable_math",
        "//common/protocol:schedule",
        "//proto:job",
    ],
)

unit(
    name = "loop_changes",
    deps = [
        "//common/base:errors",
        "//common/base:text",
        "//common/numbers:floats",
        "//common/numbers:layout",
        "//common/numbers:totals",
        "//common/protocol:wire",
        "//proto:totals",
    ],
)

unit(
    name = "optimizer",
    test_deps = [
        "//common/numbers:random",
        "@deps//:highway",
    ],
    deps = [
        ":host_update",
        ":loop_changes",
        ":optimizer_settings",
        ":rule_choice",
        ":update_rules",
        ":whole_rules",
        "//common/numbers:floats",
        "//common/numbers:layout",
        "//common/numbers:totals",
        "//proto:job",
        "//proto:plan",
    ],
)

unit(
    name = "optimizer_settings",
    deps = [
        ":loop_changes",
        ":rule_choice",
        "//common/base:ids",
        "//common/numbers:totals",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//proto:plan",
    ],
)

unit(
    name = "row_rule",
    copts = VECTORISING,
    deps = [
        ":rule_choice",
        "//common/numbers:portable_math",
        "//proto:job",
    ],
)

unit(
    name = "rule_choice",
    deps = [
        ":update_rules",
        "//common/numbers:portable_math",
        "//proto:job",
        "//proto:plan",
    ],
)

unit(
    name = "whole_rules",
    copts = VECTORISING,
    deps = [
        ":host_update",
        ":update_rules",
        "//common/numbers:bfloat16",
        "//common/numbers:matrix_product",
        "//proto:plan",
    ],
)

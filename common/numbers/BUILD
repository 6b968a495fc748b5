load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_common",
    "//common/protocol:__pkg__",
])

unit(
    name = "batch",
    deps = [":id_lists"],
)

unit(
    name = "batch_rows",
    deps = [
        ":batch",
        ":rows",
    ],
)

unit(
    name = "bfloat16",
    deps = ["//common/base:host_device"],
)

unit(
    name = "embedding_table",
    deps = [
        ":random",
        "//common/base:errors",
        "//common/base:range",
        "//common/base:sha256",
        "//proto:plan",
    ],
)

unit(name = "floats")

unit(
    name = "id_lists",
    copts = ["-O3"],
    deps = [
        ":rows",
    ],
)

unit(
    name = "layout",
    deps = [
        ":embedding_table",
        "//common/base:errors",
        "//common/base:ids",
        "//common/base:range",
        "//proto:plan",
    ],
)

unit(
    name = "matrix_product",
    test_deps = [":random"],
    deps = [
        ":bfloat16",
        ":vector_targets",
    ],
)

unit(
    name = "nonfinite",
    deps = [
        ":floats",
        ":layout",
    ],
)

unit(
    name = "portable_math",
    deps = ["//common/base:host_device"],
)

unit(name = "random")

unit(
    name = "rows",
    copts = ["-O3"],
    test_deps = [":random"],
    deps = [
        ":embedding_table",
    ],
)

unit(
    name = "safetensors",
    deps = [
        ":floats",
        ":layout",
        "//common/base:errors",
        "@deps//:json",
    ],
)

unit(
    name = "safetensors_encoder",
    test_deps = [
        ":safetensors",
        "@deps//:protobuf",
    ],
    deps = [
        ":floats",
        ":layout",
        "@deps//:json",
    ],
)

unit(
    name = "sum_tree",
    deps = ["//common/base:range"],
)

unit(
    name = "totals",
    test_deps = ["@deps//:protobuf"],
    deps = ["//proto:totals"],
)

unit(
    name = "vector_add",
    deps = [":vector_targets"],
)

unit(
    name = "vector_targets",
    deps = ["@deps//:highway"],
)

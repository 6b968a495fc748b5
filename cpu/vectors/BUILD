load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//cpu:__subpackages__"])

cc_library(
    name = "vector",
    textual_hdrs = [
        "exp-inl.h",
        "vector-inl.h",
    ],
    deps = ["//common/numbers:vector_targets"],
)

unit(
    name = "channels",
    deps = [":vector"],
)

unit(
    name = "functions",
    test_deps = [":isa"],
    deps = [
        ":vector",
        "//model/ops:arithmetic",
    ],
)

unit(
    name = "isa",
    visibility = [
        "//:above_backends",
        "//cpu:__subpackages__",
    ],
    deps = [
        "//common/base:errors",
        "@deps//:highway",
    ],
)

unit(
    name = "max_pool",
    deps = [
        ":vector",
        "//model/ops:axis",
    ],
)

unit(
    name = "rows",
    deps = [":vector"],
)

unit(
    name = "score_tile",
    deps = [":vector"],
)

unit(
    name = "transpose",
    deps = [":vector"],
)

load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//cpu:__subpackages__"])

cc_library(
    name = "vector",
    textual_hdrs = ["vector-inl.h"],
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
        "//model:graph",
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
        "//model:axis",
    ],
)

unit(
    name = "transpose",
    deps = [":vector"],
)

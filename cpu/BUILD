load("//tools/bazel:rules.bzl", "gtest", "unit")

unit(
    name = "backend",
    test_deps = ["//tests/conformance"],
    visibility = ["//:above_backends"],
    deps = [
        ":engine",
        ":isa",
        ":memory",
        "//common:errors",
        "//common:host_limits",
        "//model:backend",
        "//model:dataflow",
    ],
)

unit(
    name = "engine",
    deps = [
        ":kernels",
        ":memory",
        "//common:vector_add",
        "//model:backend",
        "//model:dataflow",
        "//model:loss",
    ],
)

unit(
    name = "isa",
    deps = [
        "//common:errors",
        "//proto:job",
        "@deps//:onednn",
    ],
)

cc_library(
    name = "kernels",
    srcs = [
        "batch_norm.cc",
        "conv.cc",
        "elementwise.cc",
        "group_norm.cc",
        "linear.cc",
        "spatial.cc",
    ],
    hdrs = ["kernels.h"],
    deps = [
        ":memory",
        ":primitive",
        "//common:totals",
        "//common:vector_add",
        "//model:graph",
    ],
)

unit(
    name = "memory",
    deps = [
        ":primitive",
        "//common:vector_add",
        "//model:backend",
    ],
)

unit(
    name = "primitive",
    deps = [
        "//common:floats",
        "//model:graph",
        "@deps//:onednn",
    ],
)

gtest(
    name = "steady_state_test",
    deps = [
        ":backend",
        "//model:builder",
        "//model:init",
        "//tests/support:jobs",
    ],
)

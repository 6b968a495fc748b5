load("//tools/bazel:rules.bzl", "gtest", "library", "unit")

unit(
    name = "backend",
    test_deps = ["//tests/conformance"],
    visibility = ["//:above_backends"],
    deps = [
        ":engine",
        ":isa",
        ":kernels",
        ":memory",
        "//common/base:errors",
        "//common/base:host_limits",
        "//model:backend",
        "//model:bands",
        "//model:dataflow",
        "//model:fusion",
    ],
)

unit(
    name = "engine",
    deps = [
        ":kernels",
        ":memory",
        "//common/numbers:vector_add",
        "//model:backend",
        "//model:bands",
        "//model:dataflow",
        "//model:loss",
    ],
)

unit(
    name = "isa",
    deps = [
        "//common/base:errors",
        "//proto:job",
        "@deps//:onednn",
    ],
)

library(
    name = "kernels",
    srcs = [
        "batch_norm.cc",
        "bias.cc",
        "conv.cc",
        "elementwise.cc",
        "group_norm.cc",
        "linear.cc",
        "spatial.cc",
        "taps.cc",
        "unpacked_linear.cc",
        "unpacked_linear.h",
        "winograd.cc",
    ],
    hdrs = [
        "kernels.h",
        "own_convs.h",
    ],
    deps = [
        ":memory",
        ":primitive",
        "//common/base:ids",
        "//common/numbers:totals",
        "//common/numbers:vector_add",
        "//cpu/products:product",
        "//cpu/products:winograd_transforms",
        "//model:graph",
    ],
)

unit(
    name = "memory",
    deps = [
        ":primitive",
        "//common/numbers:vector_add",
        "//common/protocol:narrow",
        "//cpu/products:filters",
        "//model:backend",
    ],
)

unit(
    name = "primitive",
    deps = [
        "//common/numbers:floats",
        "//model:graph",
        "@deps//:onednn",
    ],
)

gtest(
    name = "packed_test",
    deps = [
        ":backend",
        "//model:builder",
        "//tests/support:jobs",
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

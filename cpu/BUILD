load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_visibility = ["//cpu:__subpackages__"])

unit(
    name = "backend",
    test_deps = ["//tests/conformance"],
    visibility = ["//:above_backends"],
    deps = [
        ":engine",
        ":memory",
        ":threads",
        "//common/base:errors",
        "//common/base:host_limits",
        "//cpu/conv",
        "//cpu/ops",
        "//cpu/vectors:isa",
        "//model:backend",
        "//model/passes:plan",
    ],
)

unit(
    name = "channel_sums",
    deps = [
        ":scratch",
        ":threads",
        "//cpu/vectors:channels",
    ],
)

unit(
    name = "engine",
    deps = [
        ":kernels",
        ":scratch",
        "//common/numbers:vector_add",
        "//cpu/ops",
        "//model:backend",
        "//model:executor",
    ],
)

unit(
    name = "kernels",
    deps = [
        ":memory",
        ":threads",
        "//common/base:ids",
        "//common/numbers:vector_add",
        "//cpu/vectors:channels",
        "//model:executor",
        "//model/ops:settings",
    ],
)

unit(
    name = "memory",
    deps = [
        ":threads",
        "//common/numbers:vector_add",
        "//common/protocol:narrow",
        "//cpu/products:filters",
        "//model:backend",
    ],
)

unit(
    name = "scratch",
    deps = ["//common/numbers:floats"],
)

unit(
    name = "threads",
    deps = ["//common/base:range"],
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

gtest(
    name = "same_bits_test",
    deps = [
        ":backend",
        "//cpu/vectors:isa",
        "//model:builder",
        "//model:init",
        "//model:probe",
        "//tests/conformance:cases",
        "//tests/support:jobs",
    ],
)

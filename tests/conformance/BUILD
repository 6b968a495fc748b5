load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_testonly = True)

unit(
    name = "cases",
    visibility = ["//visibility:public"],
    deps = [
        ":op_cases",
        "//model:builder",
        "//model:graph",
        "//model:graph_builder",
        "//tests/support:jobs",
        "//tests/support:testing",
    ],
)

# Without GoogleTest, since tests/golden builds it for Arm.
unit(
    name = "op_cases",
    visibility = ["//tests/golden:__pkg__"],
    deps = [
        "//common/base:json",
        "//model:graph",
        "//model:graph_builder",
        "//model/ops:catalog",
    ],
)

unit(
    name = "conformance",
    visibility = ["//visibility:public"],
    deps = [
        ":cases",
        ":reference",
        "//model:backend",
        "//model:probe",
        "//tests/support:testing",
    ],
    alwayslink = True,
)

unit(
    name = "reference",
    deps = [
        "//common/base:ids",
        "//common/numbers:batch",
        "//model:graph",
        "//model/ops:op",
    ],
)

gtest(
    name = "onnx_test",
    deps = [
        ":cases",
        ":reference",
        "//model:onnx",
        "//model:probe",
        "@deps//:json",
    ],
)

load("//tools/bazel:rules.bzl", "gtest", "library", "unit")

package(default_testonly = True)

library(
    name = "cases",
    srcs = [
        "cases.cc",
        "op_cases.cc",
        "op_cases.h",
    ],
    hdrs = ["cases.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//common/base:json",
        "//model:builder",
        "//model:graph",
        "//model:graph_builder",
        "//model/ops:catalog",
        "//tests/support:jobs",
        "//tests/support:testing",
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
    name = "cases_test",
    deps = [":cases"],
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

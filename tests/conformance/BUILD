load("//tools/bazel:rules.bzl", "unit")

package(default_testonly = True)

unit(
    name = "cases",
    visibility = ["//visibility:public"],
    deps = [
        "//model:builder",
        "//model:graph",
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
    ],
)

load("//tools/bazel:rules.bzl", "unit")

package(default_testonly = True)

unit(
    name = "conformance",
    visibility = ["//visibility:public"],
    deps = [
        ":reference",
        "//model:backend",
        "//model:builder",
        "//tests/support:jobs",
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

load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_testonly = True)

unit(
    name = "shuffled_host",
    deps = ["//common:machine"],
)

gtest(
    name = "same_bytes_test",
    size = "medium",
    deps = [
        ":shuffled_host",
        "//cluster:prepare",
        "//cpu:backend",
        "//server:coordinator",
        "//server:shard",
        "//tests/support:arrays",
        "//tests/support:jobs",
        "//worker",
    ],
)

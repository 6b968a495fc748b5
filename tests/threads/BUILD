load("//tools/bazel:rules.bzl", "gtest")

gtest(
    name = "host_test",
    deps = [
        "//cluster/host",
        "//common/base:files",
        "//cpu:backend",
        "//server/coordinator",
        "//server/shard",
        "//tests/simulator:cluster",
        "//worker",
    ],
)

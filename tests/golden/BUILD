load("//tools/bazel:rules.bzl", "library")

package(default_testonly = True)

library(
    name = "digests_main",
    srcs = ["digests.cc"],
    deps = [
        "//common/base:errors",
        "//common/protocol:plan",
        "//cpu:backend",
        "//cpu/vectors:isa",
        "//data:augment",
        "//data:mixer",
        "//job:job_file",
        "//model:builder",
        "//model:init",
        "//model:probe",
        "//server/optimizer",
        "//server/optimizer:learning_rate",
        "//tests/conformance:op_cases",
    ],
)

cc_binary(
    name = "digests",
    deps = [":digests_main"],
)

load("//tools/bazel:rules.bzl", "library")

library(
    name = "ops",
    srcs = glob(["*.cc"]) + ["linear_products.h"],
    hdrs = ["operators.h"],
    # This code only queues work, and a slice replays what it queued.
    copts = ["-O1"],
    visibility = ["//cuda:__subpackages__"],
    deps = [
        "//cuda/slice:lane_resources",
        "//cuda/slice:lane_tensors",
        "//model:executor",
        "//model/ops:settings",
    ],
)

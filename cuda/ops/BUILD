load("//tools/bazel:rules.bzl", "library")

library(
    name = "ops",
    srcs = glob(["*.cc"]) + ["linear_products.h"],
    hdrs = ["operators.h"],
    visibility = ["//cuda:__subpackages__"],
    deps = [
        "//cuda/slice:lane_resources",
        "//cuda/slice:lane_tensors",
        "//model:executor",
        "//model/ops:mapping",
        "//model/ops:settings",
    ],
)

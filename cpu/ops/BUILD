load("//tools/bazel:rules.bzl", "library")

library(
    name = "ops",
    srcs = glob(["*.cc"]),
    hdrs = ["families.h"],
    visibility = ["//cpu:__pkg__"],
    deps = [
        "//common/numbers:portable_math",
        "//common/numbers:vector_add",
        "//cpu:channel_sums",
        "//cpu:kernels",
        "//cpu:scratch",
        "//cpu/conv",
        "//cpu/products:matrices",
        "//cpu/vectors:functions",
        "//cpu/vectors:maps",
        "//cpu/vectors:max_pool",
        "//cpu/vectors:rows",
        "//cpu/vectors:score_tile",
        "//cpu/vectors:transpose",
        "//model/ops:mapping",
        "//model/ops:op",
    ],
)

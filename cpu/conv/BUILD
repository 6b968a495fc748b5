load("//tools/bazel:rules.bzl", "library", "unit")

library(
    name = "conv",
    srcs = [
        "depthwise.cc",
        "direct_products.cc",
        "direction.cc",
        "winograd.cc",
    ],
    hdrs = [
        "direct_products.h",
        "direction.h",
        "methods.h",
    ],
    visibility = ["//cpu:__subpackages__"],
    deps = [
        ":filter_gradient",
        ":partial_sums",
        ":regions",
        ":unpacked_linear",
        "//cpu:channel_sums",
        "//cpu:kernels",
        "//cpu:scratch",
        "//cpu/products:depthwise",
        "//cpu/products:narrow_products",
        "//cpu/products:panels",
        "//cpu/products:product",
        "//cpu/products:winograd_transforms",
        "//cpu/vectors:functions",
        "//cpu/vectors:transpose",
    ],
)

unit(
    name = "filter_gradient",
    deps = [
        ":partial_sums",
        ":regions",
        "//cpu:kernels",
        "//cpu:scratch",
        "//cpu/products:panels",
    ],
)

unit(
    name = "partial_sums",
    deps = [
        "//common/numbers:vector_add",
        "//cpu:scratch",
        "//cpu:threads",
        "//cpu/products:product",
    ],
)

unit(
    name = "regions",
    deps = [
        "//cpu:kernels",
        "//cpu:threads",
        "//cpu/products:product",
    ],
)

unit(
    name = "unpacked_linear",
    deps = [
        "//common/numbers:vector_add",
        "//cpu:kernels",
        "//cpu:scratch",
        "//cpu/products:product",
        "//cpu/vectors:transpose",
    ],
)

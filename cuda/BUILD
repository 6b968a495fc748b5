load("@cuda//:toolkit.bzl", "TOOLKIT")
load("//tools/bazel:nvcc.bzl", "nvcc_object")
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//tests/gpu:__subpackages__"])

unit(
    name = "api",
    deps = [
        ":launch",
        ":library",
        "//common:errors",
        "//cuda/kernels",
        "@cuda//:runtime",
    ],
)

unit(
    name = "backend",
    deps = [
        ":api",
        ":engine",
        ":memory",
        "//common:errors",
        "//model:backend",
        "//model:dataflow",
    ],
)

cc_library(
    name = "discovery",
    srcs = ["discovery.cc" if TOOLKIT.found else "discovery_without_toolkit.cc"],
    hdrs = ["discovery.h"],
    linkstatic = True,
    visibility = ["//:above_backends"],
    deps = [
        "//common:errors",
        "//model:backend",
    ] + ([":backend"] if TOOLKIT.found else []),
)

unit(
    name = "engine",
    deps = [
        ":memory",
        ":operators",
        "//common:errors",
        "//model:backend",
        "//model:dataflow",
        "//model:loss",
    ],
)

unit(
    name = "exchange",
    deps = [":stream"],
)

unit(
    name = "flat_vector",
    deps = [
        ":stream",
        "//common:layout",
        "//common:range",
    ],
)

unit(
    name = "gpu",
    deps = [
        ":api",
        "//common:errors",
    ],
)

unit(
    name = "lane",
    deps = [":stream"],
)

cc_library(
    name = "launch",
    srcs = [":launch_object"],
    hdrs = ["launch.h"],
    linkstatic = True,
    deps = [
        "//cuda/kernels",
        "@cuda//:runtime",
    ],
)

nvcc_object(
    name = "launch_object",
    src = "launch.cu",
    hdrs = ["launch.h"],
    deps = [
        "//cuda/kernels",
        "@cuda//:headers",
    ],
)

unit(
    name = "library",
    deps = ["//common:errors"],
)

unit(
    name = "memory",
    deps = [
        ":exchange",
        ":flat_vector",
        ":pool",
        "//common:errors",
        "//model:backend",
    ],
)

cc_library(
    name = "operators",
    srcs = [
        "batch_norm.cc",
        "bias.cc",
        "conv.cc",
        "elementwise.cc",
        "group_norm.cc",
        "linear.cc",
        "spatial.cc",
    ],
    hdrs = ["operators.h"],
    linkstatic = True,
    deps = [
        ":lane",
        "//model:backend",
        "//model:graph",
    ],
)

unit(name = "pool")

unit(
    name = "stream",
    deps = [":gpu"],
)

load("@cuda//:toolkit.bzl", "TOOLKIT")
load("//tools/bazel:nvcc.bzl", "nvcc_object")
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//bench:__pkg__",
    "//cuda:__subpackages__",
    "//tests/gpu:__subpackages__",
])

unit(
    name = "api",
    deps = [
        ":launch",
        ":library",
        "//common/base:errors",
        "//cuda/kernels",
        "@cuda//:runtime",
    ],
)

unit(
    name = "backend",
    deps = [
        "//common/base:errors",
        "//cuda/memory:gpu_group",
        "//cuda/memory:shard_memory",
        "//cuda/slice:engine",
        "//cuda/slice:slice_plan",
        "//model:backend",
        "//server/shard:shard_memory",
    ],
)

cc_library(
    name = "discovery",
    srcs = ["discovery.cc" if TOOLKIT.found else "discovery_without_toolkit.cc"],
    hdrs = ["discovery.h"],
    linkstatic = True,
    visibility = ["//:above_backends"],
    deps = [
        "//common/base:errors",
        "//model:backend",
        "//server/shard:shard_memory",
    ] + ([":backend"] if TOOLKIT.found else []),
)

unit(
    name = "exchange",
    deps = [":stream"],
)

unit(
    name = "gpu",
    deps = [
        ":api",
        "//common/base:errors",
    ],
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
    report = "ptxas.txt",
    deps = [
        "//cuda/kernels",
        "@cuda//:headers",
    ],
)

unit(
    name = "library",
    deps = ["//common/base:errors"],
)

unit(name = "pool")

unit(
    name = "stream",
    deps = [":gpu"],
)

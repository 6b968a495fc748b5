load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_cluster"])

unit(
    name = "address",
    deps = ["//common:errors"],
)

unit(
    name = "daemons",
    deps = [
        ":address",
        ":device",
        ":grpc_client",
        ":grpc_server",
        ":host",
        ":prepare",
        "//common:errors",
        "//common:host_limits",
        "//common:job_file",
        "//server:coordinator",
        "//server:epilogue",
        "//server:run_folder",
        "//server:shard",
        "//worker",
    ],
)

unit(
    name = "device",
    deps = [
        "//common:errors",
        "//common:host_limits",
        "//cpu:backend",
        "//model:backend",
    ],
)

unit(
    name = "grpc_client",
    deps = [
        ":grpc_link",
        ":host",
        "//common:errors",
        "//common:files",
        "//proto:service",
    ],
)

unit(
    name = "grpc_link",
    visibility = ["//visibility:private"],
    deps = [
        ":host",
        "//proto:service",
    ],
)

unit(
    name = "grpc_server",
    deps = [
        ":address",
        ":grpc_link",
        ":host",
        "//proto:health",
        "//proto:service",
    ],
)

unit(
    name = "host",
    deps = [
        ":thread_pool",
        "//common:machine",
    ],
)

unit(
    name = "launcher",
    deps = [
        "//common:errors",
        "//common:files",
    ],
)

unit(
    name = "prepare",
    deps = [
        "//common:errors",
        "//common:host_limits",
        "//common:wire",
        "//data:dataset",
        "//model:graph",
        "//model:init",
        "//server:coordinator",
    ],
)

unit(name = "thread_pool")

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
        ":prepare",
        ":process",
        ":reporter",
        "//common:errors",
        "//common:files",
        "//common:host_limits",
        "//common:job_file",
        "//server:checkpoints",
        "//server:coordinator",
        "//server:epilogue",
        "//server:prepared_job",
        "//server:run_folder",
        "//server:run_store",
        "//server:shard",
        "//worker",
        "//worker/attached:crew",
    ],
)

unit(
    name = "device",
    deps = [
        "//common:errors",
        "//common:files",
        "//common:host_limits",
        "//cpu:backend",
        "//cuda:discovery",
        "//model:backend",
        "//model:checked_backend",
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
        "//proto:link",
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
        ":children",
        ":interrupts",
        ":reporter",
        "//common:errors",
        "//common:files",
        "//server:checkpoint_files",
    ],
)

unit(
    name = "prepare",
    deps = [
        "//common:errors",
        "//common:host_limits",
        "//common:plan",
        "//common:sha256",
        "//common:sweep",
        "//common:wire",
        "//data:dataset",
        "//data:download",
        "//model:builder",
        "//model:graph",
        "//model:init",
        "//model:pretrained",
        "//proto:job",
        "//server:prepared_job",
    ],
)

unit(name = "thread_pool")

unit(
    name = "children",
    deps = ["//common:files"],
)

unit(name = "interrupts")

unit(
    name = "process",
    deps = [
        ":grpc_client",
        ":grpc_server",
        ":host",
        ":interrupts",
        ":reporter",
    ],
)

unit(
    name = "reporter",
    deps = [
        ":trace",
        "//proto:status",
    ],
)

unit(
    name = "verify",
    deps = [
        ":daemons",
        ":device",
        ":prepare",
        ":reporter",
        "//common:errors",
        "//common:files",
        "//common:ids",
        "//common:plan",
        "//common:sha256",
        "//common:wire",
        "//data:mapped_file",
        "//server:run_folder",
        "//server:succession",
        "//worker:workload",
    ],
)

unit(
    name = "trace",
    deps = [
        "//common:errors",
        "//common:files",
    ],
)

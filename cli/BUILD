load("//tools/bazel:rules.bzl", "unit")

cc_binary(
    name = "tally",
    visibility = ["//visibility:public"],
    deps = [":main"],
)

# Apart, so that tests can link the program with a stand-in for the GPU.
cc_library(
    name = "main",
    srcs = ["main.cc"],
    linkstatic = True,
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":commands",
        "//cluster:interrupts",
        "//common:errors",
        "@deps//:absl",
        "@deps//:cli11",
    ],
    alwayslink = True,
)

cc_library(
    name = "commands",
    srcs = [
        "check.cc",
        "commands.cc",
        "predict.cc",
    ],
    hdrs = ["commands.h"],
    linkstatic = True,
    deps = [
        ":columns",
        ":console",
        ":prediction",
        ":status_view",
        "//cluster:daemons",
        "//cluster:device",
        "//cluster:grpc_client",
        "//cluster:interrupts",
        "//cluster:launcher",
        "//cluster:prepare",
        "//cluster:verify",
        "//common:errors",
        "//common:json",
        "//common:plan",
        "//common:sha256",
        "//common:sweep",
        "//data:mapped_file",
        "//data:queries",
        "//data/table:csv",
        "//model:builder",
        "//model:dataflow",
        "//model:pretrained",
        "//server:evaluation",
        "//server:memory_cap",
        "//server:run_folder",
        "//server:standings",
        "//worker:workload",
        "@deps//:json",
    ],
)

unit(
    name = "console",
    deps = [
        ":status_view",
        "//cluster:reporter",
        "//common:text",
    ],
)

unit(
    name = "status_view",
    deps = [
        ":columns",
        "//common:text",
        "//proto:status",
        "//server:evaluation",
        "//server:ranking",
    ],
)

unit(
    name = "columns",
    deps = ["//common:text"],
)

unit(
    name = "prediction",
    deps = [
        "//common:portable_math",
        "//proto:job",
        "//proto:preprocessing",
    ],
)

load("//tools/bazel:rules.bzl", "unit")

cc_binary(
    name = "tally",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":commands",
        "//common:errors",
        "@deps//:absl",
        "@deps//:cli11",
    ],
)

unit(
    name = "commands",
    deps = [
        ":console",
        ":status_view",
        "//cluster:daemons",
        "//cluster:grpc_client",
        "//cluster:launcher",
        "//common:errors",
        "//common:host_limits",
        "//common:json",
        "//common:sha256",
        "//data:mapped_file",
        "//server:evaluation",
        "//server:run_folder",
    ],
)

unit(
    name = "console",
    deps = [
        ":status_view",
        "//cluster:daemons",
        "//common:text",
    ],
)

unit(
    name = "status_view",
    deps = [
        "//common:text",
        "//proto:status",
        "//server:evaluation",
    ],
)

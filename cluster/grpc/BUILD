load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_cluster",
    "//cluster/launch:__pkg__",
    "//cluster/page:__pkg__",
])

unit(name = "connection_limits")

unit(
    name = "credentials",
    deps = [
        ":tls",
        "//cluster/host:address",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:sha256",
        "//common/storage:buckets",
        "//common/storage:location",
        "//server/leases:lease_files",
        "//server/store:run_folder",
        "@deps//:crypto",
    ],
)

unit(
    name = "grpc_client",
    deps = [
        ":connection_limits",
        ":credentials",
        ":grpc_link",
        ":grpc_security",
        "//cluster/host",
        "//common/base:errors",
        "//common/base:files",
        "//proto:service",
    ],
)

unit(
    name = "grpc_link",
    deps = [
        "//cluster/host",
        "//common/protocol:wire",
        "//proto:link",
        "@deps//:grpc",
    ],
)

unit(
    name = "grpc_security",
    deps = [
        ":credentials",
        "//common/base:text",
        "@deps//:grpc",
    ],
)

unit(
    name = "grpc_server",
    deps = [
        ":connection_limits",
        ":credentials",
        ":grpc_link",
        ":grpc_security",
        "//cluster/host",
        "//cluster/host:address",
        "//proto:health",  # For reflection.
        "//proto:service",
        "@deps//:grpc",
    ],
)

unit(
    name = "tls",
    deps = [
        "//common/base:errors",
        "//common/base:files",
        "@deps//:crypto",
    ],
)

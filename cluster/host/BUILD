load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_cluster",
    "//cluster/grpc:__pkg__",
    "//cluster/launch:__pkg__",
    "//cluster/page:__pkg__",
])

unit(
    name = "address",
    deps = ["//common/base:errors"],
)

unit(
    name = "host",
    deps = [
        ":thread_pool",
        "//common/protocol:machine",
    ],
)

unit(
    name = "reporter",
    deps = [
        ":trace",
        "//proto:status",
    ],
)

unit(name = "thread_pool")

unit(
    name = "trace",
    deps = [
        "//common/base:errors",
        "//common/base:files",
    ],
)

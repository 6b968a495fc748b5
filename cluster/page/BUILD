load("//tools/bazel:rules.bzl", "text", "unit")

package(default_visibility = [
    "//:above_cluster",
    "//cluster/launch:__pkg__",
])

text(
    name = "sources",
    files = [
        "page.css",
        "page.html",
        "page.js",
    ],
)

unit(
    name = "http_server",
    deps = [
        "//cluster/grpc:connection_limits",
        "//cluster/grpc:tls",
        "//cluster/host:address",
        "@deps//:httplib",
    ],
)

unit(
    name = "page",
    deps = [
        ":sources",
        "//common/base:files",
        "//common/base:json",
        "//common/storage:location",
        "//proto:status",
        "@deps//:json",
    ],
)

unit(
    name = "live_page",
    deps = [
        ":http_server",
        ":page",
        ":prometheus",
        "//cluster/grpc:credentials",
        "//common/base:errors",
        "//common/base:json",
        "//common/base:sha256",
        "//proto:status",
        "@deps//:json",
    ],
)

unit(
    name = "prometheus",
    deps = [
        "//common/base:text",
        "//proto:status",
        "@deps//:prometheus",
    ],
)

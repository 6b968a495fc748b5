load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_common",
    "//common/numbers:__pkg__",
    "//common/protocol:__pkg__",
    "//common/storage:__pkg__",
])

unit(
    name = "errors",
    deps = [":text"],
)

unit(
    name = "file_system",
    deps = [
        ":errors",
        ":files",
    ],
)

unit(
    name = "files",
    deps = [":errors"],
)

unit(name = "host_device")

unit(
    name = "host_limits",
    deps = [
        ":errors",
        ":files",
    ],
)

unit(name = "ids")

unit(
    name = "json",
    test_deps = [
        "//proto:lane",
        "//proto:status",
    ],
    deps = [
        ":errors",
        "@deps//:json",
        "@deps//:protobuf",
    ],
)

unit(name = "range")

unit(name = "release")

unit(
    name = "sha256",
    deps = ["@deps//:crypto"],
)

unit(
    name = "text",
    deps = ["@deps//:protobuf"],
)

unit(
    name = "library",
    deps = [":files"],
)

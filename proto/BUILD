load("//tools/bazel:rules.bzl", "proto")

package(default_visibility = ["//:above_proto"])

proto(name = "job")

proto(
    name = "plan",
    imports = [":job"],
)

proto(name = "status")

proto(
    name = "link",
    imports = [
        ":plan",
        ":status",
    ],
)

proto(
    name = "service",
    grpc = True,
    imports = [":link"],
    visibility = [
        "//cluster:__pkg__",
        "//tests:__subpackages__",
    ],
)

load("//tools/bazel:rules.bzl", "proto")

package(default_visibility = ["//:above_proto"])

# Reflection finds a schema by name, so the linker sees no use of it.
proto(
    name = "health",
    alwayslink = True,
)

proto(name = "job")

proto(
    name = "plan",
    imports = [":job"],
)

proto(
    name = "graph",
    imports = [":plan"],
)

proto(name = "onnx")

proto(name = "preprocessing")

proto(name = "status")

proto(name = "tensorboard")

proto(name = "totals")

proto(
    name = "checkpoint",
    imports = [
        ":plan",
        ":status",
        ":totals",
    ],
)

proto(
    name = "link",
    imports = [":checkpoint"],
)

proto(
    name = "service",
    grpc = True,
    imports = [":link"],
    visibility = [
        "//bench:__pkg__",
        "//cluster/grpc:__pkg__",
        "//tests:__subpackages__",
    ],
    alwayslink = True,  # For reflection.
)

proto(
    name = "lane",
    imports = [
        ":checkpoint",
        ":graph",
        ":job",
        ":plan",
        ":totals",
    ],
)

load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_machines"])

unit(
    name = "shared_memory",
    deps = [
        "//common:errors",
        "//common:files",
        "//common:floats",
        "//common:layout",
        "//common:narrow",
        "//common:vector_add",
        "//model:backend",
    ],
)

unit(
    name = "lane_process",
    deps = [
        "//common:errors",
        "//common:files",
        "//common:text",
    ],
)

unit(
    name = "lane",
    deps = [
        ":lane_process",
        ":shared_memory",
        "//common:errors",
        "//common:json",
        "//common:plan",
        "//common:schedule",
        "//common:sha256",
        "//common:text",
        "//model:init",
        "//proto:lane",
    ],
)

unit(
    name = "crew",
    deps = [
        ":lane",
        "//common:errors",
        "//common:plan",
        "//common:random",
        "//common:sha256",
        "//data:permutation",
        "//worker",
    ],
)

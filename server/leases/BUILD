load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_machines",
    "//server/store:__pkg__",
])

unit(
    name = "lease_files",
    deps = [
        "//common/base:errors",
        "//common/base:json",
        "//common/storage:buckets",
        "//common/storage:folder_store",
        "//common/storage:location",
        "//common/storage:object_store",
        "@deps//:json",
    ],
)

unit(
    name = "lease_keeper",
    deps = [
        ":lease_files",
        "//common/base:errors",
        "//common/protocol:machine",
    ],
)

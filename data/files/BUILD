load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_model",
    "//data:__subpackages__",
    "//data/table:__pkg__",
])

unit(
    name = "cache",
    deps = [
        ":digest",
        ":mapped_file",
        ":progress",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:sha256",
        "@deps//:zlib",
    ],
)

unit(
    name = "digest",
    deps = [
        "//common/base:host_limits",
        "//common/base:range",
        "//common/base:sha256",
    ],
)

unit(
    name = "download",
    deps = [
        ":bucket_copy",
        ":cache",
        ":progress",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:release",
        "//common/base:sha256",
        "//common/storage:location",
        "//job:data_rules",
        "@deps//:curl",
    ],
)

unit(
    name = "mapped_file",
    deps = [
        "//common/base:errors",
        "//common/base:files",
        "//common/base:sha256",
    ],
)

unit(
    name = "progress",
    deps = ["//common/base:text"],
)

unit(
    name = "bucket_copy",
    deps = [
        ":cache",
        ":digest",
        ":progress",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:sha256",
        "//common/storage:buckets",
        "//common/storage:location",
    ],
)

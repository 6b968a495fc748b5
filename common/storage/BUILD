load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:above_common"])

library(
    name = "s3",
    srcs = ["s3.cc"],
    deps = [
        ":location",
        ":object_store",
        "//common/base:errors",
        "@deps//:s3",
    ],
    alwayslink = True,
)

unit(
    name = "buckets",
    deps = [
        ":location",
        ":object_store",
        ":retry",
        ":store_file_system",
        "//common/base:errors",
        "//common/base:file_system",
        "//common/base:library",
    ],
)

unit(
    name = "folder_store",
    deps = [
        ":object_store",
        "//common/base:errors",
        "//common/base:file_system",
    ],
)

unit(
    name = "location",
    deps = ["//common/base:files"],
)

unit(
    name = "object_store",
    deps = [
        "//common/base:files",
        "//common/base:range",
    ],
)

unit(name = "retry")

unit(
    name = "store_file_system",
    deps = [
        ":object_store",
        ":retry",
        "//common/base:errors",
        "//common/base:file_system",
    ],
)

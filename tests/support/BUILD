load("//tools/bazel:rules.bzl", "unit")

package(
    default_testonly = True,
    default_visibility = ["//visibility:public"],
)

unit(
    name = "arrays",
    deps = ["@deps//:zlib"],
)

unit(
    name = "jobs",
    deps = [
        ":testing",
        "//job:job_file",
    ],
)

unit(
    name = "script",
    deps = [
        "//common/protocol:machine",
        "@deps//:protobuf",
    ],
)

unit(
    name = "testing",
    deps = ["@deps//:gtest"],
)

unit(
    name = "workbooks",
    deps = ["@deps//:zip"],
)

cc_binary(
    name = "unfused_fma.so",
    srcs = ["unfused_fma.cc"],
    linkshared = True,
)

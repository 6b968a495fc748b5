load("//tools/bazel:rules.bzl", "gtest")

package(default_testonly = True)

cc_library(
    name = "stand_in",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "stand_in.h",
            "*_test.cc",
        ],
    ),
    hdrs = ["stand_in.h"],
    copts = ["-O3"],
    linkstatic = True,
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        "//common/base:range",
        "//cuda:api",
    ],
    alwayslink = True,
)

gtest(
    name = "stand_in_test",
    deps = [
        ":stand_in",
        "//cuda:stream",
    ],
)

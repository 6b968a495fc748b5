package(
    default_testonly = True,
    default_visibility = ["//visibility:public"],
)

cc_library(
    name = "testing",
    srcs = ["testing.cc"],
    hdrs = ["testing.h"],
    deps = [
        "@deps//:absl",
        "@deps//:gtest",
    ],
)

load(":rules.bzl", "SANITIZERS", "precompiled_header")

package(default_visibility = ["//visibility:public"])

precompiled_header(
    name = "libraries",
    src = "libraries.cc",
    deps = [
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)

precompiled_header(
    name = "test_libraries",
    src = "libraries.cc",
    defines = ["TALLY_TEST_LIBRARIES"],
    deps = [
        "@deps//:absl",
        "@deps//:gtest",
        "@deps//:protobuf",
    ],
)

config_setting(
    name = "asan_core",
    define_values = {"sanitize": "core"},
)

precompiled_header(
    name = "sanitized_libraries",
    src = "libraries.cc",
    copts = SANITIZERS,
    deps = [
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)

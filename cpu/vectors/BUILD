load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_visibility = ["//cpu:__subpackages__"])

# Has the compiler interleave the long chains of neighbouring vectors, which no processor looks far
# enough ahead to overlap. A precompiled header would undo these flags, so such a library is no `unit`.
INTERLEAVE = [
    "-fschedule-insns",
    "-fsched-pressure",
]

cc_library(
    name = "vector",
    textual_hdrs = [
        "exp-inl.h",
        "vector-inl.h",
    ],
    deps = ["//common/numbers:vector_targets"],
)

unit(
    name = "channels",
    deps = [":vector"],
)

cc_library(
    name = "functions",
    srcs = ["functions.cc"],
    hdrs = ["functions.h"],
    copts = INTERLEAVE,
    linkstatic = True,
    deps = [
        ":vector",
        "//model/ops:arithmetic",
    ],
)

gtest(
    name = "functions_test",
    deps = [
        ":functions",
        ":isa",
    ],
)

unit(
    name = "isa",
    visibility = [
        "//:above_backends",
        "//cpu:__subpackages__",
    ],
    deps = [
        "//common/base:errors",
        "@deps//:highway",
    ],
)

cc_library(
    name = "maps",
    srcs = ["maps.cc"],
    hdrs = ["maps.h"],
    # Neither changes a result. They let it compute both sides of a choice.
    copts = [
        "-O3",
        "-fno-trapping-math",
    ],
    linkstatic = True,
    deps = [
        ":vector",
        "//model/ops:arithmetic",
    ],
)

unit(
    name = "max_pool",
    deps = [
        ":vector",
        "//model/ops:axis",
    ],
)

unit(
    name = "rows",
    deps = [":vector"],
)

cc_library(
    name = "score_tile",
    srcs = ["score_tile.cc"],
    hdrs = ["score_tile.h"],
    copts = INTERLEAVE,
    linkstatic = True,
    deps = [":vector"],
)

unit(
    name = "transpose",
    deps = [":vector"],
)

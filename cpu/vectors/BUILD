load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//cpu:__subpackages__"])

# Has the compiler interleave the long chains of neighbouring vectors, which no processor looks far
# enough ahead to overlap.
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

unit(
    name = "functions",
    copts = INTERLEAVE,
    test_deps = [":isa"],
    deps = [
        ":vector",
        "//model/ops:arithmetic",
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

unit(
    name = "score_tile",
    copts = INTERLEAVE,
    deps = [":vector"],
)

unit(
    name = "transpose",
    deps = [":vector"],
)

load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_common"])

unit(
    name = "intervals",
    deps = [
        ":schedule",
        "//common/base:ids",
        "//common/numbers:layout",
        "//proto:plan",
    ],
)

unit(
    name = "machine",
    deps = [
        "//common/base:ids",
        "//common/numbers:floats",
        "//proto:link",
    ],
)

unit(
    name = "narrow",
    test_deps = [
        "//common/numbers:bfloat16",
        "//common/numbers:random",
    ],
    deps = [
        "//common/numbers:floats",
        "//common/numbers:layout",
        "//common/numbers:vector_targets",
    ],
)

unit(
    name = "plan",
    deps = [
        ":intervals",
        ":schedule",
        ":wire",
        "//common/base:errors",
        "//common/numbers:layout",
        "//proto:plan",
    ],
)

unit(
    name = "row_messages",
    deps = [
        ":wire",
        "//common/base:errors",
        "//common/numbers:floats",
        "//common/numbers:rows",
    ],
)

unit(
    name = "schedule",
    deps = [
        "//common/base:ids",
        "//common/base:range",
    ],
)

unit(
    name = "uplink",
    deps = [":machine"],
)

unit(
    name = "wire",
    deps = [
        ":schedule",
        "//common/base:range",
        "//common/base:text",
        "//common/numbers:totals",
        "//proto:link",
    ],
)

load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_machines"])

unit(
    name = "shared_memory",
    deps = [
        "//common/base:errors",
        "//common/base:files",
        "//common/numbers:floats",
        "//common/numbers:layout",
        "//common/numbers:vector_add",
        "//common/protocol:narrow",
        "//model:backend",
    ],
)

unit(name = "lifeline")

unit(
    name = "lane_process",
    deps = [
        ":lifeline",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:text",
    ],
)

unit(name = "doubts")

unit(
    name = "loop_states",
    deps = [
        "//common/base:ids",
        "//common/numbers:totals",
    ],
)

unit(
    name = "lane",
    deps = [
        ":doubts",
        ":lane_process",
        ":loop_states",
        ":shared_memory",
        "//common/base:errors",
        "//common/base:json",
        "//common/base:sha256",
        "//common/base:text",
        "//common/protocol:plan",
        "//common/protocol:schedule",
        "//job:attached_plan",
        "//model:init",
        "//proto:lane",
        "//proto:link",
        "@deps//:json",
    ],
)

unit(
    name = "repeat",
    deps = [
        ":lane",
        ":shared_memory",
        "//common/base:errors",
        "//common/base:sha256",
        "//common/base:text",
        "//common/numbers:batch",
        "//common/numbers:layout",
        "//common/numbers:random",
        "//job:program_probe",
    ],
)

unit(
    name = "first_slice",
    deps = [
        ":repeat",
        "//common/base:errors",
        "//job:program_probe",
        "//proto:plan",
    ],
)

unit(
    name = "fixed_lanes",
    deps = [
        "//common/base:range",
        "//common/protocol:schedule",
        "//worker:workload",
    ],
)

unit(
    name = "device_sums",
    deps = [
        ":fixed_lanes",
        ":lane",
        ":shared_memory",
        "//common/base:errors",
        "//common/numbers:sum_tree",
        "//common/protocol:schedule",
        "//model:backend",
    ],
)

unit(
    name = "crew",
    deps = [
        ":device_sums",
        ":first_slice",
        ":fixed_lanes",
        ":lane",
        "//common/base:errors",
        "//common/numbers:random",
        "//common/protocol:plan",
        "//data:permutation",
        "//job:attached_plan",
        "//worker",
    ],
)

load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_machines"])

unit(
    name = "attached_program",
    deps = [
        ":device_sums",
        ":driver",
        ":first_slice",
        ":fixed_lanes",
        "//common/base:errors",
        "//common/numbers:random",
        "//common/numbers:safetensors_encoder",
        "//common/protocol:plan",
        "//data:permutation",
        "//job:attached_plan",
        "//worker",
    ],
)

unit(
    name = "audit",
    deps = [
        ":driver",
        ":shared_memory",
        "//common/base:errors",
        "//common/base:sha256",
        "//common/base:text",
        "//common/numbers:batch",
        "//common/numbers:layout",
        "//common/numbers:random",
        "//common/protocol:plan",
        "//job:program_probe",
    ],
)

unit(
    name = "captured_graphs",
    deps = [
        ":shared_memory",
        "//common/base:errors",
        "//common/base:text",
        "//model:backend",
        "//proto:lane",
    ],
)

unit(name = "determinism_warnings")

unit(
    name = "driver",
    deps = [
        ":captured_graphs",
        ":determinism_warnings",
        ":lookups",
        ":loop_states",
        ":program_process",
        ":shared_memory",
        ":unknown_fields",
        "//common/base:errors",
        "//common/base:json",
        "//common/base:sha256",
        "//common/base:text",
        "//common/protocol:plan",
        "//common/protocol:schedule",
        "//common/protocol:wire",
        "//job:attached_plan",
        "//model:init",
        "//proto:lane",
        "//proto:link",
        "//worker:workload",
        "@deps//:json",
    ],
)

unit(name = "group_killer")

unit(
    name = "lookups",
    deps = [
        ":shared_memory",
        "//common/base:errors",
        "//common/numbers:layout",
        "//common/numbers:rows",
        "//proto:lane",
    ],
)

unit(
    name = "program_process",
    deps = [
        ":group_killer",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:text",
    ],
)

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

unit(
    name = "loop_states",
    deps = [
        "//common/base:ids",
        "//common/numbers:totals",
    ],
)

unit(
    name = "first_slice",
    deps = [
        ":audit",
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
        ":driver",
        ":fixed_lanes",
        ":shared_memory",
        "//common/base:errors",
        "//common/numbers:sum_tree",
        "//common/protocol:schedule",
        "//model:backend",
    ],
)

unit(
    name = "unknown_fields",
    deps = ["//common/base:text"],
)

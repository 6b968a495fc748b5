# The layers, top down. A folder opens its targets to the group of folders above it, and to those
# of its own row that are listed in its BUILD file.

package_group(
    name = "above_cluster",
    packages = [
        "//bench/...",
        "//cli/...",
        "//tests/...",
    ],
)

package_group(
    name = "above_backends",
    includes = [":above_cluster"],
    packages = ["//cluster/..."],
)

package_group(
    name = "above_machines",
    includes = [":above_backends"],
    packages = [
        "//cpu/...",
        "//cuda/...",
    ],
)

package_group(
    name = "above_model",
    includes = [":above_machines"],
    packages = [
        "//server/...",
        "//worker/...",
    ],
)

package_group(
    name = "above_job",
    includes = [":above_model"],
    packages = [
        "//data/...",
        "//model/...",
    ],
)

package_group(
    name = "above_common",
    includes = [":above_job"],
    packages = ["//job/..."],
)

package_group(
    name = "above_proto",
    includes = [":above_common"],
    packages = ["//common/..."],
)

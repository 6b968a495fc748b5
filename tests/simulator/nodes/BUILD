load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_testonly = True)

unit(
    name = "bucket",
    deps = ["//common/storage:object_store"],
)

unit(
    name = "node_run",
    deps = [
        ":bucket",
        ":simulated_node",
        "//common/base:errors",
        "//tests/simulator:fault_run",
    ],
)

gtest(
    name = "nodes_test",
    deps = [
        ":node_run",
        "//tests/simulator:seeds",
        "//tests/simulator:toy_backend",
    ],
)

unit(
    name = "simulated_node",
    deps = [
        ":store_client",
        "//common/storage:store_file_system",
        "//server/leases:lease_keeper",
        "//server/shard",
        "//server/store:run_folder",
        "//tests/simulator:cluster",
    ],
)

unit(
    name = "store_client",
    deps = [
        "//common/storage:object_store",
        "//tests/simulator:world",
    ],
)

gtest(
    name = "store_file_system_test",
    deps = [
        ":bucket",
        "//common/storage:folder_store",
        "//common/storage:store_file_system",
        "//server/leases:lease_files",
        "//server/store:run_folder",
    ],
)

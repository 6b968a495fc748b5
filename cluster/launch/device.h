#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/backend.h"
#include "server/shard/shard_memory.h"

// Chooses what computes on this host.
namespace tally {

// The flags --device, --gpus, --lanes and --threads.
struct DeviceRequest {
  std::string kind = "auto";  // Or "cpu", or "cuda".
  std::vector<int> gpus;      // If empty, all that are visible.
  int lanes = 0;              // If 0, one for each usable core or GPU.
  int threads = 0;            // Of each lane on the CPU. If 0, any cores that are idle.
  int cores = 0;              // The worker's share of the host. If 0, all that are usable.

  int Cores() const;
  std::vector<std::string> AsFlags() const;
};

struct Device {
  std::unique_ptr<Backend> backend;
  int lanes;  // If 0, as many as the cores allow.
  int cores;
  int threads;                   // For the tasks that compute.
  std::string choice;            // For people: what was chosen, and why.
  MakeShardMemory shard_memory;  // If set, a shard in this process lies on the device too.
};

absl::StatusOr<Device> ChooseDevice(const DeviceRequest& request);

struct SharedDevice {
  std::vector<DeviceRequest> shares;  // By worker.
  std::string choice;
};

// Makes the same choice for the workers of a local cluster, and divides the cores or GPUs among
// them. Workers share GPUs if there are too few.
absl::StatusOr<SharedDevice> ShareDevice(const DeviceRequest& request, int workers);

// The GPUs for an attached program, which brings its own libraries: each as CUDA_VISIBLE_DEVICES
// would name it. None if it is to use the CPU.
absl::StatusOr<std::vector<std::string>> GpusForProgram(const DeviceRequest& request);
// For the graphs that it captures. It is not checked, since the program compares it with its own.
absl::StatusOr<std::unique_ptr<Backend>> BackendForProgram(const DeviceRequest& request);
// Divides them, and the cores, among the workers of a local cluster.
absl::StatusOr<std::vector<DeviceRequest>> ShareForProgram(const DeviceRequest& request,
                                                           int workers);

}  // namespace tally

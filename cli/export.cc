#include <iostream>
#include <string>

#include "absl/strings/match.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/remote_job.h"
#include "cli/run_weights.h"
#include "cli/trained_model.h"
#include "common/base/errors.h"
#include "common/storage/location.h"
#include "model/onnx.h"

namespace tally {
namespace {

absl::StatusOr<WeightsOrigin> WriteOnnx(const Flags& flags, const PendingFile& file) {
  if (!IsFolder(flags.target) && !IsInBucket(flags.target))
    return InputError("ONNX needs the job as well as its weights; give the run's --out folder");
  ASSIGN_OR_RETURN(const TrainedModel model, TrainedModel::Open(flags));
  if (model.graph.layout.has_embeddings()) {
    return InputError(
        "ONNX would have to hold this model's embedding tables whole; export it as .safetensors, "
        "or use 'tally predict'");
  }
  ASSIGN_OR_RETURN(const Pretrained weights,
                   FindPretrained(model.graph, model.weights.file.bytes()));
  ASSIGN_OR_RETURN(const std::string bytes,
                   ExportOnnx(model.graph, weights, model.job, model.preprocessing));
  RETURN_IF_ERROR(file.Write(bytes));
  return model.weights.origin;
}

}  // namespace

Outcome Export(const Flags& flags) {
  RETURN_IF_ERROR(
      CheckOutputName(flags.file, "safetensors",
                      {".ckpt",  ".gguf",    ".gz",  ".h5",  ".hdf5",   ".jld2",   ".json",
                       ".keras", ".mlmodel", ".npy", ".npz", ".pb",     ".pickle", ".pkl",
                       ".pt",    ".pt2",     ".pth", ".tar", ".tflite", ".zip"}));
  PointToLastStage(flags.target);
  ASSIGN_OR_RETURN(PendingFile file, CreateOutput(flags.file));
  const auto write = absl::EndsWithIgnoreCase(flags.file, ".onnx") ? WriteOnnx : CopyWeights;
  ASSIGN_OR_RETURN(const WeightsOrigin origin, write(flags, file));
  RETURN_IF_ERROR(file.Commit());
  std::cout << "wrote " << origin.Describe() << " to " << flags.file << "\n";
  return 0;
}

}  // namespace tally

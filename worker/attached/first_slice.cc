#include "worker/attached/first_slice.h"

#include <cmath>
#include <cstring>
#include <fstream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/errors.h"
#include "job/program_probe.h"

namespace tally::attached {
namespace {

using Registration = proto::LaneMessage::Registration;

// Names a parameter whose values are no longer those of `chunks`.
std::optional<std::string> ChangedWeight(const Layout& layout, const SharedVector& weights,
                                         absl::Span<const Payload> chunks) {
  for (const ChunkId id : layout.AllChunks()) {
    const Layout::Chunk& chunk = layout.chunk(id);
    const float* before = FloatsInPlace(chunks[id.value()]);
    for (const auto& [tensor, range] : chunk.segments) {
      if (std::memcmp(before + range.lo, weights.floats() + chunk.range.lo + range.lo,
                      FloatBytes(range.size())) != 0) {
        return layout.tensor(tensor).name();
      }
    }
  }
  return std::nullopt;
}

// Hypervisors give several generations one name, so this takes their numbers too.
std::string ProcessorModel() {
  std::ifstream file("/proc/cpuinfo");
  std::string model;
  for (std::string line; std::getline(file, line) && !line.empty();) {
    if (line.starts_with("cpu family") || line.starts_with("model"))
      model += line.substr(line.find(':') + 1);
  }
  return model;
}

void Record(const KeptSlice::Result& result, const Layout& layout, proto::Probe& probe) {
  const double loss = result.totals.weight > 0 ? result.totals.loss / result.totals.weight : 0;
  if (!std::isfinite(loss)) return;
  probe.set_loss(loss);
  const std::vector<double> gradient = Sketch(layout, result.gradient->floats());
  probe.mutable_gradient()->Assign(gradient.begin(), gradient.end());
  if (result.totals.changes) *probe.mutable_settings() = result.totals.changes->settings();
}

// Whether the program has named state, and nothing else explains two results.
bool KeepsState(const proto::LaneMessage::Done& audit, const Registration& registration) {
  return !audit.variables().empty() && audit.generators().empty() &&
         !registration.plan().data_fingerprint().starts_with("unrepeatable");
}

}  // namespace

absl::StatusOr<FirstSlice> TryFirstSlice(Driver& driver, const Registered& registered,
                                         const KeptSlice& slice, const Audits& audits) {
  const Registration& registration = registered.registration;
  FirstSlice first{.probe = registration.plan().probe()};
  ASSIGN_OR_RETURN(first.result, slice.Compute(driver, audits));
  ASSIGN_OR_RETURN(const KeptSlice::Result again, slice.Compute(driver, audits, /*again=*/true));
  if (const auto name = ChangedWeight(audits.layout, slice.weights, registered.first_weights)) {
    return InputError("the loop changes the weight '", *name,
                      "' in place, and only the servers may; remove what does");
  }
  first.repeats = again.digest == first.result.digest;
  const bool has_warning = !audits.repeats || audits.warnings.any();
  if (!ChangeAlike(again.totals, first.result.totals) ||
      (!first.repeats && !has_warning && KeepsState(again.audit, registration))) {
    return StateOutsideTheModel(again.audit, slice.step);
  }

  first.probe.set_processor(registration.description() + "," + ProcessorModel());
  first.probe.set_on_gpu(registration.device() == Registration::GPU);
  const std::vector<double> weights =
      SketchFirstWeights(audits.layout, registered.first_floats.get());
  first.probe.mutable_weights()->Assign(weights.begin(), weights.end());
  // Sums in an order that varies still give a probe; noise of the program's own does not.
  proto::Probe twin = first.probe;
  Record(first.result, audits.layout, first.probe);
  Record(again, audits.layout, twin);
  if (ProbeDifference(first.probe, twin)) {
    first.probe.clear_loss();
    first.probe.clear_gradient();
  }
  first.result.gradient.reset();
  return first;
}

}  // namespace tally::attached

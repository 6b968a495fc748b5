#include "server/roster.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/errors.h"
#include "common/wire.h"
#include "server/leases.h"

namespace tally {
namespace {

constexpr int kMaxLanes = 1 << 16;
constexpr size_t kMaxName = 100;

std::string Title(WorkerId id, const std::string& name) {
  return absl::StrCat("worker ", id, " (", name, ")");
}

}  // namespace

int Roster::ready() const {
  return static_cast<int>(
      std::ranges::count_if(workers_, [](const auto& entry) { return entry.second.ready; }));
}

absl::Status Roster::OnHello(LinkId link, const proto::Hello::Worker& hello) {
  WorkerId id(hello.id());
  if (id < WorkerId(0) || id > last_id_) return Malformed(absl::StrCat("there is no worker ", id));
  if (id == WorkerId(0)) id = last_id_ = last_id_ + 1;

  // It may notice a broken link before this side does.
  if (const std::optional<LinkId> old = workers_[id].link) {
    out_.Close(*old);
    Remove(*old);
  }
  Worker& worker = workers_[id];
  worker.name = Printable(hello.name().substr(0, kMaxName));
  worker.link = link;
  ids_[link] = id;
  anyone_unwelcomed_ = true;
  return absl::OkStatus();
}

absl::Status Roster::OnReady(LinkId link, const proto::Ready& ready) {
  const WorkerId id = ids_.at(link);
  Worker& worker = workers_[id];
  if (!worker.welcomed || ready.lanes() < 1 || ready.lanes() > kMaxLanes) {
    return Malformed("a worker cannot be ready now, or with that many lanes");
  }
  worker.ready = changed_ = true;
  worker.lanes = ready.lanes();
  out_.Log(absl::StrCat(Title(id, worker.name), " joined with ", Count(worker.lanes, "lane")));

  if (arithmetic_.empty()) arithmetic_ = ready.arithmetic();
  if (ready.arithmetic() != arithmetic_) {
    reproducible_ = false;
    out_.Log(absl::StrCat(
        "warning: ", Title(id, worker.name),
        " rounds differently from the first worker, "
        "so this run will not repeat byte for byte; use one kind of processor throughout"));
  }
  return absl::OkStatus();
}

std::optional<std::string> Roster::Remove(LinkId link) {
  const auto entry = ids_.extract(link);
  if (entry.empty()) return std::nullopt;
  const WorkerId id = entry.mapped();
  Worker& worker = workers_[id];
  const bool was_ready = worker.ready;
  worker = {.name = worker.name, .lanes = worker.lanes, .slices = worker.slices};
  if (worker.lanes == 0) workers_.erase(id);
  if (!was_ready) return std::nullopt;
  changed_ = true;
  return Title(id, worker.name);
}

void Roster::Credit(WorkerId worker, int64_t slices) {
  if (const auto found = workers_.find(worker); found != workers_.end()) {
    found->second.slices += slices;
  }
}

void Roster::Welcome(const proto::Welcome& welcome) {
  if (!std::exchange(anyone_unwelcomed_, false)) return;
  for (const auto& [link, id] : ids_) {
    if (std::exchange(workers_[id].welcomed, true)) continue;
    proto::Welcome& message = *out_.Send(link).mutable_welcome();
    message = welcome;
    message.set_worker(id.value());
  }
}

void Roster::Lease(Step step, std::optional<PendingEvaluation> evaluation) {
  const std::optional<Version> version =
      evaluation ? std::optional(evaluation->version) : std::nullopt;
  if (!changed_ && version == leased_evaluation_) return;
  changed_ = false;
  leased_evaluation_ = version;

  std::vector<int> lanes;
  for (const auto& [id, worker] : workers_) {
    if (worker.ready) lanes.push_back(worker.lanes);
  }
  const std::vector<Range> full = DealSlices(schedule_.full_step().count(), lanes);
  const std::vector<Range> last = DealSlices(schedule_.short_step().count(), lanes);
  const std::vector<Range> evaluated = DealSlices(evaluation ? evaluation->slices : 0, lanes);

  size_t i = 0;
  for (auto& [id, worker] : workers_) {
    if (!worker.ready || !worker.link) continue;
    worker.share = full[i].size();
    proto::Lease& lease = *out_.Send(*worker.link).mutable_lease();
    lease.set_step(step.value());
    Encode(full[i], *lease.mutable_full_step());
    Encode(last[i], *lease.mutable_short_step());
    if (version && !evaluated[i].empty()) {
      lease.mutable_evaluation()->set_version(version->value());
      Encode(evaluated[i], *lease.mutable_evaluation()->mutable_slices());
    }
    ++i;
  }
}

void Roster::Describe(proto::JobStatus& status) const {
  int64_t lanes = 0;
  for (const auto& [id, worker] : workers_) {
    proto::WorkerStatus& entry = *status.add_workers();
    entry.set_id(id.value());
    entry.set_name(worker.name);
    entry.set_connected(worker.link.has_value());
    entry.set_lanes(worker.lanes);
    entry.set_share(worker.share);
    entry.set_slices(worker.slices);
    if (worker.ready) lanes += worker.lanes;
  }
  status.set_parallelism(DescribeParallelism(schedule_.full_step(), lanes));
  status.set_reproducible(reproducible_);
}

}  // namespace tally

#include "cluster/launch/leased_run.h"

#include <chrono>
#include <random>
#include <utility>

#include "absl/time/clock.h"
#include "cluster/host/address.h"
#include "cluster/launch/interrupts.h"
#include "common/base/errors.h"
#include "common/storage/location.h"
#include "common/storage/store_file_system.h"
#include "server/store/run_folder.h"

namespace tally {
namespace {

// A process that is told to exit waits no longer than this for the store.
constexpr absl::Duration kPatienceAtExit = absl::Seconds(5);

Backoff WaitFor(absl::Duration patience, std::function<bool()> is_abandoned) {
  return [patience, is_abandoned = std::move(is_abandoned), since = absl::Time()](
             const absl::Status& /*cause*/, absl::Duration paused, absl::Duration pause) mutable {
    if (paused == absl::ZeroDuration()) since = absl::Now();
    const absl::Duration waited = absl::Now() - since;
    if (is_abandoned() || waited >= patience || (CaughtInterrupt() && waited >= kPatienceAtExit))
      return false;
    absl::SleepFor(pause);
    return true;
  };
}

bool Never() { return false; }

bool IsLoopback(const std::string& address) {
  const absl::StatusOr<Address> parsed = Address::Parse(address);
  return parsed.ok() && parsed->IsLoopback();
}

std::string RandomName() {
  std::random_device random;
  return absl::StrCat(absl::Hex(random(), absl::kZeroPad8), absl::Hex(random(), absl::kZeroPad8));
}

}  // namespace

LeasedRun::LeasedRun(Options options, std::shared_ptr<ObjectStore> store,
                     std::shared_ptr<ObjectStore> lease_store, Reporter& reporter)
    : options_(std::move(options)),
      store_(std::move(store)),
      lease_store_(std::move(lease_store)),
      leases_(*lease_store_, options_.out),
      reporter_(reporter),
      host_({.compute_threads = 0, .log = std::bind_front(&Reporter::Log, &reporter)}) {}

absl::StatusOr<std::unique_ptr<LeasedRun>> LeasedRun::Open(Options options, Reporter& reporter) {
  ASSIGN_OR_RETURN(auto store, OpenStore(options.out));
  ASSIGN_OR_RETURN(auto lease_store, OpenStore(options.out, Timeout::kShort));
  const Backoff wait = WaitFor(options.patience, Never);
  const Backoff backoff = [&](const absl::Status& cause, absl::Duration paused,
                              absl::Duration pause) {
    if (paused == absl::ZeroDuration())
      reporter.Log(absl::StrCat("waiting for the store (", cause.message(), ")"));
    return wait(cause, paused, pause);
  };
  StoreFileSystem files(*lease_store, {backoff});
  RETURN_IF_ERROR(files.List(options.out).status());
  RETURN_IF_ERROR(RunFolder::CheckUsable(files, options.out));
  const LeaseFiles leases(*lease_store, options.out);
  const absl::Status fit = Retry(backoff, [&] { return leases.CheckStore(RandomName()); });
  if (absl::IsAborted(fit)) return InputError(fit.message(), "; choose another --out");
  RETURN_IF_ERROR(fit);
  return std::unique_ptr<LeasedRun>(
      new LeasedRun(std::move(options), std::move(store), std::move(lease_store), reporter));
}

void LeasedRun::Start(const std::string& address, LeaseKeeper::Observer& observer) {
  node_ = &observer;
  StartKeeper(address);
}

void LeasedRun::StartKeeper(const std::string& address) {
  const ShardLease self{.holder = RandomName(),
                        .host = HostName(),
                        .address = address,
                        .servers = options_.servers,
                        .job = options_.job,
                        .duration = options_.lease};
  Observer& observer = *this;
  auto keeper = std::make_unique<LeaseKeeper>(
      leases_, LeaseKeeper::Options{self, IsLoopback, options_.patience}, observer);
  keeper_ = keeper.get();
  runner_ = &host_.Add(std::move(keeper), [this](const absl::Status& /*ok*/) { left_.Notify(); });
  runner_->Start();
}

absl::StatusOr<std::unique_ptr<FileSystem>> LeasedRun::TakeAlone(const std::string& address) {
  StartKeeper(address);
  std::unique_lock lock(mutex_);
  for (int seconds = 1;
       !decided_.wait_for(lock, std::chrono::seconds(1), [&] { return alone_.has_value(); });
       ++seconds) {
    if (CaughtInterrupt()) return absl::CancelledError("interrupted");
    if (seconds == 2 && trouble_.empty())
      reporter_.Log("waiting for the lease of the process before this one to lapse");
  }
  const absl::StatusOr<ShardLease> lease = *alone_;
  lock.unlock();
  if (!lease.ok()) return Prefixed(options_.out.string(), lease.status());
  return Files(*lease, [] {}, Never);
}

absl::StatusOr<std::unique_ptr<FileSystem>> LeasedRun::Files(
    const ShardLease& lease, const std::function<void()>& on_lost,
    const std::function<bool()>& is_abandoned) {
  const Backoff backoff = WaitFor(options_.patience, is_abandoned);
  const auto watch = [on_lost](absl::Status status) {
    if (absl::IsNotFound(status)) on_lost();
    return status;
  };
  if (lease.shard == 0) {
    RETURN_IF_ERROR(
        watch(Retry(backoff, [&] { return leases_.AbortUploads(lease, RunFolder::IsOfARun); })));
  }
  return std::make_unique<StoreFileSystem>(
      *store_, StoreFileSystem::Options{
                   backoff, [this, lease, watch] { return watch(leases_.Check(lease)); }});
}

void LeasedRun::Release(const ShardLease& lease, ShardLease::State state) {
  runner_->Post(TaskDone{[this, lease, state] { keeper_->Release(lease, state); }});
}

void LeasedRun::TakeNoMore() {
  runner_->Post(TaskDone{[this] { keeper_->TakeNoMore(); }});
}

void LeasedRun::Leave() {
  if (runner_ == nullptr) return;
  runner_->Post(TaskDone{[this] { keeper_->Leave(); }});
  left_.WaitForNotification();
  host_.Stop();
}

std::string LeasedRun::trouble() const {
  const std::scoped_lock lock(mutex_);
  return trouble_;
}

void LeasedRun::OnTaken(const ShardLease& lease, bool is_takeover) {
  if (node_ != nullptr) return node_->OnTaken(lease, is_takeover);
  const std::scoped_lock lock(mutex_);
  alone_ = lease;
  decided_.notify_all();
}

// Any other process finds out when it next writes.
void LeasedRun::OnLost(int shard) {
  if (node_ != nullptr) node_->OnLost(shard);
}

void LeasedRun::OnWanted(int shard) {
  if (node_ != nullptr) node_->OnWanted(shard);
}

void LeasedRun::OnFirstServer(const ShardLease& lease) {
  if (node_ != nullptr) node_->OnFirstServer(lease);
}

void LeasedRun::OnTrouble(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  trouble_ = cause;
}

void LeasedRun::OnEnded(const absl::Status& outcome) {
  if (node_ != nullptr) return node_->OnEnded(outcome);
  const std::scoped_lock lock(mutex_);
  if (!alone_) alone_ = outcome;
  decided_.notify_all();
}

absl::StatusOr<std::unique_ptr<FileSystem>> FilesWithoutLease(const Path& out,
                                                              absl::Duration patience) {
  if (!IsInBucket(out)) return std::make_unique<HeldFolder>(out);
  ASSIGN_OR_RETURN(const std::shared_ptr<Buckets> buckets, OpenBuckets());
  return std::make_unique<StoreFileSystem>(*buckets,
                                           StoreFileSystem::Options{WaitFor(patience, Never)});
}

}  // namespace tally

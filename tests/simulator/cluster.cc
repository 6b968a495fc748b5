#include "tests/simulator/cluster.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cluster/launch/prepare.h"
#include "common/base/errors.h"
#include "common/numbers/random.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/finished_job.h"
#include "server/shard/shard.h"
#include "tests/simulator/toy_hooks.h"
#include "tests/support/arrays.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"
#include "worker/program_ended.h"
#include "worker/worker.h"

namespace tally::simulator {
namespace {

constexpr absl::Duration kLinger = absl::Seconds(2);

class Client final : public Machine {
 public:
  Client(proto::Header request, Cluster::Answer& answer)
      : request_(std::move(request)), answer_(answer) {}

 private:
  void OnStarted() override { out().Dial({Peer::Role::kCoordinator, Cluster::kFirstServer}); }
  void OnTick() override {}
  void OnLinkUp(LinkId link) override { out().Send(link) = request_; }
  void OnLinkDown(LinkId /*link*/, const std::string& /*reason*/) override {
    out().Finish(absl::OkStatus());
  }
  absl::Status OnMessage(LinkId /*link*/, Message message) override {
    if (std::cmp_equal(message.header.export_piece().offset(), answer_.data.size()))
      absl::AppendCordToString(message.data, &answer_.data);
    answer_.header = std::move(message.header);
    return absl::OkStatus();
  }
  void OnBadMessage(LinkId /*link*/, const absl::Status& /*error*/) override {}
  void Advance() override {}

  const proto::Header request_;
  Cluster::Answer& answer_;
};

// Returns the split, as a job names it.
std::string WriteSplit(int examples) {
  const Random random(1, Random::Purpose::kInit, {examples});
  std::vector<float> x(examples * size_t{20});
  std::vector<int32_t> y(examples);
  for (size_t i = 0; i < x.size(); ++i) x[i] = 4 * random.Uniform(i) - 2;
  for (size_t i = 0; i < y.size(); ++i) y[i] = static_cast<int32_t>(random.Bits(i) % 3);
  const std::string inputs = absl::StrCat("x", examples, ".npy");
  const std::string targets = absl::StrCat("y", examples, ".npy");
  if (!Exists(TestFolder() / inputs)) {
    WriteTestFile(inputs, Npy("<f4", absl::StrCat("(", examples, ", 20)"), RawBytes(x)));
    WriteTestFile(targets, Npy("<i4", absl::StrCat("(", examples, ",)"), RawBytes(y)));
  }
  return absl::StrCat("{inputs: ", inputs, ", targets: ", targets, "}");
}

std::vector<Payload> AllFirstWeights(const PreparedJob& job) {
  std::vector<Payload> chunks;
  for (const ChunkId id : job.plan.layout.AllChunks())
    chunks.push_back(Must(job.first_weights(id)));
  return chunks;
}

}  // namespace

PreparedJob SmallJob(const std::vector<std::string>& assignments, int examples) {
  std::vector<std::string> all = {
      "model={input: 20, layers: [linear: {features: 40}, batch_norm, relu, dropout, "
      "linear: {features: 3}]}",
      "data.train=" + WriteSplit(examples), "data.eval=" + WriteSplit(9),
      "batch={global: 14, slice: 2}"};
  all.insert(all.end(), assignments.begin(), assignments.end());
  return Must(PrepareJob(SampleJob(all)));
}

std::vector<std::string> WithEmbeddings(const std::vector<std::string>& assignments) {
  std::string table = "user,tags,x,y\n";
  for (int row = 0; row < 31; ++row) {
    absl::StrAppend(&table, row % 19, ",t", row % 3, "|t", row * row % 23, ",", row % 5, ",c",
                    row % 3, "\n");
  }
  WriteTestFile("ids.csv", table);
  std::vector<std::string> all = {
      "model={layers: [linear: {features: 130}, relu, linear: {features: 3}], embeddings: "
      "{features: 2, deviation: 0.5, columns: [{name: tags, pooling: mean, min_count: 2, "
      "expire_after_steps: 2}]}}",
      "data={train: {table: ids.csv, target: y, ids: [user, tags]}, eval: {table: ids.csv}}",
      "optimizer={kind: sparse_adam, lr: 0.01}"};
  all.insert(all.end(), assignments.begin(), assignments.end());
  return all;
}

PreparedJob AsProgram(PreparedJob job, ProgramOptions options) {
  proto::Plan& plan = job.plan.message;
  if (options.hook_every > 0) plan.mutable_program()->add_hook_every(options.hook_every);
  plan.mutable_program()->set_hooks_follow_evaluations(options.hook_every > 0);
  plan.mutable_program()->set_may_continue(options.may_continue);
  plan.mutable_job()->set_program("toy");
  const proto::Optimizer& adam = plan.job().optimizer();
  proto::ParamGroup& group = *plan.mutable_program()->add_groups();
  group.add_lr(adam.lr());
  group.add_beta1(adam.betas(0));
  group.add_beta2(adam.betas(1));
  group.add_eps(adam.eps());
  for (proto::Tensor& tensor : *plan.mutable_layout()->mutable_tensors()) tensor.set_group(1);
  return Must(PrepareFromPlan(plan, AllFirstWeights(job)));
}

Cluster::Cluster(const PreparedJob& job, const Backend& backend, uint64_t seed, Options options)
    : job_(job), backend_(backend), options_(options), dice_(seed), world_(dice_) {}

Cluster::Process& Cluster::StartServer(int shard) {
  Process& process = world_.NewProcess(FreeAddress(shard));
  servers_.push_back({&process, shard, options_.servers});
  RunStore& store = stores_.emplace_back(disk(shard), kOut, [this] { return world_.now(); });
  if (shard == 0 && Done()) {
    // An operator starts it again and again, and the file is slow to parse.
    if (!final_status_) final_status_ = Outcome();
    CHECK(final_status_) << "server 0 has ended before the last job:\n" << world_.log();
    process.Add(std::make_unique<FinishedJob>(*final_status_, kLinger), Peer::Role::kCoordinator);
  } else {
    if (shard == 0) AddCoordinator(process, store);
    process.Add(std::make_unique<Shard>(
                    Shard::Options{.index = shard,
                                   .servers = options_.servers,
                                   .coordinator = shard == 0 ? Peer::kThisProcess : kFirstServer,
                                   .address = process.name,
                                   .patience = options_.patience,
                                   .spare_bytes = options_.spare_bytes},
                    store.checkpoints()),
                Peer::Role::kShard);
  }
  Launch(process);
  return process;
}

void Cluster::AddCoordinator(Process& process, RunStore& store) {
  absl::StatusOr<FoundCheckpoints> found = store.FindCheckpoints();
  if (!found.ok()) {
    process.outcome = found.status();
    return;
  }
  const Run::Options run{.entropy = static_cast<uint32_t>(1 + dice_.Below(int64_t{1} << 31)),
                         .servers = options_.servers,
                         .checkpoints = options_.checkpoints};
  const Coordinator::Options options{run, options_.patience, kLinger, options_.stage_patience};
  const auto open = [&store](proto::Plan plan, int stage) -> absl::StatusOr<OpenJob> {
    RunStore& own = store.Stage(stage);
    ASSIGN_OR_RETURN(FoundCheckpoints checkpoints, own.FindCheckpoints());
    own.Remove(RunStore::kStatus);  // As RunFolder::Begin does.
    return OpenJob{Must(PrepareFromPlan(std::move(plan))), std::move(checkpoints), stage, &own};
  };
  process.Add(
      job_.plan.workers_bring_model
          ? std::make_unique<Coordinator>(open, options, store)
          : std::make_unique<Coordinator>(OpenJob{job_, *std::move(found), 0, &store}, options),
      Peer::Role::kCoordinator);
}

Worker::Attachment Cluster::Attach(const Process& process, const Backend& backend, int lanes,
                                   int stage) {
  const PreparedJob& job = stage == 0 ? job_ : options_.later_stages[stage - 1];
  const proto::Program& program = job.plan.message.program();
  proto::Plan native = job.plan.message;
  native.mutable_job()->clear_program();
  for (proto::Tensor& tensor : *native.mutable_layout()->mutable_tensors()) tensor.clear_group();
  const auto open = [this, native, &backend, lanes, &program] {
    auto workload = OpenWorkload(native, backend, {.lanes = lanes}, ShardPlace::kThisProcess);
    if (workload.ok() && !program.hook_every().empty())
      AddToyHooks(**workload, kHooksStopAt, [this](Version version) { ++hook_calls_[version]; });
    return workload;
  };
  const auto on_result = [this, &process, &backend, lanes, stage, &program](
                             const proto::Result& result, const Payload& model,
                             const Payload& ema) {
    const Path folder = RunStore::StageFolder({}, stage);
    CHECK(model == Read((folder / RunStore::kModel).string()));
    CHECK(ema == Read((folder / RunStore::kEmaModel).string()));
    world_.Log("program", result.main() ? "has the model, as the main lane" : "has the model");
    results_.emplace_back(stage, result.main());
    if (!program.may_continue()) return;
    world_.After(absl::Milliseconds(50) + dice_.UpTo(absl::Milliseconds(500)),
                 [this, &process, &backend, lanes, stage] {
                   if (process.outcome == absl::OkStatus()) GoOn(backend, lanes, stage + 1);
                 });
  };
  return {.plan = job.plan.message,
          .first_weights = AllFirstWeights(job),
          .open = open,
          .on_result = on_result,
          .stage = stage};
}

void Cluster::GoOn(const Backend& backend, int lanes, int stage) {
  if (stage <= std::ssize(options_.later_stages)) {
    StartWorker(lanes, &backend, stage);
    return;
  }
  Process& process = world_.NewProcess("program");
  process.Add(std::make_unique<ProgramEnded>(kFirstServer));
  world_.Start(process);
}

// A server comes back at its old address, unless a copy of it is still there.
std::string Cluster::FreeAddress(int shard) const {
  std::string address = absl::StrCat("server ", shard);
  const auto is_taken = [&](const Server& server) {
    return !server.process->outcome && server.process->name == address;
  };
  while (std::ranges::any_of(servers_, is_taken)) address += "'";
  return address;
}

void Cluster::StartServers() {
  for (int shard = 0; shard < options_.servers; ++shard) StartServer(shard);
}

Cluster::Process& Cluster::StartWorker(int lanes, const Backend* backend, int stage) {
  Process& process = world_.NewProcess(absl::StrCat("w", workers_.size() + 1));
  workers_.push_back(&process);
  const Worker::Options options{
      .coordinator = kFirstServer,
      .name = process.name,
      .capacity = {.lanes = lanes},
      .patience = options_.patience,
      .shards = dice_.OneIn(4) ? ShardPlace::kThisProcess : ShardPlace::kRemote};
  const Backend& own = backend == nullptr ? backend_ : *backend;
  process.Add(job_.plan.workers_bring_model
                  ? std::make_unique<Worker>(options, Attach(process, own, lanes, stage))
                  : std::make_unique<Worker>(options, own));
  Launch(process);
  return process;
}

void Cluster::Launch(Process& process) {
  on_new_process(process);
  world_.Start(process);
}

const Cluster::Answer& Cluster::Ask(const proto::Header& request) {
  Process& process = world_.NewProcess("client");
  process.Add(std::make_unique<Client>(request, answers_.emplace_back()));
  world_.Start(process);
  return answers_.back();
}

bool Cluster::RunUntil(const std::function<bool()>& condition, absl::Duration limit) {
  const absl::Time deadline = world_.now() + limit;
  while (!condition()) {
    if (world_.now() > deadline || !world_.Step()) return false;
  }
  return true;
}

void Cluster::RunFor(absl::Duration time) {
  bool over = false;
  world_.After(time, [&] { over = true; });
  while (!over) world_.Step();
}

proto::JobStatus Cluster::Status() {
  proto::Header request;
  request.mutable_status_request();
  const Answer& answer = Ask(request);
  RunUntil([&] { return answer.header.has_status(); }, absl::Seconds(10));
  return answer.header.status();
}

Outputs Cluster::ReadOutputs() {
  const auto read = [&](const Path& folder) {
    return Outputs{Read((folder / RunStore::kModel).string()),
                   Read((folder / RunStore::kMetrics).string()),
                   Read((folder / RunStore::kEmaModel).string())};
  };
  Outputs outputs = read({});
  for (const proto::Variant& variant : job_.plan.message.variants()) {
    outputs.variants.push_back(read(Path(RunStore::kVariants) / variant.name()));
  }
  for (int stage = 1; stage <= std::ssize(options_.later_stages); ++stage)
    outputs.later_stages.push_back(read(RunStore::StageFolder({}, stage)));
  return outputs;
}

std::optional<proto::JobStatus> Cluster::Outcome() {
  absl::StatusOr<proto::JobStatus> outcome =
      RunStore(outputs(), kOut).Stage(static_cast<int>(options_.later_stages.size())).ReadOutcome();
  return outcome.ok() ? std::optional(*std::move(outcome)) : std::nullopt;
}

// This is asked too often to parse the file.
bool Cluster::Done() {
  if (!job_.plan.message.program().may_continue())
    return Read(RunStore::kStatus).starts_with("{\n  \"state\": \"done\"");
  return std::ranges::any_of(servers_, [](const Server& server) {
    return server.shard == 0 && server.process->outcome == absl::OkStatus();
  });
}

Outputs Undisturbed(const PreparedJob& job, const Backend& backend,
                    absl::Span<const PreparedJob> later_stages) {
  Cluster cluster(job, backend, 0, {.later_stages = later_stages});
  cluster.StartServers();
  const Cluster::Process& worker = cluster.StartWorker();
  cluster.RunUntil([&] { return worker.outcome.has_value(); });
  cluster.RunUntil([&] { return cluster.Done(); });
  CHECK(cluster.Done()) << cluster.world().log();
  return cluster.ReadOutputs();
}

}  // namespace tally::simulator

#include "worker/attached/attached_program.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <future>

#include "common/base/errors.h"
#include "common/numbers/random.h"
#include "common/numbers/safetensors_encoder.h"
#include "common/protocol/plan.h"
#include "data/permutation.h"
#include "job/attached_plan.h"
#include "worker/attached/device_sums.h"

namespace tally::attached {
namespace {

constexpr int kMostLoaders = 256;
// A longer run would save little more, and must be loaded further ahead.
constexpr int64_t kLongestRun = 8;

// These take the place of a step in SeedOf.
constexpr int64_t kEvaluation = -1;
constexpr int64_t kHooks = -2;

// 63 bits suit every language.
uint64_t SeedOf(const proto::Plan& plan, int64_t step, int64_t slice) {
  return Random(plan.job().seed(), Random::Purpose::kProgram, {step, slice}).Bits(0) >> 1;
}

}  // namespace

absl::StatusOr<std::unique_ptr<AttachedProgram>> AttachedProgram::Start(Options options) {
  std::unique_ptr<AttachedProgram> program(new AttachedProgram(std::move(options)));
  const Options& given = program->options_;
  ASSIGN_OR_RETURN(program->common_.file,
                   SharedFile::Open(given.inherited ? (*given.inherited)[1] : -1));
  program->common_.graphs.emplace(program->common_.file, given.make_backend);
  program->common_.timeout = given.timeout;
  program->common_.log = given.log;
  program->AddDriver();
  RETURN_IF_ERROR(program->BeginJob());
  return program;
}

absl::Status AttachedProgram::BeginJob() {
  ASSIGN_OR_RETURN(first_, drivers_[0].Register());
  const auto& registration = common_.first.emplace(first_.registration);
  const proto::Plan& plan = registration.plan();
  ASSIGN_OR_RETURN(workload_, EmptyWorkload(plan));
  first_slice_ = ComputeFirstSlice();

  int wanted = options_.capacity.LanesFor(plan.job());
  if (options_.capacity.lanes == 0) {
    if (!options_.gpus.empty() && registration.device() != proto::LaneMessage::Registration::CPU)
      wanted = static_cast<int>(options_.gpus.size());
    // Each is a whole process, so there are none that no slice would keep busy.
    wanted =
        static_cast<int>(std::min<int64_t>(wanted, workload_->plan.schedule.full_step().count()));
  }
  while (!options_.inherited && lanes() < wanted) AddDriver();
  return absl::OkStatus();
}

void AttachedProgram::AddDriver() {
  const int number = lanes();
  const bool is_main = number == 0 && options_.shown != Shown::kNone;
  const std::vector<std::string>& gpus = options_.gpus;
  const ProgramProcess::Launch launch{
      .command = options_.command,
      // The job, and not the host, decides on threads and on the order of sets.
      .environment =
          {"CUDA_VISIBLE_DEVICES=" + (gpus.empty() ? "" : gpus[number % gpus.size()]),
           "OMP_NUM_THREADS=1", "MKL_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1", "PYTHONHASHSEED=0",
           "PYTHONUNBUFFERED=1", "TALLY_OUT=" + options_.out,
           // Each slice frees what the next will need, which would cost a fault for every page.
           "MALLOC_MMAP_THRESHOLD_=33554432", "MALLOC_TRIM_THRESHOLD_=1073741824"},
      .memory = common_.file->descriptor(),
      .is_main = is_main,
      .output =
          is_main || options_.shown == Shown::kAll ? std::optional(options_.output) : std::nullopt};
  common_.graphs->AddLane();
  drivers_.emplace_back(
      common_, number, launch,
      options_.inherited ? std::optional((*options_.inherited)[0]) : std::nullopt);
}

Audits AttachedProgram::MakeAudits() {
  return {*memory_, *layout_, end_, common_.warnings, first_.registration.doubts().empty()};
}

absl::StatusOr<FirstSlice> AttachedProgram::ComputeFirstSlice() {
  layout_ = workload_->plan.layout;
  end_ = workload_->plan.schedule.end();
  memory_.emplace(common_.file, *layout_, workload_->narrow);
  ASSIGN_OR_RETURN(const auto weights, memory_->Load(first_.first_weights));
  first_inputs_.weights = static_cast<const SharedVector&>(*weights);
  Load(*workload_, {SliceKey::Purpose::kTrain, Step(0), 0}, first_inputs_.batch);
  common_.row_requests = layout_->has_embeddings() ? std::make_shared<RowRequests>() : nullptr;
  if (layout_->has_embeddings())
    first_inputs_.rows = std::make_shared<RowsOfOrder>(FirstRows(*layout_, first_.first_floats));
  absl::StatusOr<FirstSlice> first =
      TryFirstSlice(drivers_[0], first_, first_inputs_, MakeAudits());
  if (first_inputs_.rows != nullptr) first_inputs_.rows->Close();
  return first;
}

Worker::Attachment AttachedProgram::Attach() {
  proto::Plan plan = first_.registration.plan();
  plan.clear_probe();
  if (first_slice_.ok()) *plan.mutable_probe() = first_slice_->probe;
  return {.plan = std::move(plan),
          .first_weights = first_.first_weights,
          .shows_output = options_.shown != Shown::kNone,
          .open = [this] { return Open(); },
          .on_result =
              [this](const proto::Result& result, Payload model, Payload ema) {
                result_ = result;
                model_ = std::move(model);
                ema_ = std::move(ema);
                has_result_ = true;
              },
          .stage = stage()};
}

absl::Status AttachedProgram::OnEveryLane(absl::FunctionRef<absl::Status(int)> work) {
  std::vector<std::future<absl::Status>> ends;
  ends.reserve(lanes());
  for (int lane = 0; lane < lanes(); ++lane)
    ends.push_back(std::async(std::launch::async, work, lane));
  absl::Status first_error;
  for (std::future<absl::Status>& end : ends) first_error.Update(end.get());
  return first_error;
}

absl::StatusOr<std::unique_ptr<Workload>> AttachedProgram::Open() {
  const proto::LaneMessage::Registration& registration = first_.registration;
  const proto::Plan& plan = registration.plan();
  RETURN_IF_ERROR(first_slice_.status());
  std::unique_ptr<Workload> workload = std::move(workload_);
  first_.first_weights.clear();
  first_.first_floats.reset();
  workload->determinism_warnings.assign(registration.doubts().begin(), registration.doubts().end());
  std::atomic<bool> start_alike = true;
  const absl::Status all_there = OnEveryLane([&](int lane) {
    if (lane == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Registered registered, drivers_[lane].Register());
    if (registered.registration.plan().init_sha256() != plan.init_sha256()) start_alike = false;
    return absl::OkStatus();
  });
  RETURN_IF_ERROR(all_there);
  if (!start_alike) workload->determinism_warnings.emplace_back(kOtherFirstWeights);

  workload->lanes = lanes();
  workload->row_requests = common_.row_requests;
  if (registration.loaders() > 0 || registration.sums()) FixLanes(*workload);
  workload->AddPart(MakeModel(*workload));
  // A local shard would add two halves for free, but each would have to leave the device.
  workload->adds_root = registration.sums() && lanes() == 1;
  Workload::Part& part = workload->parts[0];
  part.evaluate = [this, &part](int lane, const Batch& batch,
                                const Weights& weights) -> absl::StatusOr<Evaluated> {
    ASSIGN_OR_RETURN(Totals totals, part.compiled.engines[lane]->Evaluate(batch, weights, {}));
    return Evaluated{std::move(totals), drivers_[lane].TakeOutputs()};
  };
  // The first lane is the one whose output is shown.
  workload->run_hooks = [this](const HookCall& call, const Weights& weights) {
    return drivers_[0].RunHooks(call,
                                SeedOf(first_.registration.plan(), kHooks, call.request.version()),
                                static_cast<const SharedVector&>(weights));
  };
  workload->take_warnings = [this] { return common_.warnings.TakeNew(); };
  workload->on_loop_state = std::bind_front(&LoopStates::Add, &common_.states);
  workload->load = [this, &opened = *workload](SliceKey key, Batch& batch) {
    Load(opened, key, batch);
    if (first_.registration.loaders() > 0)
      drivers_[opened.lane_of(key)].Expect(batch, key.purpose == SliceKey::Purpose::kEvaluate);
    return absl::OkStatus();
  };
  workload->arithmetic.set_description(registration.description());
  workload->arithmetic.set_hash(first_slice_->result.digest);
  RETURN_IF_ERROR(CompareLanes(*workload));
  return workload;
}

void AttachedProgram::FixLanes(Workload& workload) {
  const int64_t share = CeilDiv(workload.plan.schedule.full_step().count(), lanes());
  const int64_t longest_run =
      first_.registration.sums() && lanes() > 1 ? std::min(kLongestRun, share) : 1;
  FixedLanes& fixed = fixed_lanes_.emplace(workload.plan.schedule, lanes(), longest_run);
  workload.lane_of = [&fixed](SliceKey key) { return fixed.LaneOf(key); };
  workload.on_lease = std::bind_front(&FixedLanes::OnLease, &fixed);
  workload.loads_ahead =
      std::clamp(first_.registration.loaders(), static_cast<int>(longest_run), kMostLoaders);
}

CompiledModel AttachedProgram::MakeModel(const Workload& workload) {
  auto shared = std::make_unique<SharedMemory>(*memory_);
  if (fixed_lanes_ && first_.registration.sums())
    return WithDeviceSums(std::move(shared), drivers_, workload.plan.schedule, *fixed_lanes_);
  CompiledModel compiled{.memory = std::move(shared)};
  for (Driver& driver : drivers_) compiled.engines.push_back(EngineOf(driver));
  return compiled;
}

void AttachedProgram::Load(const Workload& workload, SliceKey key, Batch& batch) const {
  const proto::Plan& plan = first_.registration.plan();
  const bool trains = key.purpose == SliceKey::Purpose::kTrain;
  const Range positions = trains ? workload.plan.schedule.Positions(key.step, key.slice)
                                 : workload.evaluation.Slice(key.slice);
  const int64_t epoch = workload.plan.schedule.EpochOf(key.step);
  const Permutation order(plan.train_examples(), plan.job().seed(), epoch);
  batch.size = positions.size();
  batch.version = key.step.value();
  batch.examples.clear();
  for (int64_t position = positions.lo; position < positions.hi; ++position) {
    if (trains && first_.registration.positions()) {
      batch.examples.push_back(epoch * plan.train_examples() + position);
    } else {
      batch.examples.push_back(trains && plan.job().data().shuffle() ? order(position) : position);
    }
  }
  // Every evaluation draws the same, so that versions compare fairly.
  batch.seed = SeedOf(plan, trains ? key.step.value() : kEvaluation, key.slice);
}

absl::Status AttachedProgram::CompareLanes(Workload& workload) {
  Audits audits = MakeAudits();
  audits.repeats = audits.repeats && first_slice_->repeats;
  const KeptSlice slice = std::move(first_inputs_);
  std::atomic<bool> agree = true;
  RETURN_IF_ERROR(OnEveryLane([&](int lane) {
    KeptSlice::Result result{.totals = first_slice_->result.totals,
                             .digest = first_slice_->result.digest};
    if (lane > 0) {
      ASSIGN_OR_RETURN(result, slice.Compute(drivers_[lane], audits));
      result.gradient.reset();
      if (result.digest != first_slice_->result.digest) agree = false;
    }
    std::unique_ptr<Engine>& engine = workload.parts[0].compiled.engines[lane];
    engine = Audited(std::move(engine), drivers_[lane], audits, slice, std::move(result));
    return absl::OkStatus();
  }));
  if (const std::vector<std::string> known = common_.warnings.TakeNew(); !known.empty()) {
    // These explain any difference.
    workload.determinism_warnings.insert(workload.determinism_warnings.end(), known.begin(),
                                         known.end());
  } else if (!first_slice_->repeats) {
    workload.determinism_warnings.emplace_back(
        "a slice that is computed twice gives two results (look for a random generator of the data "
        "set's own, or for state that outlasts a slice)");
  } else if (!agree) {
    workload.determinism_warnings.emplace_back(
        "two lanes give two results for one slice (look for what is drawn before tally.seed, or "
        "for GPUs of two kinds)");
  }
  return absl::OkStatus();
}

absl::StatusOr<SharedVector> AttachedProgram::Unpack(Payload file,
                                                     std::optional<SharedFile::Region>* tables) {
  ASSIGN_OR_RETURN(std::vector<Payload> chunks,
                   SafetensorsEncoder(*layout_).Decode(std::move(file)));
  if (const int64_t floats = layout_->first_size() - layout_->size(); floats > 0 && tables) {
    ASSIGN_OR_RETURN(const SharedFile::Region region, common_.file->Allocate(floats));
    for (int64_t id = layout_->num_chunks(); id < std::ssize(chunks); ++id) {
      CopyFloats(chunks[id],
                 &region.floats[layout_->FirstRangeOf(ChunkId(id)).lo - layout_->size()]);
    }
    *tables = region;
  }
  ASSIGN_OR_RETURN(const auto weights, memory_->Load(std::move(chunks)));
  return static_cast<const SharedVector&>(*weights);
}

absl::StatusOr<bool> AttachedProgram::Finish(absl::FunctionRef<bool()> interrupted) {
  if (!has_result_) return false;
  Ending ending{*layout_, first_.registration.state(), result_};
  ASSIGN_OR_RETURN(ending.weights, Unpack(std::exchange(model_, {}), &ending.tables));
  if (!ema_.empty()) {
    ASSIGN_OR_RETURN(ending.ema, Unpack(std::exchange(ema_, {})));
  }
  std::future<absl::StatusOr<bool>> end =
      std::async(std::launch::async, [&] { return EndJob(ending); });
  while (end.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (interrupted()) common_.cancelled = true;
  }
  return end.get();
}

absl::StatusOr<bool> AttachedProgram::EndJob(const Ending& ending) {
  std::atomic<int> going_on = 0;
  RETURN_IF_ERROR(OnEveryLane([&](int lane) {
    ASSIGN_OR_RETURN(const bool goes_on,
                     drivers_[lane].Finish(ending, ending.result.main() && lane == 0));
    if (goes_on) ++going_on;
    return absl::OkStatus();
  }));
  if (going_on == 0) return false;
  if (going_on < lanes()) {
    return InputError(
        "some lanes go on to another job, and others have ended; make each job in every lane, and "
        "not under `if job.is_main`");
  }
  common_.earlier_jobs.push_back(ending);
  common_.first.reset();
  common_.warnings.Clear();
  first_inputs_ = {};
  fixed_lanes_.reset();
  memory_->Release();
  RETURN_IF_ERROR(BeginJob());
  has_result_ = false;
  return true;
}

}  // namespace tally::attached

#include "worker/attached/driver.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "absl/types/span.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/protocol/plan.h"
#include "common/protocol/wire.h"
#include "job/attached_plan.h"
#include "model/init.h"
#include "nlohmann/json.hpp"

namespace tally::attached {
namespace {

constexpr int kMostExceptions = 2;
constexpr int kMostDeaths = 5;
constexpr absl::Duration kSlack = absl::Minutes(1);
// For a first slice, which may compile a model, and for a replacement's preamble.
constexpr absl::Duration kFirstPatience = absl::Minutes(30);
constexpr size_t kMaxFailure = 32 << 10;
// They travel with every chunk.
constexpr size_t kMaxChanges = 1 << 20;
// An evaluation's outputs travel a slice to a message, and server 0 holds them all.
constexpr size_t kMaxSliceOutputs = 48 << 20;
constexpr double kMaxOutputs = 2.0 * (1 << 30);

std::string SliceWords(const Batch& batch) {
  return absl::StrCat(batch.seed, " ", absl::StrJoin(batch.examples, " "));
}

// The order that gives a program its state, if it has registered for that.
template <typename Numbers>
std::string StateOrder(bool takes_state, const Numbers& state) {
  if (!takes_state) return "";
  Json numbers = Json::object();
  for (const auto& [name, value] : LoopState(state.begin(), state.end()))
    numbers[name] = std::isfinite(value) ? Json(value) : Json(absl::StrCat(value));
  return absl::StrCat("state ", numbers.dump(), "\n");
}

std::string TablesOrder(int64_t at) { return absl::StrCat("tables ", at, "\n"); }

// For a slice on rows that are gone. The job has moved on, and drops it.
Totals Uncounted(const Batch& batch) { return {.examples = batch.size}; }

std::string FinishOrder(const Ending& ending, bool is_main) {
  return absl::StrCat(StateOrder(ending.takes_state, ending.result.state()),
                      ending.ema ? absl::StrCat("ema ", ending.ema->offset(), "\n") : "",
                      ending.tables ? TablesOrder(ending.tables->offset) : "", "finish ",
                      ending.weights.offset(), " ", ending.weights.stamp, " ", is_main ? 1 : 0, " ",
                      ending.result.json());
}

// Text from another host must not end an order's line.
bool IsOneLine(std::string_view text) { return !absl::StrContains(text, '\n'); }

absl::Status BrokenProtocol(std::string_view how) {
  return InputError("the program does not follow docs/lanes.md: ", how,
                    "; use the client of this release of tally");
}

absl::StatusOr<proto::LaneMessage> Parse(const std::string& line, Driver::Common& common) {
  proto::LaneMessage message;
  std::set<std::string> unknown;
  if (const absl::Status parsed = FromJson(line, message, &unknown); !parsed.ok())
    return BrokenProtocol(Printable(parsed.message()));
  common.unknown_fields.Report(unknown, common.log);
  return message;
}

// An exception is Aborted.
absl::Status FailureIn(const proto::LaneMessage& message) {
  if (!message.has_failed()) return absl::OkStatus();
  std::string_view text = absl::StripTrailingAsciiWhitespace(message.failed().message());
  text.remove_prefix(text.size() - std::min(text.size(), kMaxFailure));
  const std::string printable = absl::StrReplaceAll(PrintableLines(text), {{"\n  ", "\n"}});
  return message.failed().refusal() ? InputError(printable) : absl::AbortedError(printable);
}

std::string_view LastLine(std::string_view text) { return text.substr(text.rfind('\n') + 1); }

absl::StatusOr<Totals> TotalsOf(const proto::LaneMessage::Done& done, int64_t examples) {
  if (!std::isfinite(done.weight()) || done.weight() < 0) {
    return InputError("a slice's weight is ", done.weight(), "; give a count, of 0 or more");
  }
  Totals totals{.examples = examples, .weight = done.weight()};
  if (done.weight() == 0) return totals;  // A mean over nothing is NaN.
  totals.loss = done.loss() * done.weight();
  for (const auto& [name, mean] : done.metrics()) {
    if (std::isfinite(mean)) totals.metrics[name] = {mean * done.weight(), done.weight()};
  }
  return totals;
}

absl::Status CheckChanges(const proto::Changes& changes, const proto::Job& job) {
  if (changes.ByteSizeLong() > kMaxChanges) {
    return InputError("a slice changes more than the limit of ", Bytes(kMaxChanges),
                      " of integers; keep them as float32");
  }
  for (const auto& [name, value] : changes.settings())
    RETURN_IF_ERROR(CheckSetting(Printable(name.substr(name.rfind('.') + 1)), value));
  if (job.staleness() > 0 && (!changes.state().empty() || !changes.writes().empty()))
    return BrokenProtocol("a job with staleness has no state from the step before");
  return absl::OkStatus();
}

std::optional<std::string> Difference(const proto::LaneMessage::Registration& own,
                                      const proto::LaneMessage::Registration& first, Version end) {
  if (own.sums() != first.sums()) return "its model on another kind of device";
  return FirstDifference(own.plan(), first.plan(), end);
}

class DriverEngine final : public Engine {
 public:
  explicit DriverEngine(Driver& driver) : driver_(driver) {}

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override {
    return driver_.Train(task, static_cast<const SharedVector&>(weights),
                         static_cast<SharedVector&>(gradient));
  }
  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> /*outputs*/) override {
    return driver_.Evaluate(batch, static_cast<const SharedVector&>(weights));
  }

 private:
  Driver& driver_;
};

}  // namespace

Driver::Driver(Common& common, int number, ProgramProcess::Launch launch, std::optional<int> socket)
    : common_(common), number_(number), launch_(std::move(launch)), replaceable_(!socket) {
  if (socket) process_ = std::make_unique<ProgramProcess>(*socket);
}

absl::StatusOr<Registered> Driver::Register() {
  for (int deaths = 1;; ++deaths) {
    absl::StatusOr<Registered> registered = TryToRegister();
    const absl::Status& error = registered.status();
    if (absl::IsAborted(error))
      return InputError("the program failed before its loop:\n", error.message());
    if (!absl::IsUnavailable(error) && !absl::IsDeadlineExceeded(error)) return registered;
    const bool was_unlucky =
        absl::IsDeadlineExceeded(error) || (process_ && process_->was_killed());
    if (!was_unlucky || deaths == kMostDeaths) {
      return InputError("the program never began a loop over a tally job: ", error.message());
    }
    Replace(error);
  }
}

absl::StatusOr<proto::LaneMessage::Registration> Driver::TakeRegistration() {
  if (!next_job_) {
    ASSIGN_OR_RETURN(next_job_, Exchange("", layout_ ? kFirstPatience : absl::InfiniteDuration()));
  }
  proto::LaneMessage message = *std::exchange(next_job_, std::nullopt);
  if (!message.has_register_()) return BrokenProtocol("it has not registered");
  RETURN_IF_ERROR(ResolveProgram(*message.mutable_register_()->mutable_plan()));
  return std::move(*message.mutable_register_());
}

absl::Status Driver::Skip(const Ending& job) {
  ASSIGN_OR_RETURN(const proto::LaneMessage::Registration registration, TakeRegistration());
  if (registration.plan().layout().SerializeAsString() != job.layout.proto().SerializeAsString()) {
    return InputError("lane ", number_,
                      " has another model in a job that is done; every run of the program must "
                      "set up the same jobs");
  }
  Registered unused;
  RETURN_IF_ERROR(TakeFirstWeights(job.layout, unused));
  return Exchange(FinishOrder(job, /*is_main=*/false) + "\n", kFirstPatience).status();
}

absl::StatusOr<Registered> Driver::TryToRegister() {
  if (!process_) {
    ASSIGN_OR_RETURN(process_, ProgramProcess::Start(launch_));
    for (const Ending& job : common_.earlier_jobs) RETURN_IF_ERROR(Skip(job));
  }
  Registered registered;
  ASSIGN_OR_RETURN(registered.registration, TakeRegistration());
  proto::Plan& plan = *registered.registration.mutable_plan();
  ASSIGN_OR_RETURN(schedule_, MakeSchedule(plan));
  if (const auto other = common_.first
                             ? Difference(registered.registration, *common_.first, schedule_->end())
                             : std::nullopt) {
    return InputError("beside lane 0, lane ", number_, " has ", Printable(*other),
                      "; every run of the program must set up the same job");
  }
  ASSIGN_OR_RETURN(layout_, Layout::Parse(plan.layout()));
  RETURN_IF_ERROR(TakeFirstWeights(*layout_, registered));
  Payload all;
  for (const Payload& chunk : registered.first_weights) all.Append(chunk);
  plan.set_init_sha256(Sha256(all));
  return registered;
}

absl::Status Driver::TakeFirstWeights(const Layout& layout, Registered& registered) {
  const int64_t size = layout.first_size();
  ASSIGN_OR_RETURN(const SharedFile::Region region, common_.file->Allocate(size));
  const Floats floats(region.floats.get(),
                      [file = common_.file, region, size](float*) { file->Discard(region, size); });
  const int64_t bytes = FloatBytes(layout.size());
  std::string lines = absl::StrCat(size > layout.size() ? TablesOrder(region.offset + bytes) : "",
                                   "place ", region.offset, " ", bytes);
  for (const proto::Tensor& tensor : layout.proto().tensors())
    absl::StrAppend(&lines, " ", FloatBytes(tensor.offset()));
  RETURN_IF_ERROR(Exchange(lines + "\n", kFirstPatience).status());
  registered.first_weights = CutIntoChunks(layout, floats);
  registered.first_floats = floats;
  return absl::OkStatus();
}

std::string Driver::Reply(const proto::Request& request) {
  return "reply " + JsonLine(ToJson(request.has_rows() ? LookUp(request.rows().lookups())
                                                       : common_.graphs->Answer(number_, request)));
}

proto::Reply Driver::LookUp(const Lookups& lookups) {
  const absl::Status status = rows_ != nullptr && layout_
                                  ? rows_->Answer(*layout_, *common_.file, lookups)
                                  : InputError("rows are for slices, evaluations and hooks");
  proto::Reply reply;
  reply.set_error(Printable(status.message()));
  reply.set_gone(rows_ != nullptr && rows_->is_gone());
  return reply;
}

std::shared_ptr<RowsOfOrder> Driver::RowsFromServers(Version version, bool training) const {
  if (common_.row_requests == nullptr) return nullptr;
  return std::make_shared<RowsOfOrder>(
      std::bind_front(&RowRequests::Ask, common_.row_requests, version, training));
}

absl::StatusOr<Driver::Done> Driver::OrderWithRows(const std::string& line, std::string_view what,
                                                   std::shared_ptr<RowsOfOrder> rows) {
  rows_ = std::move(rows);
  const absl::Cleanup forget = [this] { rows_.reset(); };
  absl::StatusOr<Done> done = Order(line, what);
  if (rows_ == nullptr || !rows_->is_gone() || absl::IsCancelled(done.status())) return done;
  return absl::DataLossError("its rows are gone");
}

std::shared_ptr<RowsOfOrder> Driver::TakeRows() {
  const std::scoped_lock turn(turn_);
  return std::exchange(latest_rows_, nullptr);
}

absl::StatusOr<proto::LaneMessage> Driver::Exchange(std::string_view lines, absl::Duration time) {
  for (std::string reply;; lines = reply) {
    const ProgramProcess::Patience patience{absl::Now() + time, common_.cancelled};
    absl::Status sent = process_->Send(lines, patience);
    // A process that has ended may have said why.
    if (!sent.ok() && !absl::IsUnavailable(sent)) return sent;
    ASSIGN_OR_RETURN(const std::string answer, process_->Receive(patience));
    ASSIGN_OR_RETURN(proto::LaneMessage message, Parse(answer, common_));
    RETURN_IF_ERROR(TakeWarnings(message));
    RETURN_IF_ERROR(FailureIn(message));
    if (!message.has_request()) return message;
    reply = Reply(message.request());
  }
}

absl::Status Driver::TakeWarnings(const proto::LaneMessage& message) {
  if (!common_.first) return absl::OkStatus();
  std::vector<std::string> warnings(message.done().doubts().begin(), message.done().doubts().end());
  if (message.failed().doubt()) {
    warnings.push_back(message.failed().message());
    launch_.after_warning = true;
  }
  for (std::string& warning : warnings) RETURN_IF_ERROR(Warn(std::move(warning)));
  return absl::OkStatus();
}

absl::Status Driver::Warn(std::string warning) {
  // The coordinator would refuse it too, but the slice's gradient might reach a shard first.
  if (common_.first->plan().job().reproducible() == proto::Job::REQUIRE)
    return InputError(Printable(warning), "; the job has 'reproducible: require'");
  common_.warnings.Add(std::move(warning));
  return absl::OkStatus();
}

void Driver::Replace(const absl::Status& cause) {
  const std::string_view message = cause.message();
  common_.log(absl::StrCat(
      "lane ", number_, ": ",
      absl::IsAborted(cause) ? LastLine(message) : message.substr(0, message.find(", having said")),
      "; starting it again"));
  process_.reset();
  next_job_.reset();
  is_warm_ = false;
  const std::scoped_lock lock(mutex_);
  queued_.clear();
  ++replaced_;
}

absl::Duration Driver::TimeAllowed() const {
  if (!replaceable_) return absl::InfiniteDuration();  // It may be in a debugger.
  if (!first_slice_ || in_hooks_) return std::max(kFirstPatience, common_.timeout.value_or(kSlack));
  return common_.timeout.value_or(kSlack + 10 * slowest_) +
         (is_warm_ ? absl::ZeroDuration() : 2 * *first_slice_);
}

absl::StatusOr<Driver::Done> Driver::Order(const std::string& line, std::string_view what,
                                           std::optional<Sum> needs) {
  int exceptions = 0;
  int hangs = 0;
  for (int deaths = 1;; ++deaths) {
    if (needs && needs->process != replaced_) return absl::DataLossError("its process has ended");
    // The program has started well before, so this is the host's trouble, and not the job's.
    if (const absl::Status back = process_ && !next_job_ ? absl::OkStatus() : Register().status();
        !back.ok()) {
      return absl::IsCancelled(back)
                 ? back
                 : absl::UnavailableError(
                       absl::StrCat("cannot start lane ", number_, " again: ", back.message()));
    }
    std::unique_lock lock(mutex_);
    const std::string lines = absl::StrCat(std::exchange(queued_, {}), line, "\n");
    lock.unlock();
    const absl::Time start = absl::Now();
    // Each false alarm doubles the time, so a slice that is only slow gets done.
    absl::StatusOr<proto::LaneMessage> answer = Exchange(lines, TimeAllowed() * (1 << hangs));
    if (answer.ok()) {
      if (!first_slice_) first_slice_ = absl::Now() - start;
      if (!in_hooks_ && std::exchange(is_warm_, true))
        slowest_ = std::max(slowest_, absl::Now() - start);
      if (!answer->has_done()) return BrokenProtocol("an order has no answer");
      return std::move(*answer->mutable_done());
    }
    const absl::Status& error = answer.status();
    if (absl::IsCancelled(error) || absl::IsInvalidArgument(error)) return error;
    // A program that cannot report its exception just exits.
    const bool is_exception = absl::IsAborted(error) || (absl::IsUnavailable(error) &&
                                                         replaceable_ && !process_->was_killed());
    if (is_exception && (++exceptions == kMostExceptions || !replaceable_)) {
      return absl::AbortedError(
          absl::StrCat("the program keeps failing in ", what, ":\n", error.message()));
    }
    if (deaths == kMostDeaths || !replaceable_) {
      return absl::UnavailableError(
          absl::StrCat("gave up on lane ", number_, " in ", what, ": ", error.message()));
    }
    if (absl::IsDeadlineExceeded(error)) ++hangs;
    Replace(error);
  }
}

void Driver::Expect(const Batch& batch, bool for_evaluation) {
  const std::scoped_lock lock(mutex_);
  absl::StrAppend(&queued_, "load ", for_evaluation ? "evaluate " : "train ", SliceWords(batch),
                  "\n");
}

absl::StatusOr<Totals> Driver::Compute(std::string_view order, const SliceTask& task,
                                       const LoopState& state, const SharedVector& weights,
                                       int64_t target, std::shared_ptr<RowsOfOrder> rows) {
  const std::string lines = absl::StrCat(
      StateOrder(common_.first->state(), state), order, " ", weights.offset(), " ", weights.stamp,
      " ", target, " ", task.step, " ", schedule_->EpochOf(task.step), " ", SliceWords(task.batch));
  if (rows == nullptr) rows = RowsFromServers(task.step, /*training=*/true);
  if (task.table_gradient != nullptr) {
    latest_rows_ = rows;
    *task.table_gradient = RowSet(layout_->embeddings().size());
  }
  const absl::StatusOr<Done> answer = OrderWithRows(
      lines, absl::StrCat("slice ", task.slice, " of step ", task.step + 1), std::move(rows));
  if (absl::IsDataLoss(answer.status())) return Uncounted(task.batch);
  RETURN_IF_ERROR(answer.status());
  const Done& done = *answer;
  ASSIGN_OR_RETURN(Totals totals, TotalsOf(done, task.batch.size));
  if (task.table_gradient != nullptr && totals.weight > 0) {
    absl::StatusOr<RowSet> sums = SumRowGradients(*layout_, *common_.file, done.row_gradients());
    if (!sums.ok()) return BrokenProtocol(sums.status().message());
    *task.table_gradient = *std::move(sums);
  }
  if (done.has_changes()) {
    RETURN_IF_ERROR(CheckChanges(done.changes(), common_.first->plan().job()));
    totals.changes = std::make_shared<proto::Changes>(done.changes());
  }
  for (const int index : done.absent()) {
    if (!Range{0, layout_->num_tensors()}.Contains(index))
      return BrokenProtocol("it has no such tensor");
    totals.absent[index] = totals.examples;
  }
  for (int index = 0; totals.weight == 0 && index < layout_->num_tensors(); ++index) {
    const proto::Tensor& tensor = layout_->tensor(index);
    if (!tensor.frozen() && tensor.role() == proto::Tensor::PARAMETER)
      totals.absent[index] = totals.examples;
  }
  return totals;
}

absl::StatusOr<Totals> Driver::Train(const SliceTask& task, const LoopState& state,
                                     const SharedVector& weights, SharedVector& gradient,
                                     std::shared_ptr<RowsOfOrder> rows) {
  const std::scoped_lock turn(turn_);
  ASSIGN_OR_RETURN(Totals totals,
                   Compute("train", task, state, weights, gradient.offset(), std::move(rows)));
  for (int index = 0; index < layout_->num_tensors(); ++index) {
    const proto::Tensor& tensor = layout_->tensor(index);
    if (tensor.frozen() || tensor.role() == proto::Tensor::DISCRETE) continue;
    const absl::Span<float> values(gradient.floats() + tensor.offset(),
                                   layout_->RangeOf(index).size());
    if (totals.Present(index) == 0) {
      std::ranges::fill(values, -0.0F);
    } else if (tensor.role() == proto::Tensor::COUNTER) {
      std::ranges::fill(values, 0.0F);
    } else if (tensor.role() == proto::Tensor::STATISTIC) {
      for (float& value : values) value *= static_cast<float>(totals.examples);
    }
  }
  return totals;
}

absl::StatusOr<Driver::Done> Driver::Audit(bool again) {
  if (!common_.first->audits()) return Done();
  const std::scoped_lock turn(turn_);
  return Order(again ? "audit again" : "audit first", "looking at its variables");
}

absl::StatusOr<Totals> Driver::Evaluate(const Batch& batch, const SharedVector& weights) {
  const std::string line =
      absl::StrCat("evaluate ", weights.offset(), " ", weights.stamp, " ", SliceWords(batch));
  const std::scoped_lock turn(turn_);
  absl::StatusOr<Done> answer = OrderWithRows(
      line, "its evaluation", RowsFromServers(Version(batch.version), /*training=*/false));
  if (absl::IsDataLoss(answer.status())) return Uncounted(batch);
  ASSIGN_OR_RETURN(Done done, std::move(answer));
  const proto::Plan& plan = common_.first->plan();
  const size_t bytes = done.outputs().size();
  const int64_t slices = CeilDiv(plan.eval_examples(), plan.job().batch().slice());
  if (bytes > kMaxSliceOutputs ||
      static_cast<double>(bytes) * static_cast<double>(slices) > kMaxOutputs) {
    return InputError("the outputs of one evaluation slice of ", slices, " take ", Bytes(bytes),
                      ", and the limit is ", Bytes(kMaxSliceOutputs), " for each and ",
                      Bytes(kMaxOutputs), " for all; return less, such as the predicted classes");
  }
  outputs_ = Payload(std::move(*done.mutable_outputs()));
  return TotalsOf(done, batch.size);
}

Payload Driver::TakeOutputs() {
  const std::scoped_lock turn(turn_);
  return std::exchange(outputs_, {});
}

absl::StatusOr<proto::Decision> Driver::RunHooks(const HookCall& call, uint64_t seed,
                                                 const SharedVector& weights) {
  const proto::RunHooks& request = call.request;
  std::string lines = StateOrder(common_.first->state(), request.state());
  for (const auto& [key, outputs] : call.outputs) {
    const std::string word(outputs);
    if (!IsOneLine(word)) return BrokenProtocol("its outputs are not one word");
    absl::StrAppend(&lines, "outputs ", key.first ? "ema " : "model ", word, "\n");
  }
  const std::string_view figures = absl::StripTrailingAsciiWhitespace(request.line());
  if (!IsOneLine(figures)) return Malformed("the hooks' figures are not one line");
  absl::StrAppend(&lines, "hooks ", weights.offset(), " ", weights.stamp, " ", request.version(),
                  " ", seed, " ", figures);
  const std::scoped_lock turn(turn_);
  in_hooks_ = true;
  const absl::Cleanup leave = [this] { in_hooks_ = false; };
  ASSIGN_OR_RETURN(const Done done,
                   OrderWithRows(lines, absl::StrCat("its hooks of step ", request.version()),
                                 RowsFromServers(Version(request.version()), /*training=*/false)));
  if (done.decision().ByteSizeLong() > kMaxChanges) {
    return InputError("the hooks' state and figures pass the limit of ", Bytes(kMaxChanges),
                      "; keep fewer");
  }
  return done.decision();
}

absl::StatusOr<std::pair<Totals, Driver::Sum>> Driver::Keep(const SliceTask& task,
                                                            const SharedVector& weights) {
  const std::scoped_lock turn(turn_);
  ASSIGN_OR_RETURN(Totals totals, Compute("keep", task, StateOf(task.step), weights, ++last_sum_));
  return std::pair(std::move(totals), Sum{last_sum_, replaced_});
}

bool Driver::Add(Sum left, Sum right) {
  const std::scoped_lock lock(mutex_);
  if (left.process != replaced_ || right.process != replaced_) return false;
  absl::StrAppend(&queued_, "add ", left.number, " ", right.number, "\n");
  return true;
}

absl::Status Driver::Write(Sum sum, SharedVector& gradient) {
  const std::string line = absl::StrCat("write ", sum.number, " ", gradient.offset());
  const std::scoped_lock turn(turn_);
  return Order(line, "writing a sum", sum).status();
}

void Driver::Drop(Sum sum) {
  const std::scoped_lock lock(mutex_);
  if (sum.process == replaced_) absl::StrAppend(&queued_, "drop ", sum.number, "\n");
}

absl::StatusOr<bool> Driver::Finish(const Ending& ending, bool is_main) {
  const std::scoped_lock turn(turn_);
  for (int deaths = 1;; ++deaths) {
    RETURN_IF_ERROR(Order(FinishOrder(ending, is_main), "taking its model").status());
    absl::StatusOr<bool> goes_on = AwaitExitOrJob();
    if (goes_on.ok() || absl::IsCancelled(goes_on.status())) return goes_on;
    // Only a new process can tell whether another job was to come.
    if (!common_.first->plan().program().may_continue() || !process_->was_killed() ||
        deaths == kMostDeaths) {
      return absl::AbortedError(
          absl::StrCat("the job is done, and the same command goes straight to its end; but the "
                       "program failed after its loop:\n",
                       goes_on.status().message()));
    }
    Replace(goes_on.status());
  }
}

absl::StatusOr<bool> Driver::AwaitExitOrJob() {
  ASSIGN_OR_RETURN(const std::optional<std::string> line,
                   process_->AwaitExit({absl::InfiniteFuture(), common_.cancelled}));
  if (!line) return false;
  ASSIGN_OR_RETURN(proto::LaneMessage message, Parse(*line, common_));
  RETURN_IF_ERROR(FailureIn(message));
  if (message.has_request()) {
    ASSIGN_OR_RETURN(message, Exchange(Reply(message.request()), absl::InfiniteDuration()));
  }
  if (!message.has_register_()) return false;
  if (!common_.first->plan().program().may_continue())
    return BrokenProtocol("it registers a second job without `may_continue`");
  next_job_ = std::move(message);
  first_slice_.reset();  // That of the next job may take far longer.
  is_warm_ = false;
  return true;
}

std::unique_ptr<Engine> EngineOf(Driver& driver) { return std::make_unique<DriverEngine>(driver); }

}  // namespace tally::attached

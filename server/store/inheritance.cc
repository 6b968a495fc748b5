#include "server/store/inheritance.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <string_view>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "job/attached_plan.h"
#include "job/job_file.h"
#include "server/optimizer/rule_choice.h"
#include "server/store/resume_check.h"

namespace tally {
namespace {

constexpr std::string_view kOnlyWeights =
    "to take only the weights that fit, load its model.safetensors, as 'model.init_from' does";

// Whether what they keep for a tensor means the same.
bool KeepAlike(const proto::Optimizer& a, const proto::Optimizer& b) {
  const auto state_of = [](const proto::Optimizer& own) {
    return std::tuple(own.kind() == proto::Optimizer::ADAMW ? proto::Optimizer::ADAM : own.kind(),
                      CountMoments(own), KeepsScalar(own), own.centered(), own.maximize());
  };
  return state_of(a) == state_of(b);
}

// All that tensors must share for their bytes to mean the same.
std::string FormOf(const proto::Tensor& tensor) {
  std::string form =
      absl::StrCat(tensor.role() == proto::Tensor::PARAMETER ? "a weight" : "a buffer",
                   " of shape ", ShapeText(tensor.shape()));
  if (tensor.role() == proto::Tensor::COUNTER) form += " that counts";
  if (!tensor.type().empty()) absl::StrAppend(&form, " and type ", tensor.type());
  if (!tensor.order().empty())
    absl::StrAppend(&form, " in the order ", absl::StrJoin(tensor.order(), ", "));
  return form;
}

absl::Status CheckKindOfRun(const proto::Plan& parent, const Plan& plan) {
  if (!parent.variants().empty())
    return InputError("it is a sweep; once that is done, give a folder of its variants/");
  if (plan.has_variants)
    return InputError("a sweep starts at step 0; train each variant on its own, or ", kOnlyWeights);
  if (parent.has_program() != plan.message.has_program()) {
    return InputError("it is a run of ", parent.has_program() ? "a program" : "a job file",
                      ", and this is not; ", kOnlyWeights);
  }
  if (const std::optional<std::string> frozen = FrozenDifference(plan.message, parent))
    return InputError("beside it, this program has ", *frozen);
  return absl::OkStatus();
}

bool HaveSameData(const proto::Plan& a, const proto::Plan& b) {
  const bool have_digests = !a.data_digest().empty() && !b.data_digest().empty();
  return a.train_examples() == b.train_examples() && a.eval_examples() == b.eval_examples() &&
         (have_digests ? a.data_digest() == b.data_digest()
                       : a.data_fingerprint() == b.data_fingerprint());
}

// Whether their evaluations can be compared.
bool EvaluateAlike(const proto::Plan& a, const proto::Plan& b) {
  const auto measures = [](const proto::Job& job) {
    proto::Job own;
    own.set_loss(job.loss());
    own.set_label_smoothing(job.label_smoothing());
    *own.mutable_class_weights() = job.class_weights();
    *own.mutable_data()->mutable_normalize() = job.data().normalize();
    return own;
  };
  return HaveSameData(a, b) && JobDifferences(measures(a.job()), measures(b.job())).empty();
}

bool HaveSameOptimizer(const proto::Job& a, const proto::Job& b) {
  const auto optimizer = [](const proto::Job& job) {
    proto::Job own;
    *own.mutable_optimizer() = job.optimizer();
    return own;
  };
  return JobDifferences(optimizer(a), optimizer(b)).empty();
}

// Erases what a program's ReduceLROnPlateau has counted, which its client keeps under the
// scheduler's name, and the rates that it has cut. Returns whether there was one.
bool ErasePlateaus(google::protobuf::Map<std::string, double>& state) {
  std::vector<std::string> schedulers;
  for (const auto& [name, value] : state) {
    std::string_view scheduler = name;
    if (!name.starts_with("job.state.") && absl::ConsumeSuffix(&scheduler, ".best"))
      schedulers.push_back(absl::StrCat(scheduler, "."));
  }
  for (auto entry = state.begin(); entry != state.end() && !schedulers.empty();) {
    const std::string& name = entry->first;
    const bool is_rate = name.starts_with("param_groups[") && name.ends_with("].lr");
    const auto is_own = [&](const std::string& prefix) { return name.starts_with(prefix); };
    entry =
        is_rate || std::ranges::any_of(schedulers, is_own) ? state.erase(entry) : std::next(entry);
  }
  return !schedulers.empty();
}

// The chunk that holds a float of the vector.
ChunkId ChunkAt(const Layout& layout, int64_t offset) {
  const auto ids = std::views::iota(int64_t{0}, layout.num_chunks());
  return ChunkId(*std::ranges::partition_point(
      ids, [&](int64_t id) { return layout.chunk(ChunkId(id)).range.hi <= offset; }));
}

}  // namespace

struct Inheritance::Stretch {
  Source source;
  ChunkState chunk;  // The parent's.
  Range floats;      // Within that.
  size_t segment;    // Of that.
  int64_t new_offset;
  size_t new_segment;

  // From one of the arrays of `chunk`, to its place in one of the new chunk's.
  void Copy(const Payload& array, const Floats& to) const {
    char* next = reinterpret_cast<char*>(to.get() + new_offset);
    const Payload own = array.Subcord(FloatBytes(floats.lo), FloatBytes(floats.size()));
    for (const std::string_view piece : own.Chunks()) next = std::ranges::copy(piece, next).out;
  }
  Payload Moment(size_t index) const { return Share(chunk.optimizer.moments[index], 0, floats.hi); }
};

absl::StatusOr<Inheritance> Inheritance::Decide(const proto::Manifest& parent, const Plan& plan) {
  RETURN_IF_ERROR(CheckKindOfRun(parent.plan(), plan));
  ASSIGN_OR_RETURN(proto::Plan stored, ResolveStoredPlan(parent.plan()));
  ASSIGN_OR_RETURN(Plan before, Plan::Resolve(std::move(stored)));
  ASSIGN_OR_RETURN(const OptimizerSettings settings_before, OptimizerSettings::Of(before));
  ASSIGN_OR_RETURN(OptimizerSettings settings, OptimizerSettings::Of(plan));
  Inheritance inheritance(plan, std::move(before), std::move(settings));
  RETURN_IF_ERROR(inheritance.MatchEmbeddings(settings_before));
  RETURN_IF_ERROR(inheritance.MatchTensors(settings_before));
  const Step step(parent.id().version());
  if (step >= plan.schedule.end()) {
    return InputError(
        "it has done ", Count(step.value(), "step"), ", and this job ends at step ",
        plan.schedule.end(),
        "; a job's length counts its parent's steps, so give it more epochs or steps");
  }
  inheritance.NoteData(step);
  inheritance.DecideHistory(parent);
  inheritance.DecideLoopState(step);
  return inheritance;
}

absl::Status Inheritance::MatchEmbeddings(const OptimizerSettings& before) const {
  const auto describe = [](const Layout& layout, const OptimizerSettings& settings, size_t i) {
    if (i >= layout.embeddings().size()) return std::string("none");
    const proto::EmbeddingTable& table = layout.embeddings()[i].proto();
    const proto::Optimizer::Kind kind = settings.OptionsOf(table.group()).kind();
    return absl::StrCat("'", Printable(table.name()), "' with ",
                        table.rows() > 0 ? Count(table.rows(), "row") + " of " : "",
                        Count(table.features(), "feature"), " under ",
                        absl::AsciiStrToLower(proto::Optimizer::Kind_Name(kind)));
  };
  const size_t tables =
      std::max(parent_.layout.embeddings().size(), plan_->layout.embeddings().size());
  for (size_t i = 0; i < tables; ++i) {
    const std::string old = describe(parent_.layout, before, i);
    const std::string own = describe(plan_->layout, settings_, i);
    if (old == own) continue;
    return InputError(
        "as embedding table ", i, " it has ", old, ", and this model ", own,
        "; keep the tables and their kind of optimizer",
        plan_->message.has_program() ? ", or give both jobs sparse_embeddings=False" : "");
  }
  return absl::OkStatus();
}

absl::Status Inheritance::MatchTensors(const OptimizerSettings& before) {
  std::map<std::string, int> unmatched;
  for (int i = 0; i < parent_.layout.num_tensors(); ++i)
    unmatched[parent_.layout.tensor(i).name()] = i;
  std::vector<std::string> thawed;
  std::vector<std::string> reset;
  for (const proto::Tensor& tensor : plan_->layout.proto().tensors()) {
    const auto match = unmatched.extract(tensor.name());
    if (match.empty())
      return InputError("it has no tensor '", Printable(tensor.name()), "'; ", kOnlyWeights);
    const proto::Tensor& old = parent_.layout.tensor(match.mapped());
    if (FormOf(old) != FormOf(tensor)) {
      return InputError("its '", Printable(old.name()), "' is ", FormOf(old),
                        ", and this model's is ", FormOf(tensor), "; ", kOnlyWeights);
    }
    const bool goes_on = !old.frozen() && !tensor.frozen();
    const bool is_trained = tensor.role() == proto::Tensor::PARAMETER && !tensor.frozen();
    const bool keeps_state =
        goes_on && is_trained &&
        KeepAlike(before.OptionsOf(old.group()), settings_.OptionsOf(tensor.group()));
    sources_.push_back({match.mapped(), goes_on, keeps_state});
    if (is_trained && !keeps_state) (goes_on ? reset : thawed).push_back(tensor.name());
  }
  if (!unmatched.empty()) {
    return InputError("this model lacks its tensor '", Printable(unmatched.begin()->first), "'; ",
                      kOnlyWeights);
  }
  if (!thawed.empty())
    notes_.push_back("the optimizer starts afresh for what was frozen: " + Some(thawed));
  if (!reset.empty())
    notes_.push_back("the optimizer keeps another state now, and starts afresh for " + Some(reset));
  if (plan_->job().has_ema() && !parent_.job().has_ema())
    notes_.emplace_back("the average of the weights starts from the present ones");
  if (!plan_->job().model().init_from().empty() &&
      plan_->message.init_sha256() != parent_.message.init_sha256()) {
    notes_.emplace_back("all weights are the parent's, and none those of 'model.init_from'");
  }
  return absl::OkStatus();
}

void Inheritance::NoteData(Step step) {
  const Schedule& now = plan_->schedule;
  if (!HaveSameData(parent_.message, plan_->message)) {
    notes_.emplace_back(
        "the data is not the parent's; the weights suit it only if its classes and its scale are "
        "the same");
  }
  if (now.examples_per_epoch() == parent_.schedule.examples_per_epoch() &&
      now.full_step().examples() == parent_.schedule.full_step().examples()) {
    return;
  }
  notes_.push_back(
      absl::StrCat("epochs are cut into steps otherwise now, so the run goes on at step ",
                   step.value() % now.steps_per_epoch() + 1, " of ", now.steps_per_epoch(),
                   " in epoch ", now.EpochOf(step) + 1));
}

void Inheritance::DecideHistory(const proto::Manifest& parent) {
  history_ = parent.history();
  const proto::Job& job = plan_->job();
  const bool is_comparable = EvaluateAlike(parent_.message, plan_->message);
  if (!is_comparable) history_.clear_eval();

  // The best weights of a tensor that is frozen now would not be its only ones.
  bool freezes_more = false;
  for (int i = 0; i < plan_->layout.num_tensors(); ++i) {
    freezes_more = freezes_more || (plan_->layout.tensor(i).frozen() &&
                                    !parent_.layout.tensor(sources_[i].tensor).frozen());
  }
  if (history_.has_best() &&
      (!is_comparable || freezes_more || job.keep_best() != parent_.job().keep_best() ||
       plan_->message.program().best_metric() != parent_.message.program().best_metric())) {
    history_.clear_best();
    history_.clear_since_best();
    if (job.keep_best() != proto::Job::MEASURE_UNSPECIFIED)
      notes_.emplace_back("keep_best starts afresh, without the parent's best weights");
  }
  if (history_.has_best() && job.patience() > 0 && WhyCannotResume(parent, *plan_)) {
    // The first version is evaluated again, and its weights owe nothing to the new settings.
    history_.set_since_best(plan_->intervals.Evaluates(Version(parent.id().version())) ? -1 : 0);
    notes_.emplace_back("patience starts afresh");
  }

  if ((history_.has_plateau() && !(is_comparable && HaveSameOptimizer(parent_.job(), job))) ||
      (!is_comparable && ErasePlateaus(*history_.mutable_state()))) {
    history_.clear_plateau();
    notes_.emplace_back("the rate is this job's own, without the cuts of the parent's plateau");
  }
}

// What the parent's loop or hooks have set would hide a value that this program has changed, or
// a schedule.
void Inheritance::DecideLoopState(Step step) {
  const auto& before = parent_.message.program().groups();
  const auto& now = plan_->message.program().groups();
  std::vector<std::string> dropped;
  for (int group = 0; group < before.size(); ++group) {
    const SettingLists lists = ListsOf(before[group]);
    for (size_t i = 0; i < lists.size(); ++i) {
      const auto [setting, old] = lists[i];
      if (now.size() == before.size()) {
        const auto& own = *ListsOf(now[group])[i].second;
        if (own.size() <= 1 && ValueAt(own, step) == ValueAt(*old, step)) continue;
      }
      std::string name = absl::StrCat("param_groups[", group, "].", setting);
      if (history_.mutable_state()->erase(name) > 0) dropped.push_back(std::move(name));
    }
  }
  if (!dropped.empty())
    notes_.push_back("this program's value replaces what the parent's has set for " +
                     Some(dropped));
}

absl::StatusOr<std::vector<Inheritance::Stretch>> Inheritance::Gather(ChunkId id, ReadChunk read) {
  const Layout::Chunk& chunk = plan_->layout.chunk(id);
  std::vector<Stretch> stretches;
  for (size_t segment = 0; segment < chunk.segments.size(); ++segment) {
    const auto& [tensor, range] = chunk.segments[segment];
    const Source& source = sources_[tensor];
    // From a place in the new chunk to one in the parent's vector.
    const int64_t shift = chunk.range.lo - plan_->layout.RangeOf(tensor).lo +
                          parent_.layout.RangeOf(source.tensor).lo;
    for (int64_t next = range.lo; next < range.hi;) {
      const ChunkId from = ChunkAt(parent_.layout, next + shift);
      const Layout::Chunk& old = parent_.layout.chunk(from);
      if (!last_read_ || last_read_->id != from) {
        ASSIGN_OR_RETURN(last_read_, read(from));
        const OptimizerState& state = last_read_->optimizer;
        if (state.updates.size() != old.segments.size() ||
            (!state.scalars.empty() && state.scalars.size() != old.segments.size())) {
          return absl::DataLossError("its optimizer state does not fit its job");
        }
      }
      const int64_t lo = next + shift - old.range.lo;
      const Range floats{lo, std::min(lo + range.hi - next, old.range.size())};
      const auto old_segment = static_cast<size_t>(source.tensor - old.segments[0].tensor);
      stretches.push_back({source, *last_read_, floats, old_segment, next, segment});
      next += floats.size();
    }
  }
  return stretches;
}

absl::StatusOr<ChunkState> Inheritance::Chunk(ChunkId id, ReadChunk read) {
  ASSIGN_OR_RETURN(const std::vector<Stretch> stretches, Gather(id, read));
  const Layout::Chunk& chunk = plan_->layout.chunk(id);
  // Where the parent has no such array, its weights stand in.
  const auto join = [&](const auto& array_of) {
    const Floats floats = AllocateUnalignedFloats(chunk.range.size());
    for (const Stretch& stretch : stretches) {
      const Payload array = stretch.source.goes_on ? array_of(stretch.chunk) : Payload();
      stretch.Copy(array.empty() ? stretch.chunk.weights : array, floats);
    }
    return Share(floats, 0, chunk.range.size());
  };
  ChunkState state{.id = id,
                   .weights = join([](const ChunkState& old) { return old.weights; }),
                   .optimizer = OptimizerStateOf(id, stretches),
                   .frozen = chunk.frozen};
  if (chunk.frozen) return state;
  if (history_.has_best()) state.best = join([](const ChunkState& old) { return old.best; });
  for (size_t back = 0; std::cmp_less(back, plan_->job().staleness()); ++back) {
    state.past.push_back(join([&](const ChunkState& old) {
      return old.past.empty() ? Payload() : old.past[std::min(back, old.past.size() - 1)];
    }));
  }
  return state;
}

OptimizerState Inheritance::OptimizerStateOf(ChunkId id,
                                             const std::vector<Stretch>& stretches) const {
  const Layout::Chunk& chunk = plan_->layout.chunk(id);
  OptimizerState state{.updates = std::vector<int64_t>(chunk.segments.size())};
  if (chunk.frozen) return state;
  for (size_t i = 0; i < settings_.moments(); ++i)
    state.moments.push_back(AllocateUnalignedFloats(chunk.range.size()));
  if (settings_.keeps_scalars()) state.scalars.resize(state.updates.size());
  for (const Stretch& stretch : stretches) {
    const OptimizerState& old = stretch.chunk.optimizer;
    if (settings_.ema_decay()) {
      const bool has_average =
          stretch.source.goes_on && parent_.job().has_ema() && !old.moments.empty();
      stretch.Copy(has_average ? stretch.Moment(old.moments.size() - 1) : stretch.chunk.weights,
                   state.moments.back());
    }
    if (!stretch.source.keeps_state) continue;
    const proto::Tensor& tensor = plan_->layout.tensor(chunk.segments[stretch.new_segment].tensor);
    const proto::Optimizer& options = settings_.OptionsOf(tensor.group());
    state.updates[stretch.new_segment] = old.updates[stretch.segment];
    if (KeepsScalar(options) && !old.scalars.empty())
      state.scalars[stretch.new_segment] = old.scalars[stretch.segment];
    for (size_t i = 0; i < std::min<size_t>(old.moments.size(), CountMoments(options)); ++i)
      stretch.Copy(stretch.Moment(i), state.moments[i]);
  }
  return state;
}

}  // namespace tally
